"""Top-p generation with `transformers`, with its own sampler and with idealmax's. It downloads the model.

Each way runs in a process of its own, so that the peak memory is its own. Unix only.
"""

import argparse
import resource
import subprocess
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import idealmax

SETTINGS = {"temperature": 0.9, "top_p": 0.95}


def mask(input_ids, scores):
    kept = idealmax.top_mask(scores, **SETTINGS)
    return idealmax.log_softmax(scores, where=kept, temperature=SETTINGS["temperature"])


def draw(input_ids, scores):
    tokens = idealmax.sample(scores, size=1, **SETTINGS)
    return torch.full_like(scores, -torch.inf).scatter_(-1, tokens, 0.0)


WAYS = {
    "transformers": {"do_sample": True, "top_k": 0, **SETTINGS},
    "top_mask": {"do_sample": True, "top_k": 0, "logits_processor": [mask]},
    "sample": {"do_sample": False, "logits_processor": [draw]},
}


def run(way, name, batch, tokens):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(["The meaning of life is"] * batch, return_tensors="pt")
    for length in (2, tokens):  # the first run warms up
        start = time.perf_counter()
        lengths = {"min_new_tokens": length, "max_new_tokens": length}
        output = model.generate(**inputs, **lengths, **WAYS[way], pad_token_id=tokenizer.eos_token_id)
    milliseconds = 1e3 * (time.perf_counter() - start) / tokens
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    print(f"{way:13}{milliseconds:7.1f} ms a step{peak:7.0f} MiB  {tokenizer.decode(output[0])!r:.70}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", nargs="?", choices=WAYS)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=24)
    arguments = parser.parse_args()
    if arguments.way:
        run(arguments.way, arguments.model, arguments.batch, arguments.tokens)
        return
    for way in WAYS:
        subprocess.run([sys.executable, __file__, way, *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
