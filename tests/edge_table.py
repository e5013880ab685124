"""The one table of edge cases, as plain Python data, for every backend and array type to run.

A case is one slice. Its right values hold to ten digits in each of its `dtypes`. `options` has a number for
`theta` or `temperature`, and a list for `where` or `bias`. Padding a slice with −inf changes no right value.

    for case, dtype in RUNS:
        y = idealmax.softmax(np.array(case.x, dtype), **case.options)
        reference.check_digits(y, case.softmax)
"""

import sys
from math import exp, fsum, inf, log, log1p, nan
from typing import NamedTuple

ALL = ("float16", "bfloat16", "float32", "float64")
WIDE_RANGE, FULL, F64 = ALL[1:], ALL[2:], ALL[3:]
MAX16, MAX32, MAX64 = 65504.0, (2 - 2**-23) * 2.0**127, sys.float_info.max
BIG = 2.0**127  # twice this is past bfloat16 and float32
T, F = True, False


class Case(NamedTuple):
    name: str
    x: list
    options: dict
    softmax: list
    log_softmax: list
    logsumexp: float
    dtypes: tuple


def gapped(name, x, gaps, peak, dtypes=ALL, softmax=None, **options):
    """A slice whose highest score is `peak` and whose scores lie `gaps` from it."""
    first = gaps.index(0)
    log_total = log1p(fsum(map(exp, gaps[:first] + gaps[first + 1 :])))
    logs = [gap - log_total for gap in gaps]
    return Case(name, x, options, softmax or [exp(v) for v in logs], logs, peak + log_total, dtypes)


def shared(name, x, winners, logsumexp, dtypes=ALL, **options):
    """A slice whose `winners`, marked 1, share everything equally."""
    k = sum(winners)
    logs = [-log(k) if wins else -inf for wins in winners]
    return Case(name, x, options, [1 / k if wins else 0 for wins in winners], logs, logsumexp, dtypes)


def dead(name, x, **options):
    return shared(name, x, [0] * len(x), -inf, **options)


def spoiled(name, x, **options):
    return Case(name, x, options, [nan] * len(x), [nan] * len(x), nan, ALL)


# fmt: off
TEXTBOOK = [
    gapped("counting", [0, 1, 2, 3], [-3, -2, -1, 0], 3,
           softmax=[0.03205860328, 0.08714431874, 0.2368828181, 0.6439142599]),
    gapped("textbook", [1.1, 5.0, 2.8, 7.3], [-6.2, -2.3, -4.5, 0], 7.3, F64,
           softmax=[0.001822737211, 0.0900476823, 0.009977567602, 0.8981520129]),
    gapped("textbook theta", [1.1, 5.0, 2.8, 7.3], [-15.5, -5.75, -11.25, 0], 18.25, F64, theta=2.5,
           softmax=[1.849480472e-7, 0.003172641119, 1.296585911e-5, 0.9968142081]),
    gapped("textbook overflow", [10000.1, 50000.1, 2000000.8, 7000000.3],
           [-6990000.2, -6950000.2, -4999999.5, 0], 7000000.3, F64, softmax=[0, 0, 0, 1]),
    gapped("pair", [0, 1], [-1, 0], 1, softmax=[0.2689414214, 0.7310585786]),
    gapped("offset pair", [5000, 5001], [-1, 0], 5001, FULL, softmax=[0.2689414214, 0.7310585786]),
    gapped("nearly certain", [25, 2], [0, -23], 25),
    gapped("tiny remainder", [0, -45], [0, -45], 0),
    gapped("cold offset pair", [1000, 1000.0625], [-0.0625 / 0.07, 0], 1000.0625 / 0.07, FULL,
           temperature=0.07, softmax=[0.2905205655, 0.7094794345]),
    gapped("cold", [9, 12, 7], [-3e4, 0, -5e4], 12e4, temperature=1e-4),
    gapped("one entry", [-7], [0], -7),
    gapped("signed zeros", [-0.0, 0.0], [0, 0], 0),
]

