"""Stores that go past the caches, and so spare the read that brings a line in to be overwritten."""

from __future__ import annotations

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.control import when
from idealmax.cpu.simd.memory import Pointer
from idealmax.cpu.simd.values import Value, builder, constant, intrinsic

ALIGNMENT = 16
"""What the address of such a store must be a multiple of."""


def store_uncached(address: Pointer, value: Value) -> None:
    """Whole registers go at once where the address allows it."""
    widest = min(target.TARGET.vector_bytes, value.lanes * value.itemsize)
    aligned = address.address() % widest == 0
    for condition, alignment in ((aligned, widest), (~aligned, ALIGNMENT)):
        with when(condition):
            place = builder().bitcast(address.node, value.node.type.as_pointer())
            hint = builder().module.add_metadata([constant(1, "int32").node])
            builder().store(value.node, place, align=alignment).set_metadata("nontemporal", hint)


def finish_uncached() -> None:
    """Order them before later stores, such as the one that tells another thread that they are done."""
    if target.TARGET.x86:
        intrinsic("llvm.x86.sse.sfence", ir.VoidType())
