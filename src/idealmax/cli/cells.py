"""Split lines of delimited text into rows of cells, a batch at a time."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from idealmax.cli.numbers import is_number

BATCH_SIZE = 2 << 20  # in characters; as Python objects, a batch takes some tens of MiB
DELIMITER_LINE = re.compile("^sep=(.)$")  # a first line that tells Excel the delimiter
_CELL_SIZE = 16  # added for each cell, since a short one costs far more memory than its characters
_FIRST_ROWS = 4  # a header and three rows, from which the table's form can be judged however long they are
_DELIMITERS = "\t;|,"  # the comma comes last, since it may be a decimal mark beside any of the others
_SAMPLE = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


class Batch(NamedTuple):
    """Neighbouring rows: those that hold something, all of one width, and those that hold nothing."""

    rows: list[Row]
    empty: list[Row]


def split(lines: Iterator[str], skip: int, delimiter: str | None) -> tuple[list[str], str, Iterator[Batch]]:
    """The lines above the table (skipped, or a title), the delimiter, and one batch or more."""
    csv.field_size_limit(2**31 - 1)
    skipped = list(islice(lines, skip))
    head = _head(lines)
    if head and (declared := DELIMITER_LINE.fullmatch(head[0].rstrip("\r\n"))):
        delimiter = delimiter or declared[1]
        skipped.append(head.pop(0))
    delimiter = delimiter or _find_delimiter(head)
    start = _title_length(head, delimiter)
    rows = _rows(chain(head[start:], lines), delimiter, len(skipped) + start, strict=True)
    return skipped + head[:start], delimiter, _batches(rows)


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if size >= BATCH_SIZE and len(head) >= _FIRST_ROWS:
            break
    return head


def _rows(lines: Iterable[str], delimiter: str, above: int = 0, strict: bool = False) -> Iterator[Row]:
    if delimiter == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=strict)
    line = above + 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; check its quotation marks") from None


def _sample(head: list[str], delimiter: str) -> Iterator[Row]:
    return islice(filter(_filled_width, _rows(head, delimiter)), _SAMPLE)


def _find_delimiter(head: list[str]) -> str:
    """The first delimiter that splits most rows. `csv.Sniffer` takes decimal commas for delimiters."""
    samples = {d: list(_sample(head, d)) for d in _DELIMITERS}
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
    while width and not row.cells[width - 1].strip():
        width -= 1
    return width


def _title_length(head: list[str], delimiter: str) -> int:
    """Lone cells of text are a title only above a row of names. Elsewhere they may be data."""
    for row in _sample(head, delimiter):
        if any(map(is_number, row.cells)):
            break
        if _filled_width(row) > 1:
            return row.line - 1
    return 0


def _batches(rows: Iterator[Row]) -> Iterator[Batch]:
    """The first batch sets the width, which leaves out the empty last columns that spreadsheets save."""
    batch = _take(rows, _FIRST_ROWS)
    if not batch.rows:
        raise ValueError("there are no scores: the table is empty")
    width = max(map(_filled_width, batch.rows))
    if any(len(row.cells) < width for row in batch.rows):
        raise ValueError(_uneven(batch.rows, width))
    while batch.rows or batch.empty:
        for row in batch.rows:
            if len(row.cells) != width:
                _trim(row, width)
        yield batch
        batch = _take(rows, 1)


def _take(rows: Iterator[Row], at_least: int) -> Batch:
    batch, size = Batch([], []), 0
    for row in rows:
        text = "".join(row.cells)
        (batch.rows if text.strip() else batch.empty).append(row)
        size += len(text) + _CELL_SIZE * len(row.cells)
        if size >= BATCH_SIZE and len(batch.rows) >= at_least:
            break
    return batch


def _trim(row: Row, width: int) -> None:
    if len(row.cells) < width or _filled_width(row) > width:
        mend = "every row needs the same number"
        if len(row.cells) > width:
            mend += ", and a last column that starts empty needs a header that names it"
        raise ValueError(f"{_cell_count(row)}, but the rows above have {width}; {mend}")
    del row.cells[width:]


def _uneven(rows: list[Row], width: int) -> str:
    usual = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    odd = next(row for row in rows if len(row.cells) != usual)
    other = next(row for row in rows if len(row.cells) == usual)
    mend = "every row needs the same number"
    if odd.line < other.line:
        mend = f"if the table starts on line {other.line}, pass --skip {other.line - 1}"
    if width == 2:
        mend += "; for one column with decimal commas, pass --delimiter ';'"
    return f"{_cell_count(odd)}, but line {other.line} has {usual}; {mend}"


def _cell_count(row: Row) -> str:
    cells = "1 cell" if len(row.cells) == 1 else f"{len(row.cells)} cells"
    return f"line {row.line} ({row.cells[0][:40]!r}) has {cells}"
