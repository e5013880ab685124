"""Compiled code that reads PyTorch's tensors and makes new ones.

It asks through their Python interface, so nothing depends on how a release lays its objects out. Where
PyTorch has DLPack's C exchange API, one call of that answers four of the questions.
"""

from __future__ import annotations

from collections.abc import Callable

from idealmax.cpu.binding.objects import C_CONTIGUOUS, WRITEABLE, Array, call, integer, release, tuple_items
from idealmax.cpu.binding.recipe import Torch
from idealmax.cpu.simd import Pointer, Value, Variable, call_c, loop, routine, select, stack, when, word
from idealmax.cpu.variant import MOST_AXES

LARGE_BYTES = 4 * 2**20
"""From here on a result should have huge pages, as NumPy's have."""

# A description has the address of the data, the number of axes, the shape, and the strides in bytes.
_SHAPE, _STRIDES, _BYTES = 16, 16 + 8 * MOST_AXES, 16 + 16 * MOST_AXES
# Offsets in a `DLTensor`, which begins with the address of the data.
_DL_DEVICE, _DL_NDIM, _DL_SHAPE, _DL_STRIDES, _DL_OFFSET, _DL_BYTES = 8, 16, 24, 32, 40, 48
_DL_CPU = 1
_NO_OFFSET = 2**44
"""No view begins this many bytes into its storage."""


def torch_at(table: Value) -> Torch[Value]:
    return Torch(*map(Pointer.at(table).word, range(len(Torch._fields))))


def _described(space: Pointer, flags: Value) -> Array:
    return Array(space.word(0), space.word(1), space + _SHAPE, space + _STRIDES, flags)


def read(table: Value, tensor: Value, itemsize: Value) -> tuple[Array, Value]:
    """A tensor's layout, and whether the kernels may use its memory. If not, it has no axes."""
    space = stack(_BYTES)
    flags = routine("read_tensor", 4, _read).call(table, tensor, itemsize, space)
    return _described(space, flags), flags != 0


def _read(table: Value, tensor: Value, itemsize: Value, address: Value) -> Value:
    """Describe a tensor, and give its flags; or 0 if it is not plain. A sparse one, say, has no strides."""
    torch, space, plain = torch_at(table), Pointer.at(address), Variable(tensor != 0)
    argument, tracked = stack(8), Variable(tensor == 0)
    argument.store(tensor)
    space.store(word(0))

    def require(condition: Value) -> None:
        plain.set(plain.get() & condition)

    def ask(question: Callable[[], Value], note: Callable[[Value], None]) -> None:
        with when(plain.get()):
            answer = question()
            require(answer != 0)
            with when(answer != 0):
                note(answer)
                release(answer)

    def attribute(name: Value) -> Callable[[], Value]:
        return lambda: call_c("PyObject_GetAttr", tensor, name)

    def method(function: Value) -> Callable[[], Value]:
        return lambda: call(function, argument, 1)

    def copy(numbers: Value, offset: int, unit: Value | int) -> None:
        (space + 8).store(ndim := call_c("PyTuple_Size", numbers))
        require((ndim >= 0) & (ndim <= MOST_AXES))
        for axis in loop(0, select(plain.get(), ndim, 0)):
            (space + offset + 8 * axis).store(integer(tuple_items(numbers).word(axis)) * unit)

    with when(torch.export != 0):
        require(_export(torch, tensor, itemsize, space))
    with when(torch.export == 0):
        ask(attribute(torch.is_cpu), lambda answer: require(answer == torch.true))
        ask(method(torch.data_ptr), lambda answer: space.store(integer(answer)))
        ask(attribute(torch.shape), lambda answer: copy(answer, _SHAPE, 1))
        ask(method(torch.stride), lambda answer: copy(answer, _STRIDES, itemsize))
    ask(attribute(torch.requires_grad), lambda answer: tracked.set(answer == torch.true))
    with when(tracked.get()):  # autograd must see the call, unless it is off
        ask(lambda: call(torch.is_grad_enabled, argument, 0), lambda answer: require(answer != torch.true))
    ask(method(torch.is_neg), lambda answer: require(answer != torch.true))
    with when(space.word(0) < _NO_OFFSET):  # autograd's zeros have no memory: their address is their offset
        ask(method(torch.storage_offset), lambda answer: require(integer(answer) * itemsize != space.word(0)))
    with when(~plain.get()):
        call_c("PyErr_Clear")
        (space + 8).store(word(0))
    return select(plain.get(), _flags(_described(space, word(0)), itemsize), 0)


