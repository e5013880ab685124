"""The front of a repeated call without options, compiled: look up the array's layout, allocate, launch.

In Python these three steps take longer than a small softmax. Here they are calls to CPython's and NumPy's
C APIs, made with the GIL held.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from idealmax.cpu.compile import compile_entry, entry_point
from idealmax.cpu.launch import Brief
from idealmax.cpu.simd import Pointer, Value, Variable, call_c, constant, loop, stack, vector, when
from idealmax.cpu.simd.entry import data_address, tuple_item

# Fixed by NumPy's ABI: the words of an array after its object header, and places in the table of its C API.
_NDIM, _SHAPE, _STRIDES, _DTYPE = 1, 2, 3, 5
_ARRAY_TYPE, _RETURN, _NEW_FROM_DESCR = 2, 76, 94
_MOST_AXES = 64


def front(records: dict[bytes, Any], miss: Callable[[tuple[Any, Any], bytes], Any]) -> Callable[[Any], Any]:
    """A function of `(x, axis)` for an exact ndarray x. Without a record, it calls `miss` with a key."""
    return MethodType(_compiled(), (records, miss, _numpy_api()))


def record(run: Callable[..., None], x: Any, axis: Any, result: Any) -> tuple[Any, ...]:
    """How to repeat `run((x, result))`. It keeps x's dtype and `axis`, whose addresses are in the key."""
    address, header = (run.address, run.args[0]) if isinstance(run, Brief) else (0, None)
    layout = [isinstance(result, np.generic), address, result.ndim, *result.shape, *result.strides]
    return run, np.array(layout, np.int64), result.dtype, header, x.dtype, axis


@cache
def _compiled() -> Any:
    return entry_point(compile_entry("front", "", _enter, returns=True))


@cache
def _numpy_api() -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return np.array(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(_ARRAY_API, None))


def _enter(context: Pointer, arguments: Pointer) -> Value:
    """A new reference to the result, or 0 with an exception set."""
    x, result = tuple_item(arguments, 0), Variable(constant(0, "int64"))
    key = _key(x, tuple_item(arguments, 1))
    with when(key != 0):
        found = _object("PyDict_GetItem", tuple_item(context, 0), Pointer.at(key))
        with when(found == 0):
            result.set(_call(tuple_item(context, 1), arguments.address(), key))
        with when(found != 0):
            call_c("Py_IncRef", Pointer.at(found))  # another thread may drop the record while the kernel runs
            result.set(
                _repeat(Pointer.at(found), x, Pointer.at(Pointer.at(data_address(context, 2)).word(0)))
            )
            call_c("Py_DecRef", Pointer.at(found))
        call_c("Py_DecRef", Pointer.at(key))
    return result.get()


def _key(x: Pointer, axis: Pointer) -> Value:
    fields, words = x + object.__basicsize__, stack(16 * (1 + _MOST_AXES))
    ndim = (fields + 8 * _NDIM).load("int32").to("int64")
    words.store(axis.address())
    (words + 8).store(fields.word(_DTYPE))
    for dimension in loop(0, ndim):
        for place, field in enumerate((_SHAPE, _STRIDES)):
            (words + 16 * (1 + dimension) + 8 * place).store(Pointer.at(fields.word(field)).word(dimension))
    return _object("PyBytes_FromStringAndSize", words, 16 * (1 + ndim))


def _repeat(record: Pointer, x: Pointer, api: Pointer) -> Value:
    layout, dtype = Pointer.at(data_address(record, 1)), tuple_item(record, 2)
    ndim, shape, nothing = layout.word(2), (layout + 24).address(), constant(0, "int64")
    call_c("Py_IncRef", dtype)  # the new array takes this reference
    description = api.word(_ARRAY_TYPE), dtype.address(), ndim, shape, shape + 8 * ndim
    y = Pointer.at(api.word(_NEW_FROM_DESCR)).call(*description, nothing, nothing, nothing)
    result = Variable(nothing)
    with when(
        (y != 0) & (layout.word(1) != 0)
    ):  # brief: sooner done than the GIL is released and taken again
        like_tuple, unused = stack(tuple.__basicsize__ + 16), stack(8).address()
        (like_tuple + tuple.__basicsize__).store(vector([x.address(), y]))
        Pointer.at(layout.word(1)).call(unused, unused, tuple_item(record, 3).address(), like_tuple.address())
        result.set(y)
    with when((y != 0) & (layout.word(1) == 0)):
        operands = _pack(x.address(), y)
        with when(operands != 0):
            done = _call(tuple_item(record, 0), operands)
            with when(done != 0):
                call_c("Py_IncRef", Pointer.at(y))
                result.set(y)
            for finished in (done, operands):
                call_c("Py_DecRef", Pointer.at(finished))  # it allows 0
        call_c("Py_DecRef", Pointer.at(y))
    with when((result.get() != 0) & (layout.word(0) != 0)):
        result.set(Pointer.at(api.word(_RETURN)).call(y))
    return result.get()


def _pack(*objects: Value) -> Value:
    packed = _object("PyTuple_New", constant(len(objects), "int64"))
    with when(packed != 0):
        for place, item in enumerate(objects):
            call_c("Py_IncRef", Pointer.at(item))
            (Pointer.at(packed) + tuple.__basicsize__ + 8 * place).store(item)
    return packed


def _call(function: Pointer, *objects: Value) -> Value:
    packed, result = _pack(*objects), Variable(constant(0, "int64"))
    with when(packed != 0):
        result.set(_object("PyObject_CallObject", function, Pointer.at(packed)))
        call_c("Py_DecRef", Pointer.at(packed))
    return result.get()


def _object(name: str, *arguments: Value | Pointer) -> Value:
    return call_c(name, *arguments, returns=True)
