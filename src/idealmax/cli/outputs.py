"""Where results go: a table on a terminal, CSV in a pipe, or a file."""

from __future__ import annotations

import csv
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from idealmax.cli.numbers import is_number
from idealmax.cli.replacing import replacing

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_MOST_ROWS, _MOST_COLUMNS = 200, 12  # beyond these, a drawn table is slow and no easier to read
_BATCH = 1 << 16


def wants_npy(output: Path | None) -> bool:
    """Whether the output is a .npy file. An unknown ending is refused, so ask before the work starts."""
    if output is not None and output.suffix.lower() not in (".npy", *_DELIMITERS):
        raise ValueError(f"-o {output}: the name must end in .npy, .csv or .tsv")
    return output is not None and output.suffix.lower() == ".npy"


def write_npy(y: NDArray[Any], args: Namespace) -> None:
    with replacing(args.output, args.input) as draft, draft.open("wb") as file:
        np.save(file, y, allow_pickle=False)


def check_fits_text(ndim: int) -> None:
    if ndim > 2:
        raise ValueError(f"the result has {ndim} dimensions, and text holds two; write it with -o FILE.npy")


def array_rows(y: NDArray[Any]) -> Iterator[list[Any]]:
    """The rows of a matrix. A vector is a column."""
    matrix = y if y.ndim == 2 else y.reshape(-1, 1)
    height = max(1, _BATCH // max(1, matrix.shape[1]))
    for start in range(0, len(matrix), height):
        yield from matrix[start : start + height].tolist()


def write_rows(header: Sequence[str] | None, rows: Iterable[Sequence[Any]], args: Namespace) -> None:
    """Write rows of text and numbers. Only a terminal's table rounds them."""
    rows = iter(rows)
    if args.output is not None:
        with (
            replacing(args.output, args.input) as draft,
            draft.open("w", encoding="utf-8", newline="") as file,
        ):
            _write_csv(file, header, rows, _DELIMITERS[args.output.suffix.lower()], args.verbatim)
        return
    if sys.stdout.isatty():
        head = list(islice(rows, _MOST_ROWS + 1))
        if 0 < len(head) <= _MOST_ROWS and len(head[0]) <= _MOST_COLUMNS:
            _draw(header, head)
            return
        rows = chain(head, rows)
    elif isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    _write_csv(sys.stdout, header, rows, ",", args.verbatim)


def _write_csv(
    file: TextIO, header: Sequence[str] | None, rows: Iterable[Sequence[Any]], delimiter: str, verbatim: bool
) -> None:
    rows = chain([header] if header else [], rows)
    if not verbatim:
        rows = ([_as_text(cell) if type(cell) is str else cell for cell in row] for row in rows)
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    text = cell.strip()
    return f"'{cell}" if len(text) > 1 and text[0] in "=+-@" and not is_number(text) else cell


def _draw(header: Sequence[str] | None, rows: list[Sequence[Any]]) -> None:
    from rich.console import Console

    from idealmax.ideal.display import table

    def shown(cell: Any) -> str:
        return f"{cell:.10g}" if not isinstance(cell, str) else cell if cell.isprintable() else repr(cell)

    numeric = [column for column, cell in enumerate(rows[0]) if not isinstance(cell, str)]
    names = [shown(name) for name in header or [""] * len(rows[0])]
    Console().print(table(names, ([shown(cell) for cell in row] for row in rows), numeric))
