"""sample. The score options are those of `softmax`."""

from __future__ import annotations

from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.draws import NO_DRAW, generators_in, uniforms_from
from idealmax.core.library import Call, Library
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import log_probabilities, summarise
from idealmax.ops.drawing import draw
from idealmax.ops.filters import FILTERS, Filtered, checked_filters


class Draws(NamedTuple):
    """The result of `sample` with `return_log_prob`."""

    indices: Array
    log_prob: Array


def sample(
    x: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    size: int | None = None,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    rng: Any = None,
    return_log_prob: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Any:
    """Indices drawn from the softmax of each slice, with 53 random bits per draw.

    The filters apply in the order below, each to what the last one left, and may be given per slice. Ties at
    a cut keep the lowest index. Temperature 0 takes the lowest index of the maximum. A dead entry is never
    drawn; a slice that is NaN or wholly dead is a `ValueError`.

    Args:
        size: Draw this many per slice, with replacement, on a new last axis. None draws one.
        top_k: Keep this many of the most probable entries. 0 keeps all.
        top_p: Keep the fewest entries whose probability reaches this, and at least one.
        min_p: Keep the entries that have at least this share of the largest probability.
        rng: Whatever `numpy.random.default_rng` takes, so a list of integers is one seed. Or a list of
        NumPy's or     PyTorch's generators, one per slice; one `torch.Generator` for a tensor; a key for a
        JAX array. return_log_prob: Return the pair `(indices, log_prob)`, with each draw's log-probability
        under the     filtered, renormalised distribution. It has the type `dtype`, and carries no gradient.

    >>> sample([1.0, 3.0, 2.9, -1.0], size=8, top_k=2, rng=0)
    array([2, 1, 1, 1, 2, 2, 2, 2])
    """
    arguments = (x, along(axis, dim), theta, temperature, where, bias, dtype, size, top_k, top_p, min_p, rng)
    return apply(SAMPLE_AND_LOG_PROB if return_log_prob else SAMPLE, arguments)


class Sample(Op):
    """The draw for a uniform u is the lowest index at which the running sum of kept `p` exceeds u·their
    total.

    Formula and kernels always give a last axis of draws, with `NO_DRAW` for a slice that is NaN or wholly
    dead.
    """

    name, one_axis, random, detached = "sample", True, True, True
    own = (Argument("size", "int?"), *FILTERS, Argument("uniforms", "Tensor", Rule.DRAWS))

    def results(self, *own: Any) -> tuple[Result, ...]:
        size, *_ = own
        indices = Result(Rule.SLICES, 1, "int64") if size is None else Result(Rule.DRAWS, size, "int64")
        return (indices, Result(indices.rule, indices.length)) if self.returns else (indices,)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        size, top_k, top_p, min_p, rng = own
        size = None if size is None else checks.count("size", size)
        filters, slices = checked_filters(call, top_k, top_p, min_p), call.slices
        if (generators := generators_in(rng, slices)) is not None:
            rng = partial(uniforms_from, generators)
        return (
            size,
            *filters,
            call.library.uniforms(rng, (*slices, 1 if size is None else size), call.scores.x),
        )

    def run(self, library: Library, scores: Scores, *own: Any) -> Any:
        results = library.compute(self, scores, *own)
        drawn = results[0] if self.returns else results
        if (extremes := library.extremes(drawn)) is None:
            library.require(
                lambda: drawn >= 0, "cannot sample from a slice that holds a NaN or no live entry"
            )
        elif extremes[0] < 0:
            place = [str(int(along[0])) for along in library.xp.nonzero(drawn < 0)[:-1]]
            place.insert(scores.axes[0], ":")
            raise ValueError(
                f"cannot sample from the slice x[{', '.join(place)}]: "
                "it holds a NaN, or no entry that is above -inf and that where keeps"
            )
        if own[0] is not None:
            return results
        only = (..., 0) if drawn.ndim > 1 else 0
        return (drawn[only], results[1][only]) if self.returns else drawn[only]

    @quiet
    def formula(self, scores: Scores, size: Any, top_k: Any, top_p: Any, min_p: Any, uniforms: Array) -> Any:
        rows = Rows(scores)
        xp, space = rows.xp, rows.space
        if rows.n == 0:
            log_prob = space.full((*rows.shape, 1 if size is None else size), nan)
            drawn = xp.full_like(log_prob, NO_DRAW)
        else:
            found = Filtered(rows, top_k, top_p, min_p)
            sound = xp.any(found.kept, axis=-1, keepdims=True)
            drawn = draw(space, xp.where(found.kept, found.weights, 0.0), uniforms)
            if self.returns:
                state = summarise(xp.where(found.kept, found.x, -inf), (-1,), rows.theta)
                log_prob = log_probabilities(xp.take_along_axis(found.x, drawn, axis=-1), state, rows.theta)
                log_prob = xp.where(sound, log_prob, nan)
            if found.indices is not None:
                drawn = xp.take_along_axis(found.indices, drawn, axis=-1)
            drawn = xp.where(sound, drawn, NO_DRAW)
        drawn = space.result(drawn, "int64")
        return (drawn, space.result(log_prob, scores.result)) if self.returns else drawn


class SampleAndLogProb(Sample):
    name, returns = "sample_and_log_prob", Draws


SAMPLE, SAMPLE_AND_LOG_PROB = Sample(), SampleAndLogProb()
