"""`out` receives the result, however it lies beside the input."""

import numpy as np
import pytest
import reference
from core.layouts import EVERY, LAYOUTS, assert_same_bits, over
from reference import FUNCTIONS

import idealmax

MAPS = [triple for triple in EVERY if triple[0] != "logsumexp"]
FLOAT32 = [triple for triple in EVERY if triple[1] == "float32"]


@over(EVERY)
def test_out_is_filled_and_nothing_around_it(name, dtype, layout):
    x, function = layout.normal(dtype), getattr(idealmax, name)
    wanted = function(x, layout.axis)
    buffer = np.full(wanted.size + 130, 7, dtype)
    out = buffer[65:-65].reshape(wanted.shape)
    assert function(x, layout.axis, out=out) is out
    assert_same_bits(out, wanted)
    assert (buffer[:65] == 7).all()
    assert (buffer[-65:] == 7).all()


@over(MAPS)
def test_in_place_with_slices_that_need_a_second_look(name, dtype, layout):
    rows = np.random.default_rng(0).standard_normal((9, layout.n)) * 4
    rows[1, -1], rows[2, -1], rows[3, -1], rows[4, :-1] = np.nan, np.inf, 3000, -np.inf
    rows[5], rows[6], rows[7] = -np.inf, np.linspace(-2000, 2000, layout.n), rows[7] + 30_000
    x, function = layout.arrange(rows.astype(dtype)), getattr(idealmax, name)
    wanted = function(x, layout.axis)
    reference.check(name, wanted, x, layout.axis)
    assert function(x, layout.axis, out=x) is x
    np.testing.assert_array_equal(x.astype(float), wanted.astype(float))


OUTS = {
    "strided": lambda shape: np.zeros((*shape, 2), np.float32)[..., 0],
    "Fortran order": lambda shape: np.zeros(shape, np.float32, order="F"),
    "reversed": lambda shape: np.zeros(shape, np.float32)[::-1],
    "padded rows": lambda shape: np.zeros((*shape[:-1], shape[-1] + 3), np.float32)[..., :-3],
    "swapped bytes": lambda shape: np.zeros(shape, np.dtype("float32").newbyteorder()),
    "misaligned": lambda shape: np.zeros(4 * np.prod(shape) + 1, np.uint8)[1:].view("float32").reshape(shape),
}


@over(FLOAT32)
def test_out_with_any_strides(name, dtype, layout):
    x = layout.normal(dtype)
    right = reference.answers(x, layout.axis)
    for make in OUTS.values():
        out = make(getattr(right, name).shape)
        assert getattr(idealmax, name)(x, layout.axis, out=out) is out
        right.check(name, out)


@over(FLOAT32)
@pytest.mark.parametrize("shift", [-5, 1, 70])
def test_out_overlaps_x(name, dtype, layout, shift):
    given = layout.normal(dtype)
    right = reference.answers(given, layout.axis)
    shape = getattr(right, name).shape
    buffer = np.zeros(given.size + 200, dtype)
    x = buffer[100 : 100 + given.size].reshape(given.shape)
    x[...] = given
    out = buffer[100 + shift :][: np.prod(shape)].reshape(shape)
    right.check(name, getattr(idealmax, name)(x, layout.axis, out=out))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a.T),
        lambda a: (a, a[::-1]),
        lambda a: (a, a[:, ::-1]),
        lambda a: (a, a[...]),
        lambda a: (a.T, a.T),
        lambda a: (a[::2, ::2],) * 2,
        lambda a: (a[:, ::2], a[:, 1::2]),
        lambda a: (np.broadcast_to(a[0], a.shape), a),
    ],
)
def test_x_and_out_are_views_of_one_array(name, views):
    for axis in (0, 1):
        x, out = views(np.random.default_rng(0).standard_normal((70, 70), np.float32))
        right = reference.answers(x, axis)
        getattr(idealmax, name)(x, axis, out=out)
        right.check(name, out)


def test_out_overlaps_an_option():
    layout = LAYOUTS[1]
    x, out = layout.normal("float64"), layout.normal("float64", seed=1)
    options = {"theta": out[::-1, :1], "where": x < 5, "bias": out[::-1]}
    right = reference.answers(x, **options)
    right.check("softmax", idealmax.softmax(x, out=out, **options))


@pytest.mark.parametrize("axis", [-1, 0, None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_into_out(axis, keepdims):
    x = LAYOUTS[0].normal("float32")
    out = np.zeros_like(x.sum(axis, keepdims=keepdims))
    assert idealmax.logsumexp(x, axis, keepdims=keepdims, out=out) is out
    reference.check("logsumexp", out, x, axis, keepdims=keepdims)


def test_out_with_return_logsumexp():
    x = LAYOUTS[1].normal("float32")
    right = reference.answers(x)
    y, total = idealmax.softmax(x, out=x, return_logsumexp=True)
    assert y is x
    right.check("softmax", y)
    right.check("logsumexp", total)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_out_is_a_memory_map(name, tmp_path):
    x = LAYOUTS[1].normal("float32")
    shape = x.shape[:1] if name == "logsumexp" else x.shape
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", x.dtype, shape)
    assert getattr(idealmax, name)(x, out=out) is out
    out.flush()
    reference.check(name, np.load(tmp_path / "y.npy"), x)
