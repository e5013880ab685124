"""A bad argument raises an error that names it, and `out` stays as it was."""

import numpy as np
import pytest
from numpy.exceptions import AxisError
from reference import FUNCTIONS

import idealmax

X = np.arange(6, dtype=np.float32).reshape(2, 3)

BAD = [
    ({"axis": 2}, AxisError, "axis"),
    ({"axis": -3}, AxisError, "axis"),
    ({"axis": (0, 2)}, AxisError, "axis"),
    ({"axis": (1, -1)}, ValueError, "axis"),
    ({"axis": 1.0}, TypeError, "axis"),
    ({"axis": "rows"}, TypeError, "axis"),
    ({"theta": np.nan}, ValueError, "theta"),
    ({"theta": [[1], [np.nan]]}, ValueError, "theta"),
    ({"theta": [1, 2, 3]}, ValueError, "theta"),
    ({"theta": np.ones((3, 1))}, ValueError, "theta"),
    ({"theta": np.ones((1, 2, 1))}, ValueError, "theta"),
    ({"theta": 1j}, TypeError, "theta"),
    ({"theta": "2"}, TypeError, "theta"),
    ({"temperature": -1}, ValueError, "temperature"),
    ({"temperature": -np.inf}, ValueError, "temperature"),
    ({"temperature": np.nan}, ValueError, "temperature"),
    ({"temperature": [[1], [-1]]}, ValueError, "temperature"),
    ({"temperature": [1, 2, 3]}, ValueError, "temperature"),
    ({"temperature": 1, "theta": 1}, ValueError, "theta.*temperature"),
    ({"where": [1, 0, 1]}, TypeError, "where.*bias"),
    ({"where": np.zeros(3, np.float32)}, TypeError, "where.*bias"),
    ({"where": [True, False]}, ValueError, "where"),
    ({"where": np.ones((2, 2, 3), bool)}, ValueError, "where"),
    ({"bias": [1, 2]}, ValueError, "bias"),
    ({"bias": np.ones((2, 2, 3))}, ValueError, "bias"),
    ({"bias": [1j, 2, 3]}, TypeError, "bias"),
    ({"dtype": np.int32}, TypeError, "dtype"),
    ({"dtype": complex}, TypeError, "dtype"),
    ({"dtype": "flaot32"}, TypeError, "dtype"),
]


def shape_of(name):
    return (2,) if name == "logsumexp" else X.shape


@pytest.mark.parametrize(
    ("arguments", "error", "named"), BAD, ids=[" ".join(str(bad[0]).split()) for bad in BAD]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bad_arguments(name, arguments, error, named):
    function, out = getattr(idealmax, name), np.full(shape_of(name), 7, np.float32)
    function(X)
    for extra in ({}, {"out": out}):
        with pytest.raises(error, match=named):
            function(X, **arguments, **extra)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"theta": 2.0}, {"theta": np.nan}),
        ({"temperature": 2.0}, {"temperature": -2.0}),
        ({"temperature": np.ones((2, 1))}, {"temperature": np.array([[1.0], [np.nan]])}),
    ],
    ids=str,
)
def test_a_bad_value_after_a_good_call_of_the_same_form(good, bad):
    idealmax.softmax(X, **good)
    with pytest.raises(ValueError, match=next(iter(bad))):
        idealmax.softmax(X, **bad)


@pytest.mark.parametrize(
    ("x", "named"),
    [
        (np.ones(2, np.complex64), "complex64"),
        ([1, 2j], "complex"),
        (np.array([1.0, 2.0], object), "object"),
        ([1.0, None], "object"),
        (["1", "2"], "str|U1"),
        (np.array([1, 2], "datetime64[s]"), "datetime64"),
        (np.array([1, 2], "timedelta64[s]"), "timedelta64"),
    ],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_input_that_is_not_real_numbers(name, x, named):
    with pytest.raises(TypeError, match=named):
        getattr(idealmax, name)(x)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda shape: np.full((*shape, 1), 7, np.float32), ValueError),
        (lambda shape: np.full((2, *shape), 7, np.float32), ValueError),
        (lambda shape: np.full(6, 7, np.float32), ValueError),
        (
            lambda shape: np.frombuffer(np.full(shape, 7, np.float32).tobytes(), "f4").reshape(shape),
            ValueError,
        ),
        (lambda shape: np.full(shape, 7, np.float64), TypeError),
        (lambda shape: np.full(shape, 7, np.int32), TypeError),
        (lambda shape: np.full(shape, 7.0).tolist(), TypeError),
    ],
    ids=["extra last axis", "extra first axis", "flat", "read-only", "wider type", "integers", "list"],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bad_out_after_a_good_one(name, make, error):
    function, out = getattr(idealmax, name), make(shape_of(name))
    function(X, out=np.empty(shape_of(name), np.float32))
    with pytest.raises(error, match="out"):
        function(X, out=out)
    assert (np.asarray(out) == 7).all()


@pytest.mark.parametrize(
    ("n", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), (None, TypeError)]
)
def test_a_bad_thread_count_changes_nothing(n, error):
    before = idealmax.get_num_threads()
    with pytest.raises(error, match="threads"):
        idealmax.set_num_threads(n)
    assert idealmax.get_num_threads() == before
