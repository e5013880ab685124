"""Types, memory layouts and axes of the input."""

from itertools import combinations, permutations

import numpy as np
import pytest
import reference
from core.layouts import LAYOUTS, assert_same_bits, checked
from reference import DTYPES, FUNCTIONS

import idealmax

every_function = pytest.mark.parametrize("name", FUNCTIONS)


def normal(*shape, dtype="float32"):
    return (np.random.default_rng(0).standard_normal(shape) * 4).astype(dtype)


@every_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_floats_keep_their_type(name, dtype):
    assert checked(name, normal(3, 5, dtype=dtype)).dtype == dtype


@every_function
def test_long_double_keeps_its_type_and_its_digits(name):
    x = np.longdouble([[0, 1, 2], [3, 1, 1]]) / 3 + 2**30
    got = getattr(idealmax, name)(x)
    assert got.dtype == np.longdouble
    reference.check(name, got, x, bound=8)


@every_function
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", ">i4"])
def test_integers_and_booleans_give_float64(name, dtype):
    assert checked(name, np.array([[3, 5, 4], [0, 127, 1]]).astype(dtype)).dtype == np.float64


def test_integers_are_converted_before_any_arithmetic():
    reference.check_digits(idealmax.softmax(np.uint8([3, 5, 4])), [0.09003057317, 0.6652409558, 0.2447284711])
    assert idealmax.log_softmax(np.int8([-128, 127]))[0] == -255
    assert idealmax.log_softmax(np.int64([-(2**63), 2**63 - 1]))[0] == -(2.0**64)
    assert idealmax.logsumexp(np.uint8([200]), bias=np.uint8([200])) == 400


@every_function
@pytest.mark.parametrize("x", [[1, 2.5], (1, 2), range(3), [[True, False]], [2**70, 1.0], []], ids=str)
def test_python_sequences_give_float64(name, x):
    got = getattr(idealmax, name)(x)
    assert got.dtype == np.float64
    reference.check(name, got, np.array(x, np.float64))


@every_function
@pytest.mark.parametrize("x", [3.0, 3, np.float32(3), np.array(3.0), np.array(-np.inf)], ids=repr)
@pytest.mark.parametrize("axis", [-1, None])
def test_a_scalar_is_one_slice_of_one_entry(name, x, axis):
    assert np.shape(checked(name, x, axis)) == ()


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        *((name, "float16", "float32") for name in FUNCTIONS),
        *((name, "float64", "float32") for name in FUNCTIONS),
        ("softmax", "float32", "float64"),
        ("softmax", "float32", "float16"),
        ("softmax", "bfloat16", "float16"),
        ("log_softmax", "float64", "bfloat16"),
        ("log_softmax", "float16", "float64"),
        ("logsumexp", "float64", "float16"),
        ("softmax", "int64", "float32"),
    ],
)
def test_dtype_loses_no_digit_of_input_or_result(name, given, wanted):
    x = normal(5, 100, dtype="float64") + (1e9 if given in ("float64", "int64") else 0)
    assert checked(name, x.astype(given), dtype=wanted).dtype == wanted


VIEWS = {
    "transposed": lambda x: x.T,
    "Fortran order": np.asfortranarray,
    "every other row": lambda x: x[::2],
    "every third column": lambda x: x[:, ::3],
    "reversed rows": lambda x: x[::-1],
    "reversed columns": lambda x: x[:, ::-1],
    "window": lambda x: x[3:-2, 5:-7],
    "one column": lambda x: x[:, 4:5],
    "broadcast row": lambda x: np.broadcast_to(x[0], x.shape),
    "broadcast column": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "overlapping windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 40),
    "field of a record": lambda x: np.rec.fromarrays([x.astype("i1"), x], names="tag,value")["value"],
}


@every_function
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(name, view):
    x = VIEWS[view](normal(40, 70))
    for axis in (0, 1, None):
        checked(name, x, axis)


def misaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


