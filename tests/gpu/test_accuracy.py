"""Every entry within the bound, for each shape of work, on both sides of each threshold and in any layout."""

import numpy as np
import pytest
import reference
import torch
from gpu.work import DEVICE, DTYPES, N, array, tensor, tensors

import idealmax
from idealmax.gpu import launch, plan


def check_all(x, axis, names=reference.FUNCTIONS, **options):
    """`x` is a tensor, and the options are NumPy's."""
    right = reference.answers(array(x), axis, **options)
    for name in names:
        right.check(name, array(getattr(idealmax, name)(x, axis, **tensors(options))))


def normal(shape, dtype="float32"):
    return tensor((8 * np.random.default_rng(0).standard_normal(shape)).astype(dtype))


@pytest.mark.parametrize("name", ["theta", "temperature"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_spread_offset_and_scale(work, dtype, name):
    rng, count = np.random.default_rng(1), 128
    size = 2.0 ** (
        rng.uniform(-6, 1, (count, 1)) if dtype == "float16" else rng.uniform(-100, 100, (count, 1))
    )
    offset = rng.choice([0, 0, 1, -30, 100, -5000], (count, 1))
    x = (
        size * (offset + rng.standard_normal((count, N)) * rng.choice([0.01, 1, 10, 60], (count, 1)))
    ).astype(dtype)
    scale = rng.uniform(0.5, 2, (count, 1)) * (
        rng.choice([-1, 1], (count, 1)) / size if name == "theta" else size
    )
    right = reference.answers(x, **{name: scale})
    for function in reference.FUNCTIONS:
        right.check(function, work.call(getattr(idealmax, function), x, **{name: scale}))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_subnormal_terms_that_sum_to_a_normal_number(work, dtype):
    x = np.random.default_rng(2).uniform(-92, -88, (8, N)).astype(dtype)
    x[:, 20] = 0
    reference.check("log_softmax", work.call(idealmax.log_softmax, x), x)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "split"),
    [
        ((3, 1), 1, "float32", False),
        ((70, 33), 1, "float32", False),
        ((3, 1000), 1, "float16", False),
        ((1, 8192), 1, "float32", False),
        ((1, 8193), 1, "float32", True),
        ((2, 8185), 1, "bfloat16", False),
        ((2, 8186), 1, "bfloat16", True),
        ((2, 21, 7, 9), 1, "float32", False),
        ((2, 4, 16, 9), 1, "bfloat16", False),
        ((512, 16), 0, "float32", False),
        ((1025, 16), 0, "float32", True),
        ((256, 64), 0, "float16", False),
        ((257, 64), 0, "float16", True),
        ((2, 9000, 2), 1, "float32", True),
    ],
)
def test_thresholds(launches, monkeypatch, shape, axis, dtype, split):
    monkeypatch.setattr(plan, "ON_CHIP", 8192)  # no compiler spills at this size, which would split a row
    x = normal(shape, dtype)
    check_all(x, axis, ["softmax"], temperature=0.7)
    assert [(seen.axis.value, seen.pieces > 1) for seen in launches] == [(axis == len(shape) - 1, split)]


@pytest.mark.parametrize(("n", "axis", "vector"), [(3, 0, 1), (32, 1, 8), (63, 0, 1), (65, 1, 8)])
def test_many_short_rows(launches, monkeypatch, n, axis, vector):
    monkeypatch.setattr(plan, "MANY_ROWS", 20)
    check_all(normal((20, n), "float16"), -1, ["softmax"])
    assert [(seen.axis.value, seen.vector.value) for seen in launches] == [(axis, vector)]


@pytest.mark.parametrize("n", [1, 5, 9, 123, 1021])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_ragged_row_ignores_its_neighbours(launches, n, dtype):
    """Its vectors reach into the rows before and after, and into the gaps between them."""
    padded = torch.full((9, n + 8), torch.nan, dtype=getattr(torch, dtype), device=DEVICE)
    padded[::2, :n] = normal((5, n), dtype)
    check_all(padded[:, :n], -1, ["softmax"])
    check_all(padded[:, :n].contiguous(), -1, ["softmax"], where=np.arange(9 * n).reshape(9, n) % 3 > 0)
    assert all(seen.ragged and seen.vector.value > 1 for seen in launches)


def test_several_rounds_of_merging(launches, monkeypatch):
    monkeypatch.setattr(plan, "_panel_tile", lambda *_: plan._Tile(32, 4, 4))
    check_all(normal((75, 20)), 0, ["log_softmax"])
    assert launches[0].pieces == 19  # then 2


def test_the_second_read_trails_the_first(launches, monkeypatch):
    monkeypatch.setattr(launch, "LAG_BYTES", 0)
    monkeypatch.setattr(plan, "ON_CHIP", 1024)
    check_all(normal((4, 2501)), -1, ["softmax"])
    assert (launches[0].groups, launches[0].pieces) == (4, 3)


LAYOUTS = {
    "transposed": (lambda x: x.permute(2, 0, 3, 1), -1),
    "strided": (lambda x: x[:, ::2, 1:, 1::3], -1),
    "expanded": (lambda x: x[:1, :, :1].expand(3, 4, 5, 16), 2),
    "adjacent axes": (lambda x: x, (1, 2)),
    "distant axes": (lambda x: x, (0, 3)),
    "every axis": (lambda x: x[..., :5], None),
    "no axes": (lambda x: x[0, 0, 0, 0], None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(launches, layout):
    view, axis = LAYOUTS[layout]
    check_all(view(normal((3, 4, 5, 16))), axis)
    assert len(launches) == 3


@pytest.mark.parametrize("axis", [1, 3])
def test_options_broadcast(launches, axis):
    rng = np.random.default_rng(3)
    where, bias = rng.random((3, 1, 1, 16)) < 0.8, rng.standard_normal((4, 5, 1))
    check_all(normal((3, 4, 5, 16), "float16"), axis, where=where, bias=bias, theta=rng.random((5, 1)))
    assert len(launches) == 3


@pytest.mark.parametrize(("given", "result"), [("bfloat16", "float32"), ("float32", "float16")])
def test_another_result_type(launches, given, result):
    x = normal((4, N), given)
    y = idealmax.softmax(x, dtype=getattr(torch, result))
    assert y.dtype == getattr(torch, result)
    reference.check("softmax", array(y), array(x))
    assert launches


def test_offsets_past_32_bits(launches):
    """The memory between the rows is never touched."""
    x = torch.empty_strided((3, 16), (2**30 + 16, 1), dtype=torch.float16, device=DEVICE)
    x.copy_(normal((3, 16), "float16"))
    for axis in (0, 1):
        reference.check("softmax", array(idealmax.softmax(x, axis)), array(x.contiguous()), axis)
    assert len(launches) == 2


def test_a_tensor_that_is_only_marked_as_negated(launches):
    x = normal((4, N))
    reference.check("softmax", array(idealmax.softmax(torch.complex(x, x).conj().imag)), -array(x))
    assert launches


def test_the_rest_stays_portable(launches):
    x = normal((4, N))
    reference.check("softmax", array(idealmax.softmax(x.double())), array(x.double()), bound=8)
    assert idealmax.logsumexp(x[:, :0]).tolist() == [-np.inf] * 4
    np.testing.assert_allclose(array(idealmax.logcumsumexp(x)), idealmax.logcumsumexp(array(x)), rtol=1e-5)
    assert not launches
