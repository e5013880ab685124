"""A core kernel on one slice, compiled into a user's own Numba function."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from idealmax.core.dtypes import result_type
from idealmax.core.loading import busy
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.pairs import INF
from idealmax.cpu.simd import Format, Pointer, Value, constant, maximum, stack, target, when
from idealmax.cpu.simd.values import emitting
from idealmax.cpu.tiles.rows import Rows
from idealmax.cpu.tiles.tile import Block
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import Geometry, Operand, Variant


class Strided(NamedTuple):
    """A 1-D array. `stride` is None if it is contiguous."""

    format: Format
    address: Pointer
    n: Value
    stride: Value | None


def _as_intrinsic(body: Callable[[Strided, Strided | None, Value | None], Value]) -> Any:
    """A function of a 1-D array, another or None, and a number or None, for Numba code to call."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> Any:
        def adopt(numba_type: Any, node: ir.Value) -> Any:
            if isinstance(numba_type, types.NoneType):
                return None
            if not isinstance(numba_type, types.Array):
                return Value(context.cast(builder, node, numba_type, types.float64), "float64")
            array, dtype = context.make_array(numba_type)(context, builder, node), as_dtype(numba_type.dtype)
            stride = None if numba_type.is_contig else Value(builder.extract_value(array.strides, 0), "int64")
            return Strided(
                Format(dtype.name, dtype.itemsize), Pointer(array.data), Value(array.nitems, "int64"), stride
            )

        triple, _, features = context.codegen().magic_tuple()  # Numba's own settings choose its processor
        with busy, emitting(builder):
            ours, target.TARGET = target.TARGET, target.describe(triple, features)
            try:
                return body(*map(adopt, signature.args, arguments)).node
            finally:
                target.TARGET = ours

    def typed(_typing: Any, x: Any, y: Any, number: Any) -> Any:
        return (types.float32 if x.dtype == types.float32 else types.float64)(x, y, number), generate

    return intrinsic(typed)


class _Clamped(View):
    """For a slice shorter than a vector, whose one vector begins before it."""

    def at(self, slice_: Value | int, position: Value | int) -> Pointer:
        return super().at(slice_, maximum(position, 0) if isinstance(position, Value) else position)


@cache
def on_slice(kernel: type[Kernel]) -> Any:
    """A Numba function `(x, y, theta)` of 1-D arrays. It writes `y`, or if that is None returns the result.

    The slice is neither split nor shared with other threads.
    """
    whole = type(kernel.__name__, (kernel,), {"one_row": True})

    def body(x: Strided, y: Strided | None, theta: Value | None) -> Value:
        dtype = result_type(x.format.name, None)
        result, scale = stack(8), stack(8)
        result.store(constant(-INF, dtype))
        number = Format(dtype, constant(0, dtype).itemsize)
        arguments = {"x": x, **({"result": Strided(number, result, x.n, None)} if y is None else {"y": y})}
        lanes = target.TARGET.vector_bytes // number.itemsize
        if theta is not None:
            scale.store(theta)
            arguments["any_scale"] = Strided(Format("float64", 8), scale, x.n, None)
        with when((x.n > 0) & (x.n < lanes)):
            _run(whole, dtype, lanes, arguments, _Clamped)
        with when(x.n >= lanes):
            _run(whole, dtype, lanes, arguments, View)
        return result.load(dtype)

    return _as_intrinsic(body)


def _run(
    kernel: type[Kernel], dtype: str, lanes: int, arguments: dict[str, Strided], view: type[View]
) -> None:
    views, n = {}, arguments["x"].n
    for name, (form, address, _, stride) in arguments.items():
        role = kernel.role(name)
        unit = role != "slice" and stride is None and view is View
        operand = Operand(name, form, role, "unit" if unit else "strided", False)
        views[name] = view(operand, address, n.full(0), [(n, form.itemsize if stride is None else stride)])
    operands = tuple(view.operand for view in views.values())
    stashes = kernel.stashes and views["y"].operand.access == "unit"
    variant = Variant(kernel, (), False, dtype, dtype, dtype, "rows", lanes, 1, False, stashes, 1, operands)
    zero, one, instance = n.full(0), n.full(1), kernel(variant, {})
    geometry = Geometry(n, *[zero] * (len(Geometry._fields) - 1))
    tile = Rows(Block(variant, geometry, instance, views, one, stack(1), stack(1)), zero, zero, one, zero, n)
    instance.run(tile)
