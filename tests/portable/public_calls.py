"""The edge table and one call of each public function, for an array library to run.

`put` takes a NumPy array into the library, and `get` brings one back.
"""

import numpy as np
import reference
from edge_table import RUNS

import idealmax
from idealmax import grad

BOUND = {"float16": 1, "bfloat16": 1, "float32": 8, "float64": 8}


def check_edge_table(put, get, dtype, reads_subnormals=True):
    smallest = 0 if reads_subnormals else np.finfo("f8" if dtype == "float64" else "f4").smallest_normal
    for case in (case for case, wanted in RUNS if wanted == dtype):
        if any(0 < abs(v) < float(smallest) for v in case.x):
            continue
        n = len(case.x)
        padding = 5 - n if n else 0  # one shape, so that JAX compiles less
        options = dict(case.options)
        for option, filler, kind in (("where", True, bool), ("bias", 0, np.float32)):
            options[option] = put(np.array(options.get(option, [filler] * n) + [filler] * padding, kind))
        x = put(np.array(case.x + [-np.inf] * padding, dtype))
        y, total = map(get, idealmax.softmax(x, return_logsumexp=True, **options))
        log_y = get(idealmax.log_softmax(x, **options))
        try:
            assert y.dtype == log_y.dtype == total.dtype == dtype
            reference.check_digits(y[:n], case.softmax, BOUND[dtype])
            reference.check_digits(log_y[:n], case.log_softmax, BOUND[dtype])
            reference.check_digits(total, case.logsumexp, BOUND[dtype])
        except AssertionError as error:
            error.add_note(case.name)
            raise


def arrays(dtype="float32"):
    """Slices lie along axis 0. The second has a dead entry and the third a NaN."""
    rng = np.random.default_rng(0)
    x, full = rng.random((2, 5, 3)).astype(dtype)
    x[1, 1], x[3, 2] = -np.inf, np.nan
    integers = {"index": [0, 2, 4], "target": [0, 3, -100], "ids": [1, 0, 1, 1, 0], "k": [2, 9, 4]}
    floats = {"x": x, "full": full, "two": full[:2], "each": full[0], "weight": full[:, 0]}
    return floats | {name: np.array(values) for name, values in integers.items()}


SMOOTHED = {"label_smoothing": 0.1}

FORWARD = {
    "softmax": lambda a, **o: idealmax.softmax(a["x"], 0, **o),
    "log_softmax": lambda a, **o: idealmax.log_softmax(a["x"], 0, **o),
    "logsumexp": lambda a, **o: idealmax.logsumexp(a["x"], 0, keepdims=True, **o),
    "logmeanexp": lambda a, **o: idealmax.logmeanexp(a["x"], 0, **o),
    "entmax": lambda a, **o: idealmax.entmax(a["x"], 2.5, 0, **o),
    "top_k": lambda a, **o: idealmax.top_k(a["x"], 2, 0, **o),
    "log_prob": lambda a, **o: idealmax.log_prob(a["x"], a["index"], 0, **o),
    "cross_entropy": lambda a, **o: idealmax.cross_entropy(
        a["x"], a["target"], 0, weight=a["weight"], **SMOOTHED, **o
    ),
    "soft_cross_entropy": lambda a, **o: idealmax.cross_entropy(a["x"], a["full"], 0, reduction="none", **o),
    "entropy": lambda a, **o: idealmax.entropy(a["x"], 0, **o),
    "kl_divergence": lambda a, **o: idealmax.kl_divergence(a["x"], a["full"], 0, **o),
    "js_divergence": lambda a, **o: idealmax.js_divergence(a["x"], a["full"], 0, beta=0.3, **o),
    "segment_softmax": lambda a, **o: idealmax.segment_softmax(a["x"], a["ids"], num_segments=2, **o),
    "segment_log_softmax": lambda a, **o: idealmax.segment_log_softmax(a["x"], a["ids"], num_segments=2, **o),
    "segment_logsumexp": lambda a, **o: idealmax.segment_logsumexp(a["x"], a["ids"], num_segments=2, **o),
    "logcumsumexp": lambda a, **o: idealmax.logcumsumexp(a["x"], 0, **o),
    "sparsemax": lambda a, **o: idealmax.sparsemax(a["x"], 0, **o),
    "entmax15": lambda a, **o: idealmax.entmax15(a["x"], 0, **o),
}  # fmt: skip

