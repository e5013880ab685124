"""Segments by key: number the keys in sorted order, call with those ids, and label the result with the keys.

An adapter for labelled arrays takes part through three functions:

- `numbered_keys(ids)` gives the ids in the same kind of array and the keys in their order, or None.
- `with_keys(result, keys, axis)` labels the segments of a result.
- `without_keys(dy, keys, axis)` puts an argument that is labelled in that way in the order of the ids.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from idealmax.adapters.labels import Inner, numbered_keys
from idealmax.core.library import Decision
from idealmax.core.loading import load
from idealmax.core.op import AXIS, OWN, Arguments, Gradient, Op, Rule, X

_LABELLED = ("pandas", "polars", "xarray")


@cache
def _labels_adapter(kind: type) -> Any:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((load(f"idealmax.adapters.{name}") for name in packages if name in _LABELLED), None)


def numbered(op: Op, arguments: Arguments) -> tuple[Any, Any] | None:
    """If the call's `segment_ids` are keys: an id for each, and the distinct keys in the order of the ids."""
    return _numbered(arguments[-2]) if len(arguments) == len(op.names) else None  # else only x is in question


def _numbered(ids: Any) -> tuple[Any, Any] | None:
    if isinstance(ids, (np.ndarray, list, tuple)):
        return numbered_keys(ids)
    return adapter.numbered_keys(ids) if (adapter := _labels_adapter(ids.__class__)) else None


def _traced_numbered(op: Op, arguments: Arguments) -> tuple[Any, Any] | None:
    """What `torch.compile` traces in place of `numbered`. The arrays in its graphs hold only numbers."""
    from torch import Tensor

    return None if isinstance(arguments[-2], (Tensor, np.ndarray)) else _numbered(arguments[-2])


numbered._torchdynamo_inline = _traced_numbered  # type: ignore[attr-defined]


def around(inner: Inner, op: Op, arguments: Arguments, ids: Any, keys: Any) -> Any:
    *given, _, count = arguments
    if count is not None and count != len(keys):
        raise ValueError(f"num_segments is {count}, but segment_ids has {len(keys)} keys; leave it out")
    given += ids, len(keys)
    adapter, axis = _labels_adapter(given[X].__class__), given[AXIS]
    dy_by_segment = isinstance(op, Gradient) and op.dy(*given[OWN:]).rule is Rule.RESIZED
    if dy_by_segment and adapter and adapter is _labels_adapter(given[OWN].__class__):
        given[OWN] = adapter.without_keys(given[OWN], keys, axis)
    if op.results(*given[OWN:])[0].rule is not Rule.RESIZED:
        return inner(op, tuple(given), None)
    if adapter is None:
        raise TypeError(
            f"{op.name} labels its result with the keys, so x must be from pandas, Polars or xarray, not a "
            f"{type(given[X]).__name__}; or pass ids: keys, ids = np.unique(keys, return_inverse=True)"
        )
    result = inner(op, tuple(given), None)
    return result if isinstance(result, Decision) else adapter.with_keys(result, keys, axis)
