"""Run-time loops, branches and variables. They carry a `Value` or nested tuples of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from llvmlite import ir

from idealmax.cpu.simd.values import Value, builder, constant, select

T = TypeVar("T")


def mapped(function: Callable[..., Any], tree: T, *others: Any) -> T:
    """Apply `function` to each `Value` in `tree` and its counterparts in `others`. The rest stays."""
    if isinstance(tree, Value):
        return function(tree, *others)
    if isinstance(tree, tuple):
        items = [mapped(function, *branches) for branches in zip(tree, *others, strict=True)]
        make: Any = getattr(tree, "_make", tuple)
        return make(items)
    return tree


def leaves(tree: Any) -> list[Value]:
    found: list[Value] = []
    mapped(found.append, tree)
    return found


def split(tree: T, lanes: int) -> list[T]:
    """Cut each vector in `tree` into vectors of `lanes`, and give a tree for each cut."""
    width = max((value.lanes for value in leaves(tree)), default=lanes)
    cuts = (range(first, first + lanes) for first in range(0, width, lanes))
    return [mapped(partial(Value.shuffle, order=cut), tree) for cut in cuts] if width > lanes else [tree]


def either(condition: Value, if_true: T, if_false: T) -> T:
    """`select` for a whole tree."""
    return mapped(lambda a, b: select(condition, a, b), if_true, if_false)


def here() -> ir.Block:
    """A mark for `earlier`."""
    return builder().block


def earlier(mark: ir.Block) -> AbstractContextManager[None]:
    """Put code before the first loop or branch that followed `mark`."""
    return builder().goto_block(mark)


def precedes(value: Value, mark: ir.Block) -> bool:
    """Whether `value` is a constant, or was computed before the loops and branches that followed `mark`."""
    blocks = mark.function.blocks
    return getattr(value.node, "parent", None) not in blocks[blocks.index(mark) + 1 :]


def at_entry() -> AbstractContextManager[None]:
    return earlier(builder().function.entry_basic_block)


class Variable(Generic[T]):
    """Holds a value that changes in a loop or branch."""

    def __init__(self, initial: T) -> None:
        with at_entry():
            self._slots = mapped(lambda value: value.like(builder().alloca(value.node.type)), initial)
        self.set(initial)

    def get(self) -> T:
        return mapped(lambda slot: slot.like(builder().load(slot.node)), self._slots)

    def set(self, new: T) -> None:
        mapped(lambda slot, value: builder().store(value.node, slot.node), self._slots, new)


class StackArray(Generic[T]):
    """Room on the stack for `count` values like `example`, numbered at run time."""

    def __init__(self, example: T, count: int) -> None:
        with at_entry():
            self._first = mapped(lambda value: value.like(builder().alloca(value.node.type, count)), example)

    def __getitem__(self, number: Value) -> T:
        return mapped(
            lambda slot: slot.like(builder().load(builder().gep(slot.node, [number.node]))), self._first
        )

    def __setitem__(self, number: Value, new: T) -> None:
        for slot, value in zip(leaves(self._first), leaves(new), strict=True):
            builder().store(value.node, builder().gep(slot.node, [number.node]))


@contextmanager
def when(condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
    """Run the block only if the scalar `condition` holds."""
    node = condition.node if isinstance(condition, Value) else constant(condition, "bool").node
    with builder().if_then(node, likely):
        yield


def rarely(condition: Value, compute: Callable[[], T], otherwise: T) -> T:
    """`compute() if condition else otherwise`, laid out for a condition that seldom holds."""
    result = Variable(otherwise)
    with when(condition, likely=False):
        result.set(compute())
    return result.get()


def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in repeat(condition)` is a while loop."""
    emit = builder()
    head, body, after = (emit.append_basic_block(name) for name in ("head", "body", "after"))
    emit.branch(head)
    emit.position_at_end(head)
    emit.cbranch(condition().node, body, after)
    emit.position_at_end(body)
    yield
    emit.branch(head).set_metadata("llvm.loop", _as_written(emit.module))
    emit.position_at_end(after)


def loop(start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """`for i in loop(start, stop, step)` is a loop over a range, with a positive step."""
    index = Variable(start if isinstance(start, Value) else constant(start, "int64"))
    for _ in repeat(lambda: index.get() < stop):
        current = index.get()
        yield current
        index.set(current + step)


def _as_written(module: ir.Module) -> ir.MDValue:
    """A loop's annotation against unrolling and vectorising, which would only cost compile time."""
    hints = [
        module.add_metadata([hint]) for hint in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")
    ]
    annotation = module.add_metadata([f"loop {len(module.metadata)}"])
    annotation.operands = (annotation, *hints)  # LLVM wants it to begin with itself
    return annotation