GRADIENTS = {
    "grad.softmax": lambda a, **o: grad.softmax(a["full"], a["x"], 0, **o),
    "grad.log_softmax": lambda a, **o: grad.log_softmax(a["full"], a["x"], 0, **o),
    "grad.sparsemax": lambda a, **o: grad.sparsemax(a["full"], a["x"], 0, **o),
    "grad.entmax15": lambda a, **o: grad.entmax15(a["full"], a["x"], 0, **o),
    "grad.entmax": lambda a, **o: grad.entmax(a["full"], a["x"], 2.5, 0, **o),
    "grad.logmeanexp": lambda a, **o: grad.logmeanexp(a["each"], a["x"], 0, **o),
    "grad.jacobian": lambda a, **o: grad.jacobian(a["full"], 0, **o),
    "grad.logsumexp": lambda a, **o: grad.logsumexp(a["each"], a["x"], 0, **o),
    "grad.top_k": lambda a, **o: grad.top_k(a["two"], a["x"], 2, 0, log=True, **o),
    "grad.log_prob": lambda a, **o: grad.log_prob(a["each"], a["x"], a["index"], 0, **o),
    "grad.cross_entropy": lambda a, **o: grad.cross_entropy(a["x"], a["target"], 0, weight=a["weight"], **o),
    "grad.soft_cross_entropy": lambda a, **o: grad.cross_entropy(a["x"], a["full"], 0, **SMOOTHED, **o),
    "grad.entropy": lambda a, **o: grad.entropy(a["each"], a["x"], 0, **o),
    "grad.kl_divergence": lambda a, **o: grad.kl_divergence(a["each"], a["x"], a["full"], 0, **o),
    "grad.kl_divergence_y": lambda a, **o: grad.kl_divergence(1.0, a["x"], a["full"], 0, wrt="y", **o),
    "grad.js_divergence": lambda a, **o: grad.js_divergence(a["each"], a["x"], a["full"], 0, **o),
    "grad.segment_softmax": lambda a, **o: grad.segment_softmax(a["full"], a["x"], a["ids"], **o),
    "grad.segment_log_softmax": lambda a, **o: grad.segment_log_softmax(a["full"], a["x"], a["ids"], **o),
    "grad.segment_logsumexp": lambda a, **o: grad.segment_logsumexp(a["two"], a["x"], a["ids"], **o),
    "grad.logcumsumexp": lambda a, **o: grad.logcumsumexp(a["full"], a["x"], 0, **o),
}

CALLS = FORWARD | GRADIENTS | {
    "sample": lambda a, **o: idealmax.sample(
        a["full"], 0, size=9, top_k=a["k"], top_p=0.9, min_p=0.1, rng=0, **o
    ),
    "sample with log_prob": lambda a, **o: idealmax.sample(
        a["full"], 0, size=9, top_k=3, rng=0, return_log_prob=True, **o
    ),
    "top_mask": lambda a, **o: idealmax.top_mask(a["x"], 0, top_k=a["k"], top_p=0.9, min_p=0.1, **o),
    "one sample": lambda a, **o: idealmax.sample(a["full"], 0, rng=0, **o),
}  # fmt: skip


def check_agrees_with_numpy(call, put, get, kind):
    """The reference is the same call on NumPy's long doubles."""
    given = arrays()
    wide = {name: a.astype(np.longdouble) if a.dtype.kind == "f" else a for name, a in given.items()}
    results = call({name: put(a) for name, a in given.items()}, theta=0.7)
    wanted = call(wide, theta=0.7)
    for got, right in zip(*(r if isinstance(r, tuple) else (r,) for r in (results, wanted)), strict=True):
        assert isinstance(got, kind)
        assert (get(got).shape, get(got).dtype.kind) == (right.shape, right.dtype.kind)
        assert right.dtype.kind in "ib" or get(got).dtype == np.float32
        np.testing.assert_allclose(get(got), right, rtol=1e-5, atol=1e-6)
