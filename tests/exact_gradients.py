"""The family's textbook formulas in long decimals, their gradients by differences, and hard cases."""

from decimal import Decimal, localcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import idealmax

STEP = Decimal("1e-40")


def log_sum(s):
    peak = max(s)
    return peak + sum((v - peak).exp() for v in s).ln()


def log_p(s):
    total = log_sum(s)
    return [v - total for v in s]


def p_of(s):
    return [v.exp() for v in log_p(s)]


def dot(a, b):
    return sum(Decimal(u) * v for u, v in zip(a, b, strict=True))


def kl(s, t):
    return dot(p_of(s), [a - b for a, b in zip(log_p(s), log_p(t), strict=True)])


class Case(NamedTuple):
    """`formula(scores, second)` is `Σ second·result`, or a loss against `second`."""

    function: str
    x: tuple
    second: tuple
    formula: Any
    theta: float = 1.0
    settings: tuple = ()

    def exact(self, dtype):
        """The formula's value and gradient, at the inputs as `dtype` rounds them."""
        return _exact(self, dtype)

    def scalar(self, x, second):
        """The same formula by idealmax, for any library's arrays."""
        name, options = self.function, dict(self.settings) | self.options
        if name == "kl_divergence":
            pair = (second, x) if options.pop("wrt", "x") == "y" else (x, second)
            return idealmax.kl_divergence(*pair, **options)
        if name == "cross_entropy":
            return idealmax.cross_entropy(x, options.pop("target", second), **options)
        if name == "entropy":
            return idealmax.entropy(x, **options)
        if name == "top_k":
            return (idealmax.top_k(x, 2, **options).values * second[:2]).sum()
        if name.startswith("segment"):
            options |= {"segment_ids": [1] * len(self.x), "num_segments": 2}
        return (getattr(idealmax, name)(x, **options) * second).sum()

    @property
    def options(self):
        return {} if self.theta == 1 else {"theta": self.theta}


@cache
def _exact(case, dtype):
    x, second = ([Decimal(v) for v in np.array(a, dtype).tolist()] for a in (case.x, case.second))
    theta = Decimal(case.theta)
    if case.function == "kl_divergence":
        second = [theta * v for v in second]

    def moved(place, step):
        return case.formula([theta * (v + step * (i == place)) for i, v in enumerate(x)], second)

    with localcontext(prec=400 if max(map(abs, x + second)) > 1e30 else 120):
        slopes = [(moved(i, STEP) - moved(i, -STEP)) / (2 * STEP) for i in range(len(x))]
        return float(moved(0, 0)), np.array(slopes, float)


def _softmax(s, dy):
    return dot(dy, p_of(s))


def _log_softmax(s, dy):
    return dot(dy, log_p(s))


def _loss(s, target):
    return -_log_softmax(s, target)


def _smoothed(smoothing, x, index, theta=1.0):
    def formula(s, target):
        return _loss(s, [(1 - Decimal(smoothing)) * t + Decimal(smoothing) / len(s) for t in target])

    target = tuple(float(i == index) for i in range(len(x)))
    return Case(
        "cross_entropy", x, target, formula, theta, (("target", index), ("label_smoothing", smoothing))
    )


X, FIRST, UNEVEN = (41.0, 1.0, 0.0), (1.0, 0.0, 0.0), (3.0, -1e-19, 0.0)
LIKELY = {
    "softmax": Case("softmax", (20.0, 0.0), (1.0, 0.0), _softmax),
    "softmax, every dy": Case("softmax", X, (3.0, -1.0, 0.5), _softmax, 0.7),
    "log_softmax": Case("log_softmax", (20.0, 0.0), (1.0, 0.0), _log_softmax),
    "log_softmax, small dy": Case("log_softmax", X, UNEVEN, _log_softmax, 0.9),
    "segment_softmax": Case("segment_softmax", X, (3.0, -1.0, 0.5), _softmax),
    "segment_log_softmax": Case("segment_log_softmax", X, UNEVEN, _log_softmax),
    "top_k": Case("top_k", X, (3.0, -1.0, 0.0), _softmax),
    "top_k, log": Case("top_k", X, UNEVEN, _log_softmax, 1.0, (("log", True),)),
    "soft cross_entropy": Case("cross_entropy", X, (1.0, 1e-19, 0.0), _loss),
    "smoothed cross_entropy": _smoothed(1e-19, X, 0),
    "entropy": Case("entropy", X, X, lambda s, _: -dot(p_of(s), log_p(s))),
    "kl_divergence": Case("kl_divergence", X, (0.3, 2.0, 1.1), kl),
    "kl_divergence, far peak": Case("kl_divergence", (0.0, 1.0, -200.0), (-1e6, -1e6 + 0.3, 0.0), kl),
    "kl_divergence for y": Case(
        "kl_divergence", X, (39.0, 1.0, 0.5), lambda s, t: kl(t, s), 1.0, (("wrt", "y"),)
    ),
    "logcumsumexp": Case(
        "logcumsumexp", X[::-1], FIRST[::-1], lambda s, dy: dot(dy, [log_sum(s[: i + 1]) for i in range(3)])
    ),
}
"""Each gradient has entries far below `dy`, which the textbook's order of operations would lose."""


def overflowing(dtype):
    """Losses that are in range, although a log-probability or a sum within them is not."""
    low = float(np.finfo(dtype).min)
    return {
        "smoothing": _smoothed(0.1, (1.0, 2.0, low), 1, 2.0),
        "smoothing, cold": _smoothed(0.1, (1.0, 2.0, low), 1, 10.0),
        "smoothing, low target": _smoothed(0.9, (1.0, 2.0, low), 2, 2.0),
        "soft target": Case("cross_entropy", (1.0, 2.0, low), (0.5, 0.375, 0.125), _loss, 2.0),
        "kl, no probability": Case("kl_divergence", (0.0, -1e4), (0.0, low), kl, 2.0),
        "kl, some probability": Case("kl_divergence", (0.0, -1.0), (0.0, low), kl, 2.0),
        "kl, a large sum": Case("kl_divergence", (0.0,) * 4, (0.0, low, low, low), kl),
    }


def assert_digits(got, wanted, dtype, epsilons=32):
    """Each entry is right in relative terms. One that is too small for the type may be anything as small."""
    got, limits = np.asarray(got, np.float64), np.finfo(dtype)
    allowed = epsilons * float(limits.eps) * np.abs(wanted) + max(float(limits.smallest_normal), 1e-60)
    assert (np.abs(got - wanted) <= allowed).all(), f"{got} for {wanted}"
