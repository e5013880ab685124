"""A result depends on neither the thread count, the alignment nor a row's neighbours."""

import numpy as np
import pytest
from core.layouts import EVERY, MOST, SPREAD, assert_same_bits, over
from reference import DTYPES, FUNCTIONS

import idealmax


def varied_rows(count, n, dtype):
    """Ordinary rows mixed with rows that a kernel may treat apart."""
    rng = np.random.default_rng(n)
    rows = rng.standard_normal((count, n), np.float32) * 5
    rows[1::7] += 3000
    rows[2::11, -1] = 200
    rows[3::13, : n // 2] = -np.inf
    rows[5::17, 0] = np.inf
    rows[6::19, 0] = np.nan
    rows[8::23] = -np.inf
    return rows.astype(dtype)


def assert_same_numbers(got, wanted):
    """The same bits, but for which NaN stands for NaN."""
    assert_same_bits(*(np.where(np.isnan(a), np.zeros_like(a) + 7, a) for a in (got, wanted)))
    np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))


@over(EVERY)
def test_any_thread_count(name, dtype, layout, set_threads):
    x = layout.arrange(varied_rows(600_000 // layout.n, layout.n, dtype))
    results = []
    for count in (1, 2, 3, 16):
        set_threads(count)
        results.append(getattr(idealmax, name)(x, layout.axis))
        assert_same_bits(results[-1], results[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(3_000_001,), (1_000_001, 2)], ids=str)
def test_any_thread_count_within_one_slice(name, dtype, shape, set_threads):
    x = np.random.default_rng(0).standard_normal(shape, dtype) * 3
    results = []
    for count in (1, 2, 5):
        set_threads(count)
        results.append(getattr(idealmax, name)(x, 0))
        assert_same_bits(results[-1], results[0])


def placed(array, offset):
    """A copy of `array` that starts `offset` bytes past a multiple of 64."""
    raw = np.empty(array.nbytes + 128, np.uint8)
    copy = raw[-raw.ctypes.data % 64 + offset :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@over(EVERY)
def test_any_alignment_of_input_and_output(name, dtype, layout):
    x, function = layout.normal(dtype), getattr(idealmax, name)
    wanted = function(placed(x, 0), layout.axis)
    for offset in (1, x.itemsize, 3 * x.itemsize, 32, 64 - x.itemsize):
        assert_same_bits(function(placed(x, offset), layout.axis), wanted)
        assert_same_bits(function(x, layout.axis, out=placed(np.zeros_like(wanted), offset)), wanted)


@pytest.mark.parametrize("n", [1, 2, 3, 8, 10, 16, 17, 32, 33, 64, 100, 1000, 16_385, 50_257])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_alone_and_in_a_batch(dtype, n):
    x = varied_rows(37 if n < 10_000 else 9, n, dtype)
    for name in FUNCTIONS:
        function = getattr(idealmax, name)
        batch = function(x)
        assert_same_numbers(np.stack([function(row) for row in x]), batch)
        assert_same_numbers(function(x[2:8].reshape(2, 3, n)).reshape(batch[2:8].shape), batch[2:8])


@pytest.mark.parametrize("n", [10, 1000, 50_257, 1_000_003])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_row_alone_and_in_a_batch_larger_than_the_cache(name, n):
    x, function = varied_rows(12_000_000 // n, n, "float32"), getattr(idealmax, name)
    chosen = [0, 1, 2, 3, len(x) // 2, -1]
    assert_same_numbers(np.stack([function(x[i]) for i in chosen]), function(x)[chosen])


@over([triple for triple in MOST if triple[2].axis == -1])
def test_a_row_alone_and_in_a_batch_with_a_temperature(name, dtype, layout):
    x, function = varied_rows(21, layout.n, dtype), getattr(idealmax, name)
    assert_same_numbers(np.stack([function(row, temperature=0.7) for row in x]), function(x, temperature=0.7))


@over([triple for triple in SPREAD if triple[2].axis == -1])
def test_a_row_alone_and_in_a_batch_with_options_of_its_own(name, dtype, layout):
    x, function = varied_rows(21, layout.n, dtype), getattr(idealmax, name)
    rng = np.random.default_rng(0)
    options = {
        "theta": rng.choice([1, 0.3, -2.1, 0, np.inf, 1e30], (21, 1)),
        "where": rng.random(x.shape) < 0.8,
        "bias": rng.standard_normal(x.shape).astype(dtype),
    }
    alone = [function(row, **{key: value[i] for key, value in options.items()}) for i, row in enumerate(x)]
    assert_same_numbers(np.stack(alone), function(x, **options))


@pytest.mark.parametrize(("dtype", "n"), [("float32", 100), ("float64", 40)])
def test_short_rows_beyond_the_cache_have_the_bits_of_a_few(dtype, n):
    few = np.random.default_rng(0).normal(size=(1001, n)).astype(dtype)
    many = idealmax.softmax(np.tile(few, (90, 1)))
    assert_same_bits(many, np.tile(idealmax.softmax(few), (90, 1)))
