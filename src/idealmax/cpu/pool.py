"""The thread pool, all in compiled code. Its workers are the system's own threads, and never need the GIL.

A caller posts its job in the pool's one slot, with a number of vacancies, and starts on it at once. Workers
that come in time fill the vacancies. The caller waits only for those. If the slot is taken, it works alone.

A call on tensors runs on PyTorch's OpenMP team instead. That team spins between PyTorch's operations, on the
cores that the pool's workers would need.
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
TEAM_BYTES = 20 * 1024
"""Likewise on PyTorch's team, whose caches hold what the last operation wrote."""
WAKE_BYTES = 256 * 1024
"""Outside one, workers sleep. Two threads must each get this much to pay for waking; more need more."""
HOT_NANOSECONDS = 300_000
"""A call that starts within this of the last one's end is in a hot loop, through which workers stay awake."""
IDLE_SPINS = 8000
"""Pauses before an idle worker in a hot loop sleeps: 0.1 to 0.4 ms."""

# Offsets in the pool. Idle workers poll its first line.
_VACANCIES, _JOB, _ARGUMENTS, _COUNTERS, _PATIENCE = range(0, 40, 8)
_TAKEN, _STARTED, _LAST_END = LINE, LINE + 8, LINE + 16
_PARALLEL, _THREAD_NUMBER = LINE + 24, LINE + 32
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


def find_team(parallel: Value, thread_number: Value) -> None:
    """Note the addresses of `GOMP_parallel` and `omp_get_thread_num`, which serve calls `on_team`."""
    (_pool() + _PARALLEL).store(parallel)
    (_pool() + _THREAD_NUMBER).store(thread_number)


def _now() -> Value:
    """In nanoseconds. The clock may jump, which misjudges one call."""
    time = stack(16)
    call_c("_timespec64_get" if sys.platform == "win32" else "timespec_get", time, 1)
    return time.word(0) * 10**9 + (time + 8).load("int32").to("int64")


def is_hot() -> Value:
    return abs(_now() - (_pool() + _LAST_END).atomic_load()) < HOT_NANOSECONDS


def note_end() -> None:
    (_pool() + _LAST_END).exchange(_now())


def useful_threads(size: Value, hot: Value, on_team: Value) -> Value:
    """For `size` bytes of work. The caller wakes workers one by one, so their number grows as its root."""
    cold = (2 * size // WAKE_BYTES).to("float64").apply("sqrt").to("int64")
    return maximum(select(on_team, size // TEAM_BYTES, select(hot, size // THREAD_BYTES, cold)), 1)


def run(job: Pointer, arguments: Pointer, threads: Value, hot: Value, on_team: Value) -> None:
    """Call `job(arguments, counters, thread)` on this thread, and on the workers that come in time."""
    counters = stack((1 + MOST_THREADS) * LINE)
    counters.store(threads)
    for thread in loop(1, 1 + threads):
        (counters + thread * LINE).store(word(0).widen(4))
    on_team = (threads > 1) & on_team
    with when(on_team):
        call = stack(24)
        for place, pointer in enumerate((job, arguments, counters)):
            (call + 8 * place).store(pointer.address())
        # The whole team, as in PyTorch's own loops: GNU's runtime would end the threads that we left out.
        Pointer.at((_pool() + _PARALLEL).word(0)).call(routine("member", 1, _as_member), call, 0, 0)
    with when(~on_team):
        _run_on_pool(job, arguments, counters, threads, hot)


def _as_member(call: Value) -> None:
    job, arguments, counters = map(Pointer.at(call).word, range(3))
    thread = Pointer.at((_pool() + _THREAD_NUMBER).word(0)).call().to("int32").to("int64")
    with when(thread < Pointer.at(counters).word(0)), ieee_modes():
        Pointer.at(job).call(arguments, counters, thread)


def _run_on_pool(job: Pointer, arguments: Pointer, counters: Pointer, threads: Value, hot: Value) -> None:
    pool, leading = _pool(), Variable(threads < 0)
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
