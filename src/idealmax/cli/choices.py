"""The commands top-k and sample, which pick entries from each slice."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import idealmax
from idealmax.cli.inputs import read_input
from idealmax.cli.outputs import array_rows, check_fits_text, wants_npy, write_npy, write_rows
from idealmax.cli.tables import Table


def run(args: Namespace) -> None:
    npy = wants_npy(args.output)
    x, axis, table = read_input(args)
    if axis is None:
        x, axis, table = x.reshape(-1), 0, None
    if not npy:
        check_fits_text(x.ndim)
    scale = {"theta": args.theta, "temperature": args.temperature}
    if args.command == "top-k":
        values, indices = idealmax.top_k(np.moveaxis(x, axis, -1), args.k, log=args.log, **scale)
        fields = {"index": indices, "log_probability" if args.log else "probability": values}
    else:
        filters = {"top_k": args.top_k, "top_p": args.top_p, "min_p": args.min_p}
        fields = {"index": idealmax.sample(x, axis, size=args.size, rng=args.seed, **filters, **scale)}

    if npy:
        write_npy(fields["index"] if len(fields) == 1 else _records(fields), args)
    elif x.ndim == 1:
        write_rows(list(fields), zip(*(field.tolist() for field in fields.values()), strict=True), args)
    else:
        write_rows(["slice", *fields, *_label_names(table)], _labelled(fields, table, axis), args)


def _records(fields: dict[str, NDArray[Any]]) -> NDArray[Any]:
    return np.rec.fromarrays(list(fields.values()), dtype=[(name, a.dtype) for name, a in fields.items()])


def _label_names(table: Table | None) -> list[str]:
    if table is None:
        return []
    if table.header is None:
        return [f"column {c + 1}" for c in table.passed]
    return ["column", *(table.header[c] for c in table.passed)]


def _labelled(fields: dict[str, NDArray[Any]], table: Table | None, axis: int) -> Iterator[list[Any]]:
    """A row per pick. From a table, it ends with the name of the entry's column and the text in its row."""
    passed = table.passed if table else []
    for number, picks in enumerate(zip(*map(array_rows, fields.values()), strict=True)):
        for index, *values in zip(*picks, strict=True):
            cells = [number, index, *values]
            if table:
                row, column = (number, index) if axis == 1 else (index, number)
                cells += [table.header[table.columns[column]]] if table.header else []
                cells += [table.rows[row].cells[c] for c in passed]
            yield cells
