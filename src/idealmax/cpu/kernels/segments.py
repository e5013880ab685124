"""The core within groups of a slice's entries, and its gradients. Each group's state stands in a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass
from idealmax.cpu.reducers import Add, Max, Reducer, Sum, SumBesideTop, Together, TopAndRest
from idealmax.cpu.simd import Value, loop, mapped, minimum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.table import Ids, Table
from idealmax.cpu.tiles.tile import UNROLL
from idealmax.cpu.variant import Role

COLUMNS = 8
"""The most numbers that a group has in all tables."""


class Entries(NamedTuple):
    at: LineCursor
    ids: Ids
    x: Value
    shift: Shift


class Segments(Kernel):
    """Three passes: the groups' peaks, their sums, and the entries. Subclasses say what to make of them."""

    roles: ClassVar[dict[str, Role]] = {"count": "scalar"}
    splits = False
    one_row = True
    longest_panel = 0
    logarithmic = True

    def term(self, entries: Entries, e: Value) -> Value | None:
        """Something more to sum within each group."""
        return None

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Pair | None) -> Any:
        """What `entry` needs to know of the groups from `first` on, which stand in the lanes."""
        raise NotImplementedError

    def entry(self, entries: Entries, group: Any) -> Value:
        raise NotImplementedError

    def _pass(self, tile: Any, theta: Theta, peaks: Table, step: Callable[[Entries], None]) -> None:
        for at in tile.scan(UNROLL * tile.lanes):
            ids, wide = Ids(at), at(theta)
            step(Entries(at, ids, wide.orient(at("x")), self.shift(wide, peaks.look_up(ids))))

    def reduce(self, tile: Any, theta: Theta) -> tuple[Table, Table]:
        peaks = Table(tile.block.room, self.scalars["count"], tile.zero)
        peaks.fill(Max())
        for at in tile.scan(UNROLL * tile.lanes):
            peaks.add(Max(), Ids(at), at(theta).orient(at("x")))

        # Sums of any length are taken in float64, which for narrower results needs no compensation.
        plain = self.kind != "float64"
        summer: Reducer = Add() if plain else Sum(1)
        reducer = Together(
            SumBesideTop(summer) if self.logarithmic else summer, summer if self.has("dy") else None
        )
        sums = peaks.followed_by(reducer.start(tile.zero.to("float64")))
        sums.fill(reducer)

        def step(entries: Entries) -> None:
            e = entries.shift.exp(entries.x)
            more = self.term(entries, e)
            if self.variant.stashes:
                entries.at.store("stash", e)
            sums.add(reducer, entries.ids, mapped(lambda term: term.to("float64"), (e, more)))

        self._pass(tile, theta, peaks, step)
        return peaks, sums

    def write(self, tile: Any, theta: Theta, state: tuple[Table, Table], own: None) -> None:
        peaks, sums = state
        for first in loop(0, peaks.count, tile.lanes):
            peak, (total, more) = peaks.load(first), sums.load(first)
            if self.logarithmic:
                mass = Mass(peak, None, TopAndRest(total.top.to(self.kind), self._narrow(total.rest)))
            else:
                mass = Mass(peak, self._narrow(total), None)
            group = self.finish(
                tile, first, self.shift(theta, peak), mass, None if more is None else self._narrow(more)
            )
            groups = sums.followed_by(group)
            groups.store(first, group)
        if self.has("y"):
            self._pass(tile, theta, peaks, lambda e: e.at.store("y", self.entry(e, groups.look_up(e.ids))))

    def _narrow(self, total: Value | Pair) -> Pair:
        return (Pair.of(total) if isinstance(total, Value) else total).to(self.kind)

    def _exp(self, entries: Entries) -> Value:
        return entries.at("stash") if self.variant.stashes else entries.shift.exp(entries.x)


class SegmentSoftmax(Segments):
    stashes = True
    logarithmic = False

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Pair | None) -> Any:
        return mass.weight()

    def entry(self, entries: Entries, group: Pair) -> Value:
        return group.apply(self._exp(entries))


class SegmentLogSoftmax(Segments):
    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Pair | None) -> Value:
        return mass.log_total(shift).hi

    def entry(self, entries: Entries, group: Value) -> Value:
        return entries.shift.gap(entries.x, group)


class SegmentLogSumExp(Segments):
    roles: ClassVar[dict[str, Role]] = {"count": "scalar", "totals": "slice"}

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Pair | None) -> None:
        view = tile.views["totals"]
        raw = view.operand.format.encode(mass.logsumexp(shift))
        for lane in loop(0, minimum(self.scalars["count"] - first, tile.lanes)):
            view.at(0, first + lane).store(raw.lane(lane))


class SegmentGradient(Segments):
    """Of the function that a flag names. For logsumexp, `seeds` has a value per group; else `dy` one per entry."""

    roles: ClassVar[dict[str, Role]] = {"count": "scalar", "seeds": "slice"}
    stashes = True
    logarithmic = False

    def term(self, entries: Entries, e: Value) -> Value | None:
        if self.has("logsumexp"):
            return None
        dy = entries.at("dy").to("float64")
        return (
            product(e.to("float64") * 2.0**-self._lift, dy)
            if self.has("softmax")
            else select(entries.x > -INF, dy, 0)
        )

    @property
    def _lift(self) -> int:
        return FLOATS[self.kind].lift

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Pair | None) -> Any:
        weight = mass.weight().hi
        if more is None:
            view, last = tile.views["seeds"], self.scalars["count"] - 1
            seeds = view.gather([view.at(0, minimum(first + lane, last)) for lane in range(tile.lanes)])
            return weight, view.operand.format.decode(seeds, self.kind)
        return weight, (
            more.times(mass.weight().scaled(2.0**self._lift)) if self.has("softmax") else more
        ).rounded()

    def entry(self, entries: Entries, group: tuple[Value, Value]) -> Value:
        (weight, amount), at = group, entries.at
        p = weight * self._exp(entries)
        if self.has("logsumexp"):
            slope = p * amount
        else:
            slope = p * (at("dy") - amount) if self.has("softmax") else at("dy") - p * amount
        return select(entries.x > -INF, entries.shift.theta.times(slope), weight * 0)
