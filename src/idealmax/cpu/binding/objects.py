"""Python's and NumPy's objects, for compiled code that holds the GIL. An object is its address, or 0."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.simd import Pointer, Value, Variable, call_c, stack, word

# Fixed by NumPy's ABI: an array's flags, and places in the table of its C API.
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400
_ARRAY_TYPE, _RETURN, _NEW_FROM_DESCR, _NEW_LIKE, _KEEP_ORDER = 2, 76, 94, 277, 2


def fields(item: Value) -> Pointer:
    """What follows an object's header."""
    return Pointer.at(item) + object.__basicsize__


def type_of(item: Value) -> Value:
    return fields(item).word(-1)


def tuple_items(items: Value) -> Pointer:
    return Pointer.at(items) + tuple.__basicsize__


def tuple_length(items: Value) -> Value:
    return fields(items).word(0)


def retain(item: Value) -> Value:
    call_c("Py_IncRef", item)
    return item


def release(item: Value) -> None:
    """It allows 0."""
    call_c("Py_DecRef", item)


def integer(item: Value) -> Value:
    """The value of an int, or the lowest int64 if it is out of range."""
    overflow = stack(4)
    value = call_c("PyLong_AsLongLongAndOverflow", item, overflow)
    return value + (overflow.load("int32") != 0).to("int64") * (1 - 2**63)  # it gave −1


def call(function: Value, arguments: Pointer, count: Value | int) -> Value:
    return call_c("PyObject_Vectorcall", function, arguments, count, 0)


class Array(NamedTuple):
    """The layout of an array or a tensor. Strides are in bytes."""

    data: Value
    ndim: Value
    shape: Pointer
    strides: Pointer
    flags: Value

    @staticmethod
    def at(item: Value) -> Array:
        header = fields(item)
        ndim, flags = ((header + 8 * place).load("int32").to("int64") for place in (1, 6))
        return Array(header.word(0), ndim, Pointer.at(header.word(2)), Pointer.at(header.word(3)), flags)


class ArrayVariable:
    """A `Variable` that holds an `Array`."""

    def __init__(self) -> None:
        self._words = Variable((word(0),) * len(Array._fields))

    def set(self, array: Array) -> None:
        self._words.set(tuple(part.address() if isinstance(part, Pointer) else part for part in array))

    def get(self) -> Array:
        data, ndim, shape, strides, flags = self._words.get()
        return Array(data, ndim, Pointer.at(shape), Pointer.at(strides), flags)


def dtype_of(array: Value) -> Value:
    """Its type's kind, byte order and number, in one word."""
    return fields(fields(array).word(5)).word(1)


class NumPy(NamedTuple):
    """NumPy's C API."""

    table: Pointer

    @property
    def array_type(self) -> Value:
        return self.table.word(_ARRAY_TYPE)

    def empty(self, dtype: Value, ndim: Value, shape: Pointer) -> Value:
        return Pointer.at(self.table.word(_NEW_FROM_DESCR)).call(
            self.array_type, retain(dtype), ndim, shape, 0, 0, 0, 0
        )

    def empty_like(self, array: Value, dtype: Value) -> Value:
        return Pointer.at(self.table.word(_NEW_LIKE)).call(array, _KEEP_ORDER, retain(dtype), 0)

    def unwrap_scalar(self, array: Value) -> Value:
        """A 0-d array as a scalar, and any other as it is. It takes over the reference."""
        return Pointer.at(self.table.word(_RETURN)).call(array)
