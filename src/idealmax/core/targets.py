"""Class indices as targets: which of them count, and what their mean loss is divided by."""

from __future__ import annotations

from typing import Any

from idealmax.core.library import Library
from idealmax.core.scores import Array


def is_counted(library: Library, target: Array, ignored: int | None) -> Array:
    """False where the target is `ignored`."""
    if ignored is None:
        return target == target
    return library.rounded(target, "int64") != ignored


def mean_divisor(library: Library, target: Array, weight: Array | None, ignored: int | None) -> Any:
    """The summed weight of the targets that count."""
    counted, xp = is_counted(library, target, ignored), library.xp
    if weight is None or not weight.shape[0]:
        return library.sum(counted)
    classes = xp.where(counted, library.rounded(target, "int64"), 0)
    return library.sum(xp.where(counted, library.take(weight, classes), 0))
