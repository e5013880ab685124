"""How many threads a call may use."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import index


def _default() -> int:
    for variable in ("IDEALMAX_NUM_THREADS", "OMP_NUM_THREADS"):
        first = os.environ.get(variable, "").split(",")[0].strip()  # OpenMP lists a count per nesting level
        if first.isdecimal() and int(first) > 0:
            return int(first)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *cpu_quotas("/proc/self/cgroup", "/sys/fs/cgroup")])


def cpu_quotas(membership: str, root: str) -> Iterator[int]:
    """The CPUs' worth of time that each Linux control group around this process allows, rounded up."""
    for line in _words(membership):
        _, controllers, group = line.split(":", 2) if line.count(":") > 1 else ("", "none", "")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1 or 2
        parts = group.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = os.path.join(root, controllers, *parts[1 : depth + 1])
            numbers = [word for name in files for word in _words(os.path.join(folder, name))]
            if len(numbers) == 2 and numbers[0].isdecimal():  # no quota is "max" or −1
                yield -(-int(numbers[0]) // int(numbers[1]))


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


COUNT = array("q", [_default()])
"""One int64, which compiled code may read too."""

CAP: ContextVar[int] = ContextVar("idealmax_thread_cap", default=2**31)
"""The calling thread's own limit. `at_most` sets it."""


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included.

    The default is `IDEALMAX_NUM_THREADS`, else `OMP_NUM_THREADS`, else the CPUs that the process may use,
    by its affinity and its container's quota.
    """
    return COUNT[0]


def set_num_threads(n: int) -> None:
    """Let each call use up to `n` ≥ 1 threads. Results do not depend on it, nor does any other library."""
    try:
        n = index(n)
    except TypeError:
        raise TypeError(f"n, the number of threads, must be an int, not {n!r}") from None
    if n < 1:
        raise ValueError(f"n, the number of threads, must be at least 1, got {n}")
    COUNT[0] = min(n, 2**63 - 1)


def allowed_threads() -> int:
    """The most threads that a call from this thread may use now."""
    return min(COUNT[0], CAP.get())


@contextmanager
def at_most(n: int) -> Iterator[None]:
    """Keep this thread's calls to `n` ≥ 1 threads. Other threads and `get_num_threads` see no change."""
    token = CAP.set(min(n, CAP.get()))
    try:
        yield
    finally:
        CAP.reset(token)
