"""Calls on plain NumPy arrays that look like an earlier one, and so need none of its checks and planning.

Such a call comes down to one kernel launch. The first is run in full and watched: which of the launch's
operands were its arguments, which its results, and which constants. Later ones only fill those in.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

from numpy import array, empty, empty_like, generic, ndarray

from idealmax.rules.backend import LAUNCHES, ORDINARY_SCALES
from idealmax.rules.scores import Options

MOST = 2048
_LOWEST, _HIGHEST = ORDINARY_SCALES
_BY_VALUE = frozenset({type(None), bool, int, str, type})


class Replay(NamedTuple):
    run: Callable[[tuple[Any, ...]], None]
    arrange: Callable[[list[Any]], tuple[Any, ...]]
    """The launch's operands, from the arguments, new results and constants, in that order."""
    results: tuple[tuple[Any, Any], ...]
    """The shape and dtype of each new result. The shape is None for one laid out as x, if not in C order."""
    constants: tuple[Any, ...]
    answer: Callable[[list[Any]], Any]


known: dict[tuple[Any, ...], Replay | None] = {}


def replayed(
    call: Callable[..., Any], label: Any, x: Any, axis: Any, options: Any, arguments: tuple[Any, ...]
) -> Any:
    """`call(label, x, axis, options, *arguments)`, which must not look at the values in its arrays."""
    theta, temperature, where, bias, dtype = options
    if type(x) is not ndarray or not (type(axis) is int or axis is None or _are_ints(axis)):
        return call(label, x, axis, Options(*options), *arguments)
    key: tuple[Any, ...] = (label, axis, x.shape, x.strides, x.dtype)
    operands, others = [x], arguments
    if not (theta is temperature is where is bias is dtype is None):
        scale, others = temperature if theta is None else theta, (where, bias, dtype, *arguments)
        key += (theta is None, temperature is None)
        if scale is not None:
            if not (isinstance(scale, (float, int)) and _LOWEST <= scale <= _HIGHEST):
                return call(label, x, axis, Options(*options), *arguments)
            operands.append(array(float(scale)))
    for other in others:
        kind = type(other)
        if kind is ndarray:
            key += (other.shape, other.strides, other.dtype)
            operands.append(other)
        elif kind in _BY_VALUE:
            key += (kind, other)
        else:
            return call(label, x, axis, Options(*options), *arguments)
    replay = known.get(key)
    if replay is None:
        if key in known:
            return call(label, x, axis, Options(*options), *arguments)
        return _learn(key, call, label, x, axis, options, arguments)
    run, arrange, results, constants, answer = replay
    for shape, result_type in results:
        operands.append(empty_like(x, result_type) if shape is None else empty(shape, result_type))
    operands += constants
    run(arrange(operands))
    return answer(operands)


def _are_ints(axis: Any) -> bool:
    """As part of a key, 1.0 would pass for 1."""
    return type(axis) is tuple and {int}.issuperset(map(type, axis))


def _learn(
    key: tuple[Any, ...],
    call: Callable[..., Any],
    label: Any,
    x: Any,
    axis: Any,
    options: Any,
    arguments: tuple[Any, ...],
) -> Any:
    given = (x, *options[2:], *arguments)
    views = [
        value.view() if type(value) is ndarray else value for value in given
    ]  # tell one array given twice apart
    launches: list[Any] = []
    watching = LAUNCHES.set(launches)
    try:
        result = call(label, views[0], axis, Options(*options[:2], *views[1:4]), *views[4:])
    finally:
        LAUNCHES.reset(watching)
    parts = result if isinstance(result, tuple) else (result,)
    if len(known) >= MOST:
        known.clear()
    known[key] = (
        _replay_of(launches[0], [v for v in views if type(v) is ndarray], result)
        if len(launches) == 1
        else None
    )
    originals = {id(view): value for view, value in zip(views, given, strict=True)}
    return _like(result)([originals.get(id(part), part) for part in parts])


def _like(result: Any) -> Callable[[Any], Any]:
    """What makes a result like this one from its parts."""
    return getattr(type(result), "_make", tuple) if isinstance(result, tuple) else itemgetter(0)


def _replay_of(launch: Any, inputs: list[Any], result: Any) -> Replay | None:
    """None if the launch had operands that were worked out in Python."""
    run, launched, constant = launch
    if "scale" in launched:
        inputs.insert(1, launched["scale"])
    parts = result if isinstance(result, tuple) else (result,)
    is_input = {id(operand) for operand in inputs}
    constants = [launched[name] for name in launched if name in constant and name != "scale"]
    new = [
        operand for name, operand in launched.items() if id(operand) not in is_input and name not in constant
    ]
    places = {id(operand): place for place, operand in enumerate((*inputs, *new, *constants))}
    unshaped = iter(
        [operand for operand in new if not operand.ndim and not any(operand is part for part in parts)]
    )
    sources = [next(unshaped, None) if isinstance(part, generic) else part for part in parts]
    if {id(source) for source in sources} - is_input != {id(operand) for operand in new}:
        return None
    picks = [(places[id(source)], source is not part) for source, part in zip(sources, parts, strict=True)]
    make = _like(result)

    def answer(operands: list[Any]) -> Any:
        return make([operands[place][()] if scalar else operands[place] for place, scalar in picks])

    results = tuple((operand.shape if operand.flags.c_contiguous else None, operand.dtype) for operand in new)
    arrange = itemgetter(*(places[id(operand)] for operand in launched.values()))
    single = itemgetter(picks[0][0]) if result is sources[0] else answer
    return Replay(run, arrange, results, tuple(constants), single)
