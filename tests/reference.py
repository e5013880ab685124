"""The right answers, and the distance from them in ULPs. Shares no code with the package.

`softmax`, `log_softmax` and `logsumexp` take the package's arguments and return arrays of the type `WIDE`
that are within a hundredth of a float64 ULP. Most tests only need `check`:

    check("softmax", idealmax.softmax(x, 0, theta=2), x, 0, theta=2)

`WIDE` is long double where that is wider than float64. On Windows and on Apple's processors it is not, and
the quadruple precision of NumPy's package numpy-quaddtype takes its place; `IDEALMAX_TEST_QUAD=1` picks that
anywhere. It has no `np.clip` and no `np.einsum`, and idealmax itself does not take it.
"""

import os
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant >= 63
if HAS_LONG_DOUBLE and os.environ.get("IDEALMAX_TEST_QUAD") != "1":
    WIDE = np.longdouble
else:
    from numpy_quaddtype import QuadPrecision as WIDE

FUNCTIONS = ("softmax", "log_softmax", "logsumexp")
BOUND = {"float16": 1, "bfloat16": 1, "float32": 4, "float64": 4}
DTYPES = tuple(BOUND)


class Answers(NamedTuple):
    softmax: np.ndarray
    log_softmax: np.ndarray
    logsumexp: np.ndarray
    peak: np.ndarray  # the highest score of each slice, or 0 where that is not finite

    def ulps(self, name, got):
        """The error of each entry of `got`, a result of the function `name`."""
        return ulps(got, getattr(self, name), self.peak if name == "logsumexp" else 0)

    def check(self, name, got, bound=None):
        """Assert that `got` has the right shape and is within `bound`, by default its type's."""
        got, exact = np.asarray(got), getattr(self, name)
        errors = self.ulps(name, got)
        bound = BOUND[got.dtype.name] if bound is None else bound
        if errors.max(initial=0) > bound:
            at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            raise AssertionError(
                f"{name}, {got.dtype} {got.shape}: entry {at} is {float(got[at])!r} for {exact[at]}, "
                f"{errors[at]:.3g} ULP off; {(errors > bound).sum()} entries pass the bound of {bound}"
            )


def answers(x, axis=-1, *, theta=None, temperature=None, where=None, bias=None, dtype=None, keepdims=False):
    """All three functions at once."""
    keep = ~np.ma.getmaskarray(x) & (True if where is None else np.asarray(where))
    x = np.asarray(x)
    axes = tuple(range(x.ndim)) if axis is None or x.ndim == 0 else _listed(axis, x.ndim)
    others = tuple(a for a in range(x.ndim) if a not in axes)
    order = others + axes
    kept_shape = tuple(1 if a in axes else size for a, size in enumerate(x.shape))
    count, n = prod(kept_shape), prod(x.shape[a] for a in axes)

    def rows(array):
        return np.ascontiguousarray(np.broadcast_to(array, x.shape).transpose(order).reshape(count, n))

    def restored(array):
        return array.reshape([x.shape[a] for a in order]).transpose([order.index(a) for a in range(x.ndim)])

    scale = next(given for given in (temperature, theta, 1.0) if given is not None)
    scale = widen(np.broadcast_to(np.asarray(scale, np.float64), kept_shape).reshape(count, 1))
    with np.errstate(all="ignore"):
        y, log_y, total, peak = _by_rows(
            rows(_input(x, bias, dtype)), rows(keep), scale, temperature is not None
        )
    per_slice = kept_shape if keepdims else [x.shape[a] for a in others]
    return Answers(restored(y), restored(log_y), total.reshape(per_slice), peak.reshape(per_slice))


def softmax(x, axis=-1, **options):
    return answers(x, axis, **options).softmax


def log_softmax(x, axis=-1, **options):
    return answers(x, axis, **options).log_softmax


def logsumexp(x, axis=-1, **options):
    return answers(x, axis, **options).logsumexp


def check(name, got, x, axis=-1, *, bound=None, **options):
    """Assert that `got` is the function `name` of these arguments, within `bound` or its type's bound."""
    answers(x, axis, **options).check(name, got, bound)


