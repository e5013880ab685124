"""log_prob, cross_entropy and kl_divergence, and their gradients."""

from __future__ import annotations

from math import prod
from typing import Any

from idealmax.arrays.calls import operands
from idealmax.arrays.library import Library
from idealmax.arrays.ndarray import both
from idealmax.rules import arguments
from idealmax.rules.dtypes import FLOATS, as_float, working_type
from idealmax.rules.scores import Array, Scores

_LENGTH = "the length of x along axis"


def _index(library: Library, scores: Scores, index: Any) -> Array:
    n = arguments.slice_length(scores)
    if type(index) is int:  # it may be too large for any array
        arguments.check_range("index", index, index, n, _LENGTH)
    index = operands.integers(library, scores, "index", index)
    if extremes := library.extremes(index):
        arguments.check_range("index", *extremes, n, _LENGTH)
    index = operands.per_slice(library, scores, "index", index, "int64")
    return index if extremes else library.xp.where(index < 0, n, index)  # unchecked: n gives NaN


def log_prob(library: Library, scores: Scores, index: Any) -> Array:
    losses = library.backend(scores).cross_entropy(scores, _index(library, scores, index), None, 0.0)
    return library.rounded(0 - losses, scores.result)


def grad_log_prob(library: Library, scores: Scores, dy: Any, index: Any) -> Array:
    index, dy = _index(library, scores, index), operands.per_slice_dy(library, scores, dy)
    return library.backend(scores).grad_cross_entropy(scores, 0 - dy, index, None, 0.0)[1]


class _Loss:
    """The checked arguments of a cross-entropy, and how its per-slice losses are reduced."""

    def __init__(
        self,
        library: Library,
        scores: Scores,
        target: Any,
        weight: Any,
        ignore_index: Any,
        smoothing: Any,
        reduction: str,
    ) -> None:
        self.library, self.scores, self.reduction = library, scores, reduction
        self.n = arguments.slice_length(scores)
        arguments.check_choice("reduction", reduction, arguments.REDUCTIONS)
        ignore_index = arguments.integer("ignore_index", ignore_index)
        self.smoothing = arguments.smoothing(smoothing)
        self.weight = None if weight is None else self._weight(weight)
        target, dtype = operands.plain(library, scores, "target", target)
        self.shape = operands.slices(scores)
        self.soft = dtype in FLOATS and not (target.shape == self.shape and 0 in self.shape)
        self.counted = None  # or which targets are not ignored
        if self.soft:
            meaning = "a probability per entry of x, being floats (class indices must be integers)"
            arguments.check_shape("target", target.shape, scores.x.shape, meaning)
            self.target, self.backend = target, library.backend(scores, target)
        else:
            arguments.check_integers("target", dtype, target.shape)
            meaning = "a class index per slice, being integers (probabilities must be floats)"
            arguments.check_shape("target", target.shape, self.shape, meaning)
            self.target, self.backend = self._classes(target, ignore_index), library.backend(scores)

    def _weight(self, weight: Any) -> Array:
        weight = operands.reals(self.library, self.scores, "weight", weight)
        arguments.check_shape("weight", weight.shape, (self.n,), "one value per class")
        return self.library.dense(weight, operands.wide(self.scores), (self.n,))

    def _classes(self, target: Array, ignore_index: int) -> Array:
        """The class indices, negative where ignored."""
        library, xp = self.library, self.library.xp
        extremes = library.extremes(target)
        if extremes is None:  # unchecked: n gives NaN
            target = library.dense(target, "int64", self.shape)
            self.counted = target != ignore_index
            return xp.where(self.counted, xp.where(target < 0, self.n, target), -1)
        if extremes[0] <= ignore_index <= extremes[1]:
            self.counted = target != ignore_index
            extremes = library.extremes(target[self.counted])
        if extremes:
            arguments.check_range("target", *extremes, self.n, _LENGTH)
        target = library.dense(target, "int64", self.shape)
        return target if self.counted is None or ignore_index < 0 else xp.where(self.counted, target, -1)

    def divisor(self) -> float | Array:
        """What the sum of the losses is divided by."""
        library, xp = self.library, self.library.xp
        if self.reduction != "mean":
            return 1.0
        if self.weight is None or self.soft or self.n == 0:
            if self.counted is None:
                return float(prod(self.shape))
            amounts = self.counted
        elif self.counted is None:
            amounts = xp.take(self.weight, xp.reshape(self.target, (-1,)))
        else:
            classes = xp.reshape(xp.where(self.counted, self.target, 0), (-1,))
            amounts = xp.where(xp.reshape(self.counted, (-1,)), xp.take(self.weight, classes), 0.0)
        return library.sum(amounts)

    def reduce(self, losses: Array, divisor: float | Array) -> Array:
        if self.reduction != "none":
            losses = self.library.sum(losses, divisor)
        return self.library.rounded(losses, self.scores.result)


def cross_entropy(library: Library, scores: Scores, *settings: Any) -> Array:
    """`settings` are the target, weight, ignore_index, label_smoothing and reduction."""
    loss = _Loss(library, scores, *settings)
    function = loss.backend.soft_cross_entropy if loss.soft else loss.backend.cross_entropy
    return loss.reduce(function(scores, loss.target, loss.weight, loss.smoothing), loss.divisor())


def grad_cross_entropy(library: Library, scores: Scores, dy: Any, *settings: Any) -> tuple[Array, Array]:
    loss = _Loss(library, scores, *settings)
    divisor = loss.divisor()
    if type(dy) is float and type(divisor) is float:
        dy = dy / divisor if divisor else 0.0
    elif loss.reduction != "none":
        dy = operands.reals(library, scores, "dy", dy)
        arguments.check_shape("dy", dy.shape, (), "one value for the reduced loss")
        dy = library.sum(dy, divisor)
    dy = operands.per_slice_dy(library, scores, dy)
    function = loss.backend.grad_soft_cross_entropy if loss.soft else loss.backend.grad_cross_entropy
    losses, dx = function(scores, dy, loss.target, loss.weight, loss.smoothing)
    return loss.reduce(losses, divisor), dx


def _pair(library: Library, scores: Scores, y: Any, promote: bool) -> tuple[Scores, Scores]:
    """The scores of x and of y, in one working type. If `promote`, the result's type can hold both."""
    y, dtype, unmasked = library.adopt(y, scores.x)
    dtype = as_float(dtype, "y")
    if dtype != scores.result:
        work = working_type(dtype, scores.work)
        scores = scores._replace(work=work, result=work if promote else scores.result)
    y = operands.stretched(library, "y", y, scores.x.shape)
    scores = scores._replace(where=both(scores.where, unmasked))  # a mask acts as `where`, on both inputs
    return scores, scores._replace(x=y)


def kl_divergence(library: Library, scores: Scores, y: Any, promote: bool) -> Array:
    scores, other = _pair(library, scores, y, promote)
    return library.backend(scores).kl_divergence(scores, other)


def grad_kl_divergence(library: Library, scores: Scores, dy: Any, y: Any, promote: bool, wrt: str) -> Array:
    arguments.check_choice("wrt", wrt, ("x", "y"))
    if wrt == "y":
        shape = library.adopt(y, scores.x)[0].shape
        arguments.check_shape("y", shape, scores.x.shape, "one value per entry of x for its own gradient")
    scores, other = _pair(library, scores, y, promote)
    backend = library.backend(scores)
    function = backend.grad_kl_divergence if wrt == "x" else backend.grad_kl_divergence_y
    return function(scores, operands.per_slice_dy(library, scores, dy), other)
