"""The commands softmax, log-softmax and logsumexp."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.adapters.numpy import unwrap
from idealmax.cli.blocks import Job, transform_file
from idealmax.cli.inputs import read_input
from idealmax.cli.layout import Layout
from idealmax.cli.outputs import Output, array_rows, check_fits_text, open_output, write_npy, write_rows
from idealmax.cli.tables import Block
from idealmax.core.axes import per_slice_shape
from idealmax.core.scores import Options
from idealmax.ops import segments
from idealmax.ops import softmax as core


def run(args: Namespace) -> None:
    with open_output(args) as output:
        _transform(args, output)


def _transform(args: Namespace, output: Output) -> None:
    blocks, _, axis, layout, above = read_input(args)
    name, options = args.command.replace("-", "_"), Options(args.theta, args.temperature)
    if layout is None:
        _transform_array(name, next(blocks).x, axis, options, output)
        return
    if layout.keys:
        results: Iterable[Block] = [_in_groups(name, next(blocks), layout, options)]
    else:
        results = (Block(_compute(name, x, axis, options), text) for x, text in blocks)
    if output.npy:
        write_npy((y for y, _ in results), output.npy)
        return
    header, columns, passed, keys = layout
    if name == "logsumexp" and keys:  # a row for each group, with no text but its keys
        kept = sorted((*columns, *keys))
        header = header and [header[c] for c in kept]
        layout = Layout(header, *([kept.index(c) for c in group] for group in (columns, keys)))
    elif name == "logsumexp" and axis != 1:
        header = header and ([header[c] for c in columns] if axis == 0 else ["logsumexp"])
        write_rows(header, (y.ravel().tolist() for y, _ in results), output, above)
        return
    elif name == "logsumexp":  # one column after the text takes the place of all the scores
        header = header and [*(header[c] for c in passed), "logsumexp"]
        layout = Layout(header, [len(passed)], list(range(len(passed))))
    write_rows(header, (row for y, text in results for row in _among_text(y, text, layout)), output, above)


def _in_groups(name: str, table: Block, layout: Layout, options: Options) -> Block:
    """The groups are numbered as they first occur. Spaces around a key do not count."""
    cells = (map(str.strip, table.text[:, layout.passed.index(c)]) for c in layout.keys)
    groups: dict[tuple[str, ...], int] = {}
    ids = np.array([groups.setdefault(key, len(groups)) for key in zip(*cells, strict=True)])
    function = getattr(segments, f"segment_{name}")
    y = function(table.x, ids, theta=options.theta, temperature=options.temperature)
    return Block(y, np.array(list(groups), object) if name == "logsumexp" else table.text)


def _compute(name: str, x: NDArray[Any], axis: int | None, options: Options) -> NDArray[Any]:
    return np.asarray(getattr(core, name)(x, axis, theta=options.theta, temperature=options.temperature))


def _among_text(y: NDArray[Any], text: NDArray[np.object_], layout: Layout) -> list[list[Any]]:
    cells = np.empty((len(y), len(layout.columns) + len(layout.passed)), object)
    cells[:, layout.columns], cells[:, layout.passed] = y.reshape(len(y), -1), text
    return cells.tolist()


def _transform_array(name: str, x: NDArray[Any], axis: int | None, options: Options, output: Output) -> None:
    scores = unwrap(x, axis, options)
    shape = per_slice_shape(x.shape, scores.axes) if name == "logsumexp" else x.shape
    if not output.npy:
        check_fits_text(len(shape))
    if isinstance(x, np.memmap) and x.size:
        _transform_mapped(Job(name, options, shape, np.dtype(scores.result)), x, scores.axes, output)
    elif output.npy:
        write_npy([_compute(name, x, axis, options)], output.npy)
    else:
        write_rows(None, array_rows(_compute(name, x, axis, options)), output)


def _transform_mapped(job: Job, x: np.memmap[Any, Any], axes: tuple[int, ...], output: Output) -> None:
    if output.npy:
        transform_file(job, x, axes, output.npy)
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = Path(folder, "result.npy")
        transform_file(job, x, axes, result)
        write_rows(None, array_rows(np.load(result, mmap_mode="r")), output)
