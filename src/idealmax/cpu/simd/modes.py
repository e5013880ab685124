"""The processor's floating-point modes, which `torch.set_flush_denormal` and its like change."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.control import when
from idealmax.cpu.simd.memory import stack
from idealmax.cpu.simd.values import TYPES, Value, intrinsic

# The bits that flush subnormals or choose a rounding, in x86's MXCSR and in Arm's FPCR. IEEE's way is all 0.
_X86, _ARM = 0xE040, 0x1C80000


@contextmanager
def ieee_modes() -> Iterator[None]:
    """Calls in the block keep subnormals and round to nearest. LLVM may move other arithmetic out."""
    if not target.TARGET.x86 and target.TARGET.name != "NEON":
        yield
        return
    before = _read()
    odd = before & (_X86 if target.TARGET.x86 else _ARM)
    with when(odd != 0, likely=False):
        _write(before - odd)
    yield
    with when(odd != 0, likely=False):
        _write(before)


def _read() -> Value:
    if not target.TARGET.x86:
        return Value(intrinsic("llvm.aarch64.get.fpcr", TYPES["int64"]), "int64")
    space = stack(4)
    intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), space.node)
    return space.load("int32")


def _write(modes: Value) -> None:
    if not target.TARGET.x86:
        intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), modes.node)
        return
    space = stack(4)
    space.store(modes)
    intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), space.node)
