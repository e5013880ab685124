"""Fit the kernels' polynomials and write them to `src/idealmax/core/coefficients.py`.

Run `python tools/fit_coefficients.py`. With `--check` it only reports whether that file is current.
"""

import sys
from pathlib import Path

import mpmath as mp

TARGET = Path(__file__).parent.parent / "src/idealmax/core/coefficients.py"
SIGNIFICAND = {"float32": 24, "float64": 53}
EXP2_DEGREES = {("float32", 8): 3, ("float32", 11): 4, ("float64", 24): 6}
SCALED_DEGREE = 6
STEP_DEGREES = {("float32", 8): 4, ("float32", 16): 3, ("float64", 8): 7, ("float64", 16): 6}
"""By the entries in the table."""
TABLE_SIZE = 16
LOW_BITS = 20
"""In a table entry's low part. They fit a float64's upper half, which saves AVX2 a permutation."""
LOG_TERMS = {"float32": 3, "float64": 8}
SCALE = 1.15625
"""The value of `SCALED_EXP2` at 0. A larger one makes its roundings at r = −1/2 count for less. From 1.165,
one of Horner's steps would pass 1/4 there, and its rounding would double."""
SERIES_TERMS = {"float32": 11, "float64": 17}
LEADING_TERMS = 6
"""Of those, the ones that are held as two floats."""
NODES = 120


def rounded(number, bits):
    with mp.workprec(bits):
        return +number


