"""Axes and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

from numpy.exceptions import AxisError

Axis = int | Sequence[int] | None
Shape = tuple[int, ...]


class _Default:
    """A default that can be told from the same value given by the caller."""

    def __init__(self, value: int | None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "<axis>" if self.value is None else repr(self.value)


FIRST: Any = _Default(0)
LAST: Any = _Default(-1)
UNSET: Any = _Default(None)


def along(axis: Any, dim: Any) -> Axis:
    """Whichever of `axis` and its other name `dim` was given."""
    if type(axis) is _Default:  # PyTorch 2.6's compiler cannot ask `is` of an integer that varies
        return axis.value if type(dim) is _Default else dim
    if type(dim) is not _Default:
        raise TypeError(f"axis={axis!r} and dim={dim!r} were both given; dim is another name for axis")
    return axis


def reduced_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that one slice spans, non-negative and ascending. A 0-d array has none."""
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None:
        return tuple(range(ndim))
    try:
        listed = [index(a) for a in (axis if isinstance(axis, Sequence) else [axis])]
    except TypeError:
        raise TypeError(f"axis must be an int, a tuple of ints or None, not {axis!r}") from None
    if ndim == 0 and listed in ([0], [-1]):
        return ()
    for number in listed:
        if not -ndim <= number < ndim:
            raise AxisError(number, ndim, "axis")
    if len(axes := {number % ndim for number in listed}) < len(listed):
        raise ValueError(f"repeated axis in axis={axis!r}")
    return tuple(sorted(axes))


def per_slice_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool = False) -> Shape:
    """The shape of a result that has one value per slice."""
    if len(axes) == 1 and axes[0] >= 0:  # the usual case, without a loop
        shape, (axis,) = tuple(shape), axes
        return shape[:axis] + (1,) * bool(keepdims) + shape[axis + 1 :]
    if keepdims:
        return tuple(1 if a in axes else size for a, size in enumerate(shape))
    return tuple(size for a, size in enumerate(shape) if a not in axes)


@lru_cache(maxsize=512)
def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` stretches to `target` and leaves it as it is."""
    extra = len(target) - len(shape)
    return extra >= 0 and all(size in (1, target[extra + at]) for at, size in enumerate(shape))
