"""Find the header and the scores in a table. What could be read in two ways is refused, not guessed."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.cli.cells import Row, split
from idealmax.cli.numbers import is_number, may_be_grouped, number


class Table(NamedTuple):
    """`x` holds the `columns` of `rows` as numbers."""

    header: list[str] | None
    rows: list[Row]
    columns: list[int]
    x: NDArray[np.float64]

    @property
    def passed(self) -> list[int]:
        """The columns that hold no scores."""
        return sorted(set(range(len(self.rows[0].cells))) - set(self.columns))


def read_table(path: Path | None, args: Namespace) -> Table:
    """Read a file, or standard input for None."""
    name = path or "standard input"
    try:
        text = (path.read_bytes() if path else sys.stdin.buffer.read()).decode(args.encoding)
        return _table(*split(text, args.skip, args.delimiter), args)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not {error.encoding} text (byte {error.start}); "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _table(rows: list[Row], delimiter: str, args: Namespace) -> Table:
    first = rows[0].cells
    columns, named = _columns(args.columns, first, args.header)
    has_header = args.header if args.header is not None else named or _are_names([first[c] for c in columns])
    header, body = (first, rows[1:]) if has_header else (None, rows)
    if args.header is None:
        _check_first_row(rows, columns, has_header)
    if delimiter == "," and not (args.delimiter or has_header):
        _check_commas_part_cells(rows, columns)
    if not body:
        raise ValueError(f"there are no scores, only line {rows[0].line}, which starts {first[0][:40]!r}")
    decimal = args.decimal or _decimal_mark(body, columns, delimiter)
    x = np.empty((len(body), len(columns)))
    for i, row in enumerate(body):
        values = [number(row.cells[c], decimal) for c in columns]
        if None in values:
            raise ValueError(_no_number(row, columns[values.index(None)], header, columns, decimal, i == 0))
        x[i] = values
    return Table(header, body, columns, x)


def _are_names(cells: list[str]) -> bool:
    """A lone cell that starts like a number is more likely a mistyped score than a name."""
    mistyped = all(re.match(r"\s*[-+−$€£(]?[.,]?\d|\s*$", cell) for cell in cells)
    return not mistyped and not any(map(is_number, cells))


def _check_first_row(rows: list[Row], columns: list[int], has_header: bool) -> None:
    """Refuse a title that passes for a header, and numbered or dated columns that pass for scores."""
    line, cells = rows[0]
    if has_header and len(cells) > 1 and not "".join(cells[1:]).strip():
        raise ValueError(
            f"line {line} ({cells[0][:40]!r}) looks like a title; pass --skip {line}, or --header"
        )
    names = [cells[c].strip() for c in columns]
    if has_header or len(rows) < 2 or len(names) < 2 or not re.fullmatch(r"0|(19|20)\d\d", names[0]):
        return
    counts_up = names == [str(int(names[0]) + i) for i in range(len(names))]
    whole_below = all(row.cells[c].strip().isdecimal() for row in rows[1:] for c in columns)
    if counts_up and (len(columns) < len(cells) or not whole_below):
        raise ValueError(
            f"line {line} counts up from {names[0]}, as a header may; pass --header or --no-header"
        )


def _check_commas_part_cells(rows: list[Row], columns: list[int]) -> None:
    """No one writes a whole number as 05, so 1,05 is more likely one number than two."""
    for line, cells in rows:
        for column in columns:
            if column and re.fullmatch(r"0\d+", cells[column]) and cells[column - 1][-1:].isdecimal():
                raise ValueError(
                    f"line {line}: '{cells[column - 1]},{cells[column]}' may be one number; "
                    "pass --delimiter ';' for decimal commas, or --delimiter ',' if it is two"
                )


def _columns(wanted: str | None, first: list[str], header: bool | None) -> tuple[list[int], bool]:
    """The score columns in the table's order, and whether any was picked by name."""
    if wanted is None:
        return list(range(len(first))), False
    names = [cell.strip() for cell in first]
    picked: set[int] = set()
    named = False
    for item in [wanted] if wanted in names else map(str.strip, wanted.split(",")):
        span = re.fullmatch(r"(\d+)(-(\d*))?", item)
        if item in names and header is not False and (header or not span):
            if names.count(item) > 1:
                raise ValueError(
                    f"--columns: several columns are named {item!r}; give positions, such as 2-4"
                )
            picked.add(names.index(item))
            named = True
        elif span:
            start, stop = int(span[1]), int(span[3] or len(first)) if span[2] else int(span[1])
            if not 1 <= start <= stop <= len(first):
                raise ValueError(
                    f"--columns: {item} is not within 1-{len(first)}; if it is a name, pass --header too"
                )
            picked.update(range(start - 1, stop))
        else:
            raise ValueError(
                f"--columns: {item!r} is not among {names[:10]}; if those are a title, pass --skip 1"
            )
    return sorted(picked), named


def _decimal_mark(body: list[Row], columns: list[int], delimiter: str) -> str:
    """The mark of the first score that settles it. 1,234 does not, nor does 1.234 between semicolons."""
    doubtful = None
    for row in body:
        for column in columns:
            cell = row.cells[column]
            mark = "," if "," in cell else "." if "." in cell else None
            if mark and is_number(cell):
                if not may_be_grouped(cell):
                    return mark
                if mark == "," or delimiter == ";":
                    doubtful = doubtful or f"line {row.line}, column {column + 1}: in {cell!r} the {mark!r}"
    if doubtful:
        raise ValueError(
            f"{doubtful} may mark decimals or thousands; name the decimal mark with --decimal, "
            "or remove thousands separators"
        )
    return "."


def _no_number(
    row: Row, column: int, header: list[str] | None, columns: list[int], decimal: str, top: bool
) -> str:
    cell = row.cells[column]
    place = f"line {row.line}, column {column + 1}" + (f" ({header[column][:40]!r})" if header else "")
    if not cell.strip():
        return f"{place} is empty; write -inf to leave an entry out, or pick the scores with --columns"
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
