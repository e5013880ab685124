"""Split delimited text into a rectangle of cells."""

from __future__ import annotations

import csv
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import islice
from typing import NamedTuple

from idealmax.cli.numbers import is_number

_DELIMITERS = "\t;|,"  # the comma comes last, since it may be a decimal mark beside any of the others
_SAMPLE = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


def split(text: str, skip: int, delimiter: str | None) -> tuple[list[Row], str]:
    """The rows, without blank ones, a title above a header, or empty last columns; and their delimiter."""
    csv.field_size_limit(min(sys.maxsize, 2**31 - 1))
    lines = StringIO(text, newline="").readlines()[skip:]
    delimiter = delimiter or _find_delimiter(lines)
    rows = list(_rows(lines, delimiter, skip, strict=True))
    if not rows:
        raise ValueError("there are no scores: the table is empty")
    rows = _without_title(rows)
    width = max(map(_filled_width, rows))
    for row in rows:
        if len(row.cells) < width:
            raise ValueError(_uneven(rows, width))
        del row.cells[width:]
    return rows, delimiter


def _rows(lines: Sequence[str], delimiter: str, skipped: int = 0, strict: bool = False) -> Iterator[Row]:
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; check its quotation marks") from None


def _find_delimiter(lines: Sequence[str]) -> str:
    """The first delimiter that splits most rows. `csv.Sniffer` takes decimal commas for delimiters."""
    samples = {d: list(islice(_rows(lines, d), _SAMPLE)) for d in _DELIMITERS}
    splitting = [d for d, rows in samples.items() if 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows)]
    for delimiter in splitting:
        if any(is_number(cell) for row in samples[delimiter] for cell in row.cells):
            return delimiter
    if splitting:
        return splitting[0]
    words = samples[","][-1].cells[0].split()
    return " " if len(words) > 1 and all(map(is_number, words)) else ","


def _filled_width(row: Row) -> int:
    width = len(row.cells)
    while not row.cells[width - 1].strip():
        width -= 1
    return width


def _without_title(rows: list[Row]) -> list[Row]:
    """Lone cells of text are a title only above a row of names. Elsewhere they may be data."""
    for start, row in enumerate(rows):
        if any(map(is_number, row.cells)):
            break
        if _filled_width(row) > 1:
            return rows[start:]
    return rows


def _uneven(rows: list[Row], width: int) -> str:
    usual = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    odd = next(row for row in rows if len(row.cells) != usual)
    other = next(row for row in rows if len(row.cells) == usual)
    mend = "every row needs the same number"
    if odd.line < other.line:
        mend = f"if the table starts on line {other.line}, pass --skip {other.line - 1}"
    if width == 2:
        mend += "; for one column with decimal commas, pass --delimiter ';'"
    cells = "1 cell" if len(odd.cells) == 1 else f"{len(odd.cells)} cells"
    return f"line {odd.line} ({odd.cells[0][:40]!r}) has {cells}, but line {other.line} has {usual}; {mend}"
