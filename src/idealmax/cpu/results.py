"""A launch's results, and operands in the shapes that a plan can line up with x."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.core.arguments import shape_with_length
from idealmax.core.axes import Shape, per_slice_shape
from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.arguments import CACHED_RESULTS
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.guest import placed

Array = NDArray[Any]


class New(NamedTuple):
    """A result for `launch` to make, by default of the call's result type."""

    fit: Fit
    dtype: str | None = None
    length: int = 1
    """Along the axis, for `Fit.COUNTED`."""
    into: Array | None = None
    """Memory that the result takes, unless the launch is traced."""
    out: int | None = None
    """In a declaration: which of the function's own arguments is `into`."""

    def shape(self, scores: Scores) -> Shape:
        if self.fit is Fit.ENTRIES:
            return scores.x.shape
        if self.fit is Fit.COUNTED:
            return shape_with_length(scores, self.length)
        return per_slice_shape(scores.x.shape, scores.axes, self.fit is Fit.KEPT)

    def allocate(self, scores: Scores) -> Array:
        return placed(self._empty(scores)) if self.into is None else self.into

    def _empty(self, scores: Scores) -> Array:
        """A large result follows x's order in memory, as NumPy's sums do, so that it is written in runs."""
        x, dtype = scores.x, named(self.dtype or scores.result)
        if self.fit is Fit.ENTRIES:
            return np.empty_like(x, dtype)
        if prod(shape := self.shape(scores)) < CACHED_RESULTS or self.fit is Fit.COUNTED:
            return np.empty(shape, dtype)
        first = slice(1) if self.fit is Fit.KEPT else 0
        return np.empty_like(
            x[tuple(first if a in scores.axes else slice(None) for a in range(x.ndim))], dtype
        )


LIKE_X, PER_SLICE = New(Fit.ENTRIES), New(Fit.SLICES)


def along_axis(scores: Scores, per_position: Array) -> Array:
    return per_position.reshape((-1,) + (1,) * (scores.x.ndim - 1 - scores.axes[0]))


def finished(result: Array) -> Any:
    """A per-slice result without axes is a scalar, as NumPy's reductions have it."""
    return result if result.ndim else result[()]
