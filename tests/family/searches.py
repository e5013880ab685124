"""The family's errors on a batch of rows, for `search.climb`. Each is in units of its stated bound."""

from functools import partial

import numpy as np
import reference
import search
from family import formulas


def _ulps(bound, got, exact, scale=0):
    return reference.ulps(np.asarray(got), exact, scale) / bound


def _relative(got, exact, has_floor):
    got = np.asarray(got)
    relative, floor = (1e-5, 1e-7) if got.dtype == "float32" else (1e-13, 1e-15)
    allowed = relative * exact + floor * has_floor + np.finfo(got.dtype).tiny
    return np.asarray(abs(got - exact) / allowed, np.float64)


def _top_k(call, x, log, **options):
    return _ulps(
        4, call("top_k", x, k=x.shape[1], log=log, **options)[0], formulas.top_k(x, None, log, **options)
    )


def _log_prob(call, x, **options):
    index = np.zeros(len(x), np.int32)
    return _ulps(4, call("log_prob", x, index, **options), formulas.log_prob(x, index, **options))


def _cross_entropy(call, x, soft=False, bound=4, **options):
    n = x.shape[1]
    target = (
        np.broadcast_to(np.arange(n, dtype=x.dtype) / 15, x.shape) if soft else np.zeros(len(x), np.int32)
    )
    if bound > 4:
        options |= {"weight": np.linspace(0.3, 1.1, n, dtype=x.dtype), "label_smoothing": 0.1}
    got = call("cross_entropy", x, target, reduction="none", **options)
    return _ulps(bound, got, formulas.cross_entropy(x, target, **options))


def _segments(call, x, name, **options):
    got = np.asarray(
        call(f"segment_{name}", x, np.zeros(x.shape[1], np.int32), axis=1, num_segments=1, **options)
    )
    return reference.answers(x, **options).ulps(name, got[:, 0] if name == "logsumexp" else got) / 4


def _logcumsumexp(call, x, **options):
    prefixes = [reference.answers(x[:, : i + 1], **options) for i in range(x.shape[1])]
    got = np.asarray(call("logcumsumexp", x, **options))
    return np.stack([right.ulps("logsumexp", got[:, i]) for i, right in enumerate(prefixes)], 1) / 16


def _sparse(call, x, name, power, **options):
    exact = formulas.sparse(x, power, **options)
    return _ulps(16, call(name, x, **options), exact, exact.max(1, keepdims=True))


def _entropy(call, x, **options):
    return _relative(call("entropy", x, **options), formulas.entropy(x, **options), has_floor=False)


def _kl_divergence(call, x, **options):
    p, q = map(np.ascontiguousarray, np.split(x, 2, 1))
    return _relative(call("kl_divergence", p, q, **options), formulas.kl_divergence(p, q, **options), True)


ERRORS = {
    "top_k": partial(_top_k, log=False),
    "top_k of logs": partial(_top_k, log=True),
    "log_prob": _log_prob,
    "cross_entropy": _cross_entropy,
    "smoothed cross_entropy": partial(_cross_entropy, bound=16),
    "soft cross_entropy": partial(_cross_entropy, soft=True, bound=16),
    **{f"segment_{name}": partial(_segments, name=name) for name in reference.FUNCTIONS},
    "logcumsumexp": _logcumsumexp,
    "sparsemax": partial(_sparse, name="sparsemax", power=1),
    "entmax15": partial(_sparse, name="entmax15", power=2),
    "entropy": _entropy,
    "kl_divergence": _kl_divergence,
}


def worst(name, call, dtype, *, n=6, batch=512, rounds=20, seed=0, **options):
    """As `search.worst`. `call(function_name, *arrays, **settings)` runs a function of the family."""
    rng, binade = np.random.default_rng(seed), search.LN_2 / options.get("theta", 1)
    starts = search.starting_rows(rng, dtype, batch, n, binade)
    return search.climb(partial(ERRORS[name], call, **options), starts, rng, rounds, binade)
