"""Establish each term of the error budget in `docs/accuracy.md`, and add them up.

Run `python tools/error_budget.py`. A term is a polynomial's own error, taken with mpmath, plus the most that
each rounding can add. Both are bounded on every cell of a fine grid. The float32 exponential is
evaluated at every reduced argument from 1/4 in size up; with `--every`, at all of them, in a few minutes.

Errors are in units of u, which is 2^-24 in float32 and 2^-53 in float64.
"""

import sys
from itertools import product

import mpmath as mp
import numpy as np

from idealmax.core.coefficients import EXP2, LOG, SCALED_EXP2
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.passes import MOST_ANCHORED
from idealmax.cpu.tiles.tile import TIDY_EVERY, UNROLL

BITS = {"float32": 24, "float64": 53}
MOST_MERGES = 2**13
"""That any one term goes through. An array of 2^31 entries needs fewer."""
LONGEST = 2**36
LN_2 = np.log(2)


def rounding(size):
    """The largest error in rounding a number of at most this size."""
    return 2.0 ** (np.ceil(np.log2(np.maximum(size, 1e-300))) - 1)


def ends(values):
    """Each cell's larger magnitude, from the values at the grid's points."""
    return np.maximum(np.abs(values[:-1]), np.abs(values[1:]))


def fit_error(kind, coefficients, function, points):
    """A polynomial's relative error at `points`, in exact arithmetic."""
    with mp.workdps(40):
        errors = [mp.polyval(coefficients[::-1], mp.mpf(x)) / function(mp.mpf(x)) - 1 for x in points]
    return np.array(errors, float) * 2.0 ** BITS[kind]


def horner_error(coefficients, points, steps):
    """The absolute error on each cell from these steps of Horner's rule. Step j adds coefficient j."""
    values = (np.polyval(coefficients[j:][::-1], points) for j in steps)
    return sum(
        rounding(ends(v) * (1 + 2**-20)) * ends(points) ** j for j, v in zip(steps, values, strict=True)
    )


def farthest(kind):
    """The largest |x·k| of an entry that counts: a peak that is not far from 0, and the depth below it."""
    return 3 * FLOATS[kind].depth + 17


def reduced_arguments(kind):
    """The grid for r. The low part of k can carry r just past ±1/2, where its rounding is twice as large."""
    edge = 0.5 + farthest(kind) * 2.0 ** -BITS[kind]
    return np.array([-edge, *np.linspace(-0.5, 0.5, 1025), edge])


def reduction_error(kind, size):
    """What the two roundings of an r of at most this size do to 2^r. The first is of at most 1/2."""
    first = np.minimum(0.5, size + farthest(kind) * 2.0 ** -BITS[kind])
    second = np.where(size > 0.5, 0.5, rounding(size))  # log2 cannot tell a float64 that close from 1/2
    return LN_2 * (rounding(first) + second)


def exponential_by_cell(kind):
    """`Shift.exp`."""
    r, c = reduced_arguments(kind), SCALED_EXP2[kind]
    fit = ends(fit_error(kind, c, lambda x: c[0] * 2**x, r))
    horner = horner_error(c, r, range(len(c) - 1)) / (c[0] * 2 ** r[:-1])
    return fit + horner + reduction_error(kind, ends(r))


def exponential(kind):
    """In float32, every argument is tried where the errors are largest."""
    errors = exponential_by_cell(kind)
    if kind == "float64":
        return errors.max()
    return max(errors[ends(reduced_arguments(kind)) <= 0.25].max(), exponential_at_every_argument(0.25))


def peak_exponential(kind):
    """`Shift.peak_exp`, by the highest score's magnitude. Its last two steps are compensated."""
    r, c = reduced_arguments(kind), (1, *EXP2[kind, BITS[kind]])
    errors = (
        ends(fit_error(kind, c, lambda x: 2**x, r)) + horner_error(c, r, range(2, len(c) - 1)) / 2 ** r[:-1]
    )
    order = np.argsort(ends(r))
    sizes, worst = ends(r)[order], np.maximum.accumulate(errors[order])

    def error(score):
        binades = np.minimum(score / LN_2, farthest(kind))
        low_part = (2 * binades * LN_2) ** 2 / 2 * 2.0 ** -BITS[kind]  # it is applied to first order only
        return worst[np.minimum(np.searchsorted(sizes, binades), len(sizes) - 1)] + low_part

    return error


