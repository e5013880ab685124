"""Move blocks between memory and an `(outer, n, inner)` array in a file.

A block holds whole slices, and is placed by the `outer` and `inner` index of its first.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.rules.axes import Shape
from idealmax.rules.thread_count import get_num_threads

SPAN_BYTES = 8 << 20  # how much of a map one thread holds at a time
_MOST_THREADS = 4
_HUGE_PAGE = 2 << 20


class Stored(NamedTuple):
    """An array in an open, unbuffered file, reached by system calls. No byte is moved twice."""

    file: Any
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def reserve(self) -> None:
        """Claim the space now: a full disk shows at once, and not as a fault inside a mapped page."""
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self.file.fileno(), 0, self.end)
        else:
            self.file.truncate(self.end)

    def read(self, block: NDArray[Any], outer: int, inner: int) -> None:
        for position, run in self._runs(block, outer, inner):
            self.file.seek(position)
            while run:
                if not (count := self.file.readinto(run)):
                    raise ValueError(f"{self.file.name} ended early; was it changed while being read?")
                run = run[count:]

    def write(self, block: NDArray[Any], outer: int, inner: int) -> None:
        for position, run in self._runs(block, outer, inner):
            self.file.seek(position)
            while run:
                run = run[self.file.write(run) :]

    def _runs(self, block: NDArray[Any], outer: int, inner: int) -> Iterator[tuple[int, memoryview]]:
        """The pieces of a block that are unbroken in the file, with their positions."""
        _, n, width = self.shape
        start = self.offset + (outer * n * width + inner) * self.dtype.itemsize
        data = block.reshape(-1).view(np.uint8).data
        length = len(data) if block.shape[2] == width else len(data) // n
        stride = width * self.dtype.itemsize
        return ((start + i * stride, data[i * length : (i + 1) * length]) for i in range(len(data) // length))


class Mapped:
    """The same array through a memory map, which makes short runs cheap while the file stays in the cache."""

    def __init__(self, stored: Stored) -> None:
        access = mmap.ACCESS_WRITE if stored.file.writable() else mmap.ACCESS_READ
        self._pages, self._offset = mmap.mmap(stored.file.fileno(), 0, access=access), stored.offset
        self.shape, self.dtype = stored.shape, stored.dtype
        self.array: NDArray[Any] = np.ndarray(self.shape, self.dtype, self._pages, stored.offset)
        self._advise("MADV_HUGEPAGE", 0, len(self._pages))

    def read(self, block: NDArray[Any], outer: int, inner: int) -> None:
        self._copy(np.copyto, block, outer, inner)

    def write(self, block: NDArray[Any], outer: int, inner: int) -> None:
        self._copy(lambda buffer, file: np.copyto(file, buffer), block, outer, inner)

    def release(self, start: int = 0, stop: int | None = None) -> None:
        """Give back the pages between two bytes. The system's cache keeps their content."""
        start -= start % _HUGE_PAGE
        self._advise("MADV_DONTNEED", start, (stop or len(self._pages)) - start)

    def _copy(self, copy: Callable[[Any, Any], None], block: NDArray[Any], outer: int, inner: int) -> None:
        """Copy a block with one `outer` index, a span of the file at a time."""
        _, n, width = block.shape
        row_bytes = self.array.strides[1]
        height = max(1, SPAN_BYTES // row_bytes)

        def span(first: int) -> None:
            rows = slice(first, first + height)
            copy(block[0, rows], self.array[outer, rows, inner : inner + width])
            start = self._offset + (outer * n + first) * row_bytes
            self.release(start, start + height * row_bytes)

        with ThreadPoolExecutor(min(get_num_threads(), _MOST_THREADS)) as pool:
            list(pool.map(span, range(0, n, height)))

    def _advise(self, advice: str, start: int, length: int) -> None:
        with suppress(AttributeError, OSError):  # advice is only a hint, and systems differ in what they take
            self._pages.madvise(getattr(mmap, advice), start, length)
