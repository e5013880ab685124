"""A training step of distilgpt2, forward and backward, with its own loss and with `linear_cross_entropy`.

It needs `transformers`, and downloads the model from huggingface.co. Memory is the whole process's peak.
"""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import idealmax
from benchmarks import report
from benchmarks.output_layer import apart, best_time, peak_mebibytes

MODEL = "distilbert/distilgpt2"
TEXT = Path(__file__).parent.parent / "docs" / "reference.md"
LENGTH = 256


def own_loss(model, tokens):
    return model(tokens, labels=tokens, use_cache=False).loss


def our_loss(model, tokens):
    hidden = model.transformer(tokens, use_cache=False).last_hidden_state
    return idealmax.linear_cross_entropy(hidden[:, :-1], model.lm_head.weight, tokens[:, 1:])


LOSSES = {"transformers": own_loss, "idealmax": our_loss}


def measure(name, batch):
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()  # without dropout, the two must agree
    text = AutoTokenizer.from_pretrained(MODEL)(TEXT.read_text("utf-8"), verbose=False).input_ids
    tokens, found = torch.tensor(text * batch)[: batch * LENGTH].view(batch, LENGTH), {}

    def step(tokens):
        model.zero_grad()
        (loss := LOSSES[name](model, tokens)).backward()
        found["loss"] = loss.item()

    step(tokens[:1, :2])  # loads the kernels
    seconds = best_time(lambda: step(tokens))
    found["gradient norm"] = sum(p.grad.square().sum().item() for p in model.parameters()) ** 0.5
    return {"seconds": seconds, "peak MiB": peak_mebibytes()} | found


def main():
    parser = report.parser(__doc__)
    parser.add_argument("--batch", type=int, default=4, help=f"texts of {LENGTH} tokens")
    arguments, rows = parser.parse_args(), {}
    for name in report.chosen(LOSSES, arguments):
        rows[name] = apart(measure, name, arguments.batch)
        print(f"{name:14}", *(f"{title} {figure:.6g} " for title, figure in rows[name].items()), flush=True)
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()
