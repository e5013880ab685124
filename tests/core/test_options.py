"""The score options on ordinary input, and `return_logsumexp`."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import reference
from core.layouts import LAYOUTS, SPREAD, assert_same_bits, checked, over

import idealmax


def per_slice(layout, low, high):
    return layout.arrange(np.random.default_rng(1).uniform(low, high, (layout.count, 1)))


def broadcast_shapes(shape):
    """Every shape that broadcasts to `shape`."""
    full = set(product(*[(1, size) for size in shape]))
    return sorted(full | {s[cut:] for s in full for cut in range(len(s) + 1) if set(s[:cut]) <= {1}})


@over(SPREAD)
def test_theta_or_temperature_per_slice(name, dtype, layout):
    x = layout.normal(dtype)
    checked(name, x, layout.axis, theta=per_slice(layout, -4, 4))
    checked(name, x, layout.axis, temperature=per_slice(layout, 0.05, 4))


@over(SPREAD)
def test_where_hides_whatever_it_excludes(name, dtype, layout):
    rng = np.random.default_rng(1)
    for share in (0.02, 0.5, 0.98):
        x = layout.normal(dtype)
        where = rng.random(x.shape) < share
        x[~where] = rng.choice([np.nan, np.inf, -np.inf, 60_000], (~where).sum())
        checked(name, x, layout.axis, where=where)


@over(SPREAD)
def test_bias_is_added_in_the_working_precision(name, dtype, layout):
    checked(name, layout.normal(dtype), layout.axis, bias=layout.normal(dtype, seed=1, spread=20))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 19, 7), -1),
        ((2, 3, 5, 70), -1),
        ((2, 2, 40_003), -1),
        ((3, 7, 37), 1),
        ((2, 5, 3, 19), 1),
        ((7, 3, 19), 0),
        ((2, 20_001, 3), 1),
        ((3, 4, 5, 6), (1, 2)),
        ((3, 4, 5, 6), (2, 3)),
        ((3, 4, 5), (0, 2)),
        ((3, 4, 5), None),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_way_to_broadcast_the_options(shape, axis, order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.standard_normal(shape, np.float32) * 4, order=order)
    shapes = broadcast_shapes(shape)
    theta_shapes = broadcast_shapes(x.sum(axis, keepdims=True).shape)
    for i, where_shape in enumerate(shapes):
        options = {
            "theta": rng.uniform(-2, 2, theta_shapes[i % len(theta_shapes)]),
            "where": np.asarray(rng.random(where_shape) < 0.8),
            "bias": rng.standard_normal(shapes[-1 - i], np.float32),
        }
        checked("softmax", x, axis, **options)


def test_strided_options():
    rng = np.random.default_rng(0)
    x, big = rng.standard_normal((6, 70), np.float32), rng.standard_normal((140, 140), np.float32)
    for view in (
        lambda a: a[:70, :6].T,
        lambda a: a[:12:2, ::2],
        lambda a: a[5::-1, :69:-1],
        lambda a: a[:70, 3],
    ):
        checked("softmax", x, where=view(big < 1), bias=view(big), theta=big.astype(float)[::-1, :1][:12:2])


def test_any_nonzero_byte_of_where_is_true():
    where = np.arange(100, dtype=np.uint8) * 2
    x = np.linspace(0, 5, 100, dtype=np.float32)
    assert_same_bits(idealmax.softmax(x, where=where.view(bool)), idealmax.softmax(x, where=where != 0))


@pytest.mark.parametrize(
    ("dtype", "bias_dtype"),
    [("float16", "float32"), ("float32", "float64"), ("float32", "int64"), ("float64", "float32")],
)
def test_a_bias_of_another_type_leaves_the_results_type(dtype, bias_dtype):
    x, bias = LAYOUTS[1].normal(dtype), LAYOUTS[1].normal("float32", seed=1).astype(bias_dtype)
    assert checked("softmax", x, bias=bias).dtype == dtype


@pytest.mark.parametrize(
    "value", [2, True, np.float32(0.1), np.int8(3), np.array(0.3), [0.3], Fraction(1, 3), 10**30], ids=repr
)
@pytest.mark.parametrize("option", ["theta", "temperature"])
def test_any_real_number_is_a_scale(option, value):
    assert checked("softmax", np.float32([1, 2, 40]), **{option: value}).dtype == np.float32


def test_scalar_where_and_bias():
    x = np.float32([1, 2, 3])
    for options in ({"where": True}, {"where": False}, {"bias": 2.5}, {"bias": -np.inf}):
        assert checked("softmax", x, **options).dtype == np.float32


@over([triple for triple in SPREAD if triple[0] != "logsumexp"])
def test_return_logsumexp(name, dtype, layout):
    rows = layout.rows(layout.normal(dtype))
    rows[0], rows[1, 0] = -np.inf, np.inf
    x = layout.arrange(rows)
    y, total = getattr(idealmax, name)(x, layout.axis, return_logsumexp=True)
    right = reference.answers(x, layout.axis)
    right.check(name, y)
    right.check("logsumexp", total)
    assert y.dtype == total.dtype == dtype


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None], ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 0, 5)], ids=str)
def test_return_logsumexp_drops_the_axis_in_any_memory_order(shape, axis):
    x = np.asfortranarray(np.random.default_rng(0).standard_normal(shape, np.float32))
    y, total = idealmax.softmax(x, axis, temperature=0.7, return_logsumexp=True)
    right = reference.answers(x, axis, temperature=0.7)
    right.check("softmax", y)
    right.check("logsumexp", total)