def minimax(columns, wanted):
    """Coefficients that minimise the largest residual, by Lawson's reweighted least squares."""
    weights = [mp.mpf(1)] * len(wanted)
    for _ in range(25):
        weighted = [[w * c for w, c in zip(weights, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        solution = list(mp.lu_solve(normal, [mp.fdot(a, wanted) for a in weighted]))
        rows = zip(weights, wanted, *columns, strict=True)
        weights = [w * abs(y - mp.fdot(solution, row)) for w, y, *row in rows]
        total = mp.fsum(weights)
        weights = [w / total for w in weights]
    return solution


def fit(function, leading, powers, low, high, bits, weight=lambda r: 1):
    """Fit `function(r) ≈ leading(r) + Σ c·r^power` in relative error; return the c and that error.

    Each coefficient is rounded in turn and the later ones are fitted again, so that they absorb its error.
    The error is made smaller where `weight` is larger.
    """
    nodes = [
        (low + high + (high - low) * mp.cospi(mp.mpf(2 * j + 1) / (2 * NODES))) / 2 for j in range(NODES)
    ]
    columns = [[weight(r) * r**power / function(r) for r in nodes] for power in powers]
    residual = [weight(r) * (1 - leading(r) / function(r)) for r in nodes]
    coefficients = []
    for first, column in enumerate(columns):
        coefficients.append(rounded(minimax(columns[first:], residual)[0], bits))
        residual = [y - coefficients[-1] * c for y, c in zip(residual, column, strict=True)]
    return coefficients, max(abs(y) / weight(r) for y, r in zip(residual, nodes, strict=True))


def entry(key, coefficients, error):
    lines = [
        f"    {key}: (  # relative error {float(error):.1e}",
        *(f"        {float(c)!r}," for c in coefficients),
    ]
    return "\n".join([*lines, "    ),"])


def split(number, bits):
    hi = rounded(number, bits)
    return f"({float(hi)!r}, {float(number - hi)!r})"


def scaled_exp2(dtype, edge):
    """The roundings are worst at r = −1/2, so that is where the fit should be best."""
    bits = SIGNIFICAND[dtype]
    powers = range(1, SCALED_DEGREE + 1)
    coefficients, error = fit(
        lambda r: SCALE * 2**r,
        lambda r: SCALE,
        powers,
        -edge,
        edge,
        bits,
        lambda r: 100 if r < -0.4995 else 1,
    )
    return entry(f'"{dtype}"', [SCALE, *coefficients], error)


def table(dtype):
    powers = [2 ** (mp.mpf(j) / TABLE_SIZE) for j in range(TABLE_SIZE)]
    highs = [rounded(power, SIGNIFICAND[dtype]) for power in powers]
    lows = [rounded(power / high - 1, LOW_BITS) for power, high in zip(powers, highs, strict=True)]
    rows = (f"        ({float(high)!r}, {float(low)!r})," for high, low in zip(highs, lows, strict=True))
    return "\n".join([f'    "{dtype}": (', *rows, "    ),"])


def step(dtype, size):
    """The roundings are worst at both ends, so that is where the fit should be best."""
    edge, powers = mp.mpf("0.501") / size, range(1, STEP_DEGREES[dtype, size] + 1)
    found = fit(
        lambda r: 2**r,
        lambda r: 1,
        powers,
        -edge,
        edge,
        SIGNIFICAND[dtype],
        lambda r: 1 + 2 * (r / edge) ** 16,
    )
    return entry(f'("{dtype}", {size})', *found)


def series(dtype):
    terms = [mp.ln2**j / mp.factorial(j) for j in range(SERIES_TERMS[dtype])]
    leading = [f"            {split(term, SIGNIFICAND[dtype])}," for term in terms[:LEADING_TERMS]]
    others = [f"            {float(term)!r}," for term in terms[LEADING_TERMS:]]
    return "\n".join(
        [
            f'    "{dtype}": (',
            "        (",
            *leading,
            "        ),",
            "        (",
            *others,
            "        ),",
            "    ),",
        ]
    )


def source():
    mp.mp.dps = 60
    edge = mp.mpf("0.5001")
    exp2 = [
        entry(
            f'("{dtype}", {bits})',
            *fit(lambda r: 2**r, lambda r: 1, range(1, n + 1), -edge, edge, SIGNIFICAND[dtype]),
        )
        for (dtype, bits), n in EXP2_DEGREES.items()
    ]
    log = [
        entry(
            f'"{dtype}"',
            *fit(
                lambda s: 2 * mp.atanh(s / 2),
                lambda s: s,
                range(3, 2 * n + 2, 2),
                0,
                mp.mpf("0.41"),
                SIGNIFICAND[dtype],
            ),
        )
        for dtype, n in LOG_TERMS.items()
    ]
    return "\n".join(
        [
            '"""Polynomials and constants. Written by `tools/fit_coefficients.py`; do not edit."""',
            "",
            f"LOG2_E = {split(1 / mp.ln2, 53)}",
            "# The high part has 16 bits, so that its product with an exponent is exact.",
            f"LN_2 = {split(mp.ln2, 16)}",
            "",
            "# 2^r ≈ 1 + c[0]·r + c[1]·r² + … for |r| ≤ 1/2, by working type and bits in the result.",
            "EXP2: dict[tuple[str, int], tuple[float, ...]] = {",
            *exp2,
            *(f'    ("{dtype}", {bits}): (),  # by the table' for dtype, bits in SIGNIFICAND.items()),
            "}",
            "",
            f"# 2^(j/{TABLE_SIZE}) = high·(1 + low). A table of half the size takes every other entry.",
            "EXP2_TABLE: dict[str, tuple[tuple[float, float], ...]] = {",
            *map(table, SIGNIFICAND),
            "}",
            "",
            "# As `EXP2`, for |r| up to half a step of the table, by working type and entries in the table.",
            "EXP2_STEP: dict[tuple[str, int], tuple[float, ...]] = {",
            *(step(*key) for key in STEP_DEGREES),
            "}",
            "",
            "# c[0]·2^r ≈ c[0] + c[1]·r + …, for the GPU, which uses no table. With this c[0], the",
            "# roundings of r and of Horner's rule add up to under 1.5 half-ULPs. With 1 they come to 1.7.",
            "SCALED_EXP2: dict[str, tuple[float, ...]] = {",
            scaled_exp2("float32", edge),
            "}",
            "",
            "# The Taylor series of 2^r: its leading coefficients as two floats each, and the others.",
            "EXP2_SERIES: dict[str, tuple[tuple[tuple[float, float], ...], tuple[float, ...]]] = {",
            *map(series, SIGNIFICAND),
            "}",
            "",
            "# log((2 + s)/(2 − s)) ≈ s + c[0]·s³ + c[1]·s⁵ + … for |s| ≤ 0.41.",
            "LOG: dict[str, tuple[float, ...]] = {",
            *log,
            "}",
            "",
        ]
    )


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(source(), encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != source():
        sys.exit(f"{TARGET} is out of date")
