"""The threads for a call on CPU tensors: PyTorch's own OpenMP team, wherever that is safe.

GNU's OpenMP does not survive `fork`: a child would wait for ever for its parent's threads. So a child takes
idealmax's pool, as does a build of PyTorch without OpenMP.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import get_num_threads

from idealmax.core.loading import load
from idealmax.core.settings import COMPILES
from idealmax.core.thread_count import allowed_threads

_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
_PAUSE_SOFT = 1


def threads() -> int:
    """As `entry.run` takes them: negative for the team."""
    count = min(allowed_threads(), get_num_threads())  # which also sizes the calling thread's team
    return -count if _openmp() else count


def _is_forked() -> bool:
    """Linux knows, even if idealmax was first imported after the fork."""
    with suppress(OSError, ValueError, IndexError), open("/proc/self/stat", "rb") as file:
        return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


@cache
def _openmp() -> Any:
    """The runtime that PyTorch is linked with, once the pool knows it; or None."""
    if not COMPILES or _forks or _is_forked() or "backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    try:
        library = ctypes.CDLL(torch._C.__file__)  # a search in it goes on to the libraries that it needs
        functions = library.GOMP_parallel, library.omp_get_thread_num
    except (OSError, AttributeError):
        return None
    load("idealmax.cpu.runtime").find_team(*functions)
    return library


def _before_fork() -> None:
    """End this thread's team, which we may have started, so that PyTorch's operations work in the child."""
    if _openmp.cache_info().currsize and hasattr(_openmp(), "omp_pause_resource_all"):
        _openmp().omp_pause_resource_all(_PAUSE_SOFT)


def _in_child() -> None:
    _forks.append(os.getppid())
    _openmp.cache_clear()


_forks: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