def logarithm(kind, logs):
    """`log1p_ratio`, relative to each of its results `logs`."""
    grid = np.linspace(1e-9, 0.41, 1025)
    series = [0, 1, *(term for c in LOG[kind] for term in (0, c))]
    fit = np.abs(fit_error(kind, series, lambda s: 2 * mp.atanh(s / 2), grid))
    worst = 0
    for n in (np.floor(logs / LN_2), np.ceil(logs / LN_2)):
        near = np.abs(logs - n * LN_2)
        s = 2 * np.tanh(near / 2)
        # Six roundings are at most as large as the cubic term's. s itself is up to 6 u off, which the
        # low part makes good to the second order in s. Two roundings include n times log 2's low part.
        error = np.interp(s, grid, fit) * near + 6 * (near - s) + 6 * s**5 / 15 + 2 * n * 1.5e-6
        worst = np.maximum(worst, np.where(near <= 0.59 * LN_2, error / logs, 0))
    return worst


def summation(kind, anchored):
    """All that is of second order in u: the sums' compensation, their merges, k, and the reciprocal."""
    u, steps = 2.0 ** -BITS[kind], TIDY_EVERY + 2  # a row's ends add to a run
    # An addition's error is at most u times the sum. A step adds up its four as a tree, then adds that to
    # the compensation, which has grown by four in each earlier step. Setting a run aside rounds it twice.
    per_term = 2 + (steps + 1) / 2 + 2
    anchors = (MOST_ANCHORED if kind == "float32" else LONGEST) * 2**0.5 / SCALED_EXP2[kind][0]
    return (per_term * (anchors * anchored + UNROLL * steps) + 16 * MOST_MERGES + 16 * farthest(kind)) * u


def budget(kind):
    """The terms, in u, and the bounds that follow, in ULPs. A last rounding counts as 1."""
    exp, peak, small = exponential(kind), peak_exponential(kind), summation(kind, anchored=False)
    logs = np.geomspace(2.0**-20, np.log(LONGEST), 20_000)
    log, share = logarithm(kind, logs), -np.expm1(-logs)  # the share of the sum that is not the peak's
    # The larger of logsumexp and the highest score is at least half the logarithm. From twice the
    # logarithm up, it is enough that the logarithm's own error is under 2.
    sizes = (logs * factor for factor in np.geomspace(0.5, 2, 41))
    cancelled = max(((share * (exp + small + peak(size)) + log * logs) / size).max() for size in sizes)
    log_total = exp + small + peak(np.inf) + log.max()
    return {
        "exponential": exp,
        "peak's exponential": peak(np.inf),
        "logarithm": log.max(),
        "sum": summation(kind, anchored=True),
        "sum without the peak": small,
        "softmax": 2 * exp + summation(kind, anchored=True) + 1,
        "log_softmax": max(log_total + 1, 2) + 1,
        "logsumexp": max(cancelled, log_total / 2) + 1,
    }


def fma32(a, b, c):
    """float32's fused multiply-add, on float32 values that are held as float64s."""
    exact = a * b
    total = exact + c
    # Rounding twice goes wrong only where the first lands halfway between two float32s.
    halfway = np.flatnonzero((total.view(np.int64) & (2**29 - 1)) == 2**28)
    p, t, c = (np.broadcast_to(v, total.shape)[halfway] for v in (exact, total, c))
    lost = (p - (t - (t - p))) + (c - (t - p))
    total[halfway] = np.where(lost == 0, t, np.nextafter(t, np.copysign(np.inf, lost)))
    return total.astype(np.float32).astype(np.float64)


def unfused32(a, b, c):
    """What stands in for it on a processor that has none."""
    return (a * b + c).astype(np.float32).astype(np.float64)


def polynomial32(r, fma=fma32):
    """The kernels' float32 polynomial, bit for bit."""
    *others, total = SCALED_EXP2["float32"]
    for coefficient in reversed(others):
        total = fma(r, total, coefficient)
    return total


def exponential_at_every_argument(smallest=0.0):
    """`Shift.exp`, with its polynomial evaluated at every float32 r from `smallest` in size up."""
    first, last = np.float32([smallest, reduced_arguments("float32")[-1]]).view(np.int32)
    worst = 0.0
    for start in range(first, last + 1, 2**14):
        size = (
            np.arange(start, min(start + 2**14, last + 1), dtype=np.int32).view(np.float32).astype(np.float64)
        )
        # What is rounded to a power of two may have come from the coarser spacing above it.
        reduction = reduction_error("float32", size * (1 + 2**-24))
        for r, fma in product((size, -size), (fma32, unfused32)):
            error = np.abs(polynomial32(r, fma) / (SCALED_EXP2["float32"][0] * np.exp2(r)) - 1) * 2**24
            worst = max(worst, (error + reduction).max())
    return worst


def main():
    budgets = [budget(kind) for kind in BITS]
    print(f"{'':20}", *BITS)
    for name in budgets[0]:
        print(f"{name:20}", *(f"{terms[name]:7.4f}" for terms in budgets))
    if "--every" in sys.argv:
        print(f"The float32 exponential at every reduced argument: {exponential_at_every_argument():.4f}")


if __name__ == "__main__":
    main()
