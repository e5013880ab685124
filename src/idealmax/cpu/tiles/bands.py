"""Columns that are read where they lie, in the order of memory.

A kernel is written for one tile, but walking down one tile at a time would touch a little of every row. So a
pass takes a *band* of a few rows across all tiles of the block, then the next band, while the tiles' states
wait in an array.

For that, the tiles go through the kernel in rounds. In round k, each goes as far as its kth pass and leaves
the values that the pass needs, and the last one runs the pass for all. What comes before a pass is thus
repeated in the later rounds. It costs about as much as a row of entries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from idealmax.cpu.reducers import Reducer, Together
from idealmax.cpu.simd import StackArray, Value, Variable, here, loop, mapped, repeat, target, when, word
from idealmax.cpu.simd.uncached import finish_uncached
from idealmax.cpu.tiles.band import Band, can_bypass, first_slice
from idealmax.cpu.tiles.panels import Carried
from idealmax.cpu.tiles.tile import TIDY_EVERY, UNROLL, Block, Cursor, Tile, accumulate

BAND = 8
"""Rows in a band. More would not share the first-level cache when they lie a power of two apart."""
STRIP_BYTES = 4096
"""The most that a block takes of each row: enough to stream, while its states stay in that cache."""


def _open_blocks() -> int:
    """Rises with each loop or branch that encloses the code being traced."""
    return sum(not block.is_terminated for block in here().function.blocks)


class _Rounds:
    """The loop over a block's tiles, which starts again after each pass."""

    def __init__(self) -> None:
        self._next_tile, self._next_round = Variable(word(0)), Variable(word(0))
        self._traced_passes, self._branches = 0, ExitStack()
        self.before = here()

    def tiles(self, count: Value) -> Iterator[Value]:
        for _ in repeat(lambda: self._next_tile.get() < count):
            number, self._round, self._depth = self._next_tile.get(), self._next_round.get(), _open_blocks()
            self._next_tile.set(number + 1)
            with self._branches:
                yield number

    def in_branch(self) -> bool:
        """Whether the kernel has opened a loop or branch, through which tiles may take different ways."""
        return _open_blocks() > self._depth

    def is_first_time(self) -> Value:
        """Whether this is the first round to reach the code being traced."""
        return self._round == self._traced_passes

    def turn(self) -> Iterator[None]:
        """Runs in the round of the pass being traced. All that is traced after it runs in later ones."""
        with when(self.is_first_time()):
            yield
        self._branches.enter_context(when(self._round > self._traced_passes))
        self._traced_passes, self._depth = self._traced_passes + 1, _open_blocks()

    def start_again(self) -> None:
        self._next_tile.set(word(0))
        self._next_round.set(self._round + 1)


class Bands(Tile):
    """Every tile is full: those at a block's ends overlap their neighbours."""

    rounds: _Rounds
    following: Block
    """The block whose inputs are prefetched."""

    @classmethod
    def each_of(cls, block: Block, start: Value, n: Value, reads: bool, writes: bool) -> Iterator[Tile]:
        following = block if block.variant.split or block.following is None else block.following()
        rounds = _Rounds()
        for number in rounds.tiles(block.tiles):
            tile = cls(block, number, first_slice(block, number), word(block.variant.lanes), start, n)
            tile.rounds, tile.following = rounds, following
            yield tile

    @property
    def most_tiles(self) -> int:
        return STRIP_BYTES // (self.lanes * self.zero.itemsize) + 1

    def take(self, name: str, dtype: str, position: Value | int = 0) -> Value:
        """Later rounds get what the first one read, for a pass may have written over it since."""
        if self.rounds.in_branch():
            return super().take(name, dtype, position)
        with when(self.rounds.is_first_time()):
            value = super().take(name, dtype, position)
            taken = StackArray(value, self.most_tiles)
            taken[self.number] = value
        return taken[self.number]

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        sweep = _Pass(self, reducer, step)
        if self.rounds.in_branch():
            sweep.begin()
            sweep.run(self.number, None)
        else:
            for _ in self.rounds.turn():
                for _ in self._run_for_all(sweep):
                    self.rounds.start_again()
        return sweep.result()

    def output(self, step: Callable[[Cursor], Value]) -> None:
        assert not self.rounds.in_branch(), "the last pass is the same for all tiles"
        bypasses = can_bypass(self.block)
        for _ in self._run_for_all(_Pass(self, Together(), lambda at: at.store("y", step(at))), bypasses):
            if bypasses is not None:
                with when(bypasses):
                    finish_uncached()

    def _run_for_all(self, sweep: _Pass, bypasses: Value | None = None) -> Iterator[None]:
        """Get this tile ready for a pass. If it is the last, run the pass, and then the caller's block."""
        sweep.begin()
        carried = Carried(self.rounds.before, here(), self.number, self.most_tiles)
        with when(self.number + 1 == self.block.tiles):
            sweep.run(word(0), carried, bypasses)
            yield


