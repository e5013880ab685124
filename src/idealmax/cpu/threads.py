"""The helper threads. They start when a call first wants them; a forked child starts its own."""

from __future__ import annotations

import _thread
import ctypes
import os
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu import crew
from idealmax.cpu.compile import Entry, compile_entry, entry_point
from idealmax.cpu.simd.memory import LINE

HOT_SECONDS = 300e-6
"""Calls that start within this of each other are a hot loop, through which helpers stay awake."""

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


@cache
def _serve() -> Entry:
    return entry_point(compile_entry("serve", "", crew.serve))


class Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        space = np.zeros(crew.BOARD_BYTES + LINE, np.uint8)
        self.board: NDArray[Any] = space[-space.ctypes.data % LINE :]
        self.threads, self.last_call, self.growing = 1, 0.0, _thread.allocate_lock()

    def is_hot(self) -> bool:
        """Note a call, and say whether it closely follows another."""
        before, self.last_call = self.last_call, perf_counter()
        return self.last_call - before < HOT_SECONDS

    def grow(self, threads: int) -> None:
        """Have helpers enough for a call on `threads` threads."""
        serve = _serve()
        with self.growing:
            while self.threads < threads:
                berth = self.board[crew.BERTHS + (self.threads - 1) * LINE :][:LINE]
                lock = berth.view(np.int64)[crew.LOCK // 8] = _new_lock()
                _acquire(lock, 0)
                self.threads += 1
                try:
                    _thread.start_new_thread(serve, ((self.board,), (berth,)))
                except RuntimeError:  # the process may have no more threads; callers do the work themselves
                    self.threads = crew.MOST_THREADS


POOL = Pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
