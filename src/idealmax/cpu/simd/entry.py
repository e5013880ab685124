"""The way in from Numba: one argument type, a tuple of arrays of any dtype, rank and layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from idealmax.cpu.simd.memory import Pointer
from idealmax.cpu.simd.values import Value, builders


class ArraysType(types.Opaque):  # type: ignore[misc]
    """Numba neither types nor unpacks such a tuple, so a kernel has one signature and a cheap call."""


ARRAYS = ArraysType("idealmax_arrays")
register_model(ArraysType)(models.OpaqueModel)
unbox(ArraysType)(lambda _type, arrays, _context: NativeValue(arrays))


@contextmanager
def emitting(builder: ir.IRBuilder) -> Iterator[None]:
    builders.append(builder)
    try:
        yield
    finally:
        builders.pop()


def data_address(arrays: Pointer, index: int) -> Value:
    """`PyArray_DATA(PyTuple_GET_ITEM(arrays, index))`. Neither changes, so neither needs the GIL."""
    array = Pointer.at((arrays + tuple.__basicsize__).word(index))
    return (array + object.__basicsize__).word(0)


def as_intrinsic(body: Callable[[Pointer, Pointer], None]) -> Any:
    """A function of two such tuples that Numba compiles by running `body`."""

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[ir.Value]) -> Any:
        with emitting(builder):
            body(*map(Pointer, arguments))
        return context.get_dummy_value()

    return intrinsic(lambda _typing, first, second: (types.void(first, second), generate))
