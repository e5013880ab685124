"""The binding itself: a compiled Python function from NumPy arrays to `entry.run`."""

from __future__ import annotations

from idealmax.cpu import entry
from idealmax.cpu.binding.arguments import Operands
from idealmax.cpu.binding.objects import Array, NumPy, call, integer, release, retain, tuple_items, type_of
from idealmax.cpu.binding.recipe import MOST_ARGUMENTS, Context, Fit, Recipe, Source, Step
from idealmax.cpu.entry import Status
from idealmax.cpu.pool import THREAD_BYTES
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
    fields, given = Pointer.at(Array.at(bound).data), Pointer.at(arguments)
    context = Context(*map(fields.word, range(len(Context._fields))))
    key = _key(context, given, count)
    record, result = Variable(entry.find(fields, key.load("int64", MOST_ARGUMENTS))), Variable(context.none)
    with when(record.get() == 0, likely=False):
        result.set(_call_with_address(context.learn, key, given, count))
        release(result.get())  # it is None, or 0
        record.set(entry.find(fields, key.load("int64", MOST_ARGUMENTS)))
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
    """A word for each argument: an array's dtype; a string, bool or class itself; else its type."""
    key, array_type = stack(8 * MOST_ARGUMENTS), NumPy(Pointer.at(context.numpy)).array_type
    key.store(word(0).widen(MOST_ARGUMENTS))
    for place in loop(0, count):
        item = arguments.word(place)
        kind = type_of(item)
        found = Variable(select((kind == context.bool) | (kind == context.type), item, kind + 1))
        with when(kind == array_type):
            found.set(Array.at(item).dtype | -(2**63))
        with when(kind == context.str):
            found.set(call_c("PyObject_Hash", item))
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

    operands, result = Operands(context, arguments), Variable(word(0))
    operands.require((recipe.one_axis == 0) | (operands.axes.apply("ctpop") == 1))
    for number in loop(0, recipe.operands):
        with when(operands.sound.get()):
            operands.add(number, step(number))
    operands.require(operands.n * operands.count.get() <= recipe.most)
    with when(operands.sound.get() & (operands.out.get() != 0)):
        operands.require_apart(entry.read_signature(recipe.signature)[1])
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
                item = Variable(retain(operands.objects.word(number)))
                with when((step(number).source == Source.NEW) & (step(number).fit != Fit.ENTRIES)):
                    item.set(operands.numpy.unwrap_scalar(item.get()))
                with when(several):
                    (tuple_items(result.get()) + 8 * place).store(item.get())
                with when(~several):
                    result.set(item.get())
    operands.release(recipe.operands)
    return result.get()


def _run(recipe: Recipe[Value], context: Context[Value], operands: Operands) -> Value:
    """A new reference to None, or to what `add_variant` objects; or 0 with an exception set."""
    room, threads, result = Variable(word(0)), Variable(word(1)), Variable(context.none)
    with when(recipe.room != 0):
        room.set(integer(operands.arguments.word(recipe.room)))
    size = operands.slices * operands.n * entry.read_signature(recipe.signature)[0].itemsize
    long = (size >= 2 * THREAD_BYTES) | (
        room.get() > STACK_BYTES
    )  # or it is over sooner than the GIL is let go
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
        status.set(run.call(recipe.signature, *layout, operands.data, room.get(), threads.get(), choice))
        with when(long):
            call_c("PyEval_RestoreThread", state.get())
        with when(status.get() == Status.UNCOMPILED, likely=False):
            result.set(_call_with_address(recipe.add_variant, choice, choice, 0))
            with when(result.get() == context.none):
                release(result.get())
        with when(status.get() == Status.NO_MEMORY, likely=False):
            result.set(call_c("PyErr_NoMemory"))
    with when(result.get() == context.none):
        retain(result.get())
    return result.get()
