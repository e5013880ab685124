"""float32 rows on which the exponentials' errors all fall one way, and the last rounding falls with them.

A search does not find these, since the result must also lie in a window of about a twentieth of an ULP. They
are built from the measured errors of the kernels' own exponential, so they follow its table and polynomial.
"""

import numpy as np
import reference
from search import laid_out

import idealmax

U = 2.0**-24
BOUND = {"float16": 1, "bfloat16": 1, "float32": 3, "float64": 3}
"""Of the CPU's kernels, in ULPs."""


def measured_exponentials(count=1_000_000):
    """Arguments, and the relative errors of their exponentials in units of `U`, in the errors' order.

    Beside a 0, an entry far below it adds nothing to the sum. So its probability is its exponential.
    """
    x = np.random.default_rng(0).uniform(-64, -32, count).astype(np.float32)
    e = idealmax.softmax(np.stack([0 * x, x], 1))[:, 1]
    x = x.astype(np.float64)
    errors = (e / np.exp(x) - 1) / U
    order = np.argsort(errors)
    return x[order], errors[order]


def _just_under(rng, power_of_two):
    return power_of_two * (1 - rng.uniform(0.3, 1.1, power_of_two.shape) * U)


def for_softmax(x, count=20_000):
    """The peak's exponential is too low and the second entry's too high. The third sets the sum."""
    rng = np.random.default_rng(0)
    peaks, entries = x[x > -42][:300], x[x < -50][::-1][:300]
    binades = (entries[:, None] - peaks) / np.log(2)
    beyond = binades - binades.round()  # the third entry makes up for this, and must be small
    close = np.argwhere((beyond > 1e-5) & (beyond < 1e-3))
    first, second = rng.choice(close[np.argsort(close.sum(1))[:20]], count).T
    entry, peak = entries[first], peaks[second]
    wanted = _just_under(rng, np.exp2(binades[first, second].round()))
    return np.float32([peak, entry, np.log(np.exp(entry) / wanted - np.exp(entry) - np.exp(peak))]).T


def for_logsumexp(x, count=20_000):
    """The logarithm L is a sum of exponentials that are too high, and the peak is a little above −L/2."""
    rng = np.random.default_rng(0)
    high, total = x[-20_000:], np.full(count, 2.0**-47)
    # The result, L plus the peak, is the larger in magnitude, though both are under the same power of two.
    peak = -total / 2 * (1 - 4 * U)
    missing, entries = _just_under(rng, total / 2) - peak, []
    for binade in range(-48, -62, -1):
        entry = rng.choice(high[np.round(high / np.log(2)) == binade][-3:], count)
        entries.append(np.where(np.exp(entry) < missing, entry, -np.inf))
        missing = missing - np.exp(entries[-1])
    return np.float32([peak, *entries, np.log(missing)]).T


def worst_error(name):
    """Of the kernels on these rows, as they are and with their entries in different pieces of a long row."""
    rows = {"softmax": for_softmax, "logsumexp": for_logsumexp}[name](measured_exponentials()[0])
    function, few = getattr(idealmax, name), rows[:: len(rows) // 300]
    return max(
        reference.answers(rows).ulps(name, function(rows)).max(),
        reference.answers(few).ulps(name, laid_out(function, 17_000)(few)).max(),
    )
