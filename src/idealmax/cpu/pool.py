"""The thread pool, all in compiled code. Its workers are the system's own threads, and never need the GIL.

A caller posts its job in the pool's one slot, with a number of vacancies, and starts on it at once. Workers
that come in time fill the vacancies. The caller waits only for those. If the slot is taken, it works alone.
"""

from __future__ import annotations

import sys

from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    call_c,
    loop,
    maximum,
    minimum,
    repeat,
    routine,
    select,
    stack,
    when,
    word,
)
from idealmax.cpu.simd.memory import LINE, static
from idealmax.cpu.simd.modes import ieee_modes
from idealmax.cpu.tasks import spin, wait_for

MOST_THREADS = 64
THREAD_BYTES = 32 * 1024
"""In a hot loop, each thread must get this much work to pay for its joining."""
WAKE_BYTES = 256 * 1024
"""Outside one, workers sleep. Two threads must each get this much to pay for waking; more need more."""
HOT_NANOSECONDS = 300_000
"""A call that starts within this of the last one's end is in a hot loop, through which workers stay awake."""
IDLE_SPINS = 8000
"""Pauses before an idle worker in a hot loop sleeps: 0.1 to 0.4 ms."""

# Offsets in the pool. Idle workers poll its first line.
_VACANCIES, _JOB, _ARGUMENTS, _COUNTERS, _PATIENCE = range(0, 40, 8)
_TAKEN, _STARTED, _LAST_END = LINE, LINE + 8, LINE + 16
_FINISHED, _WORKERS = 2 * LINE, 3 * LINE
# Each worker has a line: whether it sleeps, and the lock on which it does.
_ASLEEP, _LOCK = 0, 8
_BYTES = _WORKERS + MOST_THREADS * LINE


def _pool() -> Pointer:
    return static("pool", _BYTES)


def reset() -> None:
    """For a forked child, which has none of the workers."""
    for offset in loop(0, _BYTES, 8):
        (_pool() + offset).store(word(0))


def _now() -> Value:
    """In nanoseconds. The clock may jump, which misjudges one call."""
    time = stack(16)
    call_c("_timespec64_get" if sys.platform == "win32" else "timespec_get", time, 1)
    return time.word(0) * 10**9 + (time + 8).load("int32").to("int64")


def is_hot() -> Value:
    return abs(_now() - (_pool() + _LAST_END).atomic_load()) < HOT_NANOSECONDS


def note_end() -> None:
    (_pool() + _LAST_END).exchange(_now())


def useful_threads(size: Value, hot: Value) -> Value:
    """For `size` bytes of work. The caller wakes workers one by one, so their number grows as its root."""
    cold = (2 * size // WAKE_BYTES).to("float64").apply("sqrt").to("int64")
    return maximum(select(hot, size // THREAD_BYTES, cold), 1)


def run(job: Pointer, arguments: Pointer, threads: Value, hot: Value) -> None:
    """Call `job(arguments, counters, thread)` on this thread, and on the workers that come in time."""
    pool, counters = _pool(), stack((1 + MOST_THREADS) * LINE)
    counters.store(threads)
    for thread in loop(1, 1 + threads):
        (counters + thread * LINE).store(word(0).widen(4))
    leading = Variable(threads < 0)
    with when(threads > 1):
        leading.set((pool + _TAKEN).compare_exchange(0, 1))
    with when(leading.get()):
        for field, pointer in ((_JOB, job), (_ARGUMENTS, arguments), (_COUNTERS, counters)):
            (pool + field).store(pointer.address())
        (pool + _PATIENCE).store(select(hot, word(IDLE_SPINS), 0))
        (pool + _VACANCIES).exchange(threads - 1)
        _wake(threads - 1)
    with ieee_modes():
        job.call(arguments, counters, 0)
    with when(leading.get()):
        wait_for(pool + _FINISHED, threads - 1 - (pool + _VACANCIES).exchange(0))
        (pool + _FINISHED).exchange(0)
        (pool + _TAKEN).exchange(0)


def _wake(count: Value) -> None:
    """Wake the first `count` workers, and start those that do not exist yet."""
    pool, serve = _pool(), routine("serve", 1, _serve)
    started = (pool + _STARTED).word(0)
    for number in loop(0, minimum(count, started)):
        worker = pool + _WORKERS + number * LINE
        with when((worker + _ASLEEP).atomic_load() == 1), when((worker + _ASLEEP).compare_exchange(1, 0)):
            call_c("PyThread_release_lock", (worker + _LOCK).word(0))
    for number in loop(started, count):  # if the process may have no more threads, a vacancy stays open
        worker, lock = pool + _WORKERS + number * LINE, call_c("PyThread_allocate_lock")
        with when(lock != 0):
            (worker + _LOCK).store(lock)
            call_c("PyThread_acquire_lock", lock, 0)
            call_c("PyThread_start_new_thread", serve, worker)
        (pool + _STARTED).store(number + 1)


def _serve(address: Value) -> None:
    """A worker's life. It never returns."""
    pool, worker, idle = _pool(), Pointer.at(address), Variable(word(0))
    for _ in repeat(lambda: address != 0):
        vacancy = (pool + _VACANCIES).atomic_load()
        with when(vacancy > 0), when((pool + _VACANCIES).compare_exchange(vacancy, vacancy - 1)):
            job, arguments, counters = ((pool + field).word(0) for field in (_JOB, _ARGUMENTS, _COUNTERS))
            with ieee_modes():  # a thread begins with the modes of the one that started it
                Pointer.at(job).call(arguments, counters, vacancy)
            (pool + _FINISHED).fetch_add(1)
            idle.set(word(0))
        spin(idle)
        with when(idle.get() > (pool + _PATIENCE).atomic_load()):
            (worker + _ASLEEP).exchange(1)
            stays_awake = Variable(address == 0)
            with when((pool + _VACANCIES).atomic_load() > 0):  # a caller may have come just before the flag
                stays_awake.set((worker + _ASLEEP).compare_exchange(1, 0))
            with when(~stays_awake.get()):
                call_c("PyThread_acquire_lock", (worker + _LOCK).word(0), 1)
            idle.set(word(0))
