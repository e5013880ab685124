"""Look each lane up in a small table of constants, which stays in registers where the processor allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.values import Value, builder, concat, constants, intrinsic, recut, vector


def table_size() -> int:
    """The most entries that `look_up` takes, whether of 4 or 8 bytes."""
    return 8 if target.TARGET.name in ("AVX2", "NEON") else 16


def look_up(table: Sequence[int], index: Value) -> Value:
    """`table[index % table_size()]`, as integers of the index's type."""
    assert len(table) == table_size()
    if not index.lanes:
        return _from_memory(table, index)
    if target.TARGET.name not in _PERMUTATIONS:
        return vector([_from_memory(table, index.lane(lane)) for lane in range(index.lanes)])
    register_bytes, permute = _PERMUTATIONS[target.TARGET.name]
    lanes = register_bytes // index.itemsize
    found = concat([*map(partial(permute, table), index.widen(max(lanes, index.lanes)).split(lanes))])
    return found.split(index.lanes)[0]


def _from_memory(table: Sequence[int], index: Value) -> Value:
    module, name = builder().module, f"table_{index.dtype}_{hash(tuple(table)) % 2**64:x}"
    if name not in module.globals:
        data = ir.GlobalVariable(module, ir.ArrayType(index.node.type, len(table)), name)
        data.linkage, data.global_constant = "internal", True
        data.initializer = ir.Constant(data.value_type, list(table))
    place = builder().gep(module.globals[name], [index.full(0).node, (index & len(table) - 1).node])
    return index.like(builder().load(place))


def _call(name: str, *arguments: Value) -> Value:
    return arguments[0].like(intrinsic(name, arguments[0].node.type, *(a.node for a in arguments)))


def _avx512(table: Sequence[int], index: Value) -> Value:
    if index.dtype == "int32":
        return _call("llvm.x86.avx512.permvar.si.512", constants(table, "int32"), index)
    low, high = constants(table[:8], "int64"), constants(table[8:], "int64")
    return _call("llvm.x86.avx512.vpermi2var.q.512", low, index, high)


def _avx2(table: Sequence[int], index: Value) -> Value:
    """It permutes only 32-bit words, so the halves of wider entries are looked up apart."""
    if index.dtype == "int32":
        return _call("llvm.x86.avx2.permd", constants(table, "int32"), index)
    twice = recut(index, "int32").shuffle(word & -2 for word in range(8))
    halves = ([entry >> shift & 2**32 - 1 for entry in table] for shift in (0, 32))
    low, high = (_avx2(half, twice) if any(half) else twice.full(0) for half in halves)
    return recut(low.shuffle((word + word % 2 * 8 for word in range(8)), high), "int64")


def _neon(table: Sequence[int], index: Value) -> Value:
    """It looks up single bytes, in up to four registers."""
    size = index.itemsize
    starts = recut((index & len(table) - 1) * size, "int8").shuffle(byte & -size for byte in range(16))
    places = starts | constants([byte % size for byte in range(16)], "int8")
    registers = recut(constants(table, index.dtype), "int8").split(16)
    return recut(_call(f"llvm.aarch64.neon.tbl{len(registers)}.v16i8", *registers, places), index.dtype)


_PERMUTATIONS: dict[str, tuple[int, Callable[[Sequence[int], Value], Value]]] = {
    "AVX-512": (64, _avx512),
    "AVX2": (32, _avx2),
    "NEON": (16, _neon),
}