class _Pass:
    """One pass, with a state for each tile. As in `tidily`, a long one is reduced in runs."""

    def __init__(self, tile: Bands, reducer: Reducer, step: Callable[[Cursor], Any]) -> None:
        self.tile, self.reducer, self.step, self.start = tile, reducer, step, reducer.start(tile.zero)
        self.rows_per_step = UNROLL * target.TARGET.vector_bytes // (tile.lanes * tile.zero.itemsize)
        self.rows_per_run = TIDY_EVERY * self.rows_per_step
        self.states, self.set_aside = (StackArray(self.start, tile.most_tiles) for _ in range(2))

    def begin(self) -> None:
        self.states[self.tile.number] = self.start
        self.set_aside[self.tile.number] = self.reducer.finish(self.start)

    def run(self, first: Value, carried: Carried | None, bypasses: Value | None = None) -> None:
        """Over the tiles from `first` to the current one, in bands and then in the rows that are left.

        A pass whose order does not matter goes backwards, so each begins with what the one before has cached.
        """
        tile, banded, tiles = self.tile, self.tile.n & -BAND, (first, self.tile.number + 1)
        for height, start, stop in ((BAND, word(0), banded), (1, banded, tile.n)):
            for done in loop(start, stop, height):
                if not self.reducer.is_idempotent and height > 1:
                    self._tidy(done, tiles)
                top = tile.n - height - done if self.reducer.is_idempotent else done
                self._cross(Band(tile, tile.following, top, height, carried, bypasses), tiles)

    def _cross(self, band: Band, tiles: tuple[Value, Value]) -> None:
        """A sum's terms are added during the next step, so as not to clog the processor while they wait."""
        steps = (
            (number, self.step(at))
            for number in band.tiles(*tiles)
            for at in band.cursors(self.rows_per_step)
        )
        if self.reducer.is_idempotent or band.height == 1:
            for number, terms in steps:
                self._add(number, terms)
            return
        neutral = self.reducer.neutral(self.tile.zero)
        waiting = Variable((tiles[0], mapped(lambda v: v.widen(self.rows_per_step * v.lanes), neutral)))
        for latest in steps:
            self._add(*waiting.get())
            waiting.set(latest)
        self._add(*waiting.get())

    def _add(self, number: Value, terms: Any) -> None:
        state = Variable(self.states[number])
        accumulate(self.reducer, state, terms, self.tile.zero, None)
        self.states[number] = state.get()

    def _tidy(self, done: Value, tiles: tuple[Value, Value]) -> None:
        reducer = self.reducer
        with when((done > 0) & (done % self.rows_per_run == 0)):
            for number in loop(*tiles):
                total = reducer.merge(self.set_aside[number], reducer.finish(self.states[number]))
                self.set_aside[number], self.states[number] = reducer.tidy(total), self.start

    def result(self) -> Any:
        number = self.tile.number
        state = Variable(self.states[number])
        if not self.reducer.is_idempotent:
            with when(self.tile.n & -BAND > self.rows_per_run):
                state.set(self.reducer.merge(self.set_aside[number], state.get()))
        return self.reducer.finish(state.get())
