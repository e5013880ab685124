"""A call of each public function, for array types to compare with NumPy.

A call takes a namespace of operands and an axis. `operands` makes them for a 2-D x; each comes with the
names of its axes, "slice" and "position", so that a test can chunk, label or shuffle it.
"""

from types import SimpleNamespace

import numpy as np

import idealmax as im
from idealmax import grad

SLICES, POSITIONS, K, SEGMENTS = 5, 12, 3, 4

# fmt: off
CALLS = {
    "softmax": lambda a, axis, **o: im.softmax(a.x, axis, return_logsumexp=True, **o),
    "log_softmax": lambda a, axis, **o: im.log_softmax(a.x, axis, **o),
    "logsumexp": lambda a, axis, **o: im.logsumexp(a.x, axis, **o),
    "logsumexp, keepdims": lambda a, axis, **o: im.logsumexp(a.x, axis, keepdims=True, **o),
    "logmeanexp": lambda a, axis, **o: im.logmeanexp(a.x, axis, **o),
    "top_k": lambda a, axis, **o: im.top_k(a.x, K, axis, **o),
    "top_k, log": lambda a, axis, **o: im.top_k(a.x, POSITIONS, axis, log=True, **o),
    "log_prob": lambda a, axis, **o: im.log_prob(a.x, a.index, axis, **o),
    "log_prob, one index": lambda a, axis, **o: im.log_prob(a.x, 7, axis, **o),
    "log_prob, ignoring": lambda a, axis, **o: im.log_prob(a.x, a.index, axis, ignore_index=3, **o),
    "log_prob, several": lambda a, axis, **o: im.log_prob(
        a.x, im.top_k(a.x, K, axis).indices, axis, ignore_index=3, **o),
    "cross_entropy, z_loss": lambda a, axis, **o: im.cross_entropy(a.x, a.index, axis, z_loss=0.1, **o),
    "cross_entropy": lambda a, axis, **o: im.cross_entropy(a.x, a.index, axis, **o),
    "cross_entropy, weighted": lambda a, axis, **o: im.cross_entropy(
        a.x, a.index, axis, weight=a.weight, ignore_index=3, label_smoothing=0.1, **o),
    "cross_entropy, soft": lambda a, axis, **o: im.cross_entropy(
        a.x, a.p, axis, weight=a.weight, label_smoothing=0.1, reduction="none", **o),
    "cross_entropy, sum": lambda a, axis, **o: im.cross_entropy(a.x, a.p, axis, reduction="sum", **o),
    "entropy": lambda a, axis, **o: im.entropy(a.x, axis, **o),
    "kl_divergence": lambda a, axis, **o: im.kl_divergence(a.x, a.y, axis, **o),
    "sample": lambda a, axis, **o: im.sample(a.x, axis, top_p=a.none, rng=0, **o),
    "sample, size": lambda a, axis, **o: im.sample(a.x, axis, size=2, top_k=1, rng=0, **o),
    "sample, log_prob": lambda a, axis, **o: im.sample(a.x, axis, top_k=1, return_log_prob=True, rng=0, **o),
    "top_mask": lambda a, axis, **o: im.top_mask(a.x, axis, top_k=a.index, top_p=0.9, **o),
    "js_divergence": lambda a, axis, **o: im.js_divergence(a.x, a.y, axis, beta=0.3, **o),
    "segment_softmax": lambda a, axis, **o: im.segment_softmax(a.x, a.ids, axis, **o),
    "segment_log_softmax": lambda a, axis, **o: im.segment_log_softmax(a.x, a.ids, axis, **o),
    "segment_logsumexp": lambda a, axis, **o: im.segment_logsumexp(
        a.x, a.ids, axis, num_segments=SEGMENTS, **o),
    "logcumsumexp": lambda a, axis, **o: im.logcumsumexp(a.x, axis, **o),
    "sparsemax": lambda a, axis, **o: im.sparsemax(a.x, axis, **o),
    "entmax15": lambda a, axis, **o: im.entmax15(a.x, axis, **o),
    "entmax": lambda a, axis, **o: im.entmax(a.x, 1.3, axis, **o),
    "grad.entmax": lambda a, axis, **o: grad.entmax(a.y, a.probabilities, 1.3, axis, **o),
    "grad.logmeanexp": lambda a, axis, **o: grad.logmeanexp(a.dy, a.x, axis, **o),
    "grad.softmax": lambda a, axis, **o: grad.softmax(a.y, a.probabilities, axis, **o),
    "grad.log_softmax": lambda a, axis, **o: grad.log_softmax(a.y, a.x, axis, **o),
    "grad.sparsemax": lambda a, axis, **o: grad.sparsemax(a.y, a.probabilities, axis, **o),
    "grad.entmax15": lambda a, axis, **o: grad.entmax15(a.y, a.probabilities, axis, **o),
    "grad.jacobian": lambda a, axis, **o: grad.jacobian(a.probabilities, axis, **o),
    "grad.logsumexp": lambda a, axis, **o: grad.logsumexp(a.dy, a.x, axis, **o),
    "grad.logsumexp, keepdims": lambda a, axis, **o: grad.logsumexp(
        im.logsumexp(a.x, axis, keepdims=True), a.x, axis, keepdims=True, **o),
    "grad.top_k": lambda a, axis, **o: grad.top_k(im.top_k(a.x, K, axis).values, a.x, K, axis, **o),
    "grad.log_prob": lambda a, axis, **o: grad.log_prob(a.dy, a.x, a.index, axis, **o),
    "grad.cross_entropy": lambda a, axis, **o: grad.cross_entropy(
        a.x, a.index, axis, weight=a.weight, ignore_index=3, dy=2.0, **o),
    "grad.cross_entropy, soft": lambda a, axis, **o: grad.cross_entropy(
        a.x, a.p, axis, reduction="none", dy=a.dy, **o),
    "grad.entropy": lambda a, axis, **o: grad.entropy(a.dy, a.x, axis, **o),
    "grad.kl_divergence": lambda a, axis, **o: grad.kl_divergence(a.dy, a.x, a.y, axis, wrt="y", **o),
    "grad.js_divergence": lambda a, axis, **o: grad.js_divergence(a.dy, a.x, a.y, axis, wrt="y", **o),
    "grad.segment_softmax": lambda a, axis, **o: grad.segment_softmax(a.y, a.x, a.ids, axis, **o),
    "grad.segment_log_softmax": lambda a, axis, **o: grad.segment_log_softmax(a.y, a.x, a.ids, axis, **o),
    "grad.segment_logsumexp": lambda a, axis, **o: grad.segment_logsumexp(
        im.segment_logsumexp(a.x, a.ids, axis, num_segments=SEGMENTS), a.x, a.ids, axis,
        num_segments=SEGMENTS, **o),
    "grad.logcumsumexp": lambda a, axis, **o: grad.logcumsumexp(a.y, a.x, axis, **o),
}
# fmt: on

