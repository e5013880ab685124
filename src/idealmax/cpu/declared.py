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
from idealmax.cpu.binding.recipe import Alternative, Fit, Source, Step, X
from idealmax.cpu.guest import Guest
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


class Beyond(NamedTuple):
    """Another kernel for the same operands, where a launch exceeds its `most`."""

    kernel: type[Kernel]
    longest_bytes: int
    """In the working type. A slice of up to this size stays with the launch's own kernel all the same."""
    room: Callable[[int], int]
    """The bytes that it needs for a count: some, and as many more for each."""


class Total(NamedTuple):
    """The binding returns the sum of this per-slice result, or its mean over the slices that count."""

    operand: str
    averages: bool


class Launch(NamedTuple):
    kernel: type[Kernel]
    operands: dict[str, Given | New]
    """The results come last, in the order in which they are returned."""
    flags: tuple[str, ...] = ()
    one_axis: bool = False
    takes_bias: bool = True
    most: int = UNLIMITED
    """The launch serves while a slice's length, times the count if there is one, is no more than this."""
    beyond: Beyond | None = None
    # The rest is for a declaration that serves only the binding.
    ignored: int | None = None
    """The own argument whose value marks an index that does not count."""
    total: Total | None = None
    rounds: bool = True
    """If not, the binding takes only calls whose results have the working type."""


class Declared:
    """`declare(*own)` gives the `Launch`, or None to keep the binding from such calls.

    It may look at the arguments' types, at bools and strings, and at whether a float is 0.
    """

    def __init__(self, declare: Callable[..., Any], otherwise: Callable[..., Any] | None = None) -> None:
        self.declare, self.otherwise = declare, otherwise

    def __call__(self, scores: Scores, *own: Any) -> Any:
        kernel, operands, flags, _, _, most, beyond, *_ = self.declare(*own)
        arrays: Arrays = {}
        count = 1
        for name, operand in operands.items():
            if type(operand) is New:
                arrays[name] = New(operand.fit, operand.dtype, count, _out(operand, own))
            elif type(operand) is Given:
                value = own[operand.argument]
                arrays[name] = value if is_traced(scores) else np.asarray(value)
                count = value if operand.source is Source.COUNT else count
        n, room = prod(scores.x.shape[axis] for axis in scores.axes), 0
        if self.otherwise and not 0 < count * n <= (UNLIMITED if beyond else most):
            return self.otherwise(scores, *own)
        if beyond and max(count, 1) * n > most and n > _longest(beyond, scores):
            kernel, room = beyond.kernel, beyond.room(count)
        arrays = launch(kernel, scores, arrays, *flags, room=room)
        returned = [
            arrays[name] if operand.fit is Fit.ENTRIES else finished(arrays[name])
            for name, operand in operands.items()
            if type(operand) is New
        ]
        return returned[0] if len(returned) == 1 else tuple(returned)

    def binding(self, unwrap: Unwrap, guest: Guest | None = None) -> Callable[..., Any]:
        """A compiled function of a call's unchecked arguments. It gives None where Python must check them.

        With a `guest`, x is a tensor, and so are the results.
        """

        def learn(key: int, *given: Any) -> None:
            arguments = guest.as_arrays(given) if guest else given
            if arguments is None or not arguments[X].size:
                return  # it says nothing about other calls with these types
            scores, dtype = unwrap(arguments), guest.dtype if guest else named
            if scores is None or not self._teach(head, key, scores, arguments, dtype):
                runtime.decline(head, key, given)

        binding, head = runtime.new_binding(learn, guest)
        return binding

    def _teach(
        self, head: runtime.Words, key: int, scores: Scores, arguments: Arguments, dtype: Callable[[str], Any]
    ) -> bool:
        """Give a binding the recipe for `(x, axis, *options, *own)`, if it can take their types."""
        own = tuple(arguments[OWN:])
        if (declared := self.declare(*own)) is None:
            return False
        kernel, operands, flags, one_axis, takes_bias, most, beyond, ignored, total, rounds = declared
        if not rounds and scores.work != scores.result:
            return False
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
            made = Source.TOTAL if total and name == total.operand else Source.NEW
            if (step := _step(scores, operand, own, made, dtype)) is None:
                return False
            steps[name] = step
        used = {step.place for step, _ in steps.values()}
        if ignored is not None:
            if type(own[ignored]) is not int:
                return False
            used.add(ignored := OWN + ignored)
        if not all(at in used or _is_in_key(value) for at, value in enumerate(own, OWN)):
            return False
        types, dtypes = (
            (scores.reciprocal, scores.work, scores.result),
            tuple((n, d) for n, (_, d) in steps.items()),
        )
        alternative = 0
        if beyond:
            other, room = signature_for(beyond.kernel, flags, types, dtypes, False), beyond.room(0)
            code = other.table.ctypes.data, runtime.address(other.add_variant)
            sizes = _longest(beyond, scores), room, beyond.room(1) - room
            alternative = runtime.words(Alternative(*code, *sizes)).ctypes.data
        signature_for(kernel, flags, types, dtypes, False).teach(
            head,
            key,
            [step for step, _ in steps.values()],
            sum(type(operand) is New for operand in operands.values()),
            one_axis,
            most,
            ignored=ignored or 0,
            averages=bool(total and total.averages),
            beyond=alternative,
        )
        return True


def _longest(beyond: Beyond, scores: Scores) -> int:
    return beyond.longest_bytes // named(scores.work).itemsize


def _is_in_key(value: Any) -> bool:
    """Whether a binding's key tells the value, and not just its type."""
    return type(value) in (bool, str, type(None)) or (type(value) is float and value == 0)


def with_binding(binding: Callable[[Unwrap], Callable[..., Any]]) -> Callable[[Any], Any]:
    """Give a function that is more than one launch a binding, made from those of `Declared` functions."""

    def attach(function: Any) -> Any:
        function.binding = binding
        return function

    return attach


def _out(result: New, own: tuple[Any, ...]) -> Any:
    return own[result.out] if result.out is not None and result.out < len(own) else None


def _step(
    scores: Scores,
    operand: Given | New,
    own: tuple[Any, ...],
    made: Source,
    dtype_named: Callable[[str], Any],
) -> tuple[Step[int], np.dtype[Any]] | None:
    """How the binding gets an operand, and its type. None if the argument needs converting or is wrong."""
    if isinstance(operand, New):
        dtype, out = named(operand.dtype or scores.result), _out(operand, own)
        if operand.out is None or out is None:
            return Step(made, operand.fit, runtime.address(dtype_named(name_of(dtype)))), dtype
        fits = type(out) is np.ndarray and name_of(out.dtype) == scores.result
        return (Step(Source.OUT, operand.fit, OWN + operand.out), out.dtype) if fits else None
    value = own[operand.argument]
    if operand.source is Source.COUNT:
        dtype, fits = named("int64"), type(value) is int
    elif operand.source is Source.SHARE:
        dtype, fits = named("float64"), type(value) in (float, np.float64)
    else:
        dtype = named("int64") if operand.source is Source.INDEX else named(scores.result)
        dtype = value.dtype if operand.fit is Fit.CHECKED_SLICES else dtype
        fits = type(value) is np.ndarray and value.dtype == dtype
    return (Step(operand.source, operand.fit, OWN + operand.argument), dtype) if fits else None
