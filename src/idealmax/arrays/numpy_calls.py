"""Calls on NumPy arrays, replayed where their layouts decide everything."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from idealmax.arrays.library import BY_LAYOUT
from idealmax.arrays.ndarray import core
from idealmax.arrays.numpy_library import checked
from idealmax.arrays.quick_losses import QUICK
from idealmax.arrays.replay import REPLAY
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Options

__all__ = ["core", "family"]


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    if call in BY_LAYOUT:
        return REPLAY[0]((checked, call, x, axis, *options, *arguments))
    if call in QUICK and (result := QUICK[call](x, axis, options, *arguments)) is not None:
        return result
    return checked(call, x, axis, options, *arguments)
