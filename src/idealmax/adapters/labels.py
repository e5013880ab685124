"""Line up a labelled argument with `x`, for xarray and pandas. Both keep labels in a pandas `Index`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule

Inner = Callable[[Op, Arguments, Any], Any]
"""The dispatcher, for the array beneath the labels."""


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
    """The index that puts an argument's `own` labels in the order of x's. They must be the same labels."""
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
