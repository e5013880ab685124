"""Python's and NumPy's objects, for compiled code that holds the GIL. An object is its address, or 0."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from idealmax.cpu.simd import Pointer, Value, Variable, call_c, constant, when
from idealmax.cpu.simd.entry import slot

# Fixed by the ABIs: words of an object's header, of an array after it, and of the table of NumPy's C API.
_TYPE, _LENGTH = object.__basicsize__ // 8 - 1, object.__basicsize__ // 8
NDIM, SHAPE, STRIDES, DTYPE = 1, 2, 3, 5
_ARRAY_TYPE, _RETURN, _NEW_FROM_DESCR = 2, 76, 94


@cache
def numpy_api() -> Any:
    """A 0-d array with the address of the table of NumPy's C API."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return np.array(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(_ARRAY_API, None))


def python(name: str, *arguments: Value | Pointer) -> Value:
    """Call a function of Python's C API that gives a word."""
    return call_c(name, *arguments, returns=True)


def retain(item: Value) -> Value:
    call_c("Py_IncRef", Pointer.at(item))
    return item


def release(item: Value) -> None:
    """It allows 0."""
    call_c("Py_DecRef", Pointer.at(item))


def type_of(item: Value) -> Value:
    return Pointer.at(item).word(_TYPE)


def length(items: Value) -> Value:
    return Pointer.at(items).word(_LENGTH)


def call(function: Value, *arguments: Value) -> Value:
    packed, result = python("PyTuple_New", constant(len(arguments), "int64")), Variable(function.full(0))
    with when(packed != 0):
        for index, argument in enumerate(arguments):
            slot(packed, index).store(retain(argument))
        result.set(python("PyObject_CallObject", Pointer.at(function), Pointer.at(packed)))
        release(packed)
    return result.get()


def new_array(api: Pointer, dtype: Value, ndim: Value, shape_and_strides: Pointer) -> Value:
    """It takes over a reference to `dtype`."""
    shape, nothing = shape_and_strides.address(), ndim.full(0)
    description = api.word(_ARRAY_TYPE), dtype, ndim, shape, shape + 8 * ndim
    return Pointer.at(api.word(_NEW_FROM_DESCR)).call(*description, nothing, nothing, nothing)


def as_scalar(api: Pointer, array: Value) -> Value:
    """It takes over a reference to the 0-d `array`."""
    return Pointer.at(api.word(_RETURN)).call(array)
