"""The edge rules, wherever in a slice and in a batch the odd values fall."""

import numpy as np
import pytest
import reference
from core.layouts import EVERY, MOST, SPREAD, checked, over
from edge_table import CASES, LONG_CASES
from reference import FUNCTIONS

import idealmax

SCALES = {"theta", "temperature"}


def cases(dtype, wanted):
    """The cases for `dtype` whose set of option names is `wanted`."""
    return [case for case in CASES if dtype in case.dtypes and wanted(set(case.options))]


def places(case, n):
    """Where a case's entries go in a slice of `n`: far apart, with the last at the end."""
    return np.linspace(n - 1, 1, len(case.x)).astype(int)[::-1]


def embedded(case, values, n, fill, dtype):
    row = np.full(n, fill, dtype)
    row[places(case, n)] = np.array(values, dtype)
    return row


def check_embedded(name, case, got, dtype):
    """Check one slice's result: the case's entries by table and reference, and the padding as dead."""
    try:
        if name != "logsumexp":
            at = places(case, len(got))
            padding = np.nan if np.isnan(case.logsumexp) else {"softmax": 0, "log_softmax": -np.inf}[name]
            np.testing.assert_array_equal(np.delete(got, at).astype(np.float64), padding)
            got = got[at]
            reference.check_digits(got, getattr(case, name))
        reference.check(name, got, np.array(case.x, dtype), **case.options)
    except AssertionError as error:
        raise AssertionError(f"{case.name}: {error}") from None


def run_each_embedded(name, dtype, layout, chosen):
    assert chosen
    for case in chosen:
        options = dict(case.options)
        for option, fill, kind in (("where", True, bool), ("bias", 0, dtype)):
            if option in options:
                row = embedded(case, options[option], layout.n, fill, kind)
                options[option] = layout.arrange([row] * 3)
        x = layout.arrange([embedded(case, case.x, layout.n, -np.inf, dtype)] * 3)
        check_embedded(name, case, layout.rows(getattr(idealmax, name)(x, layout.axis, **options))[1], dtype)


@pytest.mark.parametrize("case", [c for c in CASES if set(c.options) <= SCALES], ids=lambda case: case.name)
def test_the_table_as_written(case):
    for dtype in set(case.dtypes) & {"float32", "float64"}:
        for name in FUNCTIONS:
            got = checked(name, np.array(case.x, dtype), **case.options)
            assert got.dtype == dtype
            reference.check_digits(got, getattr(case, name))


@over(EVERY)
def test_the_table_without_options(name, dtype, layout):
    run_each_embedded(name, dtype, layout, cases(dtype, lambda options: not options))


@over(MOST)
def test_the_table_with_theta_or_temperature(name, dtype, layout):
    run_each_embedded(name, dtype, layout, cases(dtype, lambda options: options and options <= SCALES))


@over(SPREAD)
@pytest.mark.parametrize("option", ["where", "bias"])
def test_the_table_with_where_or_bias(option, name, dtype, layout):
    run_each_embedded(name, dtype, layout, cases(dtype, lambda options: options == {option}))


@over(EVERY)
@pytest.mark.parametrize("scale", sorted(SCALES))
def test_the_whole_table_in_one_batch_with_ordinary_slices(scale, name, dtype, layout):
    chosen, n = cases(dtype, lambda options: not options & (SCALES - {scale})), layout.n
    rng = np.random.default_rng(0)
    count = len(chosen) + (5 if n > 1000 else 300)
    x = np.full((count, n), -np.inf, dtype)
    where, bias, scales = np.ones((count, n), bool), np.zeros((count, n), dtype), np.ones((count, 1))
    odd, ordinary = np.split(rng.permutation(count), [len(chosen)])
    x[ordinary] = rng.standard_normal((len(ordinary), n)) * 5
    scales[ordinary] = rng.uniform(0.1, 3, (len(ordinary), 1))
    for i, case in zip(odd, chosen, strict=True):
        x[i] = embedded(case, case.x, n, -np.inf, dtype)
        where[i] = embedded(case, case.options.get("where", True), n, True, bool)
        bias[i] = embedded(case, case.options.get("bias", 0), n, 0, dtype)
        scales[i] = case.options.get(scale, 1)

    options = {
        key: layout.arrange(value) for key, value in [("where", where), ("bias", bias), (scale, scales)]
    }
    got = layout.rows(getattr(idealmax, name)(layout.arrange(x), layout.axis, **options))

    reference.check(name, got[ordinary], x[ordinary], **{scale: scales[ordinary]})
    for i, case in zip(odd, chosen, strict=True):
        check_embedded(name, case, got[i], dtype)


@over(EVERY)
def test_one_odd_value_among_ordinary_ones(name, dtype, layout):
    n = layout.n
    at = np.arange(n) if n < 100 else np.linspace(0, n - 1, 40 if n < 1000 else 3).astype(int)
    for value in (np.nan, np.inf, -np.inf, 60_000):
        rows = np.random.default_rng(0).standard_normal((len(at) + 1, n))
        rows[np.arange(len(at)), at] = value
        checked(name, layout.arrange(rows.astype(dtype)), layout.axis)


@pytest.mark.parametrize("case", LONG_CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_long_cases(dtype, case):
    x = np.array(case.x, dtype)
    for name in FUNCTIONS:
        function, wanted = getattr(idealmax, name), np.array(getattr(case, name))
        reference.check_digits(function(x), wanted)
        reference.check_digits(function(np.stack([x, x], axis=1), 0)[..., 1], wanted)


def test_published_values():
    small_terms = np.float32([0] + [-17] * 999_999)
    reference.check_digits(idealmax.softmax(small_terms)[0], 0.9602464354)
    reference.check_digits(idealmax.log_softmax(np.float32([25, 2]))[0], -1.026187963e-10)
    reference.check_digits(idealmax.logsumexp([0.0, -45.0]), 2.862518581e-20)
    reference.check_digits(idealmax.logsumexp([0, 1, 2, 3]), np.log(31.19287485))
    reference.check_digits(idealmax.softmax([[0, 1], [5000, 5001]]), [[0.2689414214, 0.7310585786]] * 2)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 0), -1), ((2, 0), 0), ((0,), 0), ((0, 0), 1), ((3, 0, 2), 1), ((3, 0, 2), (0, 2)), ((2, 0), None)],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_empty_arrays(name, shape, axis):
    x = np.zeros(shape, np.float32)
    for options in ({}, {"theta": 0.0}, {"where": np.ones(shape, bool)}):
        assert checked(name, x, axis, **options).dtype == np.float32


def test_no_call_warns_or_heeds_numpys_error_state():
    with np.errstate(all="raise"):
        for case in cases("float32", lambda options: options <= SCALES):
            got = idealmax.log_softmax(np.array(case.x, np.float32), **case.options)
            reference.check_digits(got, case.log_softmax)
