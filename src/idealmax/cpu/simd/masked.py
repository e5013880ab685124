"""Loads and stores of the lanes that a mask keeps. The memory of the others is not touched."""

from __future__ import annotations

from llvmlite import ir

from idealmax.cpu.simd.memory import Pointer
from idealmax.cpu.simd.values import Value, builder, constant, intrinsic


def _arguments(action: str, address: Pointer, value: Value, keep: Value) -> tuple[str, list[ir.Value]]:
    name = f"llvm.masked.{action}.v{value.lanes}{value.dtype[0]}{8 * value.itemsize}.p0"
    typed, alignment = builder().bitcast(address.node, value.node.type.as_pointer()), constant(1, "int32")
    return name, [typed, alignment.node, keep.node]


def load_where(address: Pointer, dtype: str, keep: Value) -> Value:
    """The other lanes are 0."""
    zero = constant(0, dtype, keep.lanes)
    name, arguments = _arguments("load", address, zero, keep)
    return zero.like(intrinsic(name, zero.node.type, *arguments, zero.node))


def store_where(address: Pointer, value: Value, keep: Value) -> None:
    name, arguments = _arguments("store", address, value, keep)
    intrinsic(name, ir.VoidType(), value.node, *arguments)
