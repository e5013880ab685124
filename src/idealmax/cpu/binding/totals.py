"""Compiled code for the sum or mean of a value per slice. It gives what `core.numpy_types.mean` does."""

from __future__ import annotations

from idealmax.cpu.pairs import INF
from idealmax.cpu.simd import Pointer, Value, Variable, constant, loop, routine, select, when, word

_LANES, _BLOCK = 8, 128
"""NumPy's pairwise sum halves a range until it is no longer than a block, which it adds in lanes."""


def store_mean(result: Pointer, values: Value, count: Value, itemsize: Value, divisor: Value) -> None:
    """The sum of float32 or float64 `values` over the integer `divisor`, or 0 if that is 0."""

    def total(of_each: Value) -> Value:
        return routine("sum", 4, _sum).call(values, count, itemsize, of_each).view("float64")

    mean = Variable(select(divisor > 0, total(word(1)) / divisor.to("float64"), 0))
    with when((abs(mean.get()) == INF) & (divisor > 1), likely=False):  # perhaps only the sum overflowed
        mean.set(total(divisor))
    for dtype, size in (("float32", 4), ("float64", 8)):
        with when(itemsize == size):
            result.store(mean.get().to(dtype))


def _sum(values: Value, count: Value, itemsize: Value, divisor: Value) -> Value:
    """The bits of the float64 sum of the values, each over `divisor`."""
    total = Variable(constant(0, "float64"))
    with when(count > _BLOCK):
        half, again = (count >> 1) & -_LANES, routine("sum", 4, _sum)
        for start, length in ((values, half), (values + half * itemsize, count - half)):
            total.set(total.get() + again.call(start, length, itemsize, divisor).view("float64"))
    for dtype, size in (("float32", 4), ("float64", 8)):
        with when((count <= _BLOCK) & (itemsize == size)):
            total.set(_block(Pointer.at(values), count, dtype, size, divisor))
    return total.get().bits()


def _block(values: Pointer, count: Value, dtype: str, size: int, divisor: Value) -> Value:
    def terms(place: Value, lanes: int) -> Value:
        found = Variable((values + place * size).load(dtype, lanes).to("float64"))
        with when(divisor != 1, likely=False):
            found.set(found.get() / divisor.to("float64"))
        return found.get()

    whole, lanes = count & -_LANES, Variable(constant(0, "float64", _LANES))
    for place in loop(0, whole, _LANES):
        lanes.set(lanes.get() + terms(place, _LANES))
    sums = [lanes.get().lane(lane) for lane in range(_LANES)]
    while len(sums) > 1:
        sums = [left + right for left, right in zip(sums[::2], sums[1::2], strict=True)]
    total = Variable(sums[0])
    for place in loop(whole, count):
        total.set(total.get() + terms(place, 0))
    return total.get()
