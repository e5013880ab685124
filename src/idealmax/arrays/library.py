"""The little that `arrays.calls` needs to know about an array library."""

from __future__ import annotations

from typing import Any, Protocol

from idealmax.rules.axes import Shape
from idealmax.rules.backend import Backend
from idealmax.rules.scores import Array, Scores


class Library(Protocol):
    """`like` is the call's `x`, whose device other arrays follow. Types go by their NumPy names."""

    xp: Any
    """The library's Array API namespace."""

    def backend(self, scores: Scores, like_x: Array | None = None) -> Backend:
        """Who does the arithmetic on `scores`, and on a second array as large as x."""

    def adopt(self, value: Any, like: Array) -> tuple[Array, str, Array | None]:
        """An argument as a plain array, its type, and None or, if it has masked entries, the others."""

    def dense(self, array: Array, type_name: str, shape: Shape) -> Array:
        """A small array of that `shape`, or a 0-d one to fill it with, in the form that backends take."""

    def extremes(self, array: Array) -> tuple[float, float] | None:
        """The lowest and highest value, both NaN if any is. None if there is none, or they cannot be read."""

    def sum(self, array: Array, divisor: float | Array = 1.0) -> Array:
        """The sum of all entries over `divisor`, or 0 if that is 0; in float64 or wider, and silent."""

    def rounded(self, array: Array, type_name: str) -> Array:
        """A per-slice result in another floating type, without a warning."""
