"""The one compiled way into the kernels. It plans a call from its shape and strides, and runs it on the pool.

    int64 run(signature, int64 ndim, int64 shape[ndim], int64 axes, int64 strides[ndim][16], void *data[16],
              int64 room, int64 threads, int64 choice[9])

`signature` is the address of a `Signature`. `axes` has a bit for each reduced axis. `strides` are each
operand's, in bytes and 0 where it is broadcast. Each thread gets `room` bytes for the kernel. It needs no
GIL, and returns a `Status`. If `data` is null, it only finds out whether the variant is compiled.
A negative `threads` asks for that many of PyTorch's OpenMP team.
"""

from __future__ import annotations

from enum import IntEnum

from idealmax.cpu import pool
from idealmax.cpu.dimensions import merged
from idealmax.cpu.geometry import lay_out
from idealmax.cpu.plan import Plan, make_plan
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    call_c,
    minimum,
    repeat,
    routine,
    stack,
    vector,
    when,
    word,
)
from idealmax.cpu.variant import MOST_AXES, MOST_OPERANDS, ROW_WORDS, Choice, Geometry, Traits

ARITY = 9


class Status(IntEnum):
    DONE = 0
    UNCOMPILED = 1
    """Nothing has run. `choice` says which variant to compile and add to the signature."""
    NO_MEMORY = 2


def read_signature(signature: Value) -> tuple[Traits[Value], Value]:
    """Its traits, and its operands' itemsizes."""
    fields = Pointer.at(signature) + 8  # after the head of its list of variants
    traits = Traits(*map(fields.word, range(len(Traits._fields))))
    return traits, (fields + 8 * len(traits)).load("int64", MOST_OPERANDS)


def run(
    signature: Value,
    ndim: Value,
    shape: Value,
    axes: Value,
    strides: Value,
    data: Value,
    room: Value,
    threads: Value,
    choice: Value,
) -> Value:
    traits, itemsizes = read_signature(signature)
    outer, along = (merged(ndim, Pointer.at(shape), Pointer.at(strides), bits) for bits in (~axes, axes))
    plan, status = make_plan(traits, itemsizes, outer, along), Variable(word(Status.UNCOMPILED))
    for field, value in enumerate(plan.choice):
        (Pointer.at(choice) + 8 * field).store(value)
    variant = find(Pointer.at(signature), vector(plan.choice))
    with when(variant != 0):
        status.set(word(Status.DONE))
    with when((variant != 0) & (data != 0)):
        status.set(
            _run(Pointer.at(Pointer.at(variant).word(1 + len(Choice._fields))), plan, data, room, threads)
        )
    return status.get()


def exported(*arguments: Value) -> Value:
    """`run`, for callers that are compiled apart from it."""
    return routine("run", ARITY, run).call(*arguments)


def _run(work: Pointer, plan: Plan, data: Value, room: Value, asked: Value) -> Value:
    most_threads, on_team = abs(asked), asked < 0
    shareable, allowed = most_threads > 1, Variable((word(1), room < 0))
    with when(shareable):
        hot = pool.is_hot()
        useful = pool.useful_threads(plan.bytes, hot, on_team)
        allowed.set((minimum(minimum(most_threads, pool.MOST_THREADS), useful), hot))
    table = stack(8 * (len(Geometry._fields) + (4 + MOST_AXES) * ROW_WORDS))
    (threads, size), workspace = lay_out(plan, room, allowed.get()[0], table), Variable(word(0))
    with when(size > 0):
        workspace.set(call_c("PyMem_RawMalloc", size))
    status = Variable(word(Status.NO_MEMORY))
    with when((size == 0) | (workspace.get() != 0)):
        arguments = stack(24)
        for place, address in enumerate((table.address(), data, workspace.get())):
            (arguments + 8 * place).store(address)
        pool.run(work, arguments, threads, allowed.get()[1], on_team)
        status.set(word(Status.DONE))
    with when(size > 0):
        call_c("PyMem_RawFree", workspace.get())
    with when(shareable & ~on_team):
        pool.note_end()
    return status.get()


# A list of records is the address of its first. A record has the next one's address, its key, and then the
# rest. Records are only ever added, and never freed, so any thread may search a list without a lock.


def find(head: Pointer, key: Value) -> Value:
    """The record with that key, a vector, or 0."""

    def differs() -> Value:
        result = Variable(record.get() != 0)
        with when(result.get()):
            result.set(((Pointer.at(record.get()) + 8).load("int64", key.lanes) != key).any())
        return result.get()

    record = Variable(head.atomic_load())
    for _ in repeat(differs):
        record.set(Pointer.at(record.get()).word(0))
    return record.get()


def push(head: Value, record: Value) -> None:
    """Add a record. Only one thread at a time may."""
    Pointer.at(record).store(Pointer.at(head).word(0))
    Pointer.at(head).exchange(record)
