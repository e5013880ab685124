"""What a pass accumulates. A reducer's state has one lane per lane of input, and two states merge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from idealmax.cpu.pairs import INF, Pair, exact_sum, ordered_sum, positive_sum
from idealmax.cpu.simd import Value, either, leaves, mapped, maximum, minimum, rarely, select, split

T = TypeVar("T")


def pairwise(combine: Callable[[T, T], T], parts: Sequence[T]) -> T:
    """Combine a power of two of parts as a balanced tree."""
    while len(parts) > 1:
        parts = [combine(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


class Reducer:
    """By default the state is of the same kind as the terms, and adding is merging."""

    is_idempotent = False
    """Whether terms may come twice and in any order. Such a reducer is cheap, too, and needs no tidying."""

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

    def across(self, state: Any, lanes: int = 0) -> Any:
        """Merge the halves of a state until it has `lanes`, or is a scalar."""
        width = max((value.lanes for value in leaves(state)), default=0)
        while (width := width // 2) >= max(lanes, 1):
            state = self.merge(*split(state, width))
        return state if lanes else mapped(lambda value: value.lane(0), state)

    def tidy(self, state: Any) -> Any:
        """The same state, fit for many more terms."""
        return state

    def finish(self, state: Any) -> Any:
        """The state after its last term, fit for merging."""
        return state


class Max(Reducer):
    """The largest term. In a slice with a NaN it may be any."""

    is_idempotent = True

    def neutral(self, zero: Value) -> Value:
        return zero.full(-INF)

    def merge(self, a: Value, b: Value) -> Value:
        return maximum(a, b)


class Min(Reducer):
    def neutral(self, zero: Value) -> Value:
        return zero.full(INF)

    def merge(self, a: Value, b: Value) -> Value:
        return minimum(a, b)


class Add(Reducer):
    """A plain sum, for counts below 2^24, and for terms wider than the result."""

    def merge(self, a: Value, b: Value) -> Value:
        return a + b


class NanFlag(Reducer):
    """NaN if any term is, and else 0: what a dead entry's gradient should be. Terms come from `term`."""

    @staticmethod
    def term(x: Value) -> Value:
        return select(x != x, x.bits().full(-1), 0).view(x.dtype)

    def merge(self, a: Value, b: Value) -> Value:
        return (a.bits() | b.bits()).view(a.dtype)


@dataclass(frozen=True)
class Sum(Reducer):
    """A compensated sum, as a `Pair`. Only the sums of `group` vectors at a time are rounded."""

    group: int

    def start(self, zero: Value) -> Any:
        return Pair(zero, zero)

    def add(self, state: Any, terms: Sequence[Value]) -> Any:
        return self._add(state, terms, exact_sum)

    def _add(self, state: Pair, terms: Sequence[Value], two_sum: Callable[[Value, Value], Pair]) -> Pair:
        hi, errors = state.hi, []
        for first in range(0, len(terms), self.group):
            hi, error = two_sum(hi, pairwise(Value.__add__, terms[first : first + self.group]))
            errors.append(error)
        return Pair(hi, state.lo + pairwise(Value.__add__, errors))

    def merge(self, a: Any, b: Any) -> Any:
        return a.plus(b)

    def tidy(self, state: Any) -> Any:
        return either(abs(state.hi) < INF, state.normalised(), state)


class PositiveSum(Sum):
    """Of non-negative terms, which saves an operation."""

    def add(self, state: Any, terms: Sequence[Value]) -> Any:
        return self._add(state, terms, positive_sum)


@dataclass(frozen=True)
class OrderedSum(PositiveSum):
    """Of non-negative terms, in fewer operations still. It runs from `anchor`, which is taken off at the end.

    It is as exact as `Sum` while no group reaches twice the anchor. A larger one may be rounded once more.
    But terms below the anchor's last place are only added plainly, and enough of them outweigh the anchor.
    So where `too_many` holds, this is a `PositiveSum`.
    """

    anchor: float = 0
    too_many: Value | None = None

    def _anchor(self, like: Value) -> Value:
        anchor = like.full(self.anchor)
        return anchor if self.too_many is None else select(self.too_many, 0, anchor)

    def start(self, zero: Value) -> Any:
        return Pair(self._anchor(zero), zero)

    def add(self, state: Any, terms: Sequence[Value]) -> Any:
        ordered = self._add(state, terms, ordered_sum)
        if self.too_many is None:
            return ordered
        return rarely(self.too_many, partial(super().add, state, terms), ordered)

    def finish(self, state: Any) -> Any:
        return Pair(state.hi - self._anchor(state.hi), state.lo)


class TopAndRest(NamedTuple):
    top: Value
    rest: Pair


@dataclass(frozen=True)
class SumBesideTop(Reducer):
    """The largest of non-negative terms and the sum of the others, which keeps its digits however small."""

    sum: Reducer

    def start(self, zero: Value) -> TopAndRest:
        return TopAndRest(zero, self.sum.start(zero))

    def add(self, state: TopAndRest, terms: Sequence[Value]) -> TopAndRest:
        top, others = state.top, []
        for term in terms:
            others.append(minimum(top, term))  # a NaN goes to the sum
            top = maximum(term, top)
        return TopAndRest(top, self.sum.add(state.rest, others))

    def merge(self, a: TopAndRest, b: TopAndRest) -> TopAndRest:
        return self.add(TopAndRest(a.top, self.sum.merge(a.rest, b.rest)), [b.top])

    def tidy(self, state: TopAndRest) -> TopAndRest:
        return TopAndRest(state.top, self.sum.tidy(state.rest))


class Together(Reducer):
    """Several reducers in one pass, over tuples of terms. None stands for one that is not wanted."""

    def __init__(self, *members: Reducer | None) -> None:
        self.members, self.is_idempotent = members, not any(members)

    def neutral(self, zero: Value) -> tuple[Any, ...]:
        return tuple(member and member.neutral(zero) for member in self.members)

    def start(self, zero: Value) -> tuple[Any, ...]:
        return tuple(member and member.start(zero) for member in self.members)

    def add(self, state: Any, terms: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(m and m.add(state[i], [term[i] for term in terms]) for i, m in enumerate(self.members))

    def merge(self, a: Any, b: Any) -> tuple[Any, ...]:
        return tuple(member and member.merge(a[i], b[i]) for i, member in enumerate(self.members))

    def tidy(self, state: Any) -> tuple[Any, ...]:
        return tuple(member and member.tidy(state[i]) for i, member in enumerate(self.members))

    def finish(self, state: Any) -> tuple[Any, ...]:
        return tuple(member and member.finish(state[i]) for i, member in enumerate(self.members))
