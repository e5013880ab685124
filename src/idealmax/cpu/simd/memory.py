"""Addresses: loads, stores, atomic operations and calls."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from idealmax.cpu.simd import target
from idealmax.cpu.simd.control import at_entry
from idealmax.cpu.simd.values import TYPES, Value, builder, constant, emitting, intrinsic, llvm_type

_BYTES = ir.IntType(8).as_pointer()
_WORD = TYPES["int64"]
LINE = 64
"""Bytes in a cache line."""


PYTHON_API = (
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock"),
    *("PyThread_start_new_thread", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *("PyMem_RawMalloc", "PyMem_RawFree", "PyErr_NoMemory", "PyErr_Clear", "Py_IncRef", "Py_DecRef"),
    *("PyObject_GetAttr", "PyObject_Hash", "PyObject_Vectorcall", "PyTuple_New", "PyTuple_Size"),
    *("PyLong_AsLongLongAndOverflow", "PyLong_FromLongLong"),
)
"""The functions of Python's C API that `call_c` may name."""


def _word(number: Value | Pointer | int) -> ir.Value:
    if isinstance(number, Pointer):
        return number.address().node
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

    def load(self, dtype: str, lanes: int = 0) -> Value:
        return Value(builder().load(self._to(llvm_type(dtype, lanes)), align=1), dtype, lanes)

    def store(self, value: Value) -> None:
        builder().store(value.node, self._to(value.node.type), align=1)

    def word(self, index: Value | int) -> Value:
        """Entry `index` of an int64 array."""
        return (self + 8 * index).load("int64")

    def prefetch(self, to_write: bool) -> None:
        """Ask for this line in the second-level cache. Any address is allowed."""
        intent, locality, data = (constant(number, "int32").node for number in (to_write, 2, 1))
        intrinsic("llvm.prefetch.p0", ir.VoidType(), self.node, intent, locality, data)

    def atomic_load(self) -> Value:
        """Read an int64 that other threads change. This and the next three are sequentially consistent."""
        return Value(builder().load_atomic(self._to(_WORD), "seq_cst", 8), "int64")

    def exchange(self, new: Value | int) -> Value:
        return Value(builder().atomic_rmw("xchg", self._to(_WORD), _word(new), "seq_cst"), "int64")

    def fetch_add(self, amount: Value | int) -> Value:
        return Value(builder().atomic_rmw("add", self._to(_WORD), _word(amount), "seq_cst"), "int64")

    def compare_exchange(self, expected: Value | int, new: Value | int) -> Value:
        """Write `new` if the int64 here is `expected`, and say whether it was."""
        outcome = builder().cmpxchg(self._to(_WORD), _word(expected), _word(new), "seq_cst")
        return Value(builder().extract_value(outcome, 1), "bool")

    def call(self, *arguments: Value | Pointer | int) -> Value:
        """Call the function at this address, such as a `routine`, whose arguments and result fit in words."""
        function = self._to(ir.FunctionType(_WORD, [_WORD] * len(arguments)))
        return Value(builder().call(function, map(_word, arguments)), "int64")


def stack(size: int) -> Pointer:
    """`size` bytes that last until the function returns, aligned to a cache line."""
    with at_entry():
        space = builder().alloca(ir.ArrayType(ir.IntType(8), size))
        space.align = LINE
        return Pointer(space)


def static(name: str, size: int) -> Pointer:
    """`size` bytes that start as zeros and last for good, shared by the functions compiled together."""
    module = builder().module
    if name not in module.globals:
        space = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), size), name)
        space.linkage, space.align, space.initializer = "internal", LINE, ir.Constant(space.value_type, None)
    return Pointer(module.globals[name])


def define(module: ir.Module, name: str, arity: int, body: Callable[..., Value | None]) -> ir.Function:
    """Trace `body` as a C function that takes `arity` int64s and returns one."""
    function = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * arity), name)
    function.attributes.add("noinline")
    function.attributes.add("nounwind")
    with emitting(ir.IRBuilder(function.append_basic_block("entry"))):
        result = body(*(Value(argument, "int64") for argument in function.args))
        builder().ret(_word(0 if result is None else result))
    return function


def routine(name: str, arity: int, body: Callable[..., Value | None]) -> Pointer:
    """`define` a function for the one being compiled to call. A name is traced once."""
    module = builder().module
    if name not in module.globals:
        define(module, name, arity, body).linkage = "internal"
    return Pointer(module.globals[name])


def call_c(name: str, *arguments: Value | Pointer | int) -> Value:
    """Call a function of the C library or of `PYTHON_API`, whose arguments and result fit in words."""
    assert name in PYTHON_API or not name.startswith("Py")
    return Value(intrinsic(name, _WORD, *map(_word, arguments)), "int64")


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
