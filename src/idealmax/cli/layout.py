"""Find a table's header and score columns from its first rows. What could be read in two ways is refused."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from idealmax.cli.cells import Row
from idealmax.cli.numbers import is_number

# What R, pandas, SQL and spreadsheets write for a missing value, and what people type for one.
_MISSING = re.compile(r"[-–—?.]*|n/?a|n\.a\.|<na>|null|\\n|none|missing|#n/a|#.+[!?]", re.IGNORECASE)
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+−$€£(]?[.,]?\d")
_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?(id|idx|index)|unnamed: \d+)|.*[a-z]I[dD]")
TOTAL = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)
_WHOLE = re.compile(r"\s*[-+]?\d{1,30}\s*")


class Layout(NamedTuple):
    """The names, if there are any; the columns of scores; and the others, which pass through as text."""

    header: list[str] | None
    columns: list[int]
    passed: list[int]
    keys: Sequence[int] = ()
    """Those of the passed columns that `--by` names."""


def find_layout(rows: list[Row], delimiter: str, args: Namespace) -> Layout:
    line, first = rows[0]
    columns, named = _columns("--columns", args.columns, first, args.header)
    keys, keys_named = _columns("--by", args.by, first, args.header) if args.by is not None else ([], False)
    columns, named = [c for c in columns if c not in keys], named or keys_named
    if not columns:
        raise ValueError(f"--by {args.by} leaves no column of scores")
    has_header = args.header if args.header is not None else named or _are_names([first[c] for c in columns])
    header, body = (first, rows[1:]) if has_header else (None, rows)
    if not body:
        raise ValueError(f"there are no scores, only line {line}, which starts {first[0][:40]!r}")
    if args.header is None and has_header:
        _check_is_no_title(rows[0], picked=args.columns is not None)
    if args.header is None and not has_header:
        _check_is_no_header(rows, columns)
    if delimiter == "," and not (args.delimiter or has_header):
        _check_commas_part_cells(rows, columns)
    if args.columns is None:
        if header:  # pandas and R leave the names of their index columns empty
            named_from = min(c for c in (*columns, *keys) if header[c].strip())
            columns = [c for c in columns if c >= named_from] or columns
        _check_no_column_labels_rows(header, body, columns)
        if header and len(columns) > 2 and TOTAL.fullmatch(header[-1]):
            raise ValueError(
                f"line {line}: the last column ({header[-1]!r}) may sum the others; leave it out with "
                f"--columns {columns[0] + 1}-{len(header) - 1}, or score it with --columns {columns[0] + 1}-"
            )
    return Layout(header, columns, sorted(set(range(len(first))) - set(columns)), keys)


def _columns(
    option: str, wanted: str | None, first: list[str], header: bool | None
) -> tuple[list[int], bool]:
    """The columns that an option picks, in the table's order, and whether any was picked by name."""
    if wanted is None:
        return list(range(len(first))), False
    names = [cell.strip() for cell in first]
    picked: set[int] = set()
    named = False
    for item in [wanted] if wanted in names else map(str.strip, wanted.split(",")):
        span = re.fullmatch(r"(\d+)(-(\d*))?", item)
        if item in names and header is not False and (header or not span):
            if names.count(item) > 1:
                raise ValueError(f"{option}: several columns are named {item!r}; give positions, such as 2-4")
            picked.add(names.index(item))
            named = True
        elif span:
            start, stop = int(span[1]), int(span[3] or len(first)) if span[2] else int(span[1])
            if not 1 <= start <= stop <= len(first):
                raise ValueError(
                    f"{option}: {item} is not within 1-{len(first)}; if it is a name, pass --header too"
                )
            picked.update(range(start - 1, stop))
        else:
            raise ValueError(
                f"{option}: {item!r} is not among {names[:10]}; if those are a title, pass --skip 1"
            )
    return sorted(picked), named


def _are_names(cells: list[str]) -> bool:
    """A row in which every cell could be a missing or mistyped score is not taken for names."""
    texts = map(str.strip, cells)
    failed_scores = all(_MISSING.fullmatch(text) or _STARTS_LIKE_A_NUMBER.match(text) for text in texts)
    return not failed_scores and not any(map(is_number, cells))


def _check_is_no_title(row: Row, picked: bool) -> None:
    """One filled cell among several may be a title, unless it is likely to name the one column of scores."""
    line, cells = row
    filled = [cell for cell in cells if cell.strip()]
    names_scores = len(cells) == 1 or (not cells[0].strip() and (picked or len(cells) == 2))
    if len(filled) == 1 and not names_scores:
        raise ValueError(
            f"line {line} ({filled[0][:40]!r}) looks like a title; pass --skip {line}, or --header"
        )


def _check_is_no_header(rows: list[Row], columns: list[int]) -> None:
    """Refuse a first row that may be numbered or dated names. The rows below must differ from it in kind."""
    top, *below = ([row.cells[c] for c in columns] for row in rows)
    steps = _steps(top)
    if not below or steps is None:
        return
    usual_start = bool(re.fullmatch(r"0|(19|20)\d\d", top[0].strip()))  # pandas' default names, or years
    if len(top) == 1:
        doubtful = usual_start and all(_is_fraction(cell) for (cell,) in below)
    elif steps == {1} and _steps(below[0]) != {1}:
        doubtful = usual_start or len(columns) < len(rows[0].cells) or _has_fractions(rows, columns)
    else:
        even = steps == {1} or (len(top) > 2 and len(steps) == 1 and steps != {0})
        doubtful = even and _has_fractions(rows, columns)
    if doubtful:
        shown = ", ".join(cell.strip() for cell in top[:3]) + (", ..." if len(top) > 3 else "")
        raise ValueError(
            f"line {rows[0].line} ({shown}) may number the columns, as a header does, or hold scores; "
            "pass --header or --no-header"
        )


def _check_no_column_labels_rows(header: list[str] | None, body: list[Row], columns: list[int]) -> None:
    """Refuse to score, unasked, a column of whole numbers that may be an index or an identifier."""
    if len(columns) < 2:
        return
    for column in columns:
        name = header[column].strip() if header else ""
        by_name, is_first = _IDENTIFIER.fullmatch(name), column == columns[0]
        steps = _steps([row.cells[column] for row in body]) if by_name or is_first else None
        if steps is None:
            continue
        rises_beside_fractions = len(body) > 2 and min(steps) > 0 and _has_fractions(body, columns)
        if by_name or (header and steps == {1}) or rises_beside_fractions:
            place = f"line {body[0].line}, column {column + 1}" + (f" ({name[:40]!r})" if name else "")
            example = f", such as --columns {column + 2}-" if is_first else ""
            raise ValueError(
                f"{place} {'is named like an identifier' if by_name else 'counts up'}, so it may label the "
                f"rows; pick the scores with --columns{example}, or score it too with --columns "
                f"{columns[0] + 1}-"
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


def _steps(cells: list[str]) -> set[int] | None:
    """The differences between neighbours, or None unless all the cells are whole numbers."""
    if not all(map(_WHOLE.fullmatch, cells)):
        return None
    return {b - a for a, b in pairwise(map(int, cells))}


def _has_fractions(rows: list[Row], columns: list[int]) -> bool:
    return any(_is_fraction(row.cells[c]) for row in rows for c in columns)


def _is_fraction(cell: str) -> bool:
    return re.search(r"[.,]\d|\d[eE]-", cell) is not None
