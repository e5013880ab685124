"""top_mask against a reference that sorts, on the kernels and in the formula."""

from math import inf, nan

import numpy as np
import pytest
from filtering import kept, language_like

import idealmax
from idealmax.adapters.numpy import NUMPY
from idealmax.cpu.calls import sampling

SETTINGS = [
    (0, 1.0, 0.0),
    (0, 0.0, 0.0),
    (0, 0.31, 0.0),
    (0, 0.93, 0.0),
    (0, 0.999, 0.0),
    (1, 1.0, 0.0),
    (5, 1.0, 0.0),
    (900, 1.0, 0.0),
    (0, 1.0, 0.03),
    (0, 0.97, 0.001),
    (70, 0.83, 0.01),
]


@pytest.fixture(params=["kernels", "formula"])
def path(request, monkeypatch):
    if request.param == "formula":
        monkeypatch.setattr(NUMPY, "kernel", lambda *_: None)


def rows(n):
    """Like a model's; coarse as bfloat16 is; flat; all tied; rising; mostly dead; mostly -1e9."""
    x, rng = language_like(2, n), np.random.default_rng(0)
    noise, hidden = rng.standard_normal(n), np.arange(n) % 11 > 1
    others = [(2 * x[0]).round() / 2, 0.01 * noise, 0 * noise, np.sort(noise)]
    return np.float32([*x, *others, np.where(hidden, -inf, x[0]), np.where(hidden, -1e9, noise)])


def check(x, settings, **options):
    top_k, top_p, min_p = (np.tile(values, (len(x), 1)) for values in zip(*settings, strict=True))
    batch = np.broadcast_to(x[:, None], (len(x), len(settings), x.shape[1]))
    masks = idealmax.top_mask(batch, top_k=top_k, top_p=top_p, min_p=min_p, **options)
    assert masks.dtype == bool
    for number, row in enumerate(x):
        for mask, setting in zip(masks[number], settings, strict=True):
            np.testing.assert_array_equal(mask, kept(row, *setting, **options), f"row {number}, {setting}")


@pytest.mark.parametrize("n", [1, 9, 128, 129, 2048, 2049, 7001])
def test_it_equals_a_sort(n, path):
    check(rows(n), SETTINGS, temperature=1.3)


@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_a_whole_vocabulary(temperature):
    check(language_like(4, 50_257), SETTINGS[2:5], temperature=temperature)


@pytest.mark.parametrize("n", [9, 3000])
def test_float64_with_every_option(n):
    rng = np.random.default_rng(1)
    options = {"theta": -0.8, "where": np.arange(n) % 5 != 2, "bias": rng.normal(size=n)}
    check(3 * rng.normal(size=(2, n)), SETTINGS, **options)


@pytest.mark.parametrize("level", [-4.0, 4.0])
def test_probes_that_mislead_only_cost_time(level):
    """The entries from which the tail is estimated are far lower, or higher, than the others."""
    x = np.random.default_rng(0).standard_normal((1, 8000), np.float32)
    x[0, (np.arange(1, 321) * 0x9E3779B9 % 2**32) * 8000 >> 32] += level
    check(x, [(0, share, 0.0) for share in (0.05, 0.3, 0.6, 0.9)], temperature=1.3)


def test_rows_with_more_candidates_than_room(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_CANDIDATE_BYTES", 1200)
    monkeypatch.setattr(sampling, "_scratch", sampling._scratch.__wrapped__)
    check(rows(3000), SETTINGS, temperature=1.3)


@pytest.mark.parametrize("top_k", [1, 7, 200])
def test_one_top_k_for_all_columns(top_k, path):
    x = rows(300)
    wanted = [kept(row, top_k, 0.93) for row in x]
    np.testing.assert_array_equal(idealmax.top_mask(x.T.copy(), 0, top_k=top_k, top_p=0.93).T, wanted)


@pytest.mark.parametrize("padding", [0, 3000])
def test_edges(padding, path):
    cases = [
        ([1, nan, 2], 1, 0, [0, 0, 0]),
        ([-inf, -inf, -inf], 1, 0, [0, 0, 0]),
        ([0, -1e30, -inf], 1, 0, [1, 1, 0]),  # live, though its probability underflows
        ([inf, 0, inf], 1, 1, [1, 0, 0]),
        ([1, 2, 2], 0, 0, [0, 1, 0]),
        ([1, -inf, 9], inf, 1, [1, 0, 0]),
        ([-0.0, 0.0, -1], 1, 1, [1, 0, 0]),
    ]
    x, temperature, top_k, wanted = map(np.array, zip(*cases, strict=True))
    x = np.pad(np.float32(x), [(0, 0), (0, padding)], constant_values=-inf)
    for filters in ({}, {"top_p": 1.0, "min_p": 0.0}):
        mask = idealmax.top_mask(x, temperature=temperature, top_k=top_k, **filters)
        np.testing.assert_array_equal(mask, np.pad(wanted, [(0, 0), (0, padding)]))


def test_a_share_that_is_reached_but_for_rounding_is_reached(path):
    x = np.log(np.float32([0.5, 0.3, 0.1, 0.1]))
    assert [idealmax.top_mask(x, top_p=share).sum() for share in (0.5, 0.8, 0.9, 0.9001)] == [1, 2, 3, 4]


def test_empty_arrays():
    assert idealmax.top_mask(np.zeros((2, 0)), top_p=0.5).shape == (2, 0)
    assert idealmax.top_mask(np.zeros((0, 9)), top_k=1).shape == (0, 9)
