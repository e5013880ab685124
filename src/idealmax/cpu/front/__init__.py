"""The front of a repeated call, compiled: look up its record, allocate the results, launch the kernel.

In Python these three steps take several times as long as a small softmax.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, Literal, NamedTuple

import numpy as np

from idealmax.cpu.compile import compile_entry, entry_point
from idealmax.cpu.front import key, objects
from idealmax.cpu.front.objects import call, python, release, retain
from idealmax.cpu.launch import Brief, Run
from idealmax.cpu.simd import Pointer, Value, Variable, loop, stack, when
from idealmax.cpu.simd.entry import data, item_of, slot

Request = tuple[Any, ...]
Source = int | Literal["constant", "new", "scale"]
"""Where an operand comes from: a place in the request, the record, a new array, or one that is given θ."""
_CODES: dict[Source, int] = {"constant": -1, "new": -2, "scale": -3}


class _Context(NamedTuple):
    records: Any
    miss: Any
    api: Any
    types: Any
    none: Any


class _Record(NamedTuple):
    run: Any
    header: Any
    """What `run` passes to its kernel, if it is brief."""
    table: Any
    """The kernel's address if `run` is brief, the answer's place, and whether it is a scalar.
    Then for each operand its source, rank, shape and strides."""
    models: Any
    """For each operand the constant, or the dtype of a new array."""
    answer: Any
    kept: Any


def front(
    records: dict[bytes, Any], miss: Callable[[Request, bytes | None], Any], scales: tuple[int, int]
) -> Callable[[Request], Any]:
    """A function that repeats a request from its record, and without one calls `miss` with its key.

    The key is None if there can be none, or if the record is. `scales` are where θ and a temperature stand.
    """
    compiled = compile_entry("front", repr(scales), partial(_enter, scales), returns=True)
    return MethodType(entry_point(compiled), _Context(records, miss, objects.numpy_api(), key.TYPES, None))


def record(
    request: Request,
    run: Run,
    operands: Sequence[tuple[Source, Any]],
    answer: tuple[int, bool] | Callable[[tuple[Any, ...]], Any],
) -> _Record:
    """How to repeat `run`. The `answer` is made from its operands, or is one of them, maybe as a scalar."""
    address, header = (run.address, run.args[0]) if isinstance(run, Brief) else (0, None)
    table = [address, *(answer if isinstance(answer, tuple) else (-1, False))]
    for source, array in operands:
        table += [_CODES.get(source, source), array.ndim, *array.shape, *array.strides]
    models = tuple(array if source == "constant" else array.dtype for source, array in operands)
    in_key_by_address = [item for item in request if not isinstance(item, np.ndarray)]
    return _Record(run, header, np.array(table, np.int64), models, answer, in_key_by_address)


def _enter(scales: tuple[int, int], given: Pointer, arguments: Pointer) -> Value:
    """A new reference to the result, or 0 with an exception set."""
    context = _Context(*(item_of(given.address(), place) for place in range(len(_Context._fields))))
    request, result, found = arguments.address(), Variable(context.none), Variable(context.none)
    known_as, scale = key.read(request, context.types, scales)
    with when(known_as != 0):
        found.set(python("PyDict_GetItem", Pointer.at(context.records), Pointer.at(known_as)))
    with when(found.get() == 0):
        result.set(call(context.miss, request, known_as))
    with when(found.get() == context.none):
        result.set(request.full(0))
        with when(python("PyErr_Occurred") == 0):
            result.set(call(context.miss, request, context.none))
    with when((found.get() != 0) & (found.get() != context.none)):
        held = retain(found.get())  # another thread may drop the record while the kernel runs
        record = _Record(*(item_of(held, place) for place in range(len(_Record._fields))))
        result.set(_repeat(record, request, scale, Pointer.at(data(context.api).word(0))))
        release(held)
    release(known_as)
    return result.get()


def _repeat(record: _Record, request: Value, scale: Value, api: Pointer) -> Value:
    table, result = data(record.table), Variable(request.full(0))
    address, place, is_scalar = (table.word(field) for field in range(3))
    operands = python("PyTuple_New", objects.length(record.models))
    with when(operands != 0):
        sound = Variable(_fill(operands, table + 24, record.models, request, scale, api))
        with when(sound.get() & (address != 0)):  # sooner done than the GIL is released and taken again
            unused = stack(8).address()
            Pointer.at(address).call(unused, unused, record.header, operands)
        with when(sound.get() & (address == 0)):
            done = call(record.run, operands)
            sound.set(done != 0)
            release(done)
        with when(sound.get() & (place < 0)):
            result.set(call(record.answer, operands))
        with when(sound.get() & (place >= 0)):
            result.set(retain(item_of(operands, place)))
            with when(is_scalar != 0):
                result.set(objects.as_scalar(api, result.get()))
        release(operands)
    return result.get()


def _fill(operands: Value, rows: Pointer, models: Value, request: Value, scale: Value, api: Pointer) -> Value:
    """Put the operands in their tuple, and say whether there was memory for all."""
    address, item = Variable(rows.address()), Variable(request)
    for place in loop(0, objects.length(models)):
        row = Pointer.at(address.get())
        source, ndim = row.word(0), row.word(1)
        with when(item.get() != 0):
            item.set(item_of(models, place))
            with when(source >= 0):
                item.set(item_of(request, source))
            retain(item.get())
            with when(source <= _CODES["new"]):
                item.set(objects.new_array(api, item.get(), ndim, row + 16))
            with when((source == _CODES["scale"]) & (item.get() != 0)):
                data(item.get()).store(scale)
            slot(operands, place).store(item.get())
        address.set(address.get() + 16 * (1 + ndim))
    return item.get() != 0