def ulps(got, exact, scale=0):
    """Each entry's error in spacings of `got`'s type, taken at the larger of `exact` and `scale`.

    A wrong NaN, infinity or exact zero is infinitely far off. Except in float16, 0 may stand for a subnormal.
    """
    got, exact = np.asarray(got), widen(np.asarray(exact))
    assert got.shape == exact.shape, f"the result has shape {got.shape}, not {exact.shape}"
    info = ml_dtypes.finfo(np.dtype(got.dtype.name))
    tiny, beyond = np.ldexp(WIDE(1), info.minexp), np.ldexp(WIDE(1), min(info.maxexp, 2000))
    with np.errstate(all="ignore"):
        value = widen(got)
        size = np.maximum(np.abs(exact), np.abs(scale))
        normal = np.maximum(size, tiny)
        spacing = normal / np.frexp(normal)[0] * 2.0 ** (-1 - info.nmant)
        # An infinite result stands for every value past the end of the type's range.
        nearest = np.where(np.isinf(value), np.copysign(np.maximum(beyond, np.abs(exact)), value), value)
        errors = np.abs(nearest - exact) / spacing
        errors = np.where(np.isnan(errors) | (size == 0), np.inf, errors)
        right = (value == exact) | (np.isnan(value) & np.isnan(exact))
        if got.dtype.name != "float16":
            right |= (value == 0) & (np.abs(exact) < tiny)
        return np.where(right, 0, errors).astype(np.float64)


def check_digits(got, wanted, bound=None):
    """Assert that `got` agrees with values that are written to ten digits, as far as its type can."""
    got, wanted = np.asarray(got), np.asarray(wanted, np.float64)
    bound = BOUND[got.dtype.name] if bound is None else bound
    with np.errstate(all="ignore"):
        close = np.isfinite(wanted) & (np.abs(widen(got) - wanted) <= 1e-9 * np.abs(wanted))
    wrong = ~close & (ulps(got, wanted) > bound + 0.02)  # ten digits are a fiftieth of a float32 ULP
    assert not wrong.any(), f"at {np.argwhere(wrong)[:5].tolist()}: {got[wrong][:5]} for {wanted[wrong][:5]}"


def widen(array):
    """`array` in the type `WIDE`."""
    with np.errstate(all="ignore"):  # on Windows, quadruple precision reports an overflow that is none
        return (array.astype(np.float32) if array.dtype.name == "bfloat16" else array).astype(WIDE)


def _listed(axis, ndim):
    return tuple(range(ndim)[a] for a in (axis if isinstance(axis, tuple | list) else [axis]))


def _input(x, bias, dtype):
    """`x + bias`, rounded to the working precision."""
    if x.dtype.kind in "biu":
        x = x.astype(np.float64)
    if bias is None:
        return widen(x)
    work = np.dtype(f"f{max(4, x.itemsize, 0 if dtype is None else np.dtype(dtype).itemsize)}")
    return widen(np.asarray(x.astype(work) + np.asarray(bias).astype(work)))


def _by_rows(x, keep, scale, divides):
    """The edge rules and the formula, for one slice per row. θ is `1/scale` if `divides`, else `scale`."""
    spoiled = (np.isnan(x) & keep).any(1, keepdims=True)
    live = keep & (x != -np.inf)
    x = np.where(scale < 0, -x, x)
    live &= x > -np.inf
    scale = np.abs(scale)
    flat, sharp = (scale == np.inf, scale == 0) if divides else (scale == 0, scale == np.inf)
    top = x.max(1, where=live, initial=-np.inf, keepdims=True)

    gap, gap_low = _scaled(*_two_sum(x, -top), scale, divides)
    limit = flat | sharp | (top == np.inf)
    gap = np.where(limit, np.where(flat | (x == top), 0, -np.inf), gap)
    gap = np.where(live, gap, -np.inf)
    terms = np.exp(gap) * (1 + np.where(limit | (gap < -20_000), 0, gap_low))
    at_top = gap == 0
    others = np.where(at_top, 0, terms).sum(1, keepdims=True, initial=0)
    rest = others + np.maximum(at_top.sum(1, keepdims=True) - 1, 0)

    peak = np.where(flat | (top == 0), 0, top / scale if divides else top * scale)
    peak = np.where(live.any(1, keepdims=True), peak, -np.inf)
    results = terms / (1 + rest), gap - np.log1p(rest), peak + np.log1p(rest)
    return *(np.where(spoiled, np.nan, r) for r in results), np.where(np.isfinite(peak), peak, 0)


def _scaled(high, low, scale, divides):
    """θ·(high + low) in two parts: rounding a gap of 700 to long double would cost half a float64 ULP."""
    if divides:
        quotient = high / scale
        product, error = _two_product(quotient, scale)
        return quotient, ((high - product) - error + low) / scale
    product, error = _two_product(high, scale)
    return product, error + low * scale


def _two_sum(a, b):
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _two_product(a, b):
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _split(a):
    stretched = a * WIDE(2 ** (np.finfo(WIDE).nmant // 2 + 1) + 1)
    high = stretched - (stretched - a)
    return high, a - high


def assert_alike(got, wanted, **tolerances):
    """Close, and of one shape and type: `assert_allclose(strict=True)`, which NumPy 1.26 lacks."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(got, wanted, **tolerances)
