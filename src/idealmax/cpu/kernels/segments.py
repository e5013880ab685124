"""The core within groups of a slice's entries, and its gradients. Each group's state stands in a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.weights import Weights
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, Normaliser
from idealmax.cpu.reducers import Add, Max, Reducer, Sum, SumBesideTop, Together, TopAndRest
from idealmax.cpu.simd import Value, Variable, loop, mapped, minimum, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.rows import stash_output
from idealmax.cpu.tiles.table import Ids, Table
from idealmax.cpu.tiles.tile import UNROLL
from idealmax.cpu.variant import Role

STAGES = ("peaks", "sums", "entries")


class Entries(NamedTuple):
    at: LineCursor
    ids: Ids
    x: Value
    shift: Shift


class Segments(Kernel):
    """Three stages: the groups' peaks, their sums, and the entries. Subclasses say what to make of them.

    The tables are in each thread's room, or for a lone slice in the operand `tables`.

    A long lone slice is given as several `parts`, each a copy of it of which one range is walked. A part has
    its own `tables`, and each stage is a launch of its own, so that it can merge what the last left in them.
    """

    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("count", "parts"), "scalar"),
        **dict.fromkeys(("part", "tables"), "slice"),
    }
    splits = False
    one_row = True
    longest_panel = 0
    logarithmic = True
    """Whether a group's sum is kept apart from its peak's term."""
    row_values = 8
    """The most that a group takes in all tables, in values of the working type."""

    def weight(self, entries: Entries, e: Value) -> Value | None:
        """If the call has a `dy`: a weight to sum within each group, in float64."""
        return None

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> Any:
        """What `entry` needs to know of the groups from `first` on, which stand in the lanes."""
        raise NotImplementedError

    def entry(self, entries: Entries, group: Any) -> Value:
        raise NotImplementedError

    def _runs(self, stage: str) -> bool:
        return self.has(stage) or not self.has("parts")

    def _share(self, tile: Any, length: Value) -> tuple[Value, Value]:
        """This part's range of `length` entries or groups. It begins at a whole step."""
        if not self.has("parts"):
            return length.full(0), length
        part, parts = tile.take("part", "int64").lane(0), self.scalars["parts"]
        start, stop = (((part + k) * length // parts) & -64 for k in (0, 1))
        return start, select(part + 1 == parts, length, stop)

    def _merged(self, tile: Any, reducer: Reducer, table: Table, first: Value) -> Any:
        """All parts' states of the groups from `first` on."""
        if not self.has("parts"):
            return table.load(first)
        this_part, stride = tile.take("part", "int64").lane(0), tile.views["tables"].across
        state = Variable(table.moved(-this_part * stride).load(first))
        for part in loop(1, self.scalars["parts"]):
            state.set(reducer.merge(state.get(), table.moved((part - this_part) * stride).load(first)))
        return state.get()

    def _cursors(self, tile: Any) -> Iterator[LineCursor]:
        return tile.scan(UNROLL * tile.lanes, *self._share(tile, tile.n))

    def _entries(self, tile: Any, theta: Theta, peaks: Table) -> Iterator[Entries]:
        theta = mapped(lambda value: value.lane(0), theta)
        for at in self._cursors(tile):
            ids = Ids(at)
            varying = peaks.look_up(ids, lambda peak: self.shift(theta, peak)[1:])  # all fields but θ
            yield Entries(at, ids, theta.orient(at("x")), Shift(theta, *varying))

    def _summer(self) -> Reducer:
        """Sums of any length are taken in float64, which for narrower types needs no compensation."""
        one: Reducer = Sum(1) if self.dtype == "float64" else Add()
        return Together(
            SumBesideTop(one) if self.logarithmic else one, Together(one, one) if self.has("dy") else None
        )

    def reduce(self, tile: Any, theta: Theta) -> tuple[Table, Table]:
        room = tile.views["tables"].origin if self.has("tables") else tile.block.room
        peaks = own_peaks = Table(room, self.scalars["count"], tile.zero)
        if self.has("parts"):
            peaks = own_peaks.followed_by(tile.zero)
        sums = peaks.followed_by(self._summer().start(tile.zero.to("float64")))
        if self._runs("peaks"):
            own_peaks.fill(Max())
            for at in self._cursors(tile):
                own_peaks.add(Max(), Ids(at), at(theta).orient(at("x")))
        if self.has("sums"):
            for first in loop(0, peaks.count, tile.lanes):
                peaks.store(first, self._merged(tile, Max(), own_peaks, first))
        if self._runs("sums"):
            sums.fill(self._summer())
            for entries in self._entries(tile, theta, peaks):
                e = entries.shift.exp(entries.x)
                g = self.weight(entries, e)
                weights = None if g is None else (g, select(entries.x == entries.shift.peak, 0, g))
                if self._stashes:
                    entries.at.store("stash", e)
                sums.add(self._summer(), entries.ids, (e.to("float64"), weights))
        return peaks, sums

    def write(self, tile: Any, theta: Theta, state: tuple[Table, Table], piece: None) -> None:
        if not self._runs("entries"):
            return
        peaks, sums = state
        start, stop = (0, peaks.count) if self.has("y") else self._share(tile, peaks.count)
        for first in loop(start, stop, tile.lanes):
            peak, (total, more) = peaks.load(first), self._merged(tile, self._summer(), sums, first)
            if self.logarithmic:
                mass = Mass(peak, None, TopAndRest(total.top.to(self.dtype), self._narrow(total.rest)))
            else:
                mass = Mass(peak, self._narrow(total), None)
            more = more and Weights(*map(self._narrow, more))
            group = self.finish(tile, first, self.shift(theta, peak), mass, more)
            if self.has("y"):
                groups = sums.followed_by(group)
                assert groups.before + groups.row_bytes <= self.row_values * tile.zero.itemsize
                groups.store(first, group)
        if self.has("y"):
            for entries in self._entries(tile, theta, peaks):
                entries.at.store("y", self.entry(entries, groups.look_up(entries.ids)))

    @property
    def _stashes(self) -> bool:
        """Only the output lasts from one launch to the next."""
        lasting = not self.has("parts") or stash_output(self.variant.operands, self.dtype) is not None
        return self.variant.stashes and lasting

    def _narrow(self, total: Value | Pair) -> Pair:
        return (Pair.of(total) if isinstance(total, Value) else total).to(self.dtype)

    def _exp(self, entries: Entries) -> Value:
        return entries.at("stash") if self._stashes else entries.shift.exp(entries.x)


class SegmentSoftmax(Segments):
    stashes = True
    logarithmic = False

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> Any:
        return mass.normaliser()

    def entry(self, entries: Entries, group: Normaliser) -> Value:
        return group.apply(self._exp(entries))


class SegmentLogSoftmax(Segments):
    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> Value:
        return mass.log_total(shift).hi

    def entry(self, entries: Entries, group: Value) -> Value:
        return entries.shift.gap(entries.x, group)


class SegmentLogSumExp(Segments):
    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> None:
        view = tile.views["result"]
        raw = view.operand.format.encode(mass.logsumexp(shift))
        left = self.scalars["count"] - first
        whole = (left >= tile.lanes) & (view.along[0][1] == raw.itemsize)
        with when(whole):
            view.at(0, first).store(raw)
        for lane in loop(0, select(whole, 0, minimum(left, tile.lanes))):
            view.at(0, first + lane).store(raw.lane(lane))


class SegmentLogSumExpGradient(SegmentSoftmax):
    """`θ·p` times the group's value in `slice_dy`."""

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> Any:
        view, last = tile.views["slice_dy"], self.scalars["count"] - 1
        seeds = view.gather([view.at(0, minimum(first + lane, last)) for lane in range(tile.lanes)])
        return mass.weight().hi, view.operand.format.decode(seeds, self.dtype)

    def entry(self, entries: Entries, group: Any) -> Value:
        weight, slice_dy = group
        return _gradient(entries, weight * self._exp(entries) * slice_dy, weight)


class SegmentGradient(Segments):
    """`θ·(g − p·Σ g)`, where g is `dy` for log_softmax, and `p·dy` with the flag `softmax`."""

    stashes = True
    row_values = 14

    def weight(self, entries: Entries, e: Value) -> Value:
        dy = entries.at("dy").to("float64")
        if self.has("softmax"):
            return product(e.to("float64") * 2.0 ** -FLOATS[self.dtype].lift, dy)
        return select(entries.x > -INF, dy, 0)

    def finish(self, tile: Any, first: Value, shift: Shift, mass: Mass, more: Weights | None) -> Any:
        assert more is not None
        weight, amounts = mass.weight(), (more.total.rounded(), more.slope_at_peak(mass))
        if self.has("softmax"):  # the sums were of exponentials, not yet of probabilities
            amounts = mapped(weight.scaled(2.0 ** FLOATS[self.dtype].lift).apply, amounts)
        return weight.hi, *amounts

    def entry(self, entries: Entries, group: tuple[Value, Value, Value]) -> Value:
        (weight, total, at_peak), dy = group, entries.at("dy")
        p = weight * self._exp(entries)
        slope = p * (dy - total) if self.has("softmax") else dy - p * total
        return _gradient(entries, select(p > LIKELY, at_peak, slope), weight)


def _gradient(entries: Entries, slope: Value, weight: Value) -> Value:
    """`θ·slope`. A dead entry gets 0, or NaN if its group's `weight` is."""
    return select(entries.x > -INF, entries.shift.theta.times(slope), weight * 0)
