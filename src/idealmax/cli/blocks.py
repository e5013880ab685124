"""Run a core function from one .npy file into another, in bounded memory.

A file is `(outer, n, inner)` in its own order, with the slices along `n`. It is taken in strips of
neighbouring slices. A strip that fits in a buffer is read once. A taller one is read twice, in blocks of
rows: to merge their states, and then to normalise them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0

from idealmax.adapters.dispatch import apply
from idealmax.adapters.numpy import unwrap
from idealmax.cli.stored import Box, Stored
from idealmax.core.axes import Shape
from idealmax.core.chunks import wide_theta
from idealmax.core.op import OPS
from idealmax.core.scores import Array, Options
from idealmax.core.state import State, finish, merge
from idealmax.ops import chunks

BLOCK_BYTES = 4 << 20  # a block stays in the cache from its reading to its writing
BUFFER_BYTES = 128 << 20  # there are two
STRIP_WIDTH = 1 << 15  # a row is then worth a system call, and a buffer's rows far outweigh their merge

Advance = Callable[[int], None]


class Job(NamedTuple):
    """A core function by its name. The result has `shape` and `dtype`."""

    name: str
    options: Options
    shape: Shape
    dtype: np.dtype[Any]


def transform_file(job: Job, x: np.memmap[Any, Any], axes: tuple[int, ...], output: Path) -> None:
    """Write `job`'s result for the file behind `x`, which has entries, over adjacent `axes`."""
    fortran, reduces = not x.flags.c_contiguous, job.name == "logsumexp"
    first, stop = (axes[0], axes[-1] + 1) if axes else (0, 0)
    outer, n, inner = prod(x.shape[:first]), prod(x.shape[first:stop]), prod(x.shape[stop:])
    if fortran:
        outer, inner = inner, outer
    entry_bytes = x.dtype.itemsize + (0 if x.dtype == job.dtype else job.dtype.itemsize)
    block, buffer = BLOCK_BYTES // entry_bytes, BUFFER_BYTES // entry_bytes
    width = min(inner, max(STRIP_WIDTH, block // n))
    fits = n * width <= buffer
    with (
        open(str(x.filename), "rb", 0) as reading,
        open(output, "w+b", 0) as writing,
        _progress(x.size * (1 if fits or reduces else 2)) as advance,
    ):
        header = {"descr": dtype_to_descr(job.dtype), "fortran_order": fortran, "shape": job.shape}
        write_array_header_1_0(writing, header)
        source = Stored(reading, x.offset, (outer, n, inner), x.dtype)
        target = Stored(writing, writing.tell(), (outer, 1 if reduces else n, inner), job.dtype)
        target.reserve()
        whole = Box((0, 0, 0), source.shape)
        if fits:
            _once(job, source, target, _cut(whole, (max(1, block // (n * inner)), n, width)), advance)
            return
        for strip in _cut(whole, (1, n, width)):
            _twice(job, source, target, strip, max(1, block // width), buffer // width, advance)


def _cut(box: Box, most: Shape) -> Iterator[Box]:
    for steps in product(*(range(0, size, step) for size, step in zip(box.shape, most, strict=True))):
        corner = tuple(start + step for start, step in zip(box.corner, steps, strict=True))
        yield Box(corner, tuple(min(m, size - s) for m, size, s in zip(most, box.shape, steps, strict=True)))


def _once(job: Job, source: Stored, target: Stored, boxes: Iterable[Box], advance: Advance) -> None:
    own = [True] if job.name == "logsumexp" else []  # keepdims
    _stream(lambda x, y: apply(OPS[job.name], (x, 1, *job.options, *own), y), source, target, boxes, advance)


def _twice(
    job: Job, source: Stored, target: Stored, strip: Box, rows: int, mapped_rows: int, advance: Advance
) -> None:
    width, state = strip.shape[2], None
    scores = unwrap(np.empty((1, 0, width), source.dtype), 1, job.options)
    theta = wide_theta(scores.scale, scores.reciprocal, scores.work)
    for box in _cut(strip, (1, mapped_rows, width)):
        part = chunks.chunk_state(scores._replace(x=source.mapped(box)))
        state = part if state is None else merge(State(*np.concatenate([state, part], 2)), (1,), theta)
        advance(prod(box.shape))
    assert state is not None
    if job.name == "logsumexp":
        with np.errstate(all="ignore"):
            target.write(finish(state, theta).astype(job.dtype), strip.corner)
        return

    def normalise(x: Array, y: Array) -> None:
        chunks.normalise(scores._replace(x=x), state, job.name == "log_softmax", y)

    _stream(normalise, source, target, _cut(strip, (1, rows, width)), advance)


def _stream(
    compute: Callable[[Array, Array], Any],
    source: Stored,
    target: Stored,
    boxes: Iterable[Box],
    advance: Advance,
) -> None:
    """One block is written while the next is read and computed, in place if the types allow."""
    buffers: list[tuple[Array, Array]] = []
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(lambda: None)
        for turn, (corner, shape) in enumerate(boxes):
            result_shape = (shape[0], min(shape[1], target.shape[1]), shape[2])
            if turn == 0:  # the first block is the largest
                in_place = (shape, source.dtype) == (result_shape, target.dtype)
                rooms = [np.empty(prod(shape), source.dtype) for _ in range(2)]
                buffers = [(x, x if in_place else np.empty(prod(result_shape), target.dtype)) for x in rooms]
            x, y = buffers[turn % 2]
            x, y = x[: prod(shape)].reshape(shape), y[: prod(result_shape)].reshape(result_shape)
            source.read(x, corner)
            compute(x, y)
            written.result()
            written = writer.submit(target.write, y, corner)
            advance(x.size)
        written.result()


@contextmanager
def _progress(total: int) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Working", total=total)
        yield lambda entries: bar.advance(task, entries)
