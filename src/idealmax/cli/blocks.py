"""Run a core function from one .npy file into another, in bounded memory.

A file is `(outer, n, inner)` in its own order, with the slices along `n`. Every call gets whole slices,
so the error bound and the edge rules hold unchanged. What fits in memory decides how they are fetched.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import product
from math import prod
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import NDArray

from idealmax.cli.stored import Mapped, Stored
from idealmax.rules.axes import Shape

BLOCK_BYTES = 4 << 20  # a block stays in the cache from its reading to its writing
BUFFER_BYTES = 256 << 20  # all the buffers together
SHORTEST_RUN_BYTES = 1024  # a strip of shorter runs costs more in system calls than maps do in rereading
SHORTEST_MAPPED_RUN_BYTES = 128  # shorter runs waste the cache lines around them
_RELEASE_SECONDS = 0.01  # in this time a kernel touches some tens of MiB

Advance = Callable[[int], None]
File = Stored | Mapped


class Job(NamedTuple):
    """`function(x, axis, out=)` keeps `x`'s dimensions. The result has `shape` and `dtype`."""

    function: Callable[..., Any]
    reduces: bool
    shape: Shape
    dtype: np.dtype[Any]


def transform_file(job: Job, x: np.memmap[Any, Any], axes: tuple[int, ...], output: Path) -> None:
    """Write `job`'s result for the file behind `x`, which has entries, over adjacent `axes`."""
    fortran = not x.flags.c_contiguous
    first, stop = (axes[0], axes[-1] + 1) if axes else (0, 0)
    outer, n, inner = prod(x.shape[:first]), prod(x.shape[first:stop]), prod(x.shape[stop:])
    if fortran:
        outer, inner = inner, outer
    with (
        open(str(x.filename), "rb", 0) as reading,
        open(output, "w+b", 0) as writing,
        _progress(x.size) as advance,
    ):
        header = {"descr": dtype_to_descr(job.dtype), "fortran_order": fortran, "shape": job.shape}
        write_array_header_1_0(writing, header)
        source = Stored(reading, x.offset, (outer, n, inner), x.dtype)
        target = Stored(writing, writing.tell(), (outer, 1 if job.reduces else n, inner), job.dtype)
        target.reserve()

        in_place = not job.reduces and x.dtype == job.dtype
        slice_bytes = n * x.dtype.itemsize + (0 if in_place else target.shape[1] * job.dtype.itemsize)
        slice_bytes += 32  # the kernels' own state
        width = BUFFER_BYTES // slice_bytes
        run_bytes = width * x.dtype.itemsize
        if 2 * inner <= width:
            _by_blocks(job, source, target, max(1, BLOCK_BYTES // (slice_bytes * inner)), advance)
        elif run_bytes >= SHORTEST_MAPPED_RUN_BYTES and _fits_in_cache(source.end + target.end):
            _by_strips(job, Mapped(source), Mapped(target), _even_share(inner, width), advance)
        elif run_bytes >= SHORTEST_RUN_BYTES:
            _by_strips(job, source, target, _even_share(inner, width), advance)
        else:
            _by_maps(job, Mapped(source), Mapped(target), advance)


def _even_share(total: int, most: int) -> int:
    return -(-total // -(-total // most))


def _fits_in_cache(size: int) -> bool:
    return hasattr(os, "sysconf") and size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 0.6


def _buffers(source: File, target: File, slices: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Flat room for `slices` slices and for their results: the same room, if they fit in it."""
    x = np.empty(slices * source.shape[1], source.dtype)
    if (source.shape, source.dtype) == (target.shape, target.dtype):
        return x, x
    return x, np.empty(slices * target.shape[1], target.dtype)


def _shaped(buffer: NDArray[Any], *shape: int) -> NDArray[Any]:
    return buffer[: prod(shape)].reshape(shape)


def _by_blocks(job: Job, source: Stored, target: Stored, height: int, advance: Advance) -> None:
    """Unbroken runs of the file. One block is written while the next is read and computed."""
    outer, n, inner = source.shape
    buffers = [_buffers(source, target, min(height, outer) * inner) for _ in range(2)]
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(lambda: None)
        for turn, start in enumerate(range(0, outer, height)):
            count = min(height, outer - start)
            x = _shaped(buffers[turn % 2][0], count, n, inner)
            y = _shaped(buffers[turn % 2][1], count, target.shape[1], inner)
            source.read(x, start, 0)
            job.function(x, 1, out=y)
            written.result()
            written = writer.submit(target.write, y, start, 0)
            advance(x.size)
        written.result()


def _by_strips(job: Job, source: File, target: File, width: int, advance: Advance) -> None:
    """Strips of `width` neighbouring slices, gathered from `n` places in the file."""
    outer, n, inner = source.shape
    room, result_room = _buffers(source, target, width)
    for index, start in product(range(outer), range(0, inner, width)):
        count = min(width, inner - start)
        x, y = _shaped(room, 1, n, count), _shaped(result_room, 1, target.shape[1], count)
        source.read(x, index, start)
        job.function(x, 1, out=y)
        target.write(y, index, start)
        advance(x.size)


def _by_maps(job: Job, source: Mapped, target: Mapped, advance: Advance) -> None:
    """Slices too long to buffer: the kernel runs on mapped files, while this thread gives pages back."""
    for x, y in zip(source.array, target.array, strict=True):
        done = _in_background(job.function, x, 0, out=y)
        while not done.done():
            wait([done], _RELEASE_SECONDS)
            source.release()
            target.release()
        done.result()
        advance(x.size)


def _in_background(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
    """Unlike a pool's thread, a daemon does not hold up the exit after Ctrl-C."""
    done: Future[Any] = Future()

    def work() -> None:
        try:
            done.set_result(function(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)

    Thread(target=work, daemon=True).start()
    return done


@contextmanager
def _progress(total: int) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        # The bar pulses until the first part is done, which for one giant slice is the end.
        task = bar.add_task("Working", total=None)
        yield lambda entries: bar.update(task, total=total, advance=entries)
