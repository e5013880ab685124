"""Compiled code that checks a call's arguments and makes the kernel's operands of them.

It only has to be sure of what it accepts. Whatever it declines goes to the checks in Python, which name the
fault.
"""

from __future__ import annotations

from idealmax.core.backend import ORDINARY_SCALES
from idealmax.cpu.binding import tensors, totals
from idealmax.cpu.binding.objects import (
    C_CONTIGUOUS,
    WRITEABLE,
    Array,
    ArrayVariable,
    NumPy,
    fields,
    integer,
    release,
    retain,
    tuple_items,
    tuple_length,
    type_of,
)
from idealmax.cpu.binding.recipe import AXIS, Context, Fit, Recipe, Source, Step, X
from idealmax.cpu.entry import read_signature
from idealmax.cpu.simd import Pointer, Value, Variable, loop, maximum, minimum, select, stack, when, word
from idealmax.cpu.variant import MOST_AXES, MOST_OPERANDS

CACHED_RESULTS = 8192
"""Fewer results stay in the first-level cache in whatever order they are written."""
_ROW = 8 * MOST_OPERANDS


class Operands:
    """The `data` and `strides` for `entry.run`, and whether all is `sound` so far."""

    def __init__(self, context: Context[Value], recipe: Recipe[Value], arguments: Pointer) -> None:
        self.context, self.recipe, self.arguments = context, recipe, arguments
        self.itemsizes = read_signature(recipe.signature)[1]
        self.numpy, self.sound = NumPy(Pointer.at(context.numpy)), Variable(recipe.operands > 0)
        self.x = self._read(arguments.word(X), self.itemsizes.lane(X))
        self.of_tensors = type_of(arguments.word(X)) != self.numpy.array_type
        self.data, self.strides, self.numbers = stack(_ROW), stack(MOST_AXES * _ROW), stack(_ROW)
        self.objects, self.out, self.count = stack(_ROW), Variable(word(0)), Variable(word(1))
        self.owned, self.failed = Variable(word(0)), Variable(self.x.ndim < 0)
        self.axes, sizes = self._axes(arguments.word(AXIS)), Variable((word(1), word(1)))
        self.data.store(word(0).widen(MOST_OPERANDS))
        for axis in loop(0, self.x.ndim):
            (self.strides + axis * _ROW).store(word(0).widen(MOST_OPERANDS))
            size, (slices, n) = self.x.shape.word(axis), sizes.get()
            sizes.set(
                (slices * select(self._reduces(axis), 1, size), n * select(self._reduces(axis), size, 1))
            )
        self.slices, self.n = sizes.get()
        self.counted = Variable(self.slices)
        self.require((self.slices > 0) & (self.n > 0))

    def require(self, condition: Value) -> None:
        self.sound.set(self.sound.get() & condition)

    def _read(self, item: Value, itemsize: Value) -> Array:
        """The key has shown that `item` is an array or a tensor."""
        array, is_array = ArrayVariable(), type_of(item) == self.numpy.array_type
        with when(is_array):
            array.set(Array.at(item))
        with when(~is_array):
            layout, plain = tensors.read(self.context.torch, item, itemsize)
            array.set(layout)
            self.require(plain)
        return array.get()

    def runs_along_memory(self) -> Value:
        """Whether slices lie along the last axis, without gaps. `gathering` then has nothing to mend."""
        last, adjacent = self.x.ndim - 1, Variable(self.x.ndim < 0)
        with when((last >= 0) & (self.axes == word(1) << (last & 63))):
            adjacent.set(self.x.strides.word(last) == self.itemsizes.lane(X))
        return adjacent.get()

    def _reduces(self, axis: Value) -> Value:
        return (self.axes >> axis) & 1 != 0

    def _axes(self, axis: Value) -> Value:
        """A bit for each axis that None, an int or a tuple of ints names."""
        ndim, bits, several = self.x.ndim, Variable(word(0)), type_of(axis) == self.context.tuple
        listed = Variable(((self.arguments + 8 * AXIS).address(), (axis != self.context.none).to("int64")))
        with when(several):
            listed.set((tuple_items(axis).address(), tuple_length(axis)))
        with when(axis == self.context.none):
            bits.set(select(ndim < 64, (word(1) << (ndim & 63)) - 1, -1))
        for place in loop(0, listed.get()[1]):
            item = Pointer.at(listed.get()[0]).word(place)
            self.require(type_of(item) == self.context.int)
            with when(self.sound.get()):
                number = integer(item)
                bit = word(1) << (select(number < 0, number + ndim, number) & 63)
                self.require((number >= -ndim) & (number < ndim) & (bits.get() & bit == 0))
                bits.set(bits.get() | bit)
        return bits.get()

    def add(self, number: Value, step: Step[Value]) -> None:
        """Fill in operand `number`."""
        source, item, found = step.source, Variable(word(0)), ArrayVariable()
        made, itemsize = (source == Source.NEW) | (source == Source.TOTAL), self.itemsizes.lane(number)
        found.set(self.x)
        with when(made):
            item.set(self._new(step, itemsize, found))
            self.owned.set(self.owned.get() | word(1) << number)
            self.failed.set(item.get() == 0)
            self.require(item.get() != 0)
        with when(~made):
            item.set(self.arguments.word(step.place))
            with when((source < Source.SCALE) & (number != X)):
                found.set(self._read(item.get(), itemsize))
        (self.objects + 8 * number).store(item.get())
        with when(source >= Source.SCALE):
            (self.data + 8 * number).store((self.numbers + 8 * number).address())
            (self.numbers + 8 * number).store(self._number(item.get(), source))
        with when((source < Source.SCALE) & self.sound.get()):
            array = found.get()
            (self.data + 8 * number).store(array.data)
            self._line_up(number, array, step.fit)
            with when(source == Source.OUT):
                self.require(array.flags & WRITEABLE != 0)
                self.out.set(number)
            with when((source == Source.INDEX) & self.sound.get()):
                self._require_positions(array)

    def result(self, number: Value, step: Step[Value]) -> Value:
        """A new reference to what the call returns for an operand, or 0 with an exception set."""
        item, itemsize = Variable(word(0)), self.itemsizes.lane(number)
        with when(step.source != Source.TOTAL):
            item.set(retain(self.objects.word(number)))
        with when(step.source == Source.TOTAL):
            total = ArrayVariable()
            item.set(self._empty(self.of_tensors, step.place, itemsize, word(0), self.x.shape, total))
            with when(item.get() != 0):
                values, data = self.data.word(number), Pointer.at(total.get().data)
                totals.store_mean(data, values, self.slices, itemsize, self._divisor())
        with when(~self.of_tensors & (step.source != Source.OUT) & (step.fit != Fit.ENTRIES)):
            item.set(self.numpy.unwrap_scalar(item.get()))
        return item.get()

    def _divisor(self) -> Value:
        return select(self.recipe.averages != 0, self.counted.get(), 1)

    def release(self, operands: Value) -> None:
        """Drop the arrays that were made here."""
        for number in loop(0, operands):
            with when((self.owned.get() >> number) & 1 != 0):
                release(self.objects.word(number))

    def _number(self, item: Value, source: Value) -> Value:
        """The bits of a count, a scale or a share."""
        whole, real = Variable(word(0)), Variable(word(0).to("float64"))
        with when(type_of(item) == self.context.int):
            whole.set(integer(item))
            real.set(whole.get().to("float64"))
        with when(type_of(item) != self.context.int):
            real.set(fields(item).load("float64"))
        counts, lowest, highest = source == Source.COUNT, *ORDINARY_SCALES
        in_slice, ordinary = (
            (whole.get() >= 1) & (whole.get() <= self.n),
            (real.get() >= lowest) & (real.get() <= highest),
        )
        self.require(select(counts, in_slice, ordinary | (source == Source.SHARE)))
        with when(source == Source.SHARE):
            real.set(select(self._divisor() > 0, real.get() / self._divisor().to("float64"), 0))
        self.count.set(select(counts, whole.get(), self.count.get()))
        return select(counts, whole.get(), real.get().bits())

    def _wanted(self, axis: Value, fit: Value) -> Value:
        size = self.x.shape.word(axis)
        along = select(fit == Fit.KEPT, 1, select(fit == Fit.COUNTED, self.count.get(), size))
        return select(self._reduces(axis), along, size)

    def _new(self, step: Step[Value], itemsize: Value, found: ArrayVariable) -> Value:
        item, shape, ndim = Variable(word(0)), stack(8 * MOST_AXES), Variable(word(0))
        like_x, summed = step.fit == Fit.ENTRIES, step.source == Source.TOTAL
        with when(like_x & ~self.of_tensors):
            item.set(self.numpy.empty_like(self.arguments.word(X), step.place))
            with when(item.get() != 0):
                found.set(Array.at(item.get()))
        with when(~like_x | self.of_tensors):
            for axis in loop(0, self.x.ndim):
                (shape + 8 * ndim.get()).store(self._wanted(axis, step.fit))
                ndim.set(ndim.get() + ((step.fit != Fit.SLICES) | ~self._reduces(axis)).to("int64"))
            real = select(itemsize == 4, self.context.float32_dtype, self.context.float64_dtype)
            dtype, like = select(summed, real, step.place), select(like_x, self.x.strides.address(), 0)
            item.set(self._empty(self.of_tensors & ~summed, dtype, itemsize, ndim.get(), shape, found, like))
            # A large result with a value per slice follows x's order in memory.
            in_order = (self.x.flags & C_CONTIGUOUS != 0) | (self.slices < CACHED_RESULTS)
            self.require(in_order | like_x | (ndim.get() < 2) | (step.fit == Fit.COUNTED))
        return item.get()

    def _empty(
        self,
        as_tensor: Value,
        dtype: Value,
        itemsize: Value,
        ndim: Value,
        shape: Pointer,
        found: ArrayVariable,
        like: Value | int = 0,
    ) -> Value:
        item = Variable(word(0))
        with when(as_tensor):
            tensor, layout = tensors.empty(self.context.torch, dtype, itemsize, ndim, shape, like)
            item.set(tensor)
            found.set(layout)
        with when(~as_tensor):
            item.set(self.numpy.empty(dtype, ndim, shape))
            with when(item.get() != 0):
                found.set(Array.at(item.get()))
        return item.get()

    def _line_up(self, number: Value, array: Array, fit: Value) -> None:
        """Give each of x's axes the array's stride, from the last to the first."""
        per_slice = (fit == Fit.SLICES) | ((fit == Fit.CHECKED_SLICES) & (array.ndim < self.x.ndim))
        left = Variable(array.ndim)
        for done in loop(0, self.x.ndim):
            axis = self.x.ndim - 1 - done
            with when(~(per_slice & self._reduces(axis))):
                self.require((left.get() > 0) | (fit >= Fit.BROADCAST))
                with when(left.get() > 0):
                    left.set(left.get() - 1)
                    size, stride = array.shape.word(left.get()), array.strides.word(left.get())
                    (self.strides + axis * _ROW + 8 * number).store(select(size > 1, stride, 0))
                    stretches = (fit == Fit.BROADCAST) & (size == 1)
                    self.require((size == self._wanted(axis, fit)) | stretches | (fit >= Fit.CHECKED))
        self.require(left.get() == 0)

    def _require_positions(self, array: Array) -> None:
        """The kernels skip a negative index, so only such a one can be ignored as it stands."""
        ignored, counted = Variable(word(0)), Variable(word(0))
        with when(self.recipe.ignored != 0):
            ignored.set(integer(self.arguments.word(self.recipe.ignored)))
            self.require((ignored.get() < 0) & (ignored.get() != -(2**63)))
        self.require(array.flags & C_CONTIGUOUS != 0)
        for place in loop(0, select(self.sound.get(), self.slices, 0)):
            position = Pointer.at(array.data).word(place)
            self.require(((position >= 0) & (position < self.n)) | (position == ignored.get()))
            counted.set(counted.get() + (position >= 0).to("int64"))
        self.counted.set(counted.get())

    def require_apart(self) -> None:
        """An `out` may overlap nothing, unless it is x itself and is written entry for entry."""
        out, data = self.out.get(), self.data.load("int64", MOST_OPERANDS)
        bounds, alike = (
            Variable((data, data + self.itemsizes)),
            Variable(self.objects.word(out) == self.objects.word(X)),
        )
        for axis in loop(0, self.x.ndim):
            strides, (low, high) = (self.strides + axis * _ROW).load("int64", MOST_OPERANDS), bounds.get()
            reach = strides * (self.x.shape.word(axis) - 1)
            bounds.set((low + minimum(reach, 0), high + maximum(reach, 0)))
            alike.set(alike.get() & (strides.lane(out) == strides.lane(X)))
        low, high = bounds.get()
        overlapping = ((low < high.lane(out)) & (high > low.lane(out))).flags()
        self.require(overlapping & ~(word(1) << out | alike.get().to("int64")) == 0)
