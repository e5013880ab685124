"""Find the worst error of any softmax, and a small input that shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.core.dtypes import FLOATS, INTEGERS, LONG_DOUBLE
from idealmax.ideal.findings import Finding, Profile, Report
from idealmax.ideal.slices import check_function
from idealmax.ideal.subject import Subject, subject
from idealmax.ideal.trials import CONVENTIONS, spread, trials
from idealmax.ideal.ulps import distance

DTYPES = ("float16", "float32", "float64")
_REPRODUCES = 0.75  # a smaller input stands for the worst one if it shows this share of its error


class _Outcome(NamedTuple):
    """One call. `rows` has a slice per row, whichever axis they were passed on."""

    rows: NDArray[Any]
    axis: int
    errors: NDArray[np.float64]
    problem: str = ""

    @property
    def error(self) -> float:
        return np.inf if self.problem else float(self.errors.max(initial=0))

    def reproduces(self, other: _Outcome) -> bool:
        """A problem's first two words name its sort, such as "returns NaN" or "raises TypeError:"."""
        return (
            self.error >= _REPRODUCES * other.error and self.problem.split()[:2] == other.problem.split()[:2]
        )


def audit(
    fn: Callable[..., Any],
    *,
    function: str = "softmax",
    dtypes: Iterable[Any] = DTYPES,
    library: str | None = None,
    device: str = "cpu",
    name: str | None = None,
) -> Report:
    """Try `fn(x, axis)` on hard inputs, and report its worst error for each kind of input and type.

    Every input is a matrix, tried with its slices on the last axis and on the first. An exception, a NaN or a
    wrong shape is a finding with an infinite error. Errors are in ULPs of the input's type.

    Args:
        fn: The implementation.
        function: What it computes: "softmax", "log_softmax" or "logsumexp".
        dtypes: The input types, floating or integer.
        library: The arrays that `fn` takes: "numpy", "torch" or "jax". By default it is found by trying.
        device: Where PyTorch tensors are put.
        name: The report's title; by default `fn`'s name.

    >>> from idealmax.ideal import naive
    >>> audit(naive, dtypes=["float32"])["offset", "float32"].problem
    'returns NaN'
    """
    check_function(function)
    if not callable(fn):
        raise TypeError(f"fn must be a function of (x, axis), not {type(fn).__name__}")
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    types = [_dtype(dtype) for dtype in (dtypes if several else [dtypes])]
    if not types:
        raise ValueError("dtypes is empty; name at least one type, such as float32")
    call = subject(fn, library, device, np.dtype("float32") if "float32" in types else types[0])
    findings, profiles = [], []
    for dtype in types:
        worst: dict[str, _Outcome] = {}
        for kind, rows in trials(dtype):
            if kind == "masked array" and call.library != "numpy":
                continue
            for axis in (1, 0):
                outcome = _try(call, function, rows, axis)
                if kind not in worst or outcome.error > worst[kind].error:
                    worst[kind] = outcome
        findings += [_finding(call, function, kind, outcome) for kind, outcome in worst.items()]
        if dtype.name in FLOATS:
            profiles.append(_profile(call, function, dtype))
    findings.sort(key=lambda finding: finding.convention)
    return Report(name or getattr(fn, "__name__", repr(fn)), function, tuple(findings), tuple(profiles))


def _dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import_module("ml_dtypes")
    result = np.dtype(dtype)
    if result.name not in FLOATS + INTEGERS or result.name in LONG_DOUBLE:
        raise TypeError(f"dtypes holds {result.name}; audit takes integers and floats of up to 64 bits")
    return result


def _passed(rows: NDArray[Any], axis: int) -> NDArray[Any]:
    """The array that the function sees. A lone column is doubled, as it would be contiguous like a row."""
    return rows if axis == 1 else rows.repeat(2 if len(rows) == 1 else 1, axis=0).T.copy()


def _try(call: Subject, function: str, rows: NDArray[Any], axis: int) -> _Outcome:
    x = _passed(rows, axis)
    try:
        y = call(x, axis)
        if y.dtype.name not in FLOATS:
            return _Outcome(rows, axis, np.zeros((1, 1)), f"returns {y.dtype}, not floats")
    except Exception as error:
        message = shorten(str(error), 100)
        return _Outcome(rows, axis, np.zeros((1, 1)), f"raises {type(error).__name__}: {message}")
    slices = x.shape[1 - axis]
    shapes = [(slices,), (slices, 1) if axis else (1, slices)] if function == "logsumexp" else [x.shape]
    if y.shape not in shapes:
        return _Outcome(rows, axis, np.zeros((1, 1)), f"returns shape {y.shape}, not {shapes[0]}")
    with np.errstate(all="ignore"):
        y = (y.astype(x.dtype) if x.dtype.name in FLOATS else y).reshape(shapes[-1])
    errors = distance(y, x, axis, function=function)
    y, errors = (y, errors) if axis else (y.T, errors.T)
    problem = ""
    if np.isinf(errors).any():
        value = float(y.flat[errors.argmax()])
        problem = "returns NaN" if np.isnan(value) else f"returns {value:.4g}"
        if np.isfinite(value) and np.isnan(x).any():
            problem += ", hiding a NaN"
    return _Outcome(rows, axis, errors, problem)


def _finding(call: Subject, function: str, kind: str, worst: _Outcome) -> Finding:
    smaller = (_try(call, function, rows, worst.axis) for rows in _smaller(worst))
    shown = next((outcome for outcome in smaller if outcome.reproduces(worst)), worst)
    x = _passed(shown.rows, shown.axis)
    error = max(worst.error, shown.error)
    return Finding(kind, x.dtype.name, error, shown.problem, x, shown.axis, shown.error, kind in CONVENTIONS)


def _smaller(worst: _Outcome) -> Iterator[NDArray[Any]]:
    """Parts of an input that may show its error too, smallest first."""
    rows = worst.rows
    if not rows.size or np.ma.is_masked(rows):
        return
    row, column = np.unravel_index(worst.errors.argmax(), worst.errors.shape)
    row, n = row % len(rows), rows.shape[1]
    ranked = np.argsort(-rows[row].astype(np.float64), kind="stable")
    for count in (1, 3, 7):
        if count + 1 < n:
            yield rows[[row]][:, np.union1d(ranked[:count], column)]
    if len(rows) > 1:
        yield rows[[row]]
    if len(rows) > 2:
        # A fault that mixes slices needs the one that spoils the other.
        peaks = rows.astype(np.float64).max(1)
        yield from (rows[[row, other]] for other in (peaks.argmax(), peaks.argmin()))


def _profile(call: Subject, function: str, dtype: np.dtype[Any]) -> Profile:
    rows = spread(np.random.default_rng(1), (512, 16), dtype.name).astype(dtype)
    errors = _try(call, function, rows, 1).errors
    wide = rows.astype(np.float64)
    gaps = wide.max(1, keepdims=True) - wide
    if function == "logsumexp":
        gaps = np.sort(gaps)[:, 1:2]
    if errors.shape != gaps.shape:
        errors = np.full(gaps.shape, np.inf)
    return Profile(dtype.name, gaps.ravel(), errors.ravel())
