"""Scalars and vectors of the function being compiled, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir

from idealmax.cpu.simd import target

TYPES = {
    "bool": ir.IntType(1),
    "float16": ir.HalfType(),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
TYPES |= {f"int{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}

builders: list[ir.IRBuilder] = []
"""The functions being compiled, innermost last. `loading.busy` guards it."""


@contextmanager
def emitting(builder: ir.IRBuilder) -> Iterator[None]:
    builders.append(builder)
    try:
        yield
    finally:
        builders.pop()


def builder() -> ir.IRBuilder:
    return builders[-1]


@cache
def llvm_type(dtype: str, lanes: int = 0) -> ir.Type:
    return ir.VectorType(TYPES[dtype], lanes) if lanes else TYPES[dtype]


def intrinsic(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call a function that is defined elsewhere: by LLVM, Python or the C library."""
    module = builder().module
    function = module.globals.get(name)
    if function is None:
        function = ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return builder().call(function, arguments)


def _arithmetic(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[[Value, Number], Value]:
    def operate(self: Value, other: Number) -> Value:
        a, b = alike(other, self) if swapped else alike(self, other)
        return a.like(getattr(builder(), on_floats if a.is_float else on_integers)(a.node, b.node))

    return operate


def _comparison(sign: str) -> Callable[[Value, Any], Value]:
    def compare(self: Value, other: Number) -> Value:
        a, b = alike(self, other)
        on_floats = builder().fcmp_unordered if sign == "!=" else builder().fcmp_ordered
        return Value(
            (on_floats if a.is_float else builder().icmp_signed)(sign, a.node, b.node), "bool", a.lanes
        )

    return compare


class Value:
    """A number of type `dtype` in each of `lanes` lanes, or a scalar if `lanes` is 0.

    Arithmetic is IEEE's, never reordered or fused. Python numbers and scalars stretch to fit a vector.
    """

    __slots__ = ("dtype", "lanes", "node")

    def __init__(self, node: ir.Value, dtype: str, lanes: int = 0) -> None:
        self.node, self.dtype, self.lanes = node, dtype, lanes

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # of non-negative integers
    __rfloordiv__ = _arithmetic("", "udiv", swapped=True)
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; branch on it with `when` or `select`")

    def __neg__(self) -> Value:
        return self.like(builder().fneg(self.node)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self.like(builder().xor(self.node, self.full(-1).node))

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.is_float else maximum(self, -self)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def itemsize(self) -> int:
        return int(self.dtype.removeprefix("float").removeprefix("int")) // 8

    def like(self, node: ir.Value) -> Value:
        return Value(node, self.dtype, self.lanes)

    def full(self, number: float) -> Value:
        """A constant of this value's type and width."""
        return constant(number, self.dtype, self.lanes)

    def apply(self, name: str, *others: Value) -> Value:
        """One of LLVM's lane-wise operations, such as sqrt."""
        suffix = (f"v{self.lanes}" if self.lanes else "") + f"{self.dtype[0]}{8 * self.itemsize}"
        return self.like(
            intrinsic(f"llvm.{name}.{suffix}", self.node.type, *(v.node for v in (self, *others)))
        )

    def to(self, dtype: str, unsigned: bool = False) -> Value:
        """The same number as a `dtype`."""
        if dtype == self.dtype:
            return self
        result = Value(None, dtype, self.lanes)
        unsigned = unsigned or self.dtype == "bool"
        if self.is_float != result.is_float:
            cast = "fptosi" if self.is_float else "uitofp" if unsigned else "sitofp"
        elif self.dtype == "bool" or self.itemsize < result.itemsize:
            cast = "fpext" if self.is_float else "zext" if unsigned else "sext"
        else:
            cast = "fptrunc" if self.is_float else "trunc"
        return result.like(getattr(builder(), cast)(self.node, llvm_type(dtype, self.lanes)))

    def view(self, dtype: str) -> Value:
        """The same bits as a `dtype`."""
        return Value(builder().bitcast(self.node, llvm_type(dtype, self.lanes)), dtype, self.lanes)

    def bits(self) -> Value:
        return self.view(f"int{8 * self.itemsize}")

    def shuffle(self, order: Iterable[int], other: Value | None = None) -> Value:
        """The lanes at the positions `order`, where `other`'s lanes follow this vector's."""
        order = tuple(order)
        positions = _integers("int32", order)
        second = self if other is None else other
        return Value(builder().shuffle_vector(self.node, second.node, positions), self.dtype, len(order))

    def split(self, lanes: int) -> list[Value]:
        if lanes == self.lanes:
            return [self]
        return [self.shuffle(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def widen(self, lanes: int) -> Value:
        """This scalar or vector, repeated to fill `lanes`."""
        if lanes == self.lanes:
            return self
        source = self if self.lanes else vector([self])
        return source.shuffle(lane % source.lanes for lane in range(lanes))

    def lane(self, position: Value | int) -> Value:
        if not self.lanes:
            return self
        position = position if isinstance(position, Value) else constant(position, "int32")
        return Value(builder().extract_element(self.node, position.node), self.dtype)

    def flags(self) -> Value:
        """These booleans as the low bits of an int64, the first lane lowest."""
        packed = builder().bitcast(self.node, ir.IntType(self.lanes or 1))
        return Value(builder().zext(packed, TYPES["int64"]), "int64")

    def any(self) -> Value:
        return self.flags() != 0

    def lowest_bit(self) -> Value:
        return self.apply("cttz", constant(0, "bool"))

    def highest_bit(self) -> Value:
        return 8 * self.itemsize - 1 - self.apply("ctlz", constant(0, "bool"))


Number = Value | float


def constant(number: float, dtype: str, lanes: int = 0) -> Value:
    return Value(
        _constant(float(number).hex() if dtype.startswith("float") else number, dtype, lanes), dtype, lanes
    )


def word(number: int) -> Value:
    return constant(number, "int64")


@cache
def _constant(number: str | int, dtype: str, lanes: int) -> ir.Constant:
    """Floats come as text, because 0.0 and -0.0 are one key."""
    element = ir.Constant(TYPES[dtype], float.fromhex(number) if isinstance(number, str) else int(number))
    return ir.Constant(llvm_type(dtype, lanes), [element] * lanes) if lanes else element


@cache
def _integers(dtype: str, numbers: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(llvm_type(dtype, len(numbers)), list(numbers))


def constants(numbers: Iterable[int], dtype: str) -> Value:
    """A vector of these integers."""
    numbers = tuple(numbers)
    return Value(_integers(dtype, numbers), dtype, len(numbers))


def iota(dtype: str, lanes: int, repeats: int = 1) -> Value:
    """0, 1, 2 and so on, each in `repeats` lanes."""
    return constants((lane // repeats for lane in range(lanes)), dtype)


def vector(scalars: Sequence[Value]) -> Value:
    node = ir.Constant(llvm_type(scalars[0].dtype, len(scalars)), ir.Undefined)
    for position, scalar in enumerate(scalars):
        node = builder().insert_element(node, scalar.node, constant(position, "int32").node)
    return Value(node, scalars[0].dtype, len(scalars))


def concat(parts: Sequence[Value]) -> Value:
    """Join a power of two of equally wide vectors."""
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def recut(value: Value, dtype: str) -> Value:
    """The same bits, in lanes of another width."""
    lanes = value.lanes * value.itemsize * 8 // int(dtype.removeprefix("int"))
    return Value(builder().bitcast(value.node, llvm_type(dtype, lanes)), dtype, lanes)


def alike(*numbers: Number, lanes: int = 0) -> list[Value]:
    """The arguments with one type and width. At least one is a `Value`."""
    values = [number for number in numbers if isinstance(number, Value)]
    dtype, lanes = values[0].dtype, max(lanes, *(value.lanes for value in values))
    if any(value.dtype != dtype or value.lanes not in (0, lanes) for value in values):
        raise TypeError(f"cannot combine {[(value.dtype, value.lanes) for value in values]}")
    return [n.widen(lanes) if isinstance(n, Value) else constant(n, dtype, lanes) for n in numbers]


def select(condition: Value, if_true: Number, if_false: Number) -> Value:
    a, b = alike(if_true, if_false, lanes=condition.lanes)
    return a.like(builder().select(condition.node, a.node, b.node))


def maximum(a: Number, b: Number) -> Value:
    """The larger; `b` if either is NaN, which is what one x86 instruction gives."""
    a, b = alike(a, b)
    return select(a > b, a, b)


def minimum(a: Number, b: Number) -> Value:
    """The smaller; `b` if either is NaN."""
    a, b = alike(a, b)
    return select(a < b, a, b)


def fma(a: Number, b: Number, c: Number) -> Value:
    """`a·b + c`, with the product unrounded."""
    a, b, c = alike(a, b, c)
    if a.dtype == "float32" and not target.TARGET.fma:  # float64 holds the product, and spares a library call
        return (a.to("float64") * b.to("float64") + c.to("float64")).to("float32")
    return a.apply("fma", b, c)


def pinned(value: Value) -> Value:
    """`value`, passed through an empty piece of assembly that LLVM cannot see through.

    That keeps the steps of a transposition as they are written. It also keeps several registers in step:
    LLVM would finish one's chain of operations before it starts the next, and a processor looks too few
    instructions ahead to overlap them.
    """
    size, register = value.lanes * value.itemsize, target.TARGET.register
    if size < 16 or register is None:
        return value
    parts = value.split(min(size, target.TARGET.vector_bytes) // value.itemsize)
    types = [part.node.type for part in parts]
    constraints = ",".join([f"={register}"] * len(parts) + [str(i) for i in range(len(parts))])
    signature = ir.FunctionType(ir.LiteralStructType(types) if len(parts) > 1 else types[0], types)
    held = builder().asm(signature, "", constraints, [part.node for part in parts], side_effect=False)
    if len(parts) == 1:
        return value.like(held)
    return concat([part.like(builder().extract_value(held, i)) for i, part in enumerate(parts)])


def in_step(value: Value) -> Value:
    """Pin a value of several registers."""
    return pinned(value) if value.lanes * value.itemsize > target.TARGET.vector_bytes else value