DEAD = [
    dead("no entries", []),
    dead("all -inf", [-inf] * 4),
    dead("one -inf", [-inf]),
    dead("all excluded", [1, inf, nan], where=[F, F, F]),
    dead("excluded or -inf", [1, -inf], where=[F, T]),
    dead("all -inf by bias", [1, 2], bias=[-inf, -inf]),
    *(dead(f"all -inf, theta {t}", [-inf, -inf], theta=t) for t in (0.0, -1.0, inf, -inf, 1e300, 5e-324)),
    *(dead(f"all -inf, temperature {t}", [-inf, -inf], temperature=t) for t in (0.0, inf)),
    dead("softmin of infinities", [inf, -inf, inf], theta=-2.0),
    gapped("some -inf", [-inf, 1, -inf, 2], [-inf, -1, -inf, 0], 2),
    gapped("excluded maximum", [1, 9, 2], [-1, -inf, 0], 2, where=[T, F, T]),
    gapped("excluded NaN and +inf", [nan, 1, inf, 2], [-inf, -1, -inf, 0], 2, where=[F, T, F, T]),
    gapped("excluded NaN bias", [1, 1, 2], [-inf, -1, 0], 2, where=[F, T, T], bias=[nan, 0, 0]),
    gapped("-inf by bias", [1, 9, 1], [-1, -inf, 0], 2, bias=[0, -inf, 1]),
    gapped("bias before theta", [1, 2], [0, -2], 8, bias=[3, 1], theta=2.0),
    gapped("bias overflows to -inf", [-BIG, 1], [-inf, 0], 1, ("bfloat16", "float32"), bias=[-BIG, 0]),
    gapped("bias past float16", [MAX16, MAX16], [0, -32], 2 * MAX16, ("float16", *FULL),
           bias=[MAX16, MAX16 - 32]),
]

NAN = [
    spoiled("NaN", [2, nan, -inf, 1]),
    spoiled("NaN first", [nan, 1, 2]),
    spoiled("NaN last", [1, 2, nan]),
    spoiled("NaN alone", [nan]),
    spoiled("negative NaN", [1, -nan]),
    spoiled("NaN among -inf", [-inf, nan, -inf]),
    spoiled("NaN beside +inf", [inf, nan, 1]),
    spoiled("NaN beside excluded", [1, nan, 2], where=[F, T, T]),
    spoiled("NaN bias", [1, 2], bias=[0, nan]),
    spoiled("opposite infinities by bias", [inf, 2], bias=[-inf, 0]),
    *(spoiled(f"NaN, theta {t}", [1, nan, 2], theta=t) for t in (0.0, -1.0, inf, -inf, 1e300, 5e-324)),
    *(spoiled(f"NaN, temperature {t}", [1, nan, 2], temperature=t) for t in (0.0, inf)),
]

