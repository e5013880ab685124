"""How threads share a call, in compiled code: a board on which the caller offers seats, and task counters.

The caller works too. It never waits for a helper to arrive, only for one that has taken a seat.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    call_c,
    constant,
    loop,
    pause,
    repeat,
    routine,
    select,
    stack,
    when,
)
from idealmax.cpu.simd.entry import data_address
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.simd.modes import ieee_modes

MOST_THREADS = 64

# Offsets on the board. Idle helpers poll the line that holds the seats.
SEATS, ROUTINE, ARGUMENTS, COUNTERS = 0, 8, 16, 24
TAKEN, FINISHED, BERTHS = LINE, 2 * LINE, 3 * LINE
# Each helper has a berth: whether it sleeps, and the lock on which it does.
ASLEEP, LOCK = 0, 8
BOARD_BYTES = BERTHS + MOST_THREADS * LINE

IDLE_SPINS = 8000
"""Pauses before an idle helper sleeps: 0.1 to 0.4 ms, which bridges the gaps in a caller's hot loop."""
PATIENT_SPINS = 64
"""Pauses between a waiting thread's offers of its core to others, such as the one that it waits for."""


class Share(NamedTuple):
    """One thread's view of a call. Each thread has a line of `counters`: its next task in each phase."""

    counters: Pointer
    thread: Value
    threads: Value

    def claims(self, phase: Value | int, tasks: Value, wait: Value | bool = False) -> Iterator[Value]:
        """Loop over tasks that no other thread gets. Afterwards, if `wait`, wait until all are done.

        A thread begins with a range of its own, which keeps its data in its cache, and then helps the others.
        The second phase goes backwards, from what is most likely to be cached still.
        """
        task, done = Variable(tasks), Variable(tasks.full(0))
        for turn in loop(self.thread, self.thread + self.threads):
            home = turn % self.threads
            first, stop = (((home + k) * tasks) // self.threads for k in (0, 1))
            counter = self.counters + home * LINE + 8 * phase
            task.set(first + counter.fetch_add(1))
            for _ in repeat(lambda stop=stop: task.get() < stop):  # type: ignore[misc]
                yield select(constant(1, "int64") == phase, first + stop - 1 - task.get(), task.get())
                done.set(done.get() + 1)
                task.set(first + counter.fetch_add(1))
        with when(wait):
            all_done = self.counters + 16
            all_done.fetch_add(done.get())
            _await(all_done, tasks)


def _spin(spins: Variable[Value]) -> None:
    pause()
    spins.set(spins.get() + 1)
    if hasattr(os, "sched_yield"):
        with when(spins.get() % PATIENT_SPINS == 0):
            call_c("sched_yield")


def _await(counter: Pointer, wanted: Value) -> None:
    spins = Variable(wanted.full(0))
    for _ in repeat(lambda: counter.observe() != wanted):
        _spin(spins)


def run_shared(
    board: Pointer, threads: Value, arguments: Pointer, work: Callable[[Pointer, Share], None]
) -> None:
    """Run `work` on this thread and on the helpers that come in time. If the board is taken, run it alone."""

    def body(arguments: Value, counters: Value, thread: Value) -> None:
        shared = Pointer.at(counters)
        work(Pointer.at(arguments), Share(shared + LINE, thread, shared.word(0)))

    job, counters = routine("work", 3, body), stack((1 + MOST_THREADS) * LINE)
    counters.store(threads)
    for thread in loop(1, 1 + threads):
        (counters + thread * LINE).store(constant(0, "int64", 4))
    leading = Variable(constant(0, "bool"))
    with when(threads > 1):
        leading.set((board + TAKEN).replace(0, 1))
    with when(leading.get()):
        for field, pointer in ((ROUTINE, job), (ARGUMENTS, arguments), (COUNTERS, counters)):
            (board + field).store(pointer.address())
        (board + SEATS).exchange(threads - 1)
        for helper in loop(0, threads - 1):
            berth = board + BERTHS + helper * LINE
            with when((berth + ASLEEP).observe() == 1), when((berth + ASLEEP).replace(1, 0)):
                call_c("PyThread_release_lock", Pointer.at((berth + LOCK).word(0)))
    with ieee_modes():
        job.call(arguments.address(), counters.address(), threads.full(0))
    with when(leading.get()):
        _await(board + FINISHED, threads - 1 - (board + SEATS).exchange(0))
        (board + FINISHED).exchange(0)
        (board + TAKEN).exchange(0)


def serve(shared: Pointer, own: Pointer) -> None:
    """A helper's life, given the board and its berth. It never returns, and never needs the GIL."""
    board, berth = (Pointer.at(data_address(arrays, 0)) for arrays in (shared, own))
    lock, idle = Pointer.at((berth + LOCK).word(0)), Variable(constant(0, "int64"))
    for _ in repeat(lambda: constant(1, "bool")):
        seat = (board + SEATS).observe()
        with when(seat > 0), when((board + SEATS).replace(seat, seat - 1)):
            job, arguments, counters = ((board + field).word(0) for field in (ROUTINE, ARGUMENTS, COUNTERS))
            with ieee_modes():  # a thread begins with the modes of the one that started it
                Pointer.at(job).call(arguments, counters, seat)
            (board + FINISHED).fetch_add(1)
            idle.set(seat.full(0))
        _spin(idle)
        with when(idle.get() > IDLE_SPINS):
            (berth + ASLEEP).exchange(1)
            stays_awake = Variable(constant(0, "bool"))
            with when((board + SEATS).observe() > 0):  # a caller may have come by just before the flag was up
                stays_awake.set((berth + ASLEEP).replace(1, 0))
            with when(~stays_awake.get()):
                call_c("PyThread_acquire_lock", lock, constant(1, "int32"))
            idle.set(seat.full(0))
