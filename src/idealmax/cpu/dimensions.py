"""Reduce the shapes and strides of a call's operands to a few dimensions in memory order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In bytes, for each operand. The first is x."""


def broadcast_strides(array: NDArray[Any], ndim: int) -> list[int]:
    """The strides of `array` against `ndim` axes, with 0 where it is stretched."""
    own = [stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
    return [0] * (ndim - len(own)) + own


def in_memory_order(x: NDArray[Any], axes: Sequence[int]) -> list[int]:
    """The `axes` of more than one entry, outermost first."""
    strides = x.strides
    return sorted((axis for axis in axes if x.shape[axis] > 1), key=lambda a: -abs(strides[a]) or -(2**63))


def joins(outer: Dimension, inner: Dimension, operand: int) -> bool:
    return outer.strides[operand] == inner.size * inner.strides[operand]


def merged(x: NDArray[Any], axes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Dimension]:
    """`axes` as the fewest dimensions that every operand can walk, outermost first; at least one."""
    dimensions: list[Dimension] = []
    for axis in in_memory_order(x, axes):
        inner = Dimension(x.shape[axis], tuple([own[axis] for own in strides]))
        if dimensions and all(joins(dimensions[-1], inner, operand) for operand in range(len(strides))):
            inner = Dimension(dimensions.pop().size * inner.size, inner.strides)
        dimensions.append(inner)
    # A slice of one entry may still have several draws or segments along its axis.
    return dimensions or [Dimension(1, tuple(own[axes[0]] if axes else 0 for own in strides))]
