"""Slices that span chunks: losses near overflow, and masked arguments."""

import dask.array as da
import numpy as np
import pytest
from exact_gradients import assert_digits, overflowing

import idealmax


@pytest.mark.parametrize("name", overflowing("float32"))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("chunks", [(-1, 1), (1, -1)], ids=["last alone", "first alone"])
def test_a_loss_in_range_does_not_overflow(name, dtype, chunks):
    case = overflowing(dtype)[name]
    x = da.from_array(np.array(case.x, dtype), (tuple(c % len(case.x) for c in chunks),))
    assert_digits(
        case.scalar(x, np.array(case.second, dtype)).compute(scheduler="sync"), case.exact(dtype)[0], dtype, 8
    )


def test_a_chunk_s_own_divergence_may_overflow():
    low = float(np.finfo("float32").min)
    x, y = np.float32([20, 0, 0]), np.float32([0, 0, low])
    wanted = idealmax.kl_divergence(x.astype(float), y.astype(float), theta=4)
    assert_digits(
        idealmax.kl_divergence(da.from_array(x, ((1, 2),)), y, theta=4).compute(scheduler="sync"),
        wanted,
        "float32",
    )


@pytest.mark.parametrize(("option", "values"), [("where", [True] * 3), ("bias", [0, 0, np.nan])])
@pytest.mark.parametrize("kind", [np.ma.array, da.ma.masked_array])
def test_masked_entries_are_excluded(option, values, kind):
    options = {option: kind(np.array(values), mask=np.array([False, False, True]))}
    assert idealmax.softmax(da.zeros(3, chunks=2), **options).compute(scheduler="sync").tolist() == [
        0.5,
        0.5,
        0,
    ]


@pytest.mark.parametrize("name", ["target", "weight"])
def test_masked_chunks_are_refused_where_they_mean_nothing(name):
    given = {"target": np.array([0, 1]), "weight": np.ones(2)}
    given[name] = da.ma.masked_array(given[name], mask=np.array([False, True]))
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        idealmax.cross_entropy(da.zeros((2, 2), chunks=1), **given).compute(scheduler="sync")
