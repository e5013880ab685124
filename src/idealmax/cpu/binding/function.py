"""The binding itself: a compiled Python function from arrays or tensors to `entry.run`."""

from __future__ import annotations

from idealmax.cpu import entry
from idealmax.cpu.binding.arguments import Operands
from idealmax.cpu.binding.objects import (
    Array,
    NumPy,
    call,
    dtype_of,
    fields,
    integer,
    release,
    retain,
    tuple_items,
    type_of,
)
from idealmax.cpu.binding.recipe import MOST_ARGUMENTS, Alternative, Context, Recipe, Step
from idealmax.cpu.binding.tensors import torch_at
from idealmax.cpu.entry import Status
from idealmax.cpu.pool import TEAM_BYTES, THREAD_BYTES
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    call_c,
    loop,
    repeat,
    routine,
    select,
    stack,
    when,
    word,
)
from idealmax.cpu.variant import STACK_BYTES, Choice


def binding(bound: Value, arguments: Value, count: Value) -> Value:
    """In CPython's `METH_FASTCALL` form, with an array that holds a `Context` as `bound`.

    Returns a new reference to the results, or to None if it declines; or 0 with an exception set.
    """
    head, given = Pointer.at(Array.at(bound).data), Pointer.at(arguments)
    context = Context(*map(head.word, range(len(Context._fields))))
    key = _key(context, given, count)
    record, result = Variable(entry.find(head, key.load("int64", MOST_ARGUMENTS))), Variable(context.none)
    with when(record.get() == 0, likely=False):
        result.set(_call_with_address(context.learn, key, given, count))
        release(result.get())  # it is None, or 0
        record.set(entry.find(head, key.load("int64", MOST_ARGUMENTS)))
    taken = Variable((result.get() != 0) & (record.get() != 0))
    with when(taken.get()):
        table = Pointer.at(record.get()) + 8 * (1 + MOST_ARGUMENTS)
        recipe = Recipe(*map(table.word, range(len(Recipe._fields))))
        taken.set(recipe.signature != 0)
        with when(taken.get()):
            result.set(_follow(recipe, table + 8 * len(recipe), context, given))
    with when(~taken.get() & (result.get() != 0)):
        retain(context.none)
    return result.get()


def _key(context: Context[Value], arguments: Pointer, count: Value) -> Pointer:
    """A word for each argument: an array's or tensor's dtype; a string, bool or class itself; else its type.

    A float's also tells whether it is 0. Objects are aligned, so the low bits keep these cases apart.
    """
    key, array_type = stack(8 * MOST_ARGUMENTS), NumPy(Pointer.at(context.numpy)).array_type
    key.store(word(0).widen(MOST_ARGUMENTS))
    for place in loop(0, count):
        item = arguments.word(place)
        kind = type_of(item)
        found = Variable(select((kind == context.bool) | (kind == context.type), item, kind + 1))
        with when(kind == array_type):
            found.set(dtype_of(item) | -(2**63))
        with when(kind == context.str):
            found.set(call_c("PyObject_Hash", item))
        with when(kind == context.float):
            found.set(select(fields(item).load("float64") == 0, kind + 2, kind + 1))
        with when((context.torch != 0) & (item != context.none)):
            torch = torch_at(context.torch)
            found.set(select(kind == torch.dtype_type, item, found.get()))
            with when((kind == torch.tensor) | (kind == torch.parameter)):
                found.set((dtype := call_c("PyObject_GetAttr", item, torch.dtype)) + 3)
                with when(dtype == 0, likely=False):  # `learn` then meets the same error, in Python
                    call_c("PyErr_Clear")
                release(dtype)
        (key + 8 * place).store(found.get())
    return key


def _call_with_address(function: Value, address: Pointer, arguments: Pointer, count: Value | int) -> Value:
    """`function(address, *arguments)`."""
    extended, result = stack(8 * (1 + MOST_ARGUMENTS)), Variable(word(0))
    extended.store(call_c("PyLong_FromLongLong", address))
    for place in loop(0, count):
        (extended + 8 * (1 + place)).store(arguments.word(place))
    with when(extended.word(0) != 0):
        result.set(call(function, extended, count + 1))
        release(extended.word(0))
    return result.get()


