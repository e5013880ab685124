"""Backend functions that are one launch, declared by their operands.

The declaration serves twice. With checked arguments it is run in Python. And because it holds for every
shape, the compiled binding can follow it straight from a user's own arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from idealmax.core.numpy_types import name_of, named
from idealmax.core.op import OWN, THETA, Arguments
from idealmax.core.scores import Scores
from idealmax.cpu import runtime
from idealmax.cpu.binding.recipe import Fit, Source, Step, X
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.launch import Arrays, is_traced, launch
from idealmax.cpu.results import New, finished
from idealmax.cpu.signature import UNLIMITED, signature_for

_OPTIONS = ("scale", "scale", "where", "bias")  # θ, the temperature and so on, which follow x and the axis

Unwrap = Callable[[Arguments], Scores | None]
"""From a call's arguments to its scores, or None if no call with those types can take the binding."""


class Given(NamedTuple):
    """An operand that is the function's own argument number `argument`."""

    argument: int
    fit: Fit
    source: Source = Source.ARRAY


class Launch(NamedTuple):
    kernel: type[Kernel]
    operands: dict[str, Given | New]
    """The results come last, in the order in which they are returned."""
    flags: tuple[str, ...] = ()
    one_axis: bool = False
    takes_bias: bool = True
    most: int = UNLIMITED
    """The launch serves while a slice's length, times the count if there is one, is no more than this."""


class Declared:
    """`declare(*own)` gives the `Launch`. It may look only at arguments that are None or bools."""

    def __init__(self, declare: Callable[..., Launch], otherwise: Callable[..., Any] | None = None) -> None:
        self.declare, self.otherwise = declare, otherwise

    def __call__(self, scores: Scores, *own: Any) -> Any:
        kernel, operands, flags, _, _, most = self.declare(*own)
        arrays: Arrays = {}
        count = 1
        for name, operand in operands.items():
            if type(operand) is New:
                arrays[name] = New(operand.fit, operand.dtype, count, _out(operand, own))
            elif type(operand) is Given:
                value = own[operand.argument]
                arrays[name] = value if is_traced(scores) else np.asarray(value)
                count = value if operand.source is Source.COUNT else count
        if self.otherwise and not 0 < count * prod(scores.x.shape[axis] for axis in scores.axes) <= most:
            return self.otherwise(scores, *own)
        arrays = launch(kernel, scores, arrays, *flags)
        returned = [
            arrays[name] if operand.fit is Fit.ENTRIES else finished(arrays[name])
            for name, operand in operands.items()
            if type(operand) is New
        ]
        return returned[0] if len(returned) == 1 else tuple(returned)

    def binding(self, unwrap: Unwrap) -> Callable[..., Any]:
        """A compiled function of a call's unchecked arguments. It gives None where Python must check them."""

        def learn(key: int, *arguments: Any) -> None:
            if not arguments[X].size:
                return  # it says nothing about other calls with these types
            if (scores := unwrap(arguments)) is None or not self._teach(head, key, scores, arguments):
                runtime.decline(head, key, arguments)

        binding, head = runtime.new_binding(learn)
        return binding

    def _teach(self, head: runtime.Words, key: int, scores: Scores, arguments: tuple[Any, ...]) -> bool:
        """Give a binding the recipe for `(x, axis, *options, *own)`, if it can take their types."""
        own = arguments[OWN:]
        kernel, operands, flags, one_axis, takes_bias, most = self.declare(*own)
        steps = {"x": (Step[int](Source.ARRAY, Fit.ENTRIES, X), scores.x.dtype)}
        for place, name in enumerate(_OPTIONS, THETA):
            if (value := arguments[place]) is None:
                continue
            if name == "scale" and type(value) in (int, float, np.float64):
                steps[name] = Step(Source.SCALE, Fit.CHECKED, place), named("float64")
            elif name != "scale" and type(value) is np.ndarray and (takes_bias or name != "bias"):
                steps[name] = Step(Source.ARRAY, Fit.BROADCAST, place), value.dtype
            else:
                return False
        for name, operand in operands.items():
            if (step := _step(scores, operand, own)) is None:
                return False
            steps[name] = step
        used = {step.place for step, _ in steps.values()}
        if any(type(value) not in (bool, type(None)) for at, value in enumerate(own, OWN) if at not in used):
            return False  # the key would not tell its value
        types, dtypes = (
            (scores.reciprocal, scores.work, scores.result),
            tuple((n, d) for n, (_, d) in steps.items()),
        )
        results = sum(type(operand) is New for operand in operands.values())
        signature = signature_for(kernel, flags, types, dtypes, False)
        signature.teach(head, key, [step for step, _ in steps.values()], results, one_axis, most)
        return True


def with_binding(binding: Callable[[Unwrap], Callable[..., Any]]) -> Callable[[Any], Any]:
    """Give a function that is more than one launch a binding, made from those of `Declared` functions."""

    def attach(function: Any) -> Any:
        function.binding = binding
        return function

    return attach


def _out(result: New, own: tuple[Any, ...]) -> Any:
    return own[result.out] if result.out is not None and result.out < len(own) else None


def _step(
    scores: Scores, operand: Given | New, own: tuple[Any, ...]
) -> tuple[Step[int], np.dtype[Any]] | None:
    """How the binding gets an operand, and its type. None if the argument needs converting or is wrong."""
    if isinstance(operand, New):
        dtype, out = named(operand.dtype or scores.result), _out(operand, own)
        if operand.out is None or out is None:
            return Step(Source.NEW, operand.fit, runtime.address(dtype)), dtype
        fits = type(out) is np.ndarray and name_of(out.dtype) == scores.result
        return (Step(Source.OUT, operand.fit, OWN + operand.out), out.dtype) if fits else None
    value = own[operand.argument]
    if operand.source is Source.COUNT:
        dtype, fits = named("int64"), type(value) is int
    else:
        dtype = named("int64") if operand.source is Source.INDEX else named(scores.result)
        dtype = value.dtype if operand.fit is Fit.CHECKED_SLICES else dtype
        fits = type(value) is np.ndarray and value.dtype == dtype
    return (Step(operand.source, operand.fit, OWN + operand.argument), dtype) if fits else None
