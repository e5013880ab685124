"""The commands softmax, log-softmax and logsumexp."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.api import core
from idealmax.arrays.ndarray import unwrap
from idealmax.cli.blocks import Job, transform_file
from idealmax.cli.inputs import read_input
from idealmax.cli.outputs import array_rows, check_fits_text, wants_npy, write_npy, write_rows
from idealmax.cli.replacing import replacing
from idealmax.cli.tables import Table
from idealmax.rules.axes import per_slice_shape
from idealmax.rules.scores import Options


def run(args: Namespace) -> None:
    npy = wants_npy(args.output)
    x, axis, table = read_input(args)
    name, options = args.command.replace("-", "_"), Options(args.theta, args.temperature)
    scores, reduces = unwrap(x, axis, options), name == "logsumexp"
    shape = per_slice_shape(x.shape, scores.axes) if reduces else x.shape
    if not npy:
        check_fits_text(len(shape))

    if isinstance(x, np.memmap) and x.size:
        _run_on_file(Job(name, options, shape, np.dtype(scores.result)), x, scores.axes, args)
        return
    y = np.asarray(getattr(core, name)(x, axis, theta=args.theta, temperature=args.temperature))
    if npy:
        write_npy(y, args)
    elif table is None:
        write_rows(None, array_rows(y), args)
    elif not reduces:
        write_rows(table.header, _in_place_of_scores(table, y), args)
    elif axis == 1:
        header = table.header and [*(table.header[c] for c in table.passed), "logsumexp"]
        passed = table.passed
        rows = (
            [*(row.cells[c] for c in passed), value]
            for row, value in zip(table.rows, y.tolist(), strict=True)
        )
        write_rows(header, rows, args)
    else:
        header = table.header and ([table.header[c] for c in table.columns] if axis == 0 else ["logsumexp"])
        write_rows(header, [y.ravel().tolist()], args)


def _run_on_file(job: Job, x: np.memmap[Any, Any], axes: tuple[int, ...], args: Namespace) -> None:
    if wants_npy(args.output):
        with replacing(args.output, args.input) as draft:
            transform_file(job, x, axes, draft)
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = Path(folder, "result.npy")
        transform_file(job, x, axes, result)
        write_rows(None, array_rows(np.load(result, mmap_mode="r")), args)


def _in_place_of_scores(table: Table, y: NDArray[Any]) -> Iterator[list[Any]]:
    for row, values in zip(table.rows, array_rows(y), strict=True):
        cells: list[Any] = row.cells.copy()
        for column, value in zip(table.columns, values, strict=True):
            cells[column] = value
        yield cells