def _export(torch: Torch[Value], tensor: Value, itemsize: Value, space: Pointer) -> Value:
    """Describe a tensor by DLPack, and say whether it is on the CPU. If not, an exception may be set."""
    exported, fits = stack(_DL_BYTES), Variable(tensor == 0)
    with when(Pointer.at(torch.export).call(tensor, exported).to("int32") == 0):
        device, ndim = ((exported + field).load("int32").to("int64") for field in (_DL_DEVICE, _DL_NDIM))
        shape, strides, offset = (
            (exported + field).word(0) for field in (_DL_SHAPE, _DL_STRIDES, _DL_OFFSET)
        )
        fits.set((device == _DL_CPU) & (ndim <= MOST_AXES))
        space.store(exported.word(0) + offset)
        (space + 8).store(ndim)
        for axis in loop(0, select(fits.get(), ndim, 0)):
            (space + _SHAPE + 8 * axis).store(Pointer.at(shape).word(axis))
            (space + _STRIDES + 8 * axis).store(Pointer.at(strides).word(axis) * itemsize)
    return fits.get()


def _flags(array: Array, itemsize: Value) -> Value:
    contiguous, step = Variable(itemsize > 0), Variable(itemsize)
    for done in loop(0, array.ndim):
        size, stride = (numbers.word(array.ndim - 1 - done) for numbers in (array.shape, array.strides))
        contiguous.set(contiguous.get() & ((size == 1) | (stride == step.get())))
        step.set(step.get() * size)
    return select(contiguous.get(), word(WRITEABLE | C_CONTIGUOUS), WRITEABLE)


def empty(
    table: Value, dtype: Value, itemsize: Value, ndim: Value, shape: Pointer, like: Value | int
) -> tuple[Value, Array]:
    """A new tensor, or 0 with an exception set; and its layout.

    Its axes lie in memory in the order of the strides at the address `like`, or in C's order if that is 0.
    """
    space = stack(_BYTES)
    tensor = routine("empty_tensor", 7, _empty).call(table, dtype, itemsize, ndim, shape, like, space)
    return tensor, _described(space, word(WRITEABLE))


def _empty(
    table: Value, dtype: Value, itemsize: Value, ndim: Value, sizes: Value, like: Value, address: Value
) -> Value:
    torch, shape, space = torch_at(table), Pointer.at(sizes), Pointer.at(address)
    strides, size = _dense_strides(ndim, shape, like), Variable(itemsize)
    (space + 8).store(ndim)
    for axis in loop(0, ndim):
        (space + _SHAPE + 8 * axis).store(shape.word(axis))
        (space + _STRIDES + 8 * axis).store(strides.word(axis) * itemsize)
        size.set(size.get() * shape.word(axis))
    arguments, tensor = stack(24), Variable(word(0))
    for place, item in enumerate((_tuple(ndim, shape), _tuple(ndim, strides), dtype)):
        (arguments + 8 * place).store(item)
    with when((arguments.word(0) != 0) & (arguments.word(1) != 0)):
        tensor.set(call(select(size.get() < LARGE_BYTES, torch.empty, torch.empty_large), arguments, 3))
    release(arguments.word(0))
    release(arguments.word(1))
    with when(tensor.get() != 0):
        arguments.store(tensor.get())
        data = call(torch.data_ptr, arguments, 1)
        with when(data != 0):
            space.store(integer(data))
            release(data)
        with when(data == 0):
            release(tensor.get())
            tensor.set(word(0))
    return tensor.get()


def _dense_strides(ndim: Value, shape: Pointer, like: Value) -> Pointer:
    """In entries. An axis that is expanded or has length 1 goes just inside the one before it."""
    ranks, strides, rank = stack(8 * MOST_AXES), stack(8 * MOST_AXES), Variable(word(2**63 - 1))
    for axis in loop(0, ndim):
        with when((like != 0) & (shape.word(axis) > 1)):
            stride = Pointer.at(like).word(axis)
            rank.set(select(stride > 0, stride, rank.get()))
        (ranks + 8 * axis).store(rank.get())
    for axis in loop(0, ndim):
        entries, own = Variable(word(1)), ranks.word(axis)
        for other in loop(0, ndim):
            inside = (ranks.word(other) < own) | ((ranks.word(other) == own) & (other > axis))
            entries.set(entries.get() * select(inside, shape.word(other), 1))
        (strides + 8 * axis).store(entries.get())
    return strides


def _tuple(count: Value, numbers: Pointer) -> Value:
    """Of ints, or 0 if memory ran out."""
    items = Variable(call_c("PyTuple_New", count))
    for place in loop(0, count):
        with when(items.get() != 0):
            number = call_c("PyLong_FromLongLong", numbers.word(place))
            (tuple_items(items.get()) + 8 * place).store(number)
            with when(number == 0):
                release(items.get())
                items.set(word(0))
    return items.get()
