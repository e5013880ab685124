"""Each side of each threshold: the expected kernel runs, and meets the bound."""

import numpy as np
import pytest
from reference import FUNCTIONS, answers

import idealmax
from idealmax.core.backend import ORDINARY_SCALES
from idealmax.cpu import geometry, plan
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.simd.target import TARGET
from idealmax.cpu.tiles.bands import STRIP_BYTES
from idealmax.cpu.tiles.panels import MOST_TILES
from idealmax.cpu.tiles.rows import ALIGNED_VECTORS

NATIVE = TARGET.vector_bytes // 4
SHORT = plan.SHORT_VECTORS * NATIVE


@pytest.fixture
def checked(variants_of):
    """Check functions against the reference, and return the variant that ran for the first."""

    def run(x, axis=-1, names=FUNCTIONS, **options):
        right = answers(x, axis, **options)
        return variants_of(
            lambda: [right.check(name, getattr(idealmax, name)(x, axis, **options)) for name in names]
        )[0]

    return run


def normal(shape, dtype=np.float32):
    return (np.random.default_rng(0).standard_normal(shape) * 4).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "axis", "expected"),
    [
        ((40, 1), -1, {"layout": "short", "group": 1}),
        ((40, 3), -1, {"layout": "short", "group": 2}),
        ((40, 4), -1, {"layout": "short", "group": 4}),
        ((2 * NATIVE - 1, SHORT), -1, {"layout": "short", "lanes": NATIVE}),
        ((2 * NATIVE, SHORT), -1, {"layout": "short", "lanes": 2 * NATIVE}),
        ((40, SHORT + 1), -1, {"layout": "rows"}),
        ((3, plan.ROW_PIECE), -1, {"layout": "rows", "split": False, "stashes": True}),
        ((3, plan.ROW_PIECE + 1), -1, {"layout": "rows", "split": True, "stashes": True}),
        ((plan.ROW_PIECE * geometry.MOST_PIECES + 40_001,), -1, {"split": True, "stashes": True}),
        ((9, SHORT, NATIVE - 1), 1, {"layout": "short"}),
        ((9, SHORT, NATIVE), 1, {"layout": "columns", "lanes": NATIVE}),
        ((9, SHORT + 1, 3), 1, {"layout": "columns", "lanes": 2}),
        ((plan.COLUMN_PIECE, 3), 0, {"layout": "columns", "split": False, "stashes": True}),
        ((plan.COLUMN_PIECE + 1, 3), 0, {"layout": "columns", "split": True, "stashes": False}),
        ((1500, NATIVE - 1), 0, {"layout": "columns"}),
        ((1500, NATIVE), 0, {"layout": "bands", "lanes": NATIVE}),
        ((400, 3 * NATIVE), 0, {"layout": "bands", "lanes": NATIVE}),
        ((400, 3 * NATIVE + 1), 0, {"layout": "bands", "lanes": 2 * NATIVE}),
        ((plan.COPIED_ROWS, 999), 0, {"layout": "columns"}),
        ((plan.COPIED_ROWS + 1, 999), 0, {"layout": "bands"}),
        ((32, plan.COPIED_BYTES // 128), 0, {"layout": "columns"}),
        ((32, plan.COPIED_BYTES // 128 + 1), 0, {"layout": "bands"}),
        ((plan.HALVED_ROWS - 1, 999), 0, {"layout": "bands", "split": False, "stashes": True}),
        ((plan.HALVED_ROWS, 999), 0, {"layout": "bands", "split": True, "stashes": True}),
        ((plan.CACHED_PIECE_BYTES // STRIP_BYTES, plan.WIDE_ROW_BYTES // 4), 0, {"split": False}),
        ((plan.CACHED_PIECE_BYTES // STRIP_BYTES + 1, plan.WIDE_ROW_BYTES // 4), 0, {"split": True}),
    ],
)
def test_layouts(checked, shape, axis, expected):
    variant = checked(normal(shape), axis)
    assert {field: getattr(variant, field) for field in expected} == expected


@pytest.mark.parametrize(("n", "stashes"), [(plan.LONGEST_STASH, True), (plan.LONGEST_STASH + 1, False)])
@pytest.mark.parametrize("count", [1, 2])
def test_a_half_row_stashes_in_scratch_while_that_is_small(checked, n, stashes, count):
    assert checked(normal((count, n), np.float16), names=["softmax"]).stashes == stashes


@pytest.mark.skipif(TARGET.vector_bytes < 32, reason="narrow tiles waste few lanes")
def test_a_few_tiny_slices_that_would_waste_lanes_are_gathered(checked):
    count = 9  # in float64, one more than a tile
    n = plan.GATHERED // count
    for shape, layout in [((99, n, count), "short"), ((99, n + 1, count), "columns")]:
        assert checked(normal(shape, np.float64), 1).layout == layout


@pytest.mark.parametrize("n", [3, plan.COPIED_ROWS])
def test_every_count_of_columns_around_a_block(checked, n):
    widest = 2 * NATIVE * MOST_TILES
    for size in [*range(2 * NATIVE, 8 * NATIVE + 2), 255, 256, 257, widest - 1, widest, widest + 1]:
        assert checked(normal((n, size)), 0, names=["softmax"]).layout == "columns"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n", "axis"), [(plan.ROW_PIECE, -1), (plan.COLUMN_PIECE, 0)])
def test_terms_on_both_sides_of_the_last_place_of_the_sum(checked, dtype, n, axis):
    """Those below it go wholly into the sum's compensation, whose own rounding errors then all agree."""
    last_place = FLOATS[dtype].fraction_bits * np.log(2)
    x = np.zeros((150, n)) - last_place + np.linspace(-2, 2, 150)[:, None]
    x[:, 5] = 0
    checked(np.ascontiguousarray(np.moveaxis(x + 0.34, -1, axis), dtype), axis)


@pytest.mark.parametrize("beyond", [0, 1, 2, NATIVE, NATIVE + 1, 4 * NATIVE + 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_rows_at_every_alignment_in_place_with_the_peak_anywhere(name, beyond):
    n = ALIGNED_VECTORS * NATIVE + beyond
    x = normal((n, n)) + np.eye(n, dtype=np.float32) * 200
    right = answers(x)
    for offset in range(NATIVE):
        y = np.empty(x.size + offset, np.float32)[offset:].reshape(x.shape)
        y[...] = x
        right.check(name, getattr(idealmax, name)(y, out=y))


@pytest.mark.parametrize("columns", [NATIVE, 2 * NATIVE, 3 * NATIVE - 1])
def test_every_count_of_layers_around_a_block(checked, columns):
    for layers in [*range(2, 2 * MOST_TILES + 3), 3000]:
        padded = normal((2, layers + 1, 7, columns))[:, 1:]
        assert checked(padded, 2, names=["softmax", "logsumexp"]).layout == "columns"


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((NATIVE - 1, 300), "rows"),
        ((70, plan.COLUMN_PIECE + 1), "crossed"),
        ((NATIVE + 3, plan.ROW_PIECE + 1), "crossed"),
        ((70, 21), "short"),
    ],
)
def test_a_bias_in_the_opposite_order(checked, shape, layout):
    x, bias = normal(shape), normal(shape[::-1])
    assert checked(x, names=["softmax"], bias=bias.T).layout == layout
    assert checked(x.T.copy(), 0, names=["log_softmax"], bias=bias.T.copy().T).layout == "columns"


def test_runs_of_excluded_entries_of_every_length(checked):
    x, causal = normal((300, 300)), np.tri(300, k=-1, dtype=bool)
    for where in (causal, ~causal):
        assert checked(np.where(where, x, np.float32("nan")), where=where).layout == "rows"


@pytest.mark.parametrize("option", ["theta", "temperature"])
@pytest.mark.parametrize(("end", "outward"), [(0, 0.0), (1, np.inf)])
def test_the_ends_of_the_ordinary_scales(checked, option, end, outward):
    for scale, operand in [
        (ORDINARY_SCALES[end], "scale"),
        (np.nextafter(ORDINARY_SCALES[end], outward), "any_scale"),
    ]:
        x = normal((9, 100)) * np.float32(scale if option == "temperature" else 1 / scale)
        assert checked(x, **{option: float(scale)}).operands[1].name == operand


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [200, 40_000])
def test_peaks_on_both_sides_of_being_subtracted(checked, dtype, n):
    depth = FLOATS[dtype].depth * np.log(2)
    peaks = np.outer([-1, 1], 2 * depth + np.array([0, 10, 11, 11.2, 12, 40])).reshape(-1, 1)
    assert checked((peaks - np.linspace(depth, 0, n)).astype(dtype)).layout == "rows"


@pytest.mark.parametrize(("width", "nested"), [(10, False), (30_000, True)])
def test_a_bias_with_two_strides_along_the_slice(checked, width, nested):
    variant = checked(normal((5, width)), None, bias=normal(width))
    assert variant.operands[1].nested == nested