def _follow(recipe: Recipe[Value], steps: Pointer, context: Context[Value], arguments: Pointer) -> Value:
    def step(number: Value) -> Step[Value]:
        return Step(*(steps.word(len(Step._fields) * number + field) for field in range(len(Step._fields))))

    operands, result = Operands(context, recipe, arguments), Variable(word(0))
    operands.require((recipe.one_axis == 0) | (operands.axes.apply("ctpop") == 1))
    for number in loop(0, recipe.operands):
        with when(operands.sound.get()):
            operands.add(number, step(number))
            with when(_exceeds(recipe, operands)):
                operands.require((recipe.beyond != 0) & operands.runs_along_memory())
    with when(operands.sound.get() & (operands.out.get() != 0)):
        operands.require_apart()
    with when(~operands.sound.get() & ~operands.failed.get()):
        result.set(retain(context.none))
    with when(operands.sound.get()):
        result.set(_run(recipe, context, operands))
    with when(operands.sound.get() & (result.get() != 0) & (recipe.results > 0)):
        ran = result.get() == context.none
        release(result.get())
        result.set(word(0))
        with when(~ran):
            result.set(retain(context.none))
        with when(ran):
            several = recipe.results > 1
            with when(several):
                result.set(call_c("PyTuple_New", recipe.results))
            for place in loop(0, select(several & (result.get() == 0), 0, recipe.results)):
                number = recipe.operands - recipe.results + place
                item = operands.result(number, step(number))
                operands.failed.set(operands.failed.get() | (item == 0))
                with when(several):
                    (tuple_items(result.get()) + 8 * place).store(item)
                with when(~several):
                    result.set(item)
            with when(operands.failed.get(), likely=False):
                release(result.get())
                result.set(word(0))
    operands.release(recipe.operands)
    return result.get()


def _exceeds(recipe: Recipe[Value], operands: Operands) -> Value:
    return operands.n * operands.count.get() > recipe.most


def _kernel(recipe: Recipe[Value], operands: Operands) -> tuple[Value, Value, Value]:
    """Its signature, the `add_variant` of that, and its room."""
    kernel = Variable((recipe.signature, recipe.add_variant, word(0)))
    with when(recipe.room != 0):
        kernel.set((recipe.signature, recipe.add_variant, integer(operands.arguments.word(recipe.room))))
    with when(_exceeds(recipe, operands)):
        other = Alternative(*map(Pointer.at(recipe.beyond).word, range(len(Alternative._fields))))
        with when(operands.n > other.longest):
            room = other.room + operands.count.get() * other.room_per_count
            kernel.set((other.signature, other.add_variant, room))
    return kernel.get()


def _run(recipe: Recipe[Value], context: Context[Value], operands: Operands) -> Value:
    """A new reference to None, or to what `add_variant` objects; or 0 with an exception set."""
    signature, add_variant, room = _kernel(recipe, operands)
    threads, result = Variable(word(1)), Variable(context.none)
    size = operands.slices * operands.n * entry.read_signature(signature)[0].itemsize
    shared = size >= 2 * select(operands.of_tensors, word(TEAM_BYTES), THREAD_BYTES)
    long = shared | (room > STACK_BYTES)  # or it is over sooner than the GIL is let go
    with when(long):
        allowed = call(context.allowed_threads, operands.arguments, 0)
        result.set(select(allowed == 0, 0, context.none))
        with when(allowed != 0):
            threads.set(integer(allowed))
            release(allowed)
    run, x = routine("run", entry.ARITY, entry.run), operands.x
    status, choice, state = (
        Variable(word(Status.UNCOMPILED)),
        stack(8 * len(Choice._fields)),
        Variable(word(0)),
    )
    for _ in repeat(lambda: (status.get() == Status.UNCOMPILED) & (result.get() == context.none)):
        with when(long):
            state.set(call_c("PyEval_SaveThread"))
        layout = x.ndim, x.shape, operands.axes, operands.strides
        status.set(run.call(signature, *layout, operands.data, room, threads.get(), choice))
        with when(long):
            call_c("PyEval_RestoreThread", state.get())
        with when(status.get() == Status.UNCOMPILED, likely=False):
            result.set(_call_with_address(add_variant, choice, choice, 0))
            with when(result.get() == context.none):
                release(result.get())
        with when(status.get() == Status.NO_MEMORY, likely=False):
            result.set(call_c("PyErr_NoMemory"))
    with when(result.get() == context.none):
        retain(result.get())
    return result.get()
