"""Store the lanes that a mask keeps, next to each other."""

from __future__ import annotations

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.memory import Pointer
from idealmax.cpu.simd.values import Value, builder, intrinsic

_WORDS = 8


def store_kept(address: Pointer, value: Value, keep: Value) -> None:
    """The rest of the vector's room at `address` may be overwritten too. Elements have 4 or 8 bytes."""
    if target.TARGET.name == "AVX-512" and value.lanes * value.itemsize >= 64:
        _compress(address, value, keep)
        return
    lanes = 4 * _WORDS // value.itemsize
    if target.TARGET.name not in ("AVX2", "AVX-512") or value.lanes < lanes:
        for lane in range(value.lanes):
            address.store(value.lane(lane))
            address += keep.lane(lane).to("int64") * value.itemsize
        return
    for part, kept in zip(value.split(lanes), keep.split(lanes), strict=True):
        flags = kept.flags()
        order = (_orders(lanes) + flags * _WORDS).load("int8", _WORDS).to("int32", unsigned=True)
        words = builder().bitcast(part.node, order.node.type)
        address.store(order.like(intrinsic("llvm.x86.avx2.permd", order.node.type, words, order.node)))
        address += flags.apply("ctpop") * value.itemsize


def _compress(address: Pointer, value: Value, keep: Value) -> None:
    """In a register, since some processors take hundreds of cycles to compress straight to memory."""
    lanes = 64 // value.itemsize
    name = f"llvm.x86.avx512.mask.compress.v{lanes}i{8 * value.itemsize}"
    for part, kept in zip(value.bits().split(lanes), keep.split(lanes), strict=True):
        address.store(part.like(intrinsic(name, part.node.type, part.node, part.node, kept.node)))
        address += kept.flags().apply("ctpop") * value.itemsize


def _orders(lanes: int) -> Pointer:
    """For each mask of `lanes` bits, the positions of the 32-bit words that it keeps."""
    module, name = builder().module, f"kept_words_{lanes}"
    if name not in module.globals:
        rows = ([w for w in range(_WORDS) if mask >> (w * lanes // _WORDS) & 1] for mask in range(2**lanes))
        data = bytearray(b"".join(bytes(row).ljust(_WORDS, b"\0") for row in rows))
        table = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(data)), name)
        table.linkage, table.global_constant = "internal", True
        table.initializer = ir.Constant(table.value_type, data)
    return Pointer(module.globals[name])
