"""cross_entropy, on class indices or on probabilities. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.chunks import Axes, Chunk, Summary, log_shares, state_of, times, wide_type
from idealmax.core.dtypes import FLOATS
from idealmax.core.library import Call, Library
from idealmax.core.op import LIKE_X, PER_SLICE, Argument, Arguments, Gradient, Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores, refuse_mask
from idealmax.core.space import quiet
from idealmax.core.state import finish, load
from idealmax.core.targets import is_counted, mean_divisor
from idealmax.core.theta import Theta
from idealmax.ops.chunks import answer, summary_of
from idealmax.ops.log_prob import LOG_PROB, SharedKernelGradient, one_hot, through_counted
from idealmax.ops.softmax import LOGSUMEXP


def cross_entropy(
    x: Array,
    target: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The loss `−Σ weight·target·log_softmax(x)`, with PyTorch's meanings but the classes along `axis`.

    0·(−inf) counts as 0, and a dead target's loss is +inf.

    Args:
        target: Integers, one class index per slice; or floats of x's shape, the classes' probabilities.
        weight: One factor per class.
        ignore_index: A class index that adds nothing to the loss, even if its slice is NaN.
        label_smoothing: The share of the target that is spread evenly over the live entries.
        z_loss: Adds `z_loss·logsumexp(x)²` to each counted slice's loss. `weight` does not multiply it.
        reduction: "none", "sum" or "mean". The mean divides by the summed weight of the class indices that
            count, or for probabilities by the number of slices. A mean over no targets is 0.

    >>> print(f"{cross_entropy([[2.0, 0.0], [1.0, 5.0]], [0, -100]):.6f}")
    0.126928
    """
    op, more = op_for(z_loss)
    own = (target, weight, ignore_index, label_smoothing, reduction, *more)
    return apply(op, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def op_for(z_loss: float) -> tuple[Op, tuple[Any, ...]]:
    """The op, and the own arguments that it takes after `reduction`."""
    is_zero = isinstance(z_loss, (float, int)) and z_loss == 0
    return (CROSS_ENTROPY, ()) if is_zero else (CROSS_ENTROPY_Z_LOSS, (z_loss,))


class _Own(NamedTuple):
    target: Array
    weight: Array | None
    ignore_index: int
    smoothing: float
    reduction: str
    z_loss: float = 0.0

    @property
    def soft(self) -> bool:
        """Whether the target holds probabilities."""
        dtype = (self.target if hasattr(self.target, "dtype") else np.asarray(self.target)).dtype
        return dtype.kind not in "iub" if hasattr(dtype, "kind") else "float" in str(dtype)


class CrossEntropy(Op):
    """Each slice's loss is `−Σ q·logp`, for `q = weight·((1 − smoothing)·target + smoothing·live/Σ live)`."""

    name, one_axis, reduces = "cross_entropy", True, True
    own: tuple[Argument, ...] = (
        Argument("target", "Tensor"),
        Argument("weight", "Tensor?", Rule.POSITIONS),
        Argument("ignore_index", "int"),
        Argument("label_smoothing", "float"),
        Argument("reduction", "str"),
    )

    def results(self, *own: Any) -> tuple[Result, ...]:
        return (PER_SLICE if _Own(*own).reduction == "none" else Result(Rule.TOTAL),)

    def rules(self, *own: Any) -> dict[str, Rule]:
        return super().rules(*own) | {"target": Rule.ENTRIES if _Own(*own).soft else Rule.SLICES}

    def kernel_name(self, own: Arguments) -> str:
        return "soft_cross_entropy" if own and _Own(*own).soft else "cross_entropy"

    def gradient_op(self) -> Gradient:
        return _LossAndGradient(self, self.gradient)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        target, weight, ignore_index, smoothing, reduction = own
        checks.check_choice("reduction", reduction, checks.REDUCTIONS)
        ignore_index, n, slices = checks.integer("ignore_index", ignore_index), call.n, call.slices
        smoothing = checks.real("label_smoothing", smoothing)
        checks.check_share("label_smoothing", smoothing, smoothing)
        if weight is not None:
            weight = call.reals("weight", weight)
            checks.check_shape("weight", weight.shape, (n,), "one value per class")
            weight = call.library.dense(weight, call.wide, (n,))
        target, dtype = call.array("target", target)
        if dtype in FLOATS and not (target.shape == slices and 0 in slices):  # an empty list counts as floats
            meaning = "a probability per entry of x, being floats (class indices must be integers)"
            checks.check_shape("target", target.shape, call.scores.x.shape, meaning)
        else:
            checks.check_integers("target", dtype, target.shape)
            meaning = "a class index per slice, being integers (probabilities must be floats)"
            checks.check_shape("target", target.shape, slices, meaning)
            target = call.library.rounded(target, "int64") if dtype in FLOATS else target
            target, ignore_index = call.library.indices("target", target, slices, n, ignore_index)
        return target, weight, ignore_index, smoothing, reduction

    def run(self, library: Library, scores: Scores, *own: Any) -> Array:
        given = _Own(*own)
        losses = library.compute(self, scores, *given._replace(reduction="none")[: len(own)])
        return _reduced(library, scores, given, losses, _divisor(library, scores, given))

    @quiet
    def formula(self, scores: Scores, *own: Any) -> Array:
        rows, given = Rows(scores), _Own(*own)
        return _losses(rows, given, *_weights(rows, given))

    @quiet
    def gradient(self, scores: Scores, dy: Array, *own: Any) -> tuple[Array, Array]:
        """The losses, and `θ·dy·(p·Σ q − q)`. An ignored slice's is 0, even if it is NaN."""
        rows, given = Rows(scores), _Own(*own)
        (q, counted), dy = _weights(rows, given), rows.real_column(dy)
        by_scores = dy * rows.through_log(-q)
        if given.z_loss:
            pull = 2 * given.z_loss * finish(rows.state, rows.theta)
            by_scores = by_scores + rows.xp.where((rows.p == 0) | (dy == 0), 0.0, dy * pull * rows.p)
        dx = rows.gradient(by_scores, rows.live & counted, rows.has_nan & counted)
        return _losses(rows, given, q, counted), dx

    def derivative(self, at: Point, dy: Array, *own: Any) -> dict[str, Array]:
        xp, given = at.xp, _Own(*own)
        target, weight, ignore_index, smoothing, reduction, z_loss = given
        if reduction == "mean":
            dy = at.cast(at.library.sum(dy, _divisor(at.library, at.scores, given)))
        dy = -at.column(dy)
        factor = dy if weight is None else dy * at.along(at.cast(weight))
        q = (1 - smoothing) * at.cast(target if given.soft else at.at_index(target))
        if smoothing:
            q = q + at.if_live(smoothing / xp.clip(at.sum(at.cast(at.live)), min=1.0))
        counted = (
            xp.ones_like(at.live) if given.soft else at.column(is_counted(at.library, target, ignore_index))
        )
        found = {"x": through_counted(at, factor * q, counted)}
        if z_loss:
            pulled = counted & (at.p > 0)
            p, logsumexp = (xp.where(pulled, v, 0.0) for v in (at.p, at.evaluate(LOGSUMEXP, True)))
            found["x"] = found["x"] - xp.where(pulled, dy, 0.0) * (2 * z_loss * logsumexp * p)
        if "target" in at.wanted or "weight" in at.wanted:  # the weight's leaves out its part in a mean
            logp = xp.where(counted & (at.logp != -inf), at.logp, 0.0)
            found |= {"target": factor * (1 - smoothing) * logp, "weight": dy * q * logp}
        return found

    def summarise(self, scores: Scores, chunk: Chunk, *own: Any) -> Summary:
        """Smoothing's factors are applied before the sums, which then overflow only if the loss does."""
        given = _Own(*own)
        target, weight, smoothing = given.target, given.weight, given.smoothing
        refuse_mask("target", target)
        refuse_mask("weight", weight)
        if given.soft:
            summary = summary_of(scores) | self._surprise(scores, target, weight, 1 - smoothing, "")
        else:
            (local, inside), wide = chunk.local(scores, target), wide_type(scores.work)
            amount = np.where(inside, weight[local] if weight is not None and len(weight) else 1, 0)
            summary = LOG_PROB.summarise(scores, chunk, target)
            summary["amount"] = amount.astype(wide)
        if smoothing:
            live, n = (load(scores)[0] > -inf).astype(scores.work), max(chunk.n, 1)
            summary |= self._surprise(scores, live, weight, smoothing / n, "_smoothed")
            summary["live"] = live.sum(scores.axes, wide_type(scores.work), keepdims=True) / n
        return summary

    def _surprise(self, scores: Scores, target: Array, weight: Any, share: float, suffix: str) -> Summary:
        """`−Σ q·logp` and `Σ q` within a chunk, for `q = share·weight·target`."""
        wide, (axis,) = wide_type(scores.work), scores.axes
        if weight is None and share == 1:
            mass = target.sum(axis, wide, keepdims=True)
        else:
            weight = np.ones(target.shape[axis]) if weight is None else weight
            weight = share * weight.astype(np.promote_types(scores.work, "float64"))
            mass = np.expand_dims((np.moveaxis(target, axis, -1) * weight).sum(-1, wide), axis)
        return {
            "value" + suffix: answer(self, scores, target, weight, -1, 0.0, "none"),
            "mass" + suffix: mass,
        }

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        terms = {name: part for name, part in parts.items() if name not in ("peak", "rest", "entry", "found")}
        for name in terms.keys() & {"value", "value_smoothed"}:
            logs = log_shares(state_of(parts), state_of(whole), theta)
            terms[name] = terms[name] - times(terms[name.replace("value", "mass")], logs)
        sums = {name: term.sum(axes, keepdims=True) for name, term in terms.items()}
        return sums | LOG_PROB.merge(parts, whole, axes, theta) if "entry" in parts else sums

    def conclude(self, summary: Summary, theta: Theta, *own: Any) -> Array:
        given, losses = _Own(*own), summary.get("value")
        smoothing = given.smoothing
        if losses is None:
            losses = times((1 - smoothing) * summary["amount"], 0 - LOG_PROB.conclude(summary, theta))
        if smoothing:
            losses = losses + np.where(summary["live"] == 0, 0, summary["value_smoothed"] / summary["live"])
        if given.z_loss:
            losses = losses + _z_term(given, finish(state_of(summary), theta))
        return np.where(summary.get("found", True), losses, 0)


class CrossEntropyZLoss(CrossEntropy):
    """Unlike the plain loss, this one moves with a constant that is added to the scores."""

    name, shifts = "cross_entropy_z_loss", True
    own = (*CrossEntropy.own, Argument("z_loss", "float"))

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        *others, z_loss = own
        if not 0 <= (z_loss := checks.real("z_loss", z_loss)) < inf:
            raise ValueError(f"z_loss must be finite and not negative, got {z_loss}")
        return *super().check(call, *others), z_loss


def _weights(rows: Rows, given: _Own) -> tuple[Array, Array]:
    """`q`, and which slices are not ignored."""
    if given.soft:
        q, counted = rows.like_x(given.target), rows.xp.ones_like(rows.has_nan)
    else:
        q = one_hot(rows, given.target)
        counted = rows.space.cast(rows.column(given.target), "int64") != given.ignore_index
    if smoothing := given.smoothing:
        spread = smoothing / rows.sum(rows.space.cast(rows.live))
        q = (1 - smoothing) * q + rows.xp.where(rows.live, spread, 0.0)
    return q if given.weight is None else q * rows.space.cast(given.weight), counted


def _z_term(given: _Own, logsumexp: Array) -> Array:
    return given.z_loss * logsumexp * logsumexp


def _losses(rows: Rows, given: _Own, q: Array, counted: Array) -> Array:
    losses = rows.surprise(q)
    if given.z_loss:
        losses = losses + _z_term(given, finish(rows.state, rows.theta))
    return rows.per_slice(rows.xp.where(counted, losses, 0.0), rows.scores.work)


def _divisor(library: Library, scores: Scores, given: _Own) -> Any:
    """What the sum of the losses is divided by."""
    checks.check_choice("reduction", given.reduction, checks.REDUCTIONS)
    if given.reduction != "mean":
        return 1
    if given.soft:
        return prod(Rule.SLICES.pick(scores.x.shape, scores.axes))
    return mean_divisor(library, given.target, given.weight, given.ignore_index)


def _reduced(library: Library, scores: Scores, given: _Own, losses: Array, divisor: Any) -> Array:
    return library.rounded(
        losses if given.reduction == "none" else library.sum(losses, divisor), scores.result
    )


class _LossAndGradient(SharedKernelGradient):
    reduces = True

    def results(self, *own: Any) -> tuple[Result, ...]:
        return self.dy(*own), LIKE_X

    def run(self, library: Library, scores: Scores, *own: Any) -> tuple[Array, Array]:
        dy, given = own[0], _Own(*own[1:])
        divisor = _divisor(library, scores, given)
        if given.reduction != "none":
            dy = Call(library, scores).dy(library.sum(dy, divisor), PER_SLICE)
        losses, dx = library.compute(self, scores, dy, *given._replace(reduction="none")[: len(own) - 1])
        return _reduced(library, scores, given, losses, divisor), dx


CROSS_ENTROPY, CROSS_ENTROPY_Z_LOSS = CrossEntropy(), CrossEntropyZLoss()
