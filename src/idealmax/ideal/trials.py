"""The inputs that an audit tries. Each is a matrix with a slice per row, the same on every run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.ideal.ulps import format_of

CONVENTIONS = ("infinite", "all dead", "empty", "masked array")
"""The kinds of input on which the formula is silent, so that libraries may fairly differ."""

_SHAPES = ((512, 4), (32, 131))  # short slices, and slices of several vectors and a tail


def trials(dtype: np.dtype[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Pairs of a kind of input and an input."""
    rng = np.random.default_rng(0)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        yield "ordinary", rng.integers(0, 10, _SHAPES[0], dtype)
        yield "wide", rng.integers(limits.min, limits.max, _SHAPES[0], dtype, endpoint=True)
        return
    for kind, x in _floating(rng, dtype.name):
        yield kind, np.asarray(x, np.float64).astype(dtype)
    yield "masked array", np.ma.array(np.array([[1, 9, 2]], dtype), mask=[[False, True, False]])


def spread(rng: np.random.Generator, shape: tuple[int, int], name: str) -> NDArray[np.float64]:
    """Scores whose exponentials cover the normal numbers of the type `name`."""
    gaps = rng.uniform(0, _widest_gap(name), shape)
    gaps[np.arange(shape[0]), rng.integers(0, shape[1], shape[0])] = 0
    return rng.uniform(0, 10, (shape[0], 1)) - gaps


def _widest_gap(name: str) -> float:
    return -format_of(name).minexp * float(np.log(2))


def _floating(rng: np.random.Generator, name: str) -> Iterator[tuple[str, Any]]:
    inf, nan, reach = np.inf, np.nan, _widest_gap(name)
    huge = 1.5 * 2.0 ** (format_of(name).maxexp - 1)
    for shape in _SHAPES:
        yield "ordinary", rng.normal(0, 1, shape)
        yield "wide", spread(rng, shape, name)
        yield (
            "offset",
            rng.normal(0, 2, shape) + rng.choice([-30_000, -1000, -100, 100, 1000, 30_000], (shape[0], 1)),
        )
    yield "wide", [[huge, -huge], [-huge, huge]]
    yield "offset", [[0, 1], [5000, 5001], [huge, huge], [-huge, -huge]]

    yield "long", [np.r_[0, np.full(999_999, -17)]]
    yield "long", np.zeros((1, 70_000))
    yield "long", [np.repeat([-3, -1, 0, 2], 5003)]
    yield "long", rng.normal(0, 1, (2, 50_257))

    yield "dominant", [[25, 2], [0, -45], [2, 25]]
    yield "dominant", np.c_[np.zeros(256), -rng.uniform(0.1, 0.9, (256, 1)) * reach - rng.random((256, 3))]

    for shape in _SHAPES:
        x = np.where(rng.random(shape) < 0.5, -inf, rng.normal(0, 1, shape))
        x[np.arange(shape[0]), rng.integers(0, shape[1], shape[0])] = 0.5
        yield "masked", x
    yield "masked", [np.r_[np.full(5000, -inf), 1, 2], np.r_[1, 2, np.full(5000, -inf)]]

    yield "nan", [[2, nan, -inf, 1], [nan, 0, 1, 2], [0, 1, 2, nan], [0, 1, 2, 3]]
    yield "infinite", [[-3, inf, 4], [inf, 0, inf]]
    yield "all dead", [[-inf] * 4]
    yield "empty", np.zeros((2, 0))
