"""Columns in bands: every way in which rows and tiles end, in place, on any threads, and for the family."""

import numpy as np
import pytest
from core.layouts import assert_same_bits
from core.test_same_bits import assert_same_numbers, placed, varied_rows
from reference import FUNCTIONS, answers

import idealmax
from idealmax import grad
from idealmax.cpu import plan
from idealmax.cpu.simd.target import TARGET
from idealmax.cpu.tiles.band import ALIGNED_TILES
from idealmax.cpu.tiles.bands import BAND, STRIP_BYTES
from idealmax.cpu.variant import CACHED_BYTES

NATIVE = TARGET.vector_bytes // 4
STRIP = STRIP_BYTES // 4


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype) * 4


@pytest.fixture
def in_bands(variants_of):
    """A call's result, once it is known to have run in bands of that kind."""

    def run(call, **expected):
        results = []
        variant = variants_of(lambda: results.append(call()))[-1]
        assert variant.layout == "bands"
        assert {field: getattr(variant, field) for field in expected} == expected
        return results[0]

    return run


def test_every_count_of_rows_around_a_band_and_a_run():
    for n in [*range(plan.COPIED_ROWS + 1, 5 * BAND), *range(62, 75), *range(126, 139), 255]:
        x = normal((4, n, 300), seed=n)
        right = answers(x[1], 0)
        for name in FUNCTIONS:
            right.check(name, getattr(idealmax, name)(x, 1)[1])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_every_count_of_columns_around_a_tile_and_a_strip_in_place(name):
    for size in [*range(NATIVE, 9 * NATIVE), *range(STRIP - 1, STRIP + 2), 2 * STRIP + 1]:
        x = normal((1 + max(plan.COPIED_ROWS, plan.COPIED_BYTES // 4 // size), size))
        answers(x, 0).check(name, getattr(idealmax, name)(x, 0, out=x))


@pytest.mark.parametrize("n", [plan.HALVED_ROWS - 1, 140])
@pytest.mark.parametrize("pitch", [2 * NATIVE * ALIGNED_TILES + 16, STRIP, 2 * STRIP + 16])
def test_aligned_tiles_change_no_bit_and_touch_no_neighbour(n, pitch, set_threads):
    whole = np.ascontiguousarray(varied_rows(pitch, n, "float32").T)
    for name, spare in [(name, spare) for name in FUNCTIONS for spare in (0, 1, 15)]:
        function = getattr(idealmax, name)
        wanted = function(placed(whole, 0)[:, spare:], 0)
        for offset in range(0, 64, 12):
            set_threads(1 + offset // 12)
            x = placed(whole, offset)
            out = None if name == "logsumexp" else x[:, spare:]
            assert_same_numbers(function(x[:, spare:], 0, out=out), wanted)
            assert_same_bits(x[:, :spare], whole[:, :spare])


@pytest.mark.parametrize("shape", [(1, 700, 1100), (3, 530, 600), (5, 9000, 20)], ids=str)
def test_any_thread_count_for_pieces(shape, in_bands, set_threads):
    rows = varied_rows(shape[0] * shape[2], shape[1], "float32").reshape(shape[0], shape[2], shape[1])
    x = np.ascontiguousarray(rows.transpose(0, 2, 1))
    for name in FUNCTIONS:
        set_threads(1)
        wanted = in_bands(lambda name=name: getattr(idealmax, name)(x, 1), split=True)
        answers(x[-1, :, :40], 0).check(name, wanted[-1, ..., :40])
        for threads in (2, 3, 4, 16):
            set_threads(threads)
            assert_same_bits(getattr(idealmax, name)(x, 1), wanted)


@pytest.mark.parametrize(("size", "dtype"), [(1200, np.float32), (1001, np.float32), (18, np.float64)])
def test_beyond_the_cache_wherever_the_output_lies(size, dtype, in_bands, set_threads):
    """An output that is aligned, and is not the input, is written past the caches."""
    x = normal((CACHED_BYTES // size // np.dtype(dtype).itemsize + 5, size), dtype)
    some = [0, -1] if size < 99 else [0, 1, size // 2, -2, -1]
    right = answers(x[:, some], 0)
    for name in ("softmax", "log_softmax"):
        function, y = getattr(idealmax, name), placed(x, x.itemsize)
        wanted = in_bands(lambda f=function, y=y: f(y, 0, out=y), split=True, stashes=False)
        right.check(name, wanted[:, some])
        for threads, offset in ((1, 0), (3, 16)):
            set_threads(threads)
            assert np.array_equal(function(x, 0, out=placed(x, offset)), wanted)


@pytest.mark.parametrize("shape", [(40, 300), (700, 70)], ids=str)
def test_options(shape, in_bands):
    x, rng = normal(shape), np.random.default_rng(1)
    options = {
        "theta": rng.choice([1, 0.3, -2.1, 0, np.inf, 1e30], (1, shape[1])),
        "where": rng.random(shape) < 0.8,
        "bias": normal((shape[0], 1), seed=2),
    }
    answers(x, 0, **options).check("softmax", in_bands(lambda: idealmax.softmax(x, 0, **options)))


def test_a_narrower_output_holds_no_exponentials(in_bands):
    x = normal((700, 70)).astype(np.float16)
    answers(x, 0).check("softmax", in_bands(lambda: idealmax.softmax(x, 0), stashes=False))


FAMILY = {
    "entropy": lambda x, y, axis: idealmax.entropy(x, axis),
    "kl_divergence": lambda x, y, axis: idealmax.kl_divergence(x, y, axis),
    "grad.cross_entropy": lambda x, y, axis: grad.cross_entropy(x, y.argmax(axis), axis, reduction="sum")[1],
    # Only some tiles need the second pass that an infinite dy at a dead entry calls for.
    "grad.softmax": lambda x, y, axis: grad.softmax(
        np.where(y > 13, np.inf, x), np.where(y > 13, 0, idealmax.softmax(y, axis)), axis
    ),
}


@pytest.mark.parametrize("name", FAMILY)
def test_the_family_agrees_with_its_rows(name, in_bands):
    x, y = normal((150, 250)), normal((150, 250), seed=1)
    wanted = FAMILY[name](x.T.astype(np.float64, "C"), y.T.astype(np.float64, "C"), 1).T
    np.testing.assert_allclose(in_bands(lambda: FAMILY[name](x, y, 0)), wanted, rtol=1e-5, atol=1e-5)
