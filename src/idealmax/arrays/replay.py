"""Calls on plain NumPy arrays that look like an earlier one, and so need none of its checks and planning.

Such a call comes down to one kernel launch. The first is run in full and watched: which of the launch's
operands were its arguments, which its results, and which constants. `cpu.front` repeats it from that record.

A request is `(call, label, x, axis, *options, *arguments)`, or just the first four. It stands for
`call(label, x, axis, Options(*options), *arguments)`, which must not look at the values in its arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from operator import itemgetter
from typing import Any

from numpy import generic, ndarray

from idealmax.rules.backend import LAUNCHES
from idealmax.rules.scores import Options

MOST = 2048
_OPTIONS = slice(4, 4 + len(Options._fields))
Request = tuple[Any, ...]

known: dict[bytes, Any] = {}
"""Records, and None for calls that cannot have one."""


def _in_full(request: Request) -> Any:
    call, label, x, axis = request[: _OPTIONS.start]
    return call(label, x, axis, Options(*request[_OPTIONS]), *request[_OPTIONS.stop :])


def _watched(request: Request) -> tuple[Any, list[Any]]:
    launches: list[Any] = []
    watching = LAUNCHES.set(launches)
    try:
        return _in_full(request), launches
    finally:
        LAUNCHES.reset(watching)


def _before_any_kernel(request: Request) -> Any:
    """The front is compiled only once a call has shown that there are kernels to run."""
    result, launches = _watched(request)
    if launches:
        scales = _OPTIONS.start, _OPTIONS.start + 1
        REPLAY[0] = import_module("idealmax.cpu.front").front(known, _learn, scales)
    return result


REPLAY: list[Callable[[Request], Any]] = [_before_any_kernel]
"""Its one item runs a request."""


def _learn(request: Request, key: bytes | None) -> Any:
    if key is None:
        return _in_full(request)
    views = tuple(item.view() if type(item) is ndarray else item for item in request)  # one may come twice
    result, launches = _watched(views)
    if len(known) >= MOST:
        known.clear()
    known[key] = _record(views, result, *launches[0]) if len(launches) == 1 else None
    originals = {id(view): item for view, item in zip(views, request, strict=True)}
    return _like(result)([originals.get(id(part), part) for part in _parts(result)])


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _like(result: Any) -> Callable[[Any], Any]:
    """What makes a result like this one from its parts."""
    return getattr(type(result), "_make", tuple) if isinstance(result, tuple) else itemgetter(0)


def _record(request: Request, result: Any, run: Any, launched: dict[str, Any], scalars: set[str]) -> Any:
    """None if the launch had operands that were worked out in Python."""
    given = {id(item): place for place, item in enumerate(request)}
    operands = [
        (
            "scale" if name == "scale" else "constant" if name in scalars else given.get(id(array), "new"),
            array,
        )
        for name, array in launched.items()
    ]
    parts, places = _parts(result), {id(array): place for place, (_, array) in enumerate(operands)}
    new = [place for place, (source, _) in enumerate(operands) if source == "new"]
    returned = {places.get(id(part)) for part in parts}
    unshaped = (place for place in new if not operands[place][1].ndim and place not in returned)
    picks: list[tuple[Any, bool]] = [
        (next(unshaped, None), True) if isinstance(part, generic) else (places.get(id(part)), False)
        for part in parts
    ]
    picked, make = {place for place, _ in picks}, _like(result)
    if None in picked or not picked.issuperset(new):
        return None

    def answer(arrays: tuple[Any, ...]) -> Any:
        return make([arrays[place][()] if scalar else arrays[place] for place, scalar in picks])

    record = import_module("idealmax.cpu.front").record
    return record(request, run, operands, answer if isinstance(result, tuple) else picks[0])
