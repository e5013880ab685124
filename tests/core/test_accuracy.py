"""Every entry is within 3 ULP, or 1 ULP in the half types."""

import ml_dtypes
import numpy as np
import pytest
import reference
from core.layouts import EVERY, MOST, over
from core.worst_rows import BOUND
from reference import DTYPES, FUNCTIONS

import idealmax


def checked(name, x, axis=-1, **options):
    result = getattr(idealmax, name)(x, axis, **options)
    reference.check(name, result, x, axis, bound=BOUND[x.dtype.name], **options)


def hard_rows(dtype, count, n):
    """Batches of rows, by kind, on which rounding the shift, the product or the sum would show."""
    rng = np.random.default_rng(n)
    normal, uniform = rng.standard_normal((count, n)), rng.random((count, n))
    info = ml_dtypes.finfo(dtype)
    depth = -info.minexp * np.log(2)  # exp(−depth) is the smallest normal number
    offsets = rng.choice([-1, 1], (count, 1)) * 2 ** rng.uniform(3, min(info.nmant + 3, 40), (count, 1))
    chosen = np.arange(n) == rng.integers(n, size=(count, 1))
    level = rng.uniform(-20, 20, (count, 1))
    return {
        "normal": normal * 3,
        "nearly flat": normal * 1e-3 + level,
        "wide": (uniform - rng.random((count, 1))) * depth,
        "mostly underflowing": normal * depth * 3,
        "offset": normal * 5 + offsets,
        "offset of some hundreds": uniform * 80 + rng.uniform(-800, 800, (count, 1)),
        "ascending": np.sort(uniform, axis=1) * depth * 2.5,
        "descending": np.sort(normal, axis=1)[:, ::-1] * 20,
        "one dominant": np.where(chosen, rng.uniform(8, depth, (count, 1)), normal),
        "dominant zero": np.where(chosen, 0, normal - rng.uniform(8, depth, (count, 1))),
        "few values": rng.standard_normal((count, 3))[:, rng.integers(3, size=n)] * 4,
        "one above equals": np.where(chosen, rng.uniform(0, 25, (count, 1)), 0) + level,
        "constant": np.broadcast_to(level, (count, n)),
        "near the smallest normal": np.where(chosen, 0, 6 * uniform - 3 - depth) + level,
        "small normal after division": np.where(uniform < 0.5, 0, np.log(n) + normal - depth),
        "log-probabilities": np.log(uniform / uniform.sum(1, keepdims=True)),
        "tiny": normal * float(info.tiny) * 4,
    }


def check_kinds(name, dtype, layout, kinds, divisor=1.0, **options):
    for kind, rows in kinds.items():
        try:
            checked(name, layout.arrange((rows / divisor).astype(dtype)), layout.axis, **options)
        except AssertionError as error:
            raise AssertionError(f"{kind} {options}: {error}") from None


@over(EVERY)
def test_hard_kinds_of_input(name, dtype, layout):
    check_kinds(name, dtype, layout, hard_rows(dtype, min(layout.count, 2 + 10_000 // layout.n), layout.n))


@over(MOST)
def test_theta_and_temperature_add_no_error(name, dtype, layout):
    scales = [
        ("theta", 2.5),
        ("theta", -0.9),
        ("temperature", 0.7),
        ("theta", 1000 / 3),
        ("temperature", 3.0),
    ]
    if dtype != "float16":
        scales += [("theta", 1e-20 / 3), ("temperature", 1e-20 / 3)]
    kinds = list(hard_rows(dtype, min(layout.count, 2 + 10_000 // layout.n), layout.n).items())
    step = 1 if layout.n < 1000 else len(scales)  # long slices take each kind under one scale only
    for i, (option, value) in enumerate(scales):
        theta = value if option == "theta" else 1 / value
        check_kinds(name, dtype, layout, dict(kinds[i % step :: step]), theta, **{option: value})


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width_up_to_600(dtype, axis):
    rng = np.random.default_rng(0)
    for width in range(1, 601):
        x = (rng.standard_normal((19 if width < 70 else 3, width)) * 6 - 30).astype(dtype)
        right = reference.answers(x, axis)
        for name in FUNCTIONS:
            right.check(name, getattr(idealmax, name)(x, axis), BOUND[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
def test_lengths_around_powers_of_two(dtype):
    rng = np.random.default_rng(0)
    for n in [2**power + step for power in range(1, 18) for step in (-1, 0, 1)]:
        x = (rng.standard_normal((2, n)) * 5).astype(dtype)
        right = reference.answers(x)
        for name in FUNCTIONS:
            function = getattr(idealmax, name)
            right.check(name, function(x), BOUND[dtype])
            right.check(name, function(np.ascontiguousarray(x.T), 0).T, BOUND[dtype])


@pytest.mark.parametrize("kind", ["normal", "ascending", "one above equals", "few values"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_slice_of_a_million(dtype, kind):
    x = hard_rows(dtype, 1, 1_000_003)[kind].astype(dtype)
    right = reference.answers(x)
    two_columns = np.repeat(x.T, 2, axis=1)
    for name in FUNCTIONS:
        function = getattr(idealmax, name)
        right.check(name, function(x), BOUND[dtype])
        right.check(name, function(two_columns, 0).T[1:], BOUND[dtype])


@pytest.mark.parametrize(
    "shape", [(3, 21, 50), (2, 5, 1024), (2, 300, 67), (150, 7, 2), (5, 3000, 3)], ids=str
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_middle_axes(name, shape):
    checked(name, np.random.default_rng(0).standard_normal(shape, np.float32) * 10, 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_value_beside_zero(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    for name in FUNCTIONS:
        checked(name, np.stack([values, np.zeros_like(values)], axis=1))
