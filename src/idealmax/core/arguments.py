"""Checks of the family's own arguments, on shapes, names of types and Python numbers."""

from __future__ import annotations

from numbers import Real
from operator import index
from typing import Any

from idealmax.core.axes import Shape
from idealmax.core.dtypes import INTEGERS
from idealmax.core.scores import Scores

REDUCTIONS = ("mean", "sum", "none")


def not_one_axis(scores: Scores) -> ValueError:
    return ValueError(
        f"axis must name exactly one axis here, but spans {scores.axes} of x's shape "
        f"{tuple(scores.x.shape)}; reshape x so that each slice lies along one"
    )


def shape_with_length(scores: Scores, length: int) -> Shape:
    """x's shape with `length` along the axis."""
    shape, (axis,) = scores.x.shape, scores.axes
    return (*shape[:axis], length, *shape[axis + 1 :])


def integer(name: str, value: Any) -> int:
    try:
        return index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r}") from None


def real(name: str, value: Any) -> float:
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def count(name: str, value: Any) -> int:
    number = integer(name, value)
    if number < 0:
        raise ValueError(f"{name} must not be negative, got {number}")
    return number


def check_share(name: str, lowest: float, highest: float) -> None:
    if not 0 <= lowest <= highest <= 1:
        raise ValueError(f"{name} must be between 0 and 1, got {highest if lowest >= 0 else lowest}")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_integers(name: str, dtype: str, shape: Shape) -> None:
    if dtype not in INTEGERS and 0 not in shape:  # an empty list counts as float64
        raise TypeError(f"{name} has type {dtype}; it must hold integers")


def check_shape(name: str, shape: Shape, wanted: Shape, meaning: str) -> None:
    if shape != wanted:
        raise ValueError(f"{name} has shape {tuple(shape)}, but takes {meaning}: shape {tuple(wanted)}")


def check_range(name: str, lowest: float, highest: float, limit: int, what: str) -> None:
    """Check indices by their extremes. `what` says what there are `limit` of."""
    if lowest < 0:
        raise IndexError(f"{name} holds {lowest}, but must not be negative: it does not count from the end")
    if highest >= limit:
        raise IndexError(f"{name} holds {highest}, but must be below {limit}, {what}")
