"""What the output layer asks of an array library. The defaults suit one whose arrays can be written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from idealmax.core.axes import Shape
from idealmax.core.library import Library
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Array

Arrays = tuple[Any, ...]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]
"""From the sums so far and a block's values per token, to the new sums and its results per token."""

_ROW_MULTIPLE = 16  # of a block's tokens: matrix products work on tiles of about this many rows
_PITCH_MULTIPLE = 32  # of entries: rows that begin on a cache line are written sooner by a matrix product
PART_ENTRIES = 2**20  # of a product that is made only to be added, so that it is still in the cache then


class Products:
    """An instance serves one call. Any `out` may be None, and an array that is written is also returned."""

    library: Library
    functions: Any
    """A namespace whose `matmul`, `tanh`, `multiply` and `fmax` take `out`."""
    on_host = True
    """Whether targets can be read, so that ignored tokens are skipped, and memory is worth using again."""

    apply: Callable[..., Any]
    """`(op, arguments, out=None)`: the adapter's own."""
    check: Callable[[Op, Shape, str, Arguments], Any]
    """`(op, shape, type, arguments)`: check a call whose x has that shape and type. The arguments follow x.
    """
    zeros: Callable[[Shape, str], Array]
    arange: Callable[[int], Array]
    from_bytes: Callable[[Any, str], Array]
    """A NumPy array of bytes as the library's array of that type."""
    add_at: Callable[[Array, Arrays, Array], Array]
    """`(total, index, terms)`, where the index may repeat."""

    def __init__(self) -> None:
        self._scratch: dict[str, Array] = {}

    def call(self, name: str, *arguments: Array, out: Array | None = None) -> Array:
        return getattr(self.functions, name)(*arguments, out=out)

    def scratch(self, name: str, shape: Shape, type_name: str) -> Array | None:
        """Room that each block uses in turn, since the first touch of new memory costs more than a loss.

        It comes from NumPy, which asks the system for huge pages. The first block is the largest.
        """
        (rows, columns), size = shape, itemsize(type_name)
        if not (self.on_host and rows and columns):
            return None
        if name not in self._scratch:
            pitch = _round_up(columns, _PITCH_MULTIPLE) if columns > 8 * _PITCH_MULTIPLE else columns
            memory = np.empty(rows * pitch * size + 64, np.uint8)
            aligned = memory[-memory.ctypes.data % 64 :][: rows * pitch * size]
            self._scratch[name] = self.from_bytes(aligned, type_name).reshape(rows, pitch)
        return self._scratch[name][:rows, :columns]

    def cast(self, array: Array, type_name: str, out: Array | None) -> Array:
        if out is None:
            return self.library.rounded(array, type_name)
        out[...] = array
        return out

    def add_product(self, total: Array | None, a: Array, b: Array, type_name: str) -> Array:
        """`total + a @ b` in that type. None stands for zeros."""
        if total is None:
            total = self.zeros((a.shape[0], b.shape[1]), type_name)
        step = max(PART_ENTRIES // max(b.shape[1], 1) if self.on_host else a.shape[0], 1)
        for first in range(0, a.shape[0], step):
            part = total[first : first + step]
            out = self.scratch("part", part.shape, self.library.type_name(a.dtype))
            part += self.call("matmul", a[first : first + step], b, out=out)
        return total

    def scan(
        self, step: Step, sums: Arrays, tokens: Arrays, counted: Array, most: int
    ) -> tuple[Arrays, Arrays]:
        """Run `step` on blocks of at most `most` tokens. Any that is skipped gets results of 0."""
        n = count = counted.shape[0]
        chosen, results = None, ()
        if self.on_host and not counted.all():
            count = (chosen := self.arange(n)[counted]).shape[0]
        size = even_size(count, most)
        for first in range(0, max(count, 1), size):
            rows = slice(first, first + size) if chosen is None else chosen[first : first + size]
            sums, parts = step(sums, tuple(None if each is None else each[rows] for each in tokens))
            if size >= n and chosen is None:
                return sums, parts
            results = results or tuple(self._like(part, n) for part in parts)  # type: ignore[assignment]
            for result, part in zip(results, parts, strict=True):  # type: ignore[var-annotated]
                if part is not None:
                    result[rows] = part
        return sums, results

    def _like(self, part: Array | None, n: int) -> Array | None:
        return None if part is None else self.zeros((n, *part.shape[1:]), self.library.type_name(part.dtype))


def itemsize(type_name: str) -> int:
    """Of a floating type."""
    return int(type_name.rpartition("float")[2]) // 8


def even_size(count: int, most: int) -> int:
    """The size of the fewest blocks that hold `count` tokens, with none left nearly empty."""
    blocks = max(-(-count // most), 1)
    return max(min(_round_up(-(-count // blocks), _ROW_MULTIPLE), most), 1)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
