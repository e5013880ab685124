"""Launch a kernel that gathers a slice's entries one by one, on strides that suit the caches.

Entries that lie a large power of two apart compete for a few of a cache's sets, and each is then fetched
from memory in every pass. Such arrays go through a padded copy, a block of slices at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from idealmax.core.scores import Scores
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.results import Array

CONFLICTING_STRIDE = 512
"""A multiple of this many bytes reaches at most an eighth of a cache's sets."""
BLOCK_BYTES = 2**20
"""Of x. A block stays in the second-level cache, and a smaller array is not worth copying."""
FEWEST_SLICES = 4
"""In a block. Copying fewer would be as slow as gathering them."""
_LINE = 64

Arrays = dict[str, Array]
Index = tuple[slice, ...]


def would_thrash(kernel: type[Kernel], scores: Scores) -> bool:
    """A kernel gathers the slices that are longer than its `longest_panel`."""
    x, axes = scores[:2]
    return (
        x.nbytes > BLOCK_BYTES
        and len(axes) == 1
        and _conflicts(x, axes[0])
        and kernel.longest_panel < x.shape[axes[0]] <= BLOCK_BYTES // (FEWEST_SLICES * x.itemsize)
    )


def launch_gathering(
    kernel: type[Kernel], scores: Scores, more: Arrays, run: Callable[[Scores, Arrays], None]
) -> None:
    """Call `run` on each block's scores and further operands."""
    x, (axis,) = scores[:2]
    options = {name: getattr(scores, name) for name in ("x", "scale", "where", "bias", "masked")}
    whole = {name: array for name, array in options.items() if isinstance(array, np.ndarray)} | more
    for index in _blocks(x, axis):
        parts: Arrays = {}
        copies: dict[str, Any] = {}
        for name, array in whole.items():
            role = kernel.role(name)
            if role == "slice" and name in more and 0 < array.ndim < x.ndim:
                array = np.expand_dims(array, axis)
            parts[name] = copies[name] = part = (
                array if role == "scalar" and name in more else _cut(array, index)
            )
            if role in ("read", "write") and _conflicts(part, axis):
                copies[name] = _padded_like(part, axis)
                if role == "read":
                    copies[name][...] = part
        block = scores._replace(**{name: copies[name] for name in whole if name not in more})
        run(block, {name: copies[name] for name in more})
        if "y" in more and copies["y"] is not parts["y"]:
            parts["y"][...] = copies["y"]


def _conflicts(array: Array, axis: int) -> bool:
    stride = array.strides[axis]
    return array.shape[axis] > 1 and stride != 0 and stride % CONFLICTING_STRIDE == 0


def _blocks(x: Array, axis: int) -> Iterator[Index]:
    """Blocks of whole slices, as long as they can be along the dimensions with the smallest strides."""
    steps, fitting = list(x.shape), BLOCK_BYTES // (x.shape[axis] * x.itemsize)
    for other in sorted(set(range(x.ndim)) - {axis}, key=lambda a: abs(x.strides[a])):
        steps[other] = min(x.shape[other], fitting)
        fitting //= steps[other]
    for numbers in np.ndindex(*(-(-size // step) for size, step in zip(x.shape, steps, strict=True))):
        cuts = (
            slice(number * step, (number + 1) * step) for number, step in zip(numbers, steps, strict=True)
        )
        yield tuple(slice(None) if a == axis else cut for a, cut in enumerate(cuts))


def _cut(array: Array, index: Index) -> Array:
    """A block of an array that broadcasts against x."""
    array = array[(None,) * (len(index) - array.ndim)]
    return array[
        tuple(cut if size > 1 else slice(None) for cut, size in zip(index, array.shape, strict=True))
    ]


def _padded_like(array: Array, axis: int) -> Array:
    """An empty array whose stride along `axis` is an odd number of cache lines, or less than one."""
    others = sorted(set(range(array.ndim)) - {axis}, key=lambda a: -abs(array.strides[a]))
    shape = [array.shape[a] for a in (axis, *others)]
    width, per_line = prod(shape[1:]), _LINE // array.itemsize
    pitch = width if width < per_line else (-(-width // per_line) | 1) * per_line
    padded = np.empty((shape[0], pitch), array.dtype)[:, :width]
    return padded.reshape(shape).transpose(np.argsort([axis, *others]))
