"""What the adapters for xarray, pandas and Polars share: lining arguments up with `x`, and numbering keys."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from idealmax.core.library import Decision
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

Inner = Callable[[Op, Arguments, Any], Any]
"""The dispatcher, for the array beneath the labels."""
TABLE_AXES = ("index", "columns")


def on_table(inner: Inner, op: Op, arguments: Arguments, labels: Any, library: str) -> Any:
    """Call on the `values` of a table's `labels`, which `align` each argument and `wrap` each result."""
    given = aligned(op, arguments, labels.align, labels.axes)
    given[X] = labels.values
    result = inner(op, given, None)
    if isinstance(result, Decision):
        return result._replace(library=library)
    results = zip(unpacked(result), op.results(*given[OWN:]), strict=True)
    return packed([labels.wrap(y, wanted.rule) for y, wanted in results])


def not_numbers(name: str, dtype: Any, column: Any, selection: str) -> TypeError:
    return TypeError(
        f"{name} has type {dtype} in column {column!r}; it must hold real numbers, "
        f"so select the columns of scores, for example with {selection}"
    )


def check_no_missing(name: str, fill: str) -> None:
    """For integers or booleans with missing values, which elsewhere count as NaN."""
    if name in ("where", "index", "target", "segment_ids", "top_k"):
        raise ValueError(f"{name} has missing values, which have no meaning there; use {name}.{fill}(value)")


def missing_key(position: Any, fill: str | None = None) -> ValueError:
    mend = f"use segment_ids.{fill}(key)" if fill else "give it one"
    return ValueError(f"segment_ids has a missing key at position {position}; drop that entry, or {mend}")


def numbered_keys(keys: Any) -> tuple[Any, Any] | None:
    """For a NumPy array or a list: an id for each key, and the distinct keys, sorted. None for numbers."""
    if not isinstance(keys, np.ndarray):
        if not any(isinstance(key, (str, bytes)) for key in keys):
            return None
        keys = np.array(keys, object)  # or NumPy would spell out a None or a NaN
    if keys.dtype.kind not in "USTOMm":
        return None
    listed = keys.ravel().tolist()  # hashing Python's strings is several times as fast as sorting NumPy's
    distinct = list(dict.fromkeys(listed))
    for key in filter(_is_missing, distinct):
        raise missing_key(next(place for place, other in enumerate(listed) if other is key))
    if keys.dtype == object and all(isinstance(key, Integral) for key in distinct):
        return None
    with suppress(TypeError):  # keys of mixed types stay in the order in which they come
        distinct = sorted(distinct)
    number = {key: place for place, key in enumerate(distinct)}
    ids = np.fromiter(map(number.__getitem__, listed), np.int64, len(listed))
    return ids.reshape(keys.shape), np.fromiter(distinct, object, len(distinct)).astype(keys.dtype)


def _is_missing(key: Any) -> bool:
    try:
        return key is None or bool(key != key)
    except TypeError:  # pandas' NA is neither true nor false
        return True


def aligned(op: Op, arguments: Arguments, align: Callable[[str, Any, Rule], Any], axes: Any) -> list[Any]:
    """`align(name, value, rule)` in place of each argument but x that may be an array."""
    given = dict(zip(op.names, arguments, strict=False))
    rules = op.rules(*arguments[OWN:]) if len(given) == len(op.names) else {}
    values = [align(n, value, rules[n]) if n in rules and n != "x" else value for n, value in given.items()]
    values[AXIS] = axes
    return values


def numbered_axis(axis: Any, names: Sequence[Hashable]) -> Any:
    """`axis` with a number in place of each of `names`."""
    if isinstance(axis, list | tuple):
        return tuple(numbered_axis(one, names) for one in axis)
    if axis is None or hasattr(axis, "__index__"):
        return axis
    if axis not in names:
        raise ValueError(f"axis is {axis!r}, but x has only {', '.join(map(repr, names))}")
    return names.index(axis)


def order_of(name: str, own: Any, wanted: Any, along: Hashable) -> Any:
    """The index that puts an argument's `own` labels in the order of x's, given each as a pandas `Index`."""
    if own.equals(wanted):
        return slice(None)
    if not (own.is_unique and wanted.is_unique):
        raise ValueError(
            f"{name} cannot be aligned with x along {along!r}, since labels repeat and their order differs; "
            f"give {name} x's labels, or pass a plain array"
        )
    order = own.get_indexer(wanted)
    if (order < 0).any():
        raise ValueError(
            f"{name} lacks x's label {wanted[order < 0].tolist()[0]!r} along {along!r}; "
            "reindex it with a fill value, or pass a plain array to go by position"
        )
    if len(own) > len(wanted):
        extra = own[~own.isin(wanted)].tolist()[0]
        raise ValueError(
            f"{name} has the label {extra!r} along {along!r}, which x lacks; select x's labels first"
        )
    return order
