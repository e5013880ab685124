"""Establish each term of the error budget in `docs/accuracy.md`, and add them up.

Run `python tools/error_budget.py`. A term is a polynomial's own error, taken with mpmath, plus the most that
each rounding can add. Both are bounded on every cell of a fine grid.

Errors are in units of u, which is 2^-24 in float32 and 2^-53 in float64.
"""

import mpmath as mp
import numpy as np

from idealmax.core.coefficients import EXP2_STEP, EXP2_TABLE, LOG
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.passes import MOST_ANCHORED
from idealmax.cpu.rounding import MARGIN, SUM_GUARD, WEIGHT_GUARD
from idealmax.cpu.tiles.tile import TIDY_EVERY, UNROLL

BITS = {"float32": 24, "float64": 53}
COLUMNS = [(kind, size) for size in (16, 8) for kind in BITS]
"""The working type, and the entries in the table, which follow from the instruction set."""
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
        errors = [
            sum(c * x**power for power, c in enumerate(coefficients)) / function(x) - 1
            for x in map(mp.mpf, points)
        ]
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


def reduced_arguments(kind, size):
    """The grid for r. The low part of k can carry r past half a step, where its rounding doubles."""
    edge = 0.5 / size + farthest(kind) * 2.0 ** -min(BITS[kind], 40)
    return np.array([-edge, *np.linspace(-0.5, 0.5, 513) / size, edge])


def table(kind, size):
    """Each entry's high and low parts and its error, as columns."""
    rows = []
    with mp.workdps(40):
        for j in range(size):
            high, low = EXP2_TABLE[kind][j * len(EXP2_TABLE[kind]) // size]
            error = high * (1 + mp.mpf(low)) / 2 ** (mp.mpf(j) / size) - 1
            rows.append((high, low, abs(error) * 2 ** BITS[kind]))
    return np.array(rows, float).T[..., None]


def polynomial_error(kind, size, low):
    """On each cell of r: the table's polynomial with the constant term `low`, and the first rounding of r."""
    r, c = reduced_arguments(kind, size), EXP2_STEP[kind, size]
    fit = ends(fit_error(kind, (1, *c), lambda x: 2**x, r))
    first = np.minimum(0.5 / size, ends(r) + farthest(kind) * 2.0 ** -BITS[kind])
    horner = np.array([horner_error((term, *c), r, range(len(c))) for term in np.ravel(low)])
    return fit + LN_2 * rounding(first) + horner / 2 ** r[:-1]


def exponential(kind, size, lowest=1):
    """`Shift.exp`, where its significand is at least `lowest`: the worst of all entries and cells of r."""
    r, (high, low, entry) = reduced_arguments(kind, size), table(kind, size)
    unscaled = abs(low) * 2.0 ** BITS[kind] * ends(1 - 2**-r)  # the low part is added, though it is a factor
    last = np.minimum(1 / lowest, rounding(high * 2 ** r[1:] * (1 + 2**-20)) / (high * 2 ** r[:-1]))
    return (entry + LN_2 * rounding(ends(r)) + polynomial_error(kind, size, low) + unscaled + last).max()


def peak_exponential(kind, size):
    """`Shift.peak_exp`, as a function of the highest score's magnitude. It keeps the other roundings."""
    errors = polynomial_error(kind, size, 0)[0] + table(kind, size)[2].max()
    r = np.abs(reduced_arguments(kind, size))
    nearest = np.minimum(r[:-1], r[1:])
    order = np.argsort(nearest)
    worst = np.maximum.accumulate(errors[order])
    return lambda score: worst[np.searchsorted(nearest[order], score / LN_2, "right") - 1]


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
    anchors = (MOST_ANCHORED if kind == "float32" else LONGEST) * 2**0.5
    return (per_term * (anchors * anchored + UNROLL * steps) + 16 * MOST_MERGES + 16 * farthest(kind)) * u


def guarded(error, guard):
    """The bound after a last rounding under a guard of `cpu/rounding.py`, from the bound before it."""
    return error + max(0.5, 1 - (guard - 2 * MARGIN))


def softmax(entry, fine_entry, total):
    """From the errors of any entry, of one with a significand from 3/2 up, and of the sum."""
    lowered = entry + total + WEIGHT_GUARD + 0.5
    return max(guarded(entry + total, WEIGHT_GUARD), lowered, fine_entry + total + 1)


def log_softmax(logs, log_error):
    """Before the last rounding, in ULPs. `log_error` is the absolute error of each logarithm in `logs`."""
    worst, rounded = (
        (log_error / logs).max(),
        np.maximum.accumulate(log_error) + rounding(logs),
    )  # at the peak
    # Other entries are worst with a result just under a power of two. They are part of the sum themselves.
    for result in 2.0 ** np.arange(12):
        gap = result - logs[:-1]
        possible = (gap > 0) & (logs[1:] >= np.log1p(np.exp(-abs(gap))))
        # The two factors of the gap are rounded. Their errors are largest if one is a power of two.
        worst = max(worst, ((gap + rounding(gap) + rounded[1:]) / result)[possible].max())
    return worst


def logsumexp(logs, log_error):
    """Before the last rounding, in ULPs. `log_error` is a function of the highest score's magnitude.

    The ULP is taken at the larger of the result and the highest score, which is at least half the logarithm.
    It is smallest just under a power of two. Beyond the logarithm, the error counts less than once.
    """
    lowest = 2 * rounding(logs / 2)
    return max((log_error(top) / top).max() for top in (lowest, 2 * lowest, 4 * lowest))


def budget(kind, size):
    """The terms, in u, and the bounds that follow, in ULPs."""
    exp, peak = exponential(kind, size), peak_exponential(kind, size)
    whole, small = summation(kind, anchored=True), summation(kind, anchored=False)
    logs = np.geomspace(2.0**-20, np.log(LONGEST), 100_000)
    log, share = logarithm(kind, logs), -np.expm1(-logs)  # the share of the sum that is not the peak's

    def log_error(score):
        return share * (exp + small + peak(score)) + log * logs

    return {
        "exponential": exp,
        "peak's exponential": peak(np.inf),
        "logarithm": log.max(),
        "sum": whole,
        "sum without the peak": small,
        "softmax": softmax(exp, exponential(kind, size, 1.5), exp + whole),
        "log_softmax": log_softmax(logs, log_error(np.inf)) + 1,
        "logsumexp": guarded(logsumexp(logs, log_error), SUM_GUARD),
    }


def main():
    budgets = [budget(*column) for column in COLUMNS]
    print(f"{'':20}", *(f"{kind}/{size:<2}" for kind, size in COLUMNS))
    for name in budgets[0]:
        print(f"{name:20}", *(f"{terms[name]:10.4f}" for terms in budgets))


if __name__ == "__main__":
    main()
