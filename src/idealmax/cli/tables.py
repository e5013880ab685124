"""Read a table as blocks of scores, each with the text that stands beside them."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.cli.cells import Batch, Row, split
from idealmax.cli.layout import TOTAL, Layout, find_layout
from idealmax.cli.lines import read_lines
from idealmax.cli.numbers import is_number, may_be_grouped, number, parse_numbers


class Block(NamedTuple):
    """Neighbouring rows: their scores, and the strings in their other columns."""

    x: NDArray[Any]
    text: NDArray[np.object_]


class Table(NamedTuple):
    """`above` holds the lines before the table. The file is read as `blocks` is, which works once."""

    above: list[str]
    layout: Layout
    blocks: Iterator[Block]


def read_table(path: Path | None, args: Namespace) -> Table:
    """Start on a file, or on standard input for None."""
    with _errors_naming(path):
        above, delimiter, batches = split(read_lines(path, args.encoding), args.skip, args.delimiter)
        first = next(batches)
        layout = find_layout(first.rows, delimiter, args)
    batches = chain([first], batches)
    if not (layout.passed or args.drop_empty_rows):
        batches = _without_gaps(batches, first.rows[0])

    def blocks() -> Iterator[Block]:
        with _errors_naming(path):
            yield from _blocks(batches, layout, delimiter, args.decimal)

    return Table(above, layout, blocks())


def join(blocks: Iterator[Block]) -> Block:
    """The whole table, for slices that run down it. A row of totals would change each of their results."""
    x, text = map(np.concatenate, zip(*blocks, strict=True))
    label = next(filter(TOTAL.fullmatch, text[-1]), None)
    with np.errstate(all="ignore"):
        # The tolerance allows for totals that were rounded. A mere word "total" among tokens is no sum.
        if label and len(x) > 2 and np.allclose(x[:-1].sum(0), x[-1], rtol=0.01):
            raise ValueError(
                f"the last row ({label!r}) is the sum of the rows above; remove it, or rename it to score it"
            )
    return Block(x, text)


@contextmanager
def _errors_naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path or 'standard input'}: {error}") from None


def _without_gaps(batches: Iterator[Batch], top: Row) -> Iterator[Batch]:
    """Refuse an empty row that may stand for missing scores.

    With no text beside them, rows are known only by their place, and dropping one moves all later ones.
    A blank line is such a row only in a table of one column, where it is how an empty cell is saved.
    """
    width, gap = len(top.cells), None
    for batch in batches:
        for row in batch.empty:
            if width == 1 and row.cells == [""]:  # written as "", so it is a value even at either end
                raise ValueError(_empty_row(gap or row))
            if gap is None and row.line > top.line and (width == 1 or len(row.cells) >= width):
                gap = row
        if gap and batch.rows and batch.rows[-1].line > gap.line:
            raise ValueError(_empty_row(gap))
        yield batch


def _empty_row(row: Row) -> str:
    return (
        f"line {row.line} is empty, and may be a row of missing scores; "
        "write -inf or nan there to keep its place, or pass --drop-empty-rows"
    )


def _blocks(batches: Iterator[Batch], layout: Layout, delimiter: str, decimal: str | None) -> Iterator[Block]:
    for count, (rows, _) in enumerate(batches):
        if count == 0 and layout.header:
            rows = rows[1:]
        if not rows:
            continue
        cells = np.array([row.cells for row in rows], object)
        for column in layout.keys:
            if not all(map(str.strip, cells[:, column])):
                row = next(row for row in rows if not row.cells[column].strip())
                place = _place(row, column, layout.header)
                raise ValueError(f"{place} is empty, so the row is in no group; give every row its key")
        decimal = decimal or _decimal_mark(rows, layout.columns, delimiter)
        values = parse_numbers(cells[:, layout.columns].ravel().tolist(), decimal or ".")
        if values is None:
            row, column = next(
                (row, c)
                for row in rows
                for c in layout.columns
                if number(row.cells[c], decimal or ".") is None
            )
            raise ValueError(_no_number(row, column, layout, decimal, count == 0 and row is rows[0]))
        yield Block(np.array(values).reshape(len(rows), -1), cells[:, layout.passed])


def _decimal_mark(rows: list[Row], columns: list[int], delimiter: str) -> str | None:
    """The mark of the first score that settles it, or None if no score has a mark.

    1,234 does not settle it, nor does 1.234 between semicolons.
    """
    doubtful = usual = None
    for row in rows:
        for column in columns:
            cell = row.cells[column]
            mark = "," if "," in cell else "." if "." in cell else None
            if mark and is_number(cell):
                if not may_be_grouped(cell):
                    return mark
                if mark == "," or delimiter == ";":
                    doubtful = doubtful or f"line {row.line}, column {column + 1}: in {cell!r} the {mark!r}"
                usual = "."
    if doubtful:
        raise ValueError(
            f"{doubtful} may mark decimals or thousands; name the decimal mark with --decimal, "
            "or remove thousands separators"
        )
    return usual


def _place(row: Row, column: int, header: list[str] | None) -> str:
    return f"line {row.line}, column {column + 1}" + (f" ({header[column][:40]!r})" if header else "")


def _no_number(row: Row, column: int, layout: Layout, decimal: str | None, top: bool) -> str:
    """The message for a cell. `top` says that it is in the first row of scores."""
    cell, (header, columns, *_) = row.cells[column], layout
    place = _place(row, column, header)
    if not cell.strip():
        mend = "write -inf to leave an entry out, or pick the scores with --columns"
        if top and not header:
            mend += ", or pass --header if this line holds names"
        return f"{place} is empty; {mend}"
    if is_number(cell):
        mend = f"other scores have {decimal!r} as their decimal mark"
    elif re.fullmatch(r"[-+]?[\d.,]+[eE]\+?\d+", cell.strip()):
        mend = "float64 ends at 1.8e308, so write inf"
    elif re.fullmatch(r"\s*[-+]?\d+([., '\xa0\u202f]\d+)+\s*", cell):
        mend = "remove thousands separators, or check --delimiter and --columns"
    elif top and header and not any(is_number(row.cells[c]) for c in columns):
        mend = f"if this line is the header, pass --skip {row.line - 1}; else pick the scores with --columns"
    elif top and not header:
        mend = "mend the cell, pick the scores with --columns, or pass --header if this line holds names"
    else:
        mend = "mend the cell, or pick the scores with --columns"
    return f"{place}: {cell[:60]!r} is not a number; {mend}"
