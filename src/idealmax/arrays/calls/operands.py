"""Check an array argument, and give it the form that `Backend` describes."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.library import Library
from idealmax.arrays.ndarray import refuse_mask
from idealmax.rules import arguments
from idealmax.rules.axes import Shape, broadcasts_to, per_slice_shape
from idealmax.rules.dtypes import LONG_DOUBLE, as_float
from idealmax.rules.scores import Array, Scores

PER_SLICE = "one value per slice"
PER_POSITION = "one value per position along axis"


def slices(scores: Scores, keepdims: bool = False) -> Shape:
    return per_slice_shape(scores.x.shape, scores.axes, keepdims)


def wide(scores: Scores) -> str:
    """The type of the small real arguments."""
    return scores.work if scores.work in LONG_DOUBLE else "float64"


def plain(library: Library, scores: Scores, name: str, value: Any) -> tuple[Array, str]:
    """The argument as an array, and its type."""
    refuse_mask(name, value)
    return library.adopt(value, scores.x)[:2]


def integers(library: Library, scores: Scores, name: str, value: Any) -> Array:
    array, dtype = plain(library, scores, name, value)
    arguments.check_integers(name, dtype, array.shape)
    return array


def reals(library: Library, scores: Scores, name: str, value: Any) -> Array:
    array, dtype = plain(library, scores, name, value)
    as_float(dtype, name)
    return array


def per_slice(library: Library, scores: Scores, name: str, array: Array, type_name: str) -> Array:
    """From one value per slice, or one for all."""
    shape = slices(scores)
    if array.ndim:
        arguments.check_shape(name, array.shape, shape, PER_SLICE)
    return library.dense(array, type_name, shape)


def per_slice_dy(library: Library, scores: Scores, dy: Any) -> Array:
    return per_slice(library, scores, "dy", reals(library, scores, "dy", dy), wide(scores))


def full_dy(library: Library, scores: Scores, dy: Any, shape: Shape) -> Array:
    """From an array of the forward result's `shape`, or one value for all."""
    array = reals(library, scores, "dy", dy)
    if array.ndim:
        arguments.check_shape("dy", array.shape, shape, "one value per entry of the function's result")
    return stretched(library, "dy", array, shape)


def stretched(library: Library, name: str, array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    if not broadcasts_to(array.shape, shape):
        raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to x's shape {shape}")
    return library.xp.broadcast_to(array, shape)
