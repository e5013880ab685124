"""Importing on first use, in a process that may fork at any moment.

A child inherits the locks that other threads hold, but not the threads that would release them. So a fork
waits until no other thread is importing or compiling for us.
"""

from __future__ import annotations

import os
from _thread import RLock
from importlib import import_module
from typing import Any

_PATIENCE = 30  # seconds; the other thread may itself be waiting for something that the forking one holds

busy = RLock()
"""Held while importing or compiling."""


def load(name: str) -> Any:
    """`importlib.import_module`."""
    with busy:
        return import_module(name)


def _before_fork() -> None:
    _holds.append(busy.acquire(timeout=_PATIENCE))


def _after_fork() -> None:
    if _holds.pop():
        busy.release()


_holds: list[bool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
