"""A top-p draw with its log-probability, in softmaxes of the same logits.

The columns are the cheapest and the dearest row when each has a call of its own, and all rows in one call.
"""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np

import idealmax

SETTINGS = [(temperature, top_p) for temperature in (0.7, 1.0, 1.2, 1.5) for top_p in (0.5, 0.9, 0.99)]


def model_logits(count=16, n=50_257):
    """Rows from unsure to nearly certain, with nuclei from one token to most of the vocabulary."""
    rng = np.random.default_rng(0)
    x = 2.5 * rng.standard_normal((count, n)) - 0.7 * np.log1p(np.arange(n)) - 90
    x[np.arange(count), rng.integers(n, size=count)] = x.max(1) + np.linspace(0, 10, count)
    return x.astype(np.float32)


def seconds(call):
    times = []
    for _ in range(25):
        start = time.perf_counter()
        call()
        call()
        times.append((time.perf_counter() - start) / 2)
    return median(times)


def cost(x, temperature, top_p):
    """The seconds of a draw, and of a softmax."""
    options = {"top_p": top_p, "rng": np.random.default_rng(0), "return_log_prob": True}
    calls = partial(idealmax.sample, x, **options), partial(idealmax.softmax, x)
    return [min(seconds(partial(call, temperature=temperature)) for _ in range(2)) for call in calls]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a .npy file with rows of logits, in place of synthetic ones")
    x = np.load(file) if (file := parser.parse_args().file) else model_logits()
    for threads in sorted({1, idealmax.get_num_threads()}):
        idealmax.set_num_threads(threads)
        print(f"{x.shape[0]} x {x.shape[1]} on {threads} threads")
        print("   T  top_p  largest nucleus  cheapest  dearest     µs  one call")
        for temperature, top_p in SETTINGS:
            nucleus = idealmax.top_mask(x, temperature=temperature, top_p=top_p).sum(-1).max()
            draws, softmaxes = np.transpose([cost(row, temperature, top_p) for row in x])
            ratios, batch = draws / np.median(softmaxes), np.divide(*cost(x, temperature, top_p))
            print(
                f"{temperature:4}{top_p:7}{nucleus:17,}{ratios.min():10.2f}{ratios.max():9.2f}"
                f"{1e6 * draws.max():7.1f}{batch:10.2f}"
            )


if __name__ == "__main__":
    main()