LIMITS = [
    shared("+inf", [-3, inf, 4], [0, 1, 0], inf),
    shared("two +inf", [inf, -inf, 4, inf], [1, 0, 0, 1], inf),
    shared("all +inf", [inf] * 3, [1, 1, 1], inf),
    shared("one of two +inf excluded", [inf, inf, 4], [0, 1, 0], inf, where=[F, T, T]),
    shared("+inf by bias", [1, 2], [1, 0], inf, bias=[inf, 0]),
    shared("bias overflows to +inf", [BIG, BIG], [1, 0], inf, ("bfloat16", "float32"), bias=[BIG, 0]),
    *(shared(f"+inf, theta {t}", [1, inf, inf], [0, 1, 1], inf, theta=t) for t in (5e-324, 0.5, 1e300, inf)),
    shared("theta 0", [1, -inf, 3], [1, 0, 1], log(2), theta=0.0),
    shared("theta -0", [1, -inf, inf], [1, 0, 1], log(2), theta=-0.0),
    shared("theta 0 with +inf", [1, inf, 3], [1, 1, 1], log(3), theta=0.0),
    shared("theta 0 with where", [1, 2, 3], [1, 0, 0], 0, theta=0.0, where=[T, F, F]),
    shared("temperature inf", [1, -inf, inf, 3], [1, 0, 1, 1], log(3), temperature=inf),
    shared("temperature 0", [9, 12, 7], [0, 1, 0], inf, temperature=0.0),
    shared("temperature -0", [9, 12, 7], [0, 1, 0], inf, temperature=-0.0),
    shared("temperature 0, maximum 0", [0, -1, -0.0], [1, 0, 1], log(2), temperature=0.0),
    shared("temperature 0, maximum below 0", [-2, -1, -1], [0, 1, 1], -inf, temperature=0.0),
    shared("theta inf", [3, 1, 3, -inf], [1, 0, 1, 0], inf, theta=inf),
    shared("theta inf, maximum 0", [0, 0, -1, 0], [1, 1, 0, 1], log(3), theta=inf),
    shared("theta inf, maximum below 0", [-2, -1], [0, 1], -inf, theta=inf),
    shared("theta inf with where", [3, 0, -1], [0, 1, 0], 0, theta=inf, where=[F, T, T]),
    shared("theta inf, neighbours", [1, 1 + 2**-23], [0, 1], inf, FULL, theta=inf),
    shared("theta inf, subnormal", [0, 2**-149], [0, 1], inf, FULL, theta=inf),
    shared("theta -inf", [1, -inf, 3, 1, inf], [1, 0, 0, 1, 0], -inf, theta=-inf),
    shared("theta -inf, minimum 0", [0, 2, 0], [1, 0, 1], log(2), theta=-inf),
    shared("theta -inf, minimum below 0", [-1, 2], [1, 0], inf, theta=-inf),
    gapped("softmin", [1, -inf, 3], [0, -inf, -2], -1, theta=-1.0, softmax=[0.880797078, 0, 0.119202922]),
    gapped("softmin with +inf", [inf, 1, 3], [-inf, 0, -1], -0.5, theta=-0.5),
    gapped("softmin with where", [-9, 1, 3], [-inf, 0, -2], -1, theta=-1.0, where=[F, T, T]),
    gapped("softmin with -inf bias", [0, 1, 3], [-inf, 0, -2], -1, theta=-1.0, bias=[-inf, 0, 0]),
]

EXTREME_SCALES = [
    gapped("huge theta", [1, 2, 2], [-1e300, 0, 0], 2e300, theta=1e300),
    gapped("huge theta, maximum 0", [0, -1, 0], [0, -1e300, 0], 0, theta=1e300),
    gapped("huge negative theta", [1, 2, -inf], [0, -1e300, -inf], -1e300, theta=-1e300),
    gapped("largest theta", [0.5, 1, -4], [-MAX64 / 2, 0, -inf], MAX64, theta=MAX64),
    gapped("theta past float32", [0, 2.0**-126], [-16, 0], 16, WIDE_RANGE, theta=2.0**130),
    gapped("tiny theta", [1, -inf, 3], [0, -inf, 0], 0, theta=1e-300),
    gapped("subnormal theta", [1, -inf, 3], [0, -inf, 0], 0, theta=5e-324),
    gapped("subnormal negative theta", [1, inf, 3], [0, -inf, 0], 0, theta=-5e-324),
    gapped("theta below float32", [BIG, -BIG], [0, -(2.0**-6)], 2.0**-7, WIDE_RANGE, theta=2.0**-134),
    gapped("huge temperature", [1, -inf, 3], [0, -inf, 0], 0, temperature=1e300),
    gapped("largest temperature", [MAX64, -MAX64], [0, -2], 1, F64, temperature=MAX64),
    gapped("tiny temperature", [1, 2], [-1e300, 0], 2e300, temperature=1e-300),
    shared("subnormal temperature", [1, 2, 2], [0, 1, 1], inf, temperature=5e-324),
    shared("subnormal temperature, maximum 0", [0, -1], [1, 0], 0, temperature=5e-324),
    gapped("subnormal over subnormal", [0, 5e-324, 1e-323], [-2, -1, 0], 2, F64, temperature=5e-324),
]

