"""`log(exp(a) @ exp(b))` and its gradient: by a plain matrix product, and term by term where that fails.

Each row of a and each column of b is shifted by its peak and exponentiated, in float64. Where the two peaks
do not meet, the product of those can underflow. Its sum is then too small, which shows the entry to redo.

The product is written here, not left to BLAS. BLAS would add a float64 sum plainly, which can pass the error
bound, and would need three full-size temporaries and threads of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import nan
from typing import ClassVar

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.packs import (
    COLUMNS,
    ENTRIES,
    EXPONENTIALS,
    GRADIENTS,
    ROWS,
    Lines,
    Matrix,
    Pack,
    room_for,
)
from idealmax.cpu.pairs import INF, Pair, exact_sum, ordered_sum, product
from idealmax.cpu.powers import exp, log
from idealmax.cpu.simd import (
    StackArray,
    Value,
    Variable,
    constant,
    either,
    fma,
    loop,
    maximum,
    minimum,
    rarely,
    select,
    target,
    when,
    word,
)
from idealmax.cpu.tiles.tile import Tile
from idealmax.cpu.variant import Role

_RUN = 32
"""Products that are added plainly. Each may cost half an ULP of a float64 result."""
_FLUSHED = -350.0
"""A shifted entry below this counts as dead in the product, so that no product of two is subnormal."""
_TRUSTED = 2.0**-400
"""From this sum up, the flushed terms are each less than 2^-100 of it."""
_ZERO = constant(0, "float64", ROWS)


class _Highest:
    """A running maximum, which is NaN if any term was. The flag is kept apart, since that is quicker."""

    def __init__(self, lanes: int) -> None:
        dead = constant(-INF, "float64", lanes)
        self.state = Variable((dead, dead != dead))

    def add(self, term: Value) -> None:
        highest, has_nan = self.state.get()
        self.state.set((maximum(term, highest), has_nan | (term != term)))

    def get(self) -> Value:
        highest, has_nan = self.state.get()
        return select(has_nan, nan, highest)


def _multiply_add(a: Value, b: Value, c: Value) -> Value:
    return fma(a, b, c) if target.TARGET.fma else a * b + c


class LogMatMulExp(Kernel):
    """A slice of x stands for a task, and is never read: its length tells the pool how much work that is.

    a is (m, k) and b is (k, n). A task takes a *band* of a's rows from the row `first` on, and its `result`
    is that band of the whole. With the flag "transposed", a, b and dy are each stored as their transpose.
    """

    roles: ClassVar[dict[str, Role]] = dict.fromkeys(("a", "b", "dy", "first", "sizes"), "slice")
    splits, in_float64, one_row, longest_panel = False, True, True, 0
    tables = 2
    """Of a panel."""

    def run(self, tile: Tile) -> None:
        self.views, self.room, self.is_fine = tile.views, tile.block.room, self.variant.result == "float64"
        self.m, self.k, self.n, self.band = (self.integer("sizes", place) for place in range(4))
        self.first = self.integer("first", 0)
        for panel in self.panels():
            self.fill(panel, self.rows_of("a", self.k))
        steps = (self.k, word(1)) if self.has("transposed") else (word(1), self.n)
        for column in loop(0, self.n, COLUMNS):
            strip = Pack(Lines(column, minimum(COLUMNS, self.n - column), COLUMNS), self.room, self.k)
            self.fill(strip, Matrix(self.views["b"], *steps))
            for panel in self.panels():
                self.finish(panel, strip, self.multiply(panel, strip))

    def integer(self, name: str, place: int) -> Value:
        return (self.views[name].origin + 4 * place).load("int32").to("int64")

    def rows_of(self, name: str, width: Value) -> Matrix:
        return Matrix(self.views[name], *((word(1), self.m) if self.has("transposed") else (width, word(1))))

    def put(self, panel: Pack, width: Value, position: Value, value: Value) -> None:
        in_band = panel.lines._replace(first=panel.lines.first - self.first)
        Matrix(self.views["result"], width, word(1)).store(in_band, position, value)

    def panels(self) -> Iterator[Pack]:
        rows = minimum(self.band, self.m - self.first)
        for row in loop(0, rows, ROWS):
            lines = Lines(self.first + row, minimum(ROWS, rows - row), ROWS)
            yield Pack(lines, self.room + room_for(self.k, row, self.tables), self.k)

    def fill(self, pack: Pack, matrix: Matrix) -> None:
        """A line whose peak is NaN or nearly infinite gets exponentials of 0, and so is redone."""
        highest, is_dense = _Highest(pack.lines.lanes), matrix.is_dense(pack.lines)
        for dense, applies in ((True, is_dense), (False, ~is_dense)):
            with when(applies):
                for position in loop(0, self.k):
                    pack.at(ENTRIES, position).store(x := matrix.load(pack.lines, position, dense))
                    highest.add(x)
        peak = select(abs(highest.get()) < 2.0**1000, highest.get(), nan)
        pack.at(ENTRIES, pack.peaks).store(peak)
        lanes = min(2 * ROWS, 4 * peak.lanes)
        for position in loop(0, self.k, lanes // peak.lanes):
            gap, error = exact_sum(pack.at(ENTRIES, position).load("float64", lanes), -peak.widen(lanes))
            e = exp(self, gap)
            e = _multiply_add(e, error, e) if self.is_fine else e
            pack.at(EXPONENTIALS, position).store(select(gap > _FLUSHED, e, 0))

    def multiply(self, panel: Pack, strip: Pack) -> StackArray[Value]:
        """The panel's sums of products with each column. What a total loses of a run begins the next run."""
        totals, sums = StackArray(_ZERO, COLUMNS), Variable((_ZERO,) * COLUMNS)
        for lane in range(COLUMNS):
            totals[word(lane)] = _ZERO
        for start in loop(0, self.k, run := _RUN if self.is_fine else self.k):
            for position in loop(start, minimum(start + run, self.k)):
                columns = (strip.one(EXPONENTIALS, position, lane) for lane in range(COLUMNS))
                sums.set(
                    tuple(
                        map(partial(_multiply_add, panel.load(EXPONENTIALS, position)), columns, sums.get())
                    )
                )
            added = [ordered_sum(totals[word(lane)], part) for lane, part in enumerate(sums.get())]
            for lane, total in enumerate(added):
                totals[word(lane)] = total.hi
            sums.set(tuple(total.lo for total in added))
        return totals

    def terms(self, panel: Pack, strip: Pack, lane: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over positions, and the panel's terms there with one column."""
        for position in loop(0, self.k):
            yield position, panel.load(ENTRIES, position) + strip.one(ENTRIES, position, lane)

    def weights(
        self, panel: Pack, strip: Pack, lane: Value, top: Value, floor: float
    ) -> Iterator[tuple[Value, Value]]:
        """Likewise for `exp(term − top)`, but only where some row's gap reaches `floor`."""
        top = select(top == -INF, 0, top)
        for position, term in self.terms(panel, strip, lane):
            with when((~(term - top < floor)).any()):
                yield position, exp(self, select(term == top, 0, term - top))

    def redo(self, panel: Pack, strip: Pack, lane: Value) -> tuple[Value, Value]:
        """One column's highest terms, and the sums of the weights under them: 1 if all terms are dead."""
        highest, total = _Highest(ROWS), Variable(Pair.of(_ZERO))
        for _, term in self.terms(panel, strip, lane):
            highest.add(term)
        top = highest.get()
        with when((top > -INF).any()):
            for _, e in self.weights(panel, strip, lane, top, floor=-64):
                so_far = total.get()
                total.set(so_far.plus(e) if self.is_fine else Pair(so_far.hi + e, so_far.lo))
        return top, select(top > -INF, total.get().rounded(), 1)

    def finish(self, panel: Pack, strip: Pack, sums: StackArray[Value]) -> None:
        for lane in loop(0, strip.lines.size):
            self.put(panel, self.n, strip.lines.first + lane, self.logarithm(panel, strip, lane, sums[lane]))

    def logarithm(self, panel: Pack, strip: Pack, lane: Value, total: Value) -> Value:
        """The shifts and the logarithm of the sum may cancel, so both come in two parts."""
        quick = exact_sum(panel.load(ENTRIES, panel.peaks), strip.one(ENTRIES, strip.peaks, lane)), total
        lost = total < _TRUSTED

        def mended() -> tuple[Pair, Value]:
            top, total = self.redo(panel, strip, lane)
            return either(lost, (Pair.of(top), total), quick)

        shift, total = rarely(lost.any(), mended, quick)
        return shift.plus(log(total, rough=not self.is_fine)).rounded()


class LogMatMulExpGradient(LogMatMulExp):
    """For a: `exp(a)·((dy/sums) @ exp(b)ᵀ)`, to which the entries that are redone add their own terms."""

    tables = 3

    def run(self, tile: Tile) -> None:
        super().run(tile)
        for panel in self.panels():
            for position in loop(0, self.k):
                self.put(panel, self.k, position, panel.load(GRADIENTS, position))

    def finish(self, panel: Pack, strip: Pack, sums: StackArray[Value]) -> None:
        def add(position: Value, terms: Value) -> None:
            panel.at(GRADIENTS, position).store(panel.load(GRADIENTS, position) + terms)

        with when(strip.lines.first == 0):
            for position in loop(0, self.k):
                panel.at(GRADIENTS, position).store(_ZERO)
        for lane in loop(0, strip.lines.size):
            dy = self.rows_of("dy", self.n).load(panel.lines, strip.lines.first + lane)
            trusted = (sums[lane] >= _TRUSTED) & (abs(dy) < 2.0**500)
            sums[lane] = select(trusted, dy / sums[lane], 0)
            with when((~trusted).any(), likely=False):
                top, total = self.redo(panel, strip, lane)
                share = dy / total
                for position, e in self.weights(
                    panel, strip, lane, top, floor=-745 if self.is_fine else -200
                ):
                    add(position, select(trusted, 0, product(e, share)))
        shares = [select(strip.lines.size > lane, sums[word(lane)], 0) for lane in range(COLUMNS)]
        for position in loop(0, self.k):
            total = _ZERO
            for column, share in enumerate(shares):
                total = _multiply_add(share, strip.one(EXPONENTIALS, position, column), total)
            add(position, total * panel.load(EXPONENTIALS, position))
