"""How the threads of one call divide its tasks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from idealmax.cpu.simd import Pointer, Value, Variable, call_c, constant, loop, pause, repeat, select, when
from idealmax.cpu.simd.memory import LINE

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
            wait_for(all_done, tasks)


def spin(spins: Variable[Value]) -> None:
    pause()
    spins.set(spins.get() + 1)
    if hasattr(os, "sched_yield"):
        with when(spins.get() % PATIENT_SPINS == 0):
            call_c("sched_yield")


def wait_for(counter: Pointer, wanted: Value) -> None:
    spins = Variable(wanted.full(0))
    for _ in repeat(lambda: counter.atomic_load() != wanted):
        spin(spins)