ACROSS_CHUNKS = list(CALLS)[: list(CALLS).index("sample")]
"""The calls that Dask serves where a slice spans chunks."""


def operands(convert, axis, dtype, slices=SLICES, positions=POSITIONS):
    """`convert(name, array, axis_names)` of each operand."""
    rng, shape = np.random.default_rng(0), (slices, positions)
    x, y, bias = (3 * rng.standard_normal(shape).astype(dtype) for _ in range(3))
    where = rng.random(shape) < 0.8
    index = (3 + 5 * np.arange(slices)) % positions
    where[np.arange(slices), index] = True
    p = (rng.random(shape) * where / positions).astype(dtype)
    entries = {"x": x, "y": y, "p": p, "probabilities": p, "where": where, "bias": bias}
    per_slice = {"index": index, "dy": rng.random(slices), "none": np.zeros(slices)}
    per_position = {"weight": rng.random(positions), "ids": np.arange(positions) * 3 % SEGMENTS}
    names = ("slice", "position") if axis else ("position", "slice")
    made = {name: convert(name, a if axis else a.T, names) for name, a in entries.items()}
    made |= {name: convert(name, a, ("slice",)) for name, a in per_slice.items()}
    made |= {name: convert(name, a, ("position",)) for name, a in per_position.items()}
    return SimpleNamespace(**made, theta=convert("theta", np.linspace(-1, 2.5, slices), ("slice",)))


def plain(name, array, names):
    return array


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def expected(name, axis, dtype):
    """NumPy's results, with every score option."""
    a = operands(plain, axis, dtype)
    return listed(CALLS[name](a, axis, theta=np.expand_dims(a.theta, axis), where=a.where, bias=a.bias))
