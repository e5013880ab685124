"""The edge table, for each shape of work. Its cases go side by side, as the slices of one call."""

from itertools import groupby
from math import inf

import numpy as np
import pytest
import reference
from edge_table import CASES, LONG_CASES
from gpu.work import DTYPES, WORKS, N, array, tensor

import idealmax
from idealmax import grad

PLACES = [17, 0, 39, 18, 33]  # in all three pieces of a split slice


def scale_of(case):
    name = "temperature" if "temperature" in case.options else "theta"
    return name, case.options.get(name, 1.0)


def padded(lists, padding, dtype):
    rows = np.full((len(lists), N), padding, np.float64)
    for row, values in zip(rows, lists, strict=True):
        row[PLACES[: len(values)]] = values
    return rows.astype(dtype)


def batches(dtype):
    """The cases with a θ, then those with a temperature: each lot with its x and its options."""
    for name in ("theta", "temperature"):
        cases = [case for case in CASES if dtype in case.dtypes and scale_of(case)[0] == name]
        options = {
            name: np.array([[scale_of(case)[1]] for case in cases]),
            "where": padded([case.options.get("where", []) for case in cases], 1, bool),
            "bias": padded([case.options.get("bias", []) for case in cases], 0, np.float32),
        }
        yield cases, padded([case.x for case in cases], -inf, dtype), options


def check(cases, name, results):
    for case, got in zip(cases, results, strict=True):
        wanted = getattr(case, name)
        if name != "logsumexp":
            padding = np.nan if np.isnan(case.logsumexp) else 0 if name == "softmax" else -inf
            wanted = padded([wanted], padding, np.float64)[0]
        try:
            reference.check_digits(got, wanted)
        except AssertionError as error:
            raise AssertionError(f"{name} of {case.name!r}: {error}") from None


@pytest.mark.parametrize("dtype", DTYPES)
def test_core(work, dtype):
    for cases, x, options in batches(dtype):
        for name in reference.FUNCTIONS:
            check(cases, name, work.call(getattr(idealmax, name), x, **options))


@pytest.mark.parametrize("dtype", DTYPES)
def test_log_prob(work, dtype):
    for cases, x, options in batches(dtype):
        got = work.call(idealmax.log_prob, x, np.full(len(x), PLACES[0]), **options)
        reference.check_digits(got, [[*case.log_softmax, -inf][0] for case in cases])


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_scale_as_a_number(launches, dtype):
    """A number is prepared by other code than an array, and an ordinary one by less."""
    plain = sorted(
        (c for c in CASES if dtype in c.dtypes and not {"where", "bias"} & {*c.options}), key=scale_of
    )
    for options, group in groupby(plain, key=lambda case: case.options):
        cases = list(group)
        x = padded([case.x for case in cases], -inf, dtype)
        check(cases, "softmax", WORKS["rows"].call(idealmax.softmax, x, **options))
        y, total = WORKS["rows"].call(idealmax.log_softmax, x, return_logsumexp=True, **options)
        check(cases, "log_softmax", y)
        check(cases, "logsumexp", total)
    assert launches


@pytest.mark.parametrize(
    ("case", "dtype"),
    list(zip(LONG_CASES, ("bfloat16", "float32", "float16"), strict=True)),
    ids=lambda value: getattr(value, "name", value),
)
def test_long_cases(launches, case, dtype):
    y, total = idealmax.softmax(tensor(np.array(case.x).astype(dtype)), return_logsumexp=True)
    reference.check_digits(array(y), case.softmax)
    reference.check_digits(array(total), case.logsumexp)
    assert len(launches) == 1


def test_gradients(work):
    """NaN fills a NaN slice and no other, and a dead entry's gradient is 0 whatever `dy` is there."""
    for cases, x, options in batches("float32"):
        spoiled = np.isnan([[case.logsumexp] for case in cases])
        with np.errstate(all="ignore"):
            dead = (x + options["bias"] == -inf) | ~options["where"]
        dy, seed = (
            np.where(dead, np.nan, np.linspace(-1, 2, N)).astype(np.float32),
            np.ones(len(x), np.float32),
        )
        y, log_y = (f(x, **options) for f in (idealmax.softmax, idealmax.log_softmax))
        scale = {name: value for name, value in options.items() if name != "bias"}
        target = np.full(len(x), PLACES[0])
        gradients = [
            work.call(grad.softmax, dy, y, **scale),
            work.call(grad.log_softmax, dy, log_y, **scale),
            work.call(grad.cross_entropy, x, target, reduction="none", **options)[1],
            work.call(grad.cross_entropy, x, target, reduction="none", label_smoothing=0.25, **options)[1],
            work.call(grad.logsumexp, seed, x, **options),
        ]
        for dx in gradients:
            np.testing.assert_array_equal(np.isnan(dx), np.broadcast_to(spoiled, dx.shape))
            assert not dx[dead & ~spoiled].any()

        with np.errstate(all="ignore"):
            theta = options["theta"] if "theta" in options else 1 / np.abs(options["temperature"])
            wanted = np.where(y == 0, 0, theta * y)
        assert reference.ulps(gradients[-1], wanted).max() <= 10
