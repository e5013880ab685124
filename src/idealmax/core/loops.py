"""Loops in a formula. Under `jax.jit` one of Python's would be compiled anew for each turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from idealmax.core.loading import load
from idealmax.core.scores import Array
from idealmax.core.space import Space

T = TypeVar("T")


def repeated(space: Space, times: int, step: Callable[[T], T], value: T) -> T:
    """`step` of `step` of ... `value`, whose arrays keep their shapes and types."""
    if space.is_jax:
        return load("jax.lax").fori_loop(0, times, lambda _, value: step(value), value)
    for _ in range(times):
        value = step(value)
    return value


def by_rows(step: Callable[..., Array], height: int, *arrays: Array) -> Array:
    """`step(*arrays)`, for a `step` that treats each row of the matrices alone, `height` rows at a time."""
    space, rows = Space(arrays[0], "float32"), arrays[0].shape[-2]
    if rows <= height:
        return step(*arrays)
    if not space.is_jax:
        blocks = (
            [array[..., first : first + height, :] for array in arrays] for first in range(0, rows, height)
        )
        join = getattr(space.xp, "cat", space.xp.concat)  # PyTorch's older vmap knows only this name
        return join([step(*block) for block in blocks], axis=-2)
    jax, xp = load("jax"), space.xp
    one = jax.checkpoint(lambda row: step(*(part[..., None, :] for part in row))[..., 0, :])
    return xp.moveaxis(jax.lax.map(one, [xp.moveaxis(a, -2, 0) for a in arrays], batch_size=height), 0, -2)
