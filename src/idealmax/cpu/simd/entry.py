"""The ways in from Numba: tuples of arrays of any dtype, rank and layout; or a user's own 1-D arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from idealmax.cpu.simd.formats import Format
from idealmax.cpu.simd.memory import Pointer
from idealmax.cpu.simd.values import Value, builders


class ArraysType(types.Opaque):  # type: ignore[misc]
    """Numba neither types nor unpacks such a tuple, so a kernel has one signature and a cheap call."""


ARRAYS = ArraysType("idealmax_arrays")
register_model(ArraysType)(models.OpaqueModel)
unbox(ArraysType)(lambda _type, arrays, _context: NativeValue(arrays))
box(ArraysType)(lambda _type, new_reference, _context: new_reference)


@contextmanager
def emitting(builder: ir.IRBuilder) -> Iterator[None]:
    builders.append(builder)
    try:
        yield
    finally:
        builders.pop()


def fields(item: Value) -> Pointer:
    return Pointer.at(item) + object.__basicsize__


def slot(items: Value, index: Value | int) -> Pointer:
    """Where a tuple holds an item."""
    return Pointer.at(items) + tuple.__basicsize__ + 8 * index


def item_of(items: Value, index: Value | int) -> Value:
    return slot(items, index).word(0)


def data(array: Value) -> Pointer:
    return Pointer.at(fields(array).word(0))


def data_address(arrays: Pointer, index: int) -> Value:
    """`PyArray_DATA(PyTuple_GET_ITEM(arrays, index))`. Neither changes, so neither needs the GIL."""
    return data(item_of(arrays.address(), index)).address()


def as_intrinsic(body: Callable[[Pointer, Pointer], Value | None], result: Any) -> Any:
    """A function of two such tuples that Numba compiles by running `body`, which may give an object."""

    def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: list[ir.Value]) -> Any:
        # Numba optimises each function and then the whole module. The second round gains a kernel nothing.
        context.active_code_library._optimize_final_module = lambda: None
        with emitting(builder):
            address = body(*map(Pointer, arguments))
            return context.get_dummy_value() if address is None else Pointer.at(address).node

    return intrinsic(lambda _typing, first, second: (result(first, second), generate))


class Strided(NamedTuple):
    """A 1-D array. `stride` is None if it is contiguous."""

    format: Format
    address: Pointer
    n: Value
    stride: Value | None


def as_slice_intrinsic(body: Callable[[Strided, Strided | None, Value | None], Value]) -> Any:
    """A function of a 1-D array, another or None, and a number or None, for Numba code to call."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> Any:
        def adopt(kind: Any, node: ir.Value) -> Any:
            if isinstance(kind, types.NoneType):
                return None
            if not isinstance(kind, types.Array):
                return Value(context.cast(builder, node, kind, types.float64), "float64")
            array, dtype = context.make_array(kind)(context, builder, node), as_dtype(kind.dtype)
            stride = None if kind.is_contig else Value(builder.extract_value(array.strides, 0), "int64")
            return Strided(
                Format(dtype.name, dtype.itemsize), Pointer(array.data), Value(array.nitems, "int64"), stride
            )

        with emitting(builder):
            return body(*map(adopt, signature.args, arguments)).node

    def typed(_typing: Any, x: Any, y: Any, number: Any) -> Any:
        return (types.float32 if x.dtype == types.float32 else types.float64)(x, y, number), generate

    return intrinsic(typed)
