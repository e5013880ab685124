"""What a pass accumulates. A reducer's state has one lane per lane of input, and two states merge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.simd import Value, maximum, minimum

T = TypeVar("T")


def pairwise(combine: Callable[[T, T], T], parts: Sequence[T]) -> T:
    """Combine a power of two of parts as a balanced tree."""
    while len(parts) > 1:
        parts = [combine(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


class Reducer:
    """By default the state is of the same kind as the terms, and adding is merging."""

    def neutral(self, zero: Value) -> Any:
        """The term that changes nothing."""
        return zero

    def start(self, zero: Value) -> Any:
        return self.neutral(zero)

    def add(self, state: Any, terms: Sequence[Any]) -> Any:
        """Take in one or several vectors."""
        return self.merge(pairwise(self.merge, terms), state)

    def merge(self, a: Any, b: Any) -> Any:
        raise NotImplementedError


class Max(Reducer):
    """The largest term. In a slice with a NaN it may be any."""

    def neutral(self, zero: Value) -> Value:
        return zero.full(-INF)

    def merge(self, a: Value, b: Value) -> Value:
        return maximum(a, b)


@dataclass(frozen=True)
class Sum(Reducer):
    """A compensated sum, as a `Pair`. Only the sums of `group` vectors at a time are rounded."""

    group: int

    def start(self, zero: Value) -> Any:
        return Pair(zero, zero)

    def add(self, state: Any, terms: Sequence[Value]) -> Any:
        for first in range(0, len(terms), self.group):
            state = state.plus(pairwise(Value.__add__, terms[first : first + self.group]))
        return state

    def merge(self, a: Any, b: Any) -> Any:
        return a.plus(b)


class TopAndRest(NamedTuple):
    top: Value
    rest: Pair


class SumBesideTop(Sum):
    """The largest of non-negative terms and the sum of the others, which keeps its digits however small."""

    def start(self, zero: Value) -> TopAndRest:
        return TopAndRest(zero, Pair(zero, zero))

    def add(self, state: TopAndRest, terms: Sequence[Value]) -> TopAndRest:
        top, others = state.top, []
        for term in terms:
            others.append(minimum(top, term))  # a NaN goes to the sum
            top = maximum(term, top)
        return TopAndRest(top, super().add(state.rest, others))

    def merge(self, a: TopAndRest, b: TopAndRest) -> TopAndRest:
        return self.add(TopAndRest(a.top, a.rest.plus(b.rest)), [b.top])


class Together(Reducer):
    """Several reducers in one pass, over tuples of terms. None stands for one that is not wanted."""

    def __init__(self, *members: Reducer | None) -> None:
        self.members = members

    def neutral(self, zero: Value) -> tuple[Any, ...]:
        return tuple(member and member.neutral(zero) for member in self.members)

    def start(self, zero: Value) -> tuple[Any, ...]:
        return tuple(member and member.start(zero) for member in self.members)

    def add(self, state: Any, terms: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(m and m.add(state[i], [term[i] for term in terms]) for i, m in enumerate(self.members))

    def merge(self, a: Any, b: Any) -> tuple[Any, ...]:
        return tuple(member and member.merge(a[i], b[i]) for i, member in enumerate(self.members))
