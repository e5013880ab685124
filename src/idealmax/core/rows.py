"""The family's view of a call: each slice is a row along the last axis."""

from __future__ import annotations

from functools import cached_property
from math import inf, nan, prod

from idealmax.core.arithmetic import total
from idealmax.core.axes import per_slice_shape
from idealmax.core.likely import centred, through_log
from idealmax.core.scores import Array, Scores
from idealmax.core.space import Space
from idealmax.core.state import State, load, log_probabilities, probabilities, summarise
from idealmax.core.theta import Factors, Theta


class Rows:
    """The loaded entries `x` of `scores`, what follows from them, and the ways into and out of rows."""

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.space = Space(scores.x, scores.work)
        self.xp = self.space.xp
        shape = tuple(scores.x.shape)
        self.shape = per_slice_shape(shape, scores.axes)
        self.n = prod(shape[a] for a in scores.axes)
        self._order = (*(a for a in range(len(shape)) if a not in scores.axes), *scores.axes)
        x, where, bias = (self._spread(a, shape) for a in (scores.x, scores.kept, scores.bias))
        scale = self._spread(scores.scale, per_slice_shape(shape, scores.axes, True))
        self.arranged = scores._replace(x=x, axes=(-1,), scale=scale, where=where, bias=bias, masked=None)

    def _spread(self, option: Array, shape: tuple[int, ...]) -> Array:
        if option is None or isinstance(option, float):
            return option
        if isinstance(option, Factors):
            return Factors(*(self._spread(part, shape) for part in option))
        moved = self.xp.permute_dims(self.xp.broadcast_to(option, shape), self._order)
        return self.xp.reshape(moved, (*self.shape, prod(shape[a] for a in self.scores.axes)))

    @cached_property
    def _loaded(self) -> tuple[Array, Theta]:
        return load(self.arranged)

    @property
    def x(self) -> Array:
        return self._loaded[0]

    @property
    def theta(self) -> Theta:
        return self._loaded[1]

    @cached_property
    def state(self) -> State:
        return summarise(self.x, (-1,), self.theta)

    @cached_property
    def p(self) -> Array:
        return probabilities(self.x, self.state, self.theta)

    @cached_property
    def logp(self) -> Array:
        return log_probabilities(self.x, self.state, self.theta)

    @cached_property
    def live(self) -> Array:
        return self.x > -inf

    @cached_property
    def has_nan(self) -> Array:
        return self.xp.any(self.xp.isnan(self.x), axis=-1, keepdims=True)

    def sum(self, terms: Array) -> Array:
        return total(self.space, terms)

    def centred(self, values: Array, weights: Array) -> Array:
        return centred(self.xp, self.sum, values, weights)

    def through_log(self, g: Array) -> Array:
        return through_log(self.xp, self.sum, g, self.p)

    def surprise(self, q: Array) -> Array:
        """`−Σ q·logp`, where 0·(−inf) is 0."""
        return self.xp.where(self.has_nan, nan, 0 - self.sum(self.times_logp(q)))

    def times_logp(self, q: Array) -> Array:
        """`q·logp`, which may be in range though `logp` is not. A `q` of 0 gives 0."""
        xp = self.xp
        half_gap = self.x / 2 - self.state.peak / 2
        overflowed = xp.isfinite(half_gap) & (self.logp == -inf) & ~self.theta.infinite
        terms = xp.where(overflowed, self.theta.times(2 * q) * (half_gap * self.theta.unit), q * self.logp)
        return xp.where(q == 0, 0.0, terms)

    def like_x(self, array: Array) -> Array:
        """The rows of an argument that is laid out as x is."""
        return self.space.cast(self._spread(array, tuple(array.shape)))

    def column(self, array: Array) -> Array:
        """A per-slice argument, ready to broadcast against the rows."""
        return self.xp.reshape(self.xp.broadcast_to(array, self.shape), (*self.shape, 1))

    def real_column(self, array: Array) -> Array:
        return self.space.cast(self.column(array))

    def entries(self, rows: Array, type_name: str | None = None) -> Array:
        """A result that is laid out as x is. Its rows may have another length if a slice spans one axis."""
        axes, shape = self.scores.axes, self.scores.x.shape
        if len(axes) != 1:
            rows = self.xp.reshape(rows, tuple(shape[a] for a in self._order))
        restored = self.xp.permute_dims(rows, tuple(map(self._order.index, range(len(shape)))))
        return self.space.result(restored, type_name or self.scores.result)

    def per_slice(self, column: Array, type_name: str | None = None) -> Array:
        """A result with one value per slice."""
        return self.space.result(column, type_name or self.scores.result, self.shape)

    def times_theta(self, values: Array) -> Array:
        scaled = self.theta.times(values)
        return self.xp.where(self.theta.negative, 0 - scaled, scaled)

    def gradient(self, by_scores: Array, live: Array | None = None, has_nan: Array | None = None) -> Array:
        """The gradient for x from that for the scores: times θ, 0 unless `live`, and NaN where `has_nan`."""
        dx = self.xp.where(self.live if live is None else live, self.times_theta(by_scores), 0.0)
        return self.entries(self.xp.where(self.has_nan if has_nan is None else has_nan, nan, dx))
