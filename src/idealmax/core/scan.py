"""Running reductions along the last axis, in linear work and logarithmic depth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from idealmax.core.scores import Array

Fields = Sequence[Array]


def scan(xp: Any, combine: Callable[[Fields, Fields], Fields], fields: Fields) -> Fields:
    """At each position, the associative `combine(earlier, later)` of all the elements up to it.

    An element is one position of each of `fields`.
    """
    n = fields[0].shape[-1]
    if n < 2:
        return fields
    pairs = n // 2
    odd = scan(xp, combine, combine(_part(fields, 0, 2 * pairs, 2), _part(fields, 1, n, 2)))
    even = _part(fields, 0, 1, 1)
    if n > 2:
        later = combine(_part(odd, 0, (n - 1) // 2, 1), _part(fields, 2, n, 2))
        even = [xp.concat(parts, axis=-1) for parts in zip(even, later, strict=True)]
    return [_interleave(xp, *parts) for parts in zip(even, odd, strict=True)]


def _part(fields: Fields, start: int, stop: int, step: int) -> Fields:
    return [field[..., start:stop:step] for field in fields]


def _interleave(xp: Any, even: Array, odd: Array) -> Array:
    pairs = odd.shape[-1]
    woven = xp.reshape(xp.stack([even[..., :pairs], odd], axis=-1), (*odd.shape[:-1], 2 * pairs))
    return woven if even.shape[-1] == pairs else xp.concat([woven, even[..., pairs:]], axis=-1)
