"""Segments by key, and the message for a type that is no array."""

import runpy
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import reference

import idealmax
from idealmax import grad

pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))

WORDS, X = ["pear", "fig", "pear", "", "fig", "pear"], np.array([1.0, 7, 3, -2, 6, 0])
DAYS = [date(2020, 1, 1 + len(word)) for word in WORDS]
MEMBERS = np.array(WORDS) == np.array(["", "fig", "pear"])[:, None]
RIGHT = reference.answers(np.broadcast_to(X, MEMBERS.shape), where=MEMBERS)

KEYS = {
    "list": WORDS,
    "str": np.array(WORDS),
    "bytes": np.array(WORDS, "S"),
    "object": np.array(WORDS, object),
    "dates": np.array(DAYS, "datetime64[ns]"),
    "pandas": pd.Series(WORDS),
    "pandas Index": pd.Index(WORDS),
    "pandas MultiIndex": pd.MultiIndex.from_arrays([WORDS, DAYS]),
    "pandas categorical": pd.Categorical(WORDS),
    "pandas categorical numbers": pd.Series([len(word) - 3 for word in WORDS], dtype="category"),
    "polars": pl.Series(WORDS),
    "polars categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "polars enum": pl.Series(WORDS, dtype=pl.Enum(["", "fig", "pear"])),
    "polars dates": pl.Series(DAYS),
    "xarray": xr.DataArray(WORDS),
}


@pytest.mark.filterwarnings("ignore:Converting non-nanosecond")  # an old xarray, of dates
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("kind", [np.array, pd.Series, pl.Series, xr.DataArray])
def test_every_kind_of_key_beside_every_kind_of_x(kind, keys):
    y = idealmax.segment_softmax(kind(X), KEYS[keys])
    assert type(y) is type(kind(X))
    assert reference.ulps(np.asarray(y), RIGHT.softmax.sum(0)).max() <= 4
    if kind is not np.array and "MultiIndex" not in keys:
        totals = idealmax.segment_logsumexp(kind(X), KEYS[keys])
        RIGHT.check("logsumexp", totals["logsumexp"] if kind is pl.Series else totals)
        dx = grad.segment_logsumexp(totals[::-1], kind(X), KEYS[keys])  # dy lines up by key
        np.testing.assert_allclose(dx, np.float64(RIGHT.logsumexp @ RIGHT.softmax), rtol=1e-14)


def test_pandas_aligns_the_keys_and_labels_the_result():
    table = pd.DataFrame({"fruit": WORDS, "a": X, "b": -X}, list("uvwxyz"))
    right = np.log(np.exp(table[["a", "b"]]).groupby(table.fruit).sum())
    pd.testing.assert_series_equal(idealmax.segment_logsumexp(table.a, table.fruit[::-1]), right.a)
    pd.testing.assert_frame_equal(idealmax.segment_logsumexp(table[["a", "b"]], table.fruit), right)
    pd.testing.assert_frame_equal(idealmax.segment_logsumexp(table[["a", "b"]].T, table.fruit, 1), right.T)
    pairs = pd.MultiIndex.from_arrays([WORDS, DAYS], names=["fruit", "day"])
    assert idealmax.segment_logsumexp(table.a, pairs).index.equals(pairs.unique().sort_values())


def test_polars_labels_the_result():
    table = pl.DataFrame({"fruit": WORDS, "a": X, "b": -X})
    right = table.group_by("fruit").agg(pl.all().exp().sum().log()).sort("fruit")
    for x, wanted in ((table["a"], right.drop("b")), (table.drop("fruit"), right)):
        totals = idealmax.segment_logsumexp(x, table["fruit"])
        assert (totals.columns, totals["fruit"].to_list()) == (wanted.columns, ["", "fig", "pear"])
        np.testing.assert_allclose(totals[:, 1:], wanted[:, 1:], rtol=1e-14)
    across = idealmax.segment_logsumexp(pl.DataFrame({"a": 1.0, "b": 2.0}), ["y", "x"], "columns")
    assert across.to_dicts() == [{"x": 2, "y": 1}]


def test_categories_keep_their_order_and_an_unused_one_is_dead():
    order, x = ["z", "unused", "a"], [1.0, 2.0]
    totals = idealmax.segment_logsumexp(pd.Series(x), pd.Categorical(["a", "z"], order))
    assert list(totals.items()) == [("z", 2), ("unused", -np.inf), ("a", 1)]
    totals = idealmax.segment_logsumexp(pl.Series(x), pl.Series(["a", "z"], dtype=pl.Enum(order)))
    assert totals.rows() == [("z", 2), ("unused", -np.inf), ("a", 1)]


@pytest.mark.parametrize("ids", [pd.Series([2, 0]), pd.Series([2, 0], dtype=object), pl.Series([2, 0])])
def test_integers_stay_positions(ids):
    assert idealmax.segment_logsumexp(pd.Series([1.0, 2.0]), ids).to_dict() == {0: 2, 1: -np.inf, 2: 1}


def test_keys_beside_a_tensor_with_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    idealmax.segment_log_softmax(x, WORDS)[1].backward()
    np.testing.assert_allclose(x.grad, np.eye(6)[1] - np.float64(RIGHT.softmax[1]), rtol=1e-14)


@pytest.mark.parametrize(
    "keys",
    [
        ["a", None],
        ["a", np.nan],
        np.array(["a", pd.NA]),
        np.ma.array(["a", "b"], mask=[0, 1]),
        np.array(["2020", "NaT"], "datetime64[D]"),
        pd.Series(["a", None]),
        pd.Categorical(["a", None]),
        pl.Series(["a", None]),
        pl.Series(["a", None], dtype=pl.Categorical),
    ],
)
def test_a_missing_key(keys):
    with pytest.raises(ValueError, match="missing key at position 1"):
        idealmax.segment_softmax([1.0, 2.0], keys)


def test_errors():
    with pytest.raises(TypeError, match="x must be from pandas, Polars or xarray, not a ndarray"):
        idealmax.segment_logsumexp(X, WORDS)
    with pytest.raises(ValueError, match="num_segments is 9, but segment_ids has 3 keys"):
        idealmax.segment_softmax(X, WORDS, num_segments=9)
    with pytest.raises(ValueError, match="segment_ids has shape"):
        idealmax.segment_softmax(X, WORDS[1:])
    assert idealmax.which(idealmax.segment_logsumexp, pd.Series(X), WORDS).library == "pandas"


@pytest.mark.parametrize(
    ("x", "name"),
    [
        ({"a": 1}, "dict"),
        ({1, 2}, "set"),
        (None, "NoneType"),
        ("12", "str"),
        ((n for n in range(2)), "generator"),
        (pd.Series(X).groupby(WORDS), "pandas's SeriesGroupBy"),
    ],
)
def test_a_type_that_is_no_array_is_named(x, name):
    with pytest.raises(TypeError, match=f"x has type {name}, which idealmax does not take"):
        idealmax.softmax(x)


def test_so_is_an_option_of_such_a_type():
    sp = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match=r"scipy's csr_array.*make it dense"):
        idealmax.softmax(np.eye(2), bias=sp.csr_array(np.eye(2)))


def test_the_choice_model_recovers_its_tastes(capsys):
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "choice_model.py"))
    np.testing.assert_allclose(found["tastes"], [-1, -0.5], atol=0.07)
    assert set(found["surplus"].index) == set(found["offers"].trip)
    assert "best offers" in capsys.readouterr().out
