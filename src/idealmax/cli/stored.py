"""Move blocks between memory and an `(outer, n, inner)` array in a file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.core.axes import Shape


class Box(NamedTuple):
    """A block's first index and its shape. If it spans more than one `outer` index, it spans them whole."""

    corner: Shape
    shape: Shape


class Stored(NamedTuple):
    """An array in an open, unbuffered file."""

    file: Any
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    def reserve(self) -> None:
        """Claim the space now, so that a full disk shows at once."""
        end = self.offset + prod(self.shape) * self.dtype.itemsize
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self.file.fileno(), 0, end)
        else:
            self.file.truncate(end)

    def mapped(self, box: Box) -> NDArray[Any]:
        """A block with one `outer` index, without a copy. Its pages are given back when it is dropped."""
        (outer, row, column), (_, height, width) = box
        shape = (1, height, self.shape[2])
        rows = np.memmap(self.file, self.dtype, "r", self._position((outer, row, 0)), shape)
        return np.asarray(rows)[..., column : column + width]

    def read(self, block: NDArray[Any], corner: Shape) -> None:
        for position, run in self._runs(block, corner):
            self.file.seek(position)
            while run:
                if not (count := self.file.readinto(run)):
                    raise ValueError(f"{self.file.name} ended early; was it changed while being read?")
                run = run[count:]

    def write(self, block: NDArray[Any], corner: Shape) -> None:
        for position, run in self._runs(block, corner):
            self.file.seek(position)
            while run:
                run = run[self.file.write(run) :]

    def _position(self, index: Shape) -> int:
        (outer, row, column), (_, n, inner) = index, self.shape
        return self.offset + ((outer * n + row) * inner + column) * self.dtype.itemsize

    def _runs(self, block: NDArray[Any], corner: Shape) -> Iterator[tuple[int, memoryview]]:
        """The pieces of a block that are unbroken in the file, with their positions."""
        start, stride = self._position(corner), self.shape[2] * self.dtype.itemsize
        data = block.reshape(-1).view(np.uint8).data
        length = len(data) if block.shape[2] == self.shape[2] else len(data) // block.shape[1]
        return ((start + i * stride, data[i * length : (i + 1) * length]) for i in range(len(data) // length))