@every_function
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("disguise", [misaligned, read_only, swapped])
def test_lookalikes_after_a_warm_call(disguise, dtype, name):
    for layout in LAYOUTS:
        x = layout.normal(dtype)
        function = getattr(idealmax, name)
        warm = function(x, layout.axis)
        assert_same_bits(function(disguise(x), layout.axis), warm)


@pytest.mark.parametrize("disguise", [misaligned, read_only, swapped])
def test_lookalike_options_after_a_warm_call(disguise):
    x = normal(5, 100)
    options = {"theta": np.linspace(0.5, 2, 5)[:, None], "where": x < 3, "bias": x[::-1].copy()}
    warm = checked("softmax", x, **options)
    assert_same_bits(idealmax.softmax(x, **{key: disguise(value) for key, value in options.items()}), warm)


@every_function
def test_a_memory_map(name, tmp_path):
    np.save(tmp_path / "x.npy", normal(5, 100))
    checked(name, np.load(tmp_path / "x.npy", mmap_mode="r"))


def test_a_masked_arrays_mask_acts_as_where_after_a_warm_call():
    x = np.ma.array(np.float32([1, 9, 2]), mask=[False, True, False])
    idealmax.softmax(x.data)
    got = idealmax.softmax(x)
    assert type(got) is np.ndarray
    reference.check_digits(got, [0.2689414214, 0, 0.7310585786])
    assert idealmax.softmax(x, where=[True, True, False]).tolist() == [1, 0, 0]
    assert x.mask.tolist() == [False, True, False]


@every_function
@pytest.mark.parametrize("mask", [np.ma.nomask, False, True, [[0, 1, 0], [1, 1, 1]]], ids=repr)
def test_any_mask_gives_a_plain_array(name, mask):
    assert type(checked(name, np.ma.array(np.float32([[1, np.nan, 2], [3, 4, 5]]), mask=mask))) is np.ndarray


@every_function
def test_the_input_and_the_options_stay_as_they_were(name):
    for layout in LAYOUTS:
        x = layout.normal("float32")
        x.flat[:3] = np.nan, np.inf, -np.inf
        options = {"theta": -np.ones_like(x.sum(layout.axis, float, keepdims=True, where=False))}
        options |= {"where": x < 5, "bias": layout.normal("float32", seed=1)}
        arrays = [x, *options.values()]
        before = [array.tobytes() for array in arrays]
        getattr(idealmax, name)(x, layout.axis)
        getattr(idealmax, name)(x, layout.axis, **options)
        assert [array.tobytes() for array in arrays] == before


@every_function
def test_each_result_is_a_fresh_array(name):
    x = normal(5, 100)
    first, second = getattr(idealmax, name)(x), getattr(idealmax, name)(x)
    assert first.flags.writeable
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(first, x)


@every_function
@pytest.mark.parametrize("order", list(permutations(range(4)))[::3], ids=str)
def test_every_set_of_axes_in_any_memory_order(name, order):
    x = normal(3, 4, 5, 6).transpose(order)
    sets = [axes for size in range(5) for axes in combinations(range(4), size)]
    for axis in [*sets, *range(-4, 4), None, (-1, 0), (2, -3), np.int64(1)]:
        checked(name, x, axis)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), None, ()], ids=str)
def test_keepdims(axis):
    x = normal(3, 1, 5)
    assert checked("logsumexp", x, axis, keepdims=True).shape == x.sum(axis, keepdims=True).shape


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("rows", [81, 82])
def test_many_results_follow_the_inputs_order_in_memory(rows, keepdims):
    x = np.asfortranarray(np.random.default_rng(0).standard_normal((rows, 3, 100), np.float32))
    for _ in range(3):
        total = idealmax.logsumexp(x, 1, keepdims=keepdims)
        assert total.flags.f_contiguous == (rows == 82)
        reference.check("logsumexp", total[:, 0] if keepdims else total, x, 1)
