"""The environment variables that govern compilation."""

from __future__ import annotations

import os
import sys
from pathlib import Path

COMPILES = os.environ.get("IDEALMAX_DISABLE_JIT", "0") in ("", "0") and sys.maxsize > 2**32
"""Whether calls may use the CPU's kernels. These hold addresses in 64 bits."""


def target_limit() -> str | None:
    """The best instruction set to compile for, or None for all that the processor has."""
    limit = os.environ.get("IDEALMAX_TARGET", "").lower() or None
    if limit not in (None, "avx2", "generic"):
        raise ValueError(f"IDEALMAX_TARGET must be avx2 or generic, not {limit!r}; unset it for the best")
    return limit


def cache_folder() -> Path:
    if chosen := os.environ.get("IDEALMAX_CACHE_DIR"):
        return Path(chosen).expanduser()
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or default).expanduser() / "idealmax"
