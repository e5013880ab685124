"""Addresses: loads, stores, atomic operations and calls."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.control import at_entry
from idealmax.cpu.simd.values import TYPES, Value, builder, builders, constant, intrinsic, llvm_type

_BYTES = ir.IntType(8).as_pointer()
_WORD = TYPES["int64"]
LINE = 64
"""Bytes in a cache line."""


def _word(number: Value | int) -> ir.Value:
    return (number.to("int64") if isinstance(number, Value) else constant(number, "int64")).node


class Pointer:
    """An address. Offsets are 64-bit and in bytes; nothing is assumed about alignment."""

    def __init__(self, node: ir.Value) -> None:
        self.node = builder().bitcast(node, _BYTES)

    @staticmethod
    def at(address: Value) -> Pointer:
        return Pointer(builder().inttoptr(address.node, _BYTES))

    def address(self) -> Value:
        return Value(builder().ptrtoint(self.node, _WORD), "int64")

    def __add__(self, offset: Value | int) -> Pointer:
        return Pointer(builder().gep(self.node, [_word(offset)]))

    def pinned(self) -> Pointer:
        """This address, hidden from LLVM, which would otherwise keep a pointer for each offset from it."""
        signature = ir.FunctionType(_BYTES, [_BYTES])
        return Pointer(builder().asm(signature, "", "=r,0", [self.node], side_effect=False))

    def _to(self, pointee: ir.Type) -> ir.Value:
        return builder().bitcast(self.node, pointee.as_pointer())

    def load(self, kind: str, lanes: int = 0) -> Value:
        return Value(builder().load(self._to(llvm_type(kind, lanes)), align=1), kind, lanes)

    def store(self, value: Value) -> None:
        builder().store(value.node, self._to(value.node.type), align=1)

    def word(self, index: Value | int) -> Value:
        """Entry `index` of an int64 array."""
        return (self + 8 * index).load("int64")

    def prefetch(self, to_write: bool) -> None:
        """Ask for this line in the second-level cache. Any address is allowed."""
        intent, locality, data = (constant(number, "int32").node for number in (to_write, 2, 1))
        intrinsic("llvm.prefetch.p0", ir.VoidType(), self.node, intent, locality, data)

    def observe(self) -> Value:
        """Read an int64 that other threads change. This and the next three are sequentially consistent."""
        return Value(builder().load_atomic(self._to(_WORD), "seq_cst", 8), "int64")

    def exchange(self, new: Value | int) -> Value:
        return Value(builder().atomic_rmw("xchg", self._to(_WORD), _word(new), "seq_cst"), "int64")

    def fetch_add(self, amount: Value | int) -> Value:
        return Value(builder().atomic_rmw("add", self._to(_WORD), _word(amount), "seq_cst"), "int64")

    def replace(self, expected: Value | int, new: Value | int) -> Value:
        """Write `new` if the int64 here is `expected`, and say whether it was."""
        outcome = builder().cmpxchg(self._to(_WORD), _word(expected), _word(new), "seq_cst")
        return Value(builder().extract_value(outcome, 1), "bool")

    def call(self, *arguments: Value) -> Value:
        """Call the function at this address, such as a `routine`, whose arguments and result fit in words."""
        function = self._to(ir.FunctionType(_WORD, [_WORD] * len(arguments)))
        return Value(builder().call(function, map(_word, arguments)), "int64")


def stack(size: int) -> Pointer:
    """`size` bytes that last until the function returns, aligned to a cache line."""
    with at_entry():
        space = builder().alloca(ir.ArrayType(ir.IntType(8), size))
        space.align = LINE
        return Pointer(space)


def routine(name: str, arity: int, body: Callable[..., None]) -> Pointer:
    """Compile `body` as a function of `arity` int64 arguments that any thread can call."""
    module = builder().module
    function = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * arity), module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("nounwind")
    builders.append(ir.IRBuilder(function.append_basic_block("entry")))
    try:
        body(*(Value(argument, "int64") for argument in function.args))
        builder().ret(_word(0))
    finally:
        builders.pop()
    return Pointer(function)


def call_c(name: str, *arguments: Value | Pointer, returns: bool = False) -> Value:
    """Call a function of the C library or of Python's C API. If it `returns` an address, give that."""
    result = intrinsic(name, _BYTES if returns else ir.VoidType(), *(argument.node for argument in arguments))
    return Pointer(result).address() if returns else constant(0, "int64")


def forget_memory(address: Pointer) -> None:
    """Keep LLVM from replacing later loads of what was just stored with slower extractions from a vector."""
    builder().asm(
        ir.FunctionType(ir.VoidType(), [_BYTES]), "", "r,~{memory}", [address.node], side_effect=True
    )


def pause() -> None:
    """Idle for some tens of cycles, in a loop that waits for another thread."""
    if target.TARGET.x86:
        intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif target.TARGET.name == "NEON":
        intrinsic("llvm.aarch64.isb", ir.VoidType(), constant(15, "int32").node)
