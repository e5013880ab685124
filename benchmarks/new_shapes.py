"""Small NumPy calls on shapes that the process has never seen, beside the plain formula in NumPy.

Each shape is used once. The last column repeats one shape of the same size, for comparison.
"""

import time
from itertools import product
from statistics import geometric_mean, median
from types import SimpleNamespace

import numpy as np

import idealmax
from benchmarks import report
from idealmax import grad

ROUNDS, CALLS = 9, 20


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def logsumexp(x, axis=-1):
    peak = x.max(axis, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis)) + peak.squeeze(axis)


def entropy(x):
    logp = log_softmax(x)
    return -(np.exp(logp) * logp).sum(-1)


def kl_divergence(x, y):
    logp = log_softmax(x)
    return (np.exp(logp) * (logp - log_softmax(y))).sum(-1)


def top_k(x, k):
    indices = np.argsort(-x)[..., :k]
    return np.take_along_axis(softmax(x), indices, -1), indices


def log_prob(x, index):
    return np.take_along_axis(log_softmax(x), index[..., None], -1)


def sparsemax(x):
    ranked = -np.sort(-x)
    return np.maximum(x - ((ranked.cumsum(-1) - 1) / np.arange(1, x.shape[-1] + 1)).max(-1, keepdims=True), 0)


def sample(x, rng):
    return (softmax(x).cumsum(-1) < rng.random((*x.shape[:-1], 1))).sum(-1)


def segment_softmax(x, ids):
    peaks = np.full((*x.shape[:-1], ids.max() + 1), -np.inf, x.dtype)
    np.maximum.at(peaks, (..., ids), x)
    e, sums = np.exp(x - peaks[..., ids]), np.zeros_like(peaks)
    np.add.at(sums, (..., ids), e)
    return e / sums[..., ids]


# Ours, then the formula.
CASES = {
    "softmax": (lambda a: idealmax.softmax(a.x), lambda a: softmax(a.x)),
    "log_softmax": (lambda a: idealmax.log_softmax(a.x), lambda a: log_softmax(a.x)),
    "logsumexp": (lambda a: idealmax.logsumexp(a.x), lambda a: logsumexp(a.x)),
    "logsumexp, middle axis": (lambda a: idealmax.logsumexp(a.x, 1), lambda a: logsumexp(a.x, 1)),
    "softmax, temperature": (lambda a: idealmax.softmax(a.x, temperature=0.7), lambda a: softmax(a.x / 0.7)),
    "softmax, where": (
        lambda a: idealmax.softmax(a.x, where=a.where),
        lambda a: softmax(np.where(a.where, a.x, -np.inf)),
    ),
    "log_softmax, bias": (lambda a: idealmax.log_softmax(a.x, bias=a.y), lambda a: log_softmax(a.x + a.y)),
    "entropy": (lambda a: idealmax.entropy(a.x), lambda a: entropy(a.x)),
    "kl_divergence": (lambda a: idealmax.kl_divergence(a.x, a.y), lambda a: kl_divergence(a.x, a.y)),
    "top_k": (lambda a: idealmax.top_k(a.x, 2), lambda a: top_k(a.x, 2)),
    "log_prob": (lambda a: idealmax.log_prob(a.x, a.index), lambda a: log_prob(a.x, a.index)),
    "cross_entropy": (
        lambda a: idealmax.cross_entropy(a.x, a.index),
        lambda a: -log_prob(a.x, a.index).mean(),
    ),
    "cross_entropy, temperature": (
        lambda a: idealmax.cross_entropy(a.x, a.index, temperature=2),
        lambda a: -log_prob(a.x / 2, a.index).mean(),
    ),
    "sparsemax": (lambda a: idealmax.sparsemax(a.x), lambda a: sparsemax(a.x)),
    "logcumsumexp": (lambda a: idealmax.logcumsumexp(a.x), lambda a: np.logaddexp.accumulate(a.x, -1)),
    "sample": (lambda a: idealmax.sample(a.x, rng=a.rng), lambda a: sample(a.x, a.rng)),
    "segment_softmax": (
        lambda a: idealmax.segment_softmax(a.x, a.ids, -1),
        lambda a: segment_softmax(a.x, a.ids),
    ),
    "grad.softmax": (
        lambda a: grad.softmax(a.y, a.p),
        lambda a: a.p * (a.y - (a.p * a.y).sum(-1, keepdims=True)),
    ),
}


def inputs(shape, rng):
    x, y = (rng.standard_normal(shape, np.float32) for _ in range(2))
    index, ids = rng.integers(shape[-1], size=shape[:-1]), rng.integers(3, size=shape[-1])
    return SimpleNamespace(
        x=x, y=y, p=softmax(x), where=x >= x.mean(-1, keepdims=True), index=index, ids=ids, rng=rng
    )


def microseconds(call, batch):
    start = time.perf_counter()
    for arguments in batch:
        call(arguments)
    return (time.perf_counter() - start) / len(batch) * 1e6


def measure(ours, formula, rng):
    shapes = [
        tuple(shape) for shape in rng.permutation(list(product(range(1, 4), range(1, 4), range(4, 44))))
    ]
    for shape in shapes[ROUNDS * CALLS :]:  # other shapes, to compile the variants
        ours(inputs(shape, rng))
    times = {"new": [], "formula": [], "repeated": []}
    for first in range(0, ROUNDS * CALLS, CALLS):
        batch = [inputs(shape, rng) for shape in shapes[first : first + CALLS]]
        ours(inputs(shapes[-1], rng))
        times["new"].append(microseconds(ours, batch))
        times["formula"].append(microseconds(formula, batch))
        times["repeated"].append(np.mean([microseconds(ours, [arguments] * CALLS) for arguments in batch]))
    return {name: median(each) for name, each in times.items()}


def main():
    arguments, rng, rows = report.parser(__doc__).parse_args(), np.random.default_rng(0), []
    print(f"{'Microseconds per call':28}{'new shape':>10}{'formula':>10}{'ratio':>7}{'repeated':>10}")
    for name in report.chosen(CASES, arguments):
        times = measure(*CASES[name], rng)
        rows.append({"case": name, "microseconds": times, "ratio": times["formula"] / times["new"]})
        print(
            f"{name:28}{times['new']:10.2f}{times['formula']:10.2f}{rows[-1]['ratio']:7.2f}{times['repeated']:10.2f}"
        )
    mean = geometric_mean(row["ratio"] for row in rows)
    print(f"Geometric mean of {len(rows)} ratios: {mean:.2f}.")
    report.save(arguments, geometric_mean=mean, cases=rows)


if __name__ == "__main__":
    main()