EXTREME_VALUES = [
    gapped("large ties", [3e8] * 3, [0, 0, 0], 3e8, FULL),
    gapped("large neighbours", [2**24, 2**24 - 1], [0, -1], 2**24, FULL),
    gapped("larger neighbours", [-(2**53), 1 - 2**53], [-1, 0], 1 - 2**53, F64),
    gapped("float16 span", [MAX16, -MAX16, 0], [0, -2 * MAX16, -MAX16], MAX16, ("float16", *FULL)),
    gapped("bfloat16 span", [BIG, -BIG, 0], [0, -2 * BIG, -BIG], BIG, WIDE_RANGE),
    gapped("float32 span", [-MAX32, MAX32, MAX32], [-2 * MAX32, 0, 0], MAX32, FULL),
    gapped("float32 span, tamed", [-MAX32, MAX32], [-MAX32 * 2e-38, 0], MAX32 * 1e-38, FULL, theta=1e-38),
    gapped("float32 span, theta 1/4", [-MAX32, MAX32], [-MAX32 / 2, 0], MAX32 / 4, FULL, theta=0.25),
    gapped("float32 scores overflow", [MAX32, MAX32, 0], [0, 0, -4 * MAX32], 4 * MAX32, FULL, theta=4.0),
    gapped("float32 lowest", [-MAX32, -inf, -MAX32], [0, -inf, 0], -MAX32, FULL),
    gapped("float32 lowest as a mask", [-MAX32, 1, 2], [-MAX32, -1, 0], 2, FULL),
    gapped("float32 scores underflow", [-MAX32, -MAX32], [0, 0], -4 * MAX32, FULL, theta=4.0),
    gapped("float64 span", [-MAX64, MAX64, MAX64], [-inf, 0, 0], MAX64, F64),
    gapped("float64 span, tamed", [-MAX64, MAX64], [-MAX64 * 2e-308, 0], MAX64 * 1e-308, F64, theta=1e-308),
    gapped("float64 span, theta 1/4", [-MAX64, MAX64], [-MAX64 / 2, 0], MAX64 / 4, F64, theta=0.25),
    gapped("float64 span, softmin", [-MAX64, MAX64], [0, -inf], MAX64, F64, theta=-1.0),
    gapped("float64 scores overflow", [MAX64, MAX64, 0], [0, 0, -inf], inf, F64, theta=4.0),
    gapped("float64 lowest", [-MAX64, -inf, -MAX64], [0, -inf, 0], -MAX64, F64),
    gapped("float64 scores underflow", [-MAX64, -MAX64], [0, 0], -inf, F64, theta=4.0),
    gapped("float16 subnormal input", [0, 2**-24], [-1, 0], 1, theta=2.0**24),
    gapped("bfloat16 subnormal input", [0, 2**-133], [-1, 0], 1, WIDE_RANGE, theta=2.0**133),
    gapped("float32 subnormal input", [-(2**-149), 2**-149], [-2, 0], 1, FULL, theta=2.0**149),
    gapped("float64 subnormal input", [0, 2**-1024], [-0.5, 0], 0.5, F64, theta=2.0**1023),
    gapped("float16 subnormal result", [0, -12, -16], [0, -12, -16], 0),
    gapped("near float32's smallest normal", [0, -87], [0, -87], 0),
    gapped("near float64's smallest normal", [0, -708], [0, -708], 0),
    gapped("underflowing result", [0, -104, -768], [0, -104, -768], 0),
]

LONG_CASES = [
    gapped("5,000 -inf first", [-inf] * 5000 + [1, 2], [-inf] * 5000 + [-1, 0], 2),
    gapped("a million small terms", [0] + [-17] * 999_999, [0] + [-17] * 999_999, 0),
    gapped("70,000 zeros", [0] * 70_000, [0] * 70_000, 0),
]
# fmt: on

CASES = TEXTBOOK + DEAD + NAN + LIMITS + EXTREME_SCALES + EXTREME_VALUES
"""Slices of at most five entries. `LONG_CASES` has the others."""

RUNS = [(case, dtype) for case in CASES for dtype in case.dtypes]
