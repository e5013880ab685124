"""Where results go: a table on a terminal, CSV in a pipe, or a file."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import NDArray

from idealmax.cli.cells import DELIMITER_LINE
from idealmax.cli.numbers import is_number
from idealmax.cli.replacing import replacing

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_MOST_ROWS, _MOST_COLUMNS = 200, 12  # beyond these, a drawn table is slow and no easier to read
_BATCH = 1 << 16
_SIGNED_WORDS = re.compile(r"[-+@]+[\w\s.,-]*")  # no bracket, bar or quote: it can call or open nothing


class Output(NamedTuple):
    """`draft` is the file to write, or None for standard output. `ending` is that of its final name."""

    draft: Path | None
    ending: str
    replaces_input: bool
    verbatim: bool

    @property
    def npy(self) -> Path | None:
        """The file to write, if it is a .npy file."""
        return self.draft if self.ending == ".npy" else None


@contextmanager
def open_output(args: Namespace) -> Iterator[Output]:
    """A file takes its name when the block ends.

    Windows cannot replace a file that is open or mapped, and the target may be the input. So read the input
    in a function that is called inside the block, and whose arrays are gone when it returns.
    """
    if args.output is None:
        yield Output(None, ".csv", False, args.verbatim)
        return
    ending = args.output.suffix.lower()
    if ending not in (".npy", *_DELIMITERS):
        raise ValueError(f"-o {args.output}: the name must end in .npy, .csv or .tsv")
    replaces_input = _is_input(args.output, args.input)
    with replacing(args.output, sync=replaces_input) as draft:
        yield Output(draft, ending, replaces_input, args.verbatim)


def _is_input(target: Path, words: list[str]) -> bool:
    try:
        source = os.fstat(sys.stdin.fileno()) if words in ([], ["-"]) else os.stat(words[0])
        return os.path.samestat(source, target.stat())
    except OSError:
        return False


def write_npy(blocks: Iterable[NDArray[Any]], path: Path) -> None:
    """Write one array, or several that follow each other along the first axis."""
    blocks = iter(blocks)
    first = next(blocks)
    header = {"descr": dtype_to_descr(first.dtype), "fortran_order": False, "shape": first.shape}
    with path.open("wb") as file:
        write_array_header_1_0(file, header)
        file.write(first.tobytes())
        shape = first.shape
        for y in blocks:
            file.write(y.tobytes())
            shape = (shape[0] + len(y), *shape[1:])
        # NumPy pads the header so that the first axis can grow without moving the data.
        file.seek(0)
        write_array_header_1_0(file, header | {"shape": shape})


def check_fits_text(ndim: int) -> None:
    if ndim > 2:
        raise ValueError(f"the result has {ndim} dimensions, and text holds two; write it with -o FILE.npy")


def array_rows(y: NDArray[Any]) -> Iterator[list[Any]]:
    """The rows of a matrix. A vector is a column."""
    matrix = y if y.ndim == 2 else y.reshape(-1, 1)
    height = max(1, _BATCH // max(1, matrix.shape[1]))
    for start in range(0, len(matrix), height):
        yield from matrix[start : start + height].tolist()


def write_rows(
    header: Sequence[str] | None, rows: Iterable[Sequence[Any]], output: Output, above: Sequence[str] = ()
) -> None:
    """Write rows of text and numbers. Only a terminal's table rounds them.

    `above` holds the input's lines before its table, which are kept if they would otherwise be lost.
    """
    rows = iter(rows)
    # The rows are computed on demand. An error in the first ones comes before anything is printed.
    head = list(islice(rows, 1))
    if output.draft is not None:
        with output.draft.open("w", encoding="utf-8", newline="") as file:
            new_delimiter = f"sep={_DELIMITERS[output.ending]}"
            for line in above if output.replaces_input else ():
                print(DELIMITER_LINE.sub(new_delimiter, line.rstrip("\r\n")), file=file)
            _write_csv(file, header, chain(head, rows), output)
        return
    if sys.stdout.isatty():
        if head and len(head[0]) <= _MOST_COLUMNS:
            head += islice(rows, _MOST_ROWS)
            if len(head) <= _MOST_ROWS:
                _draw(header, head)
                return
    elif isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    _write_csv(sys.stdout, header, chain(head, rows), output)


def _write_csv(
    file: TextIO, header: Sequence[str] | None, rows: Iterable[Sequence[Any]], output: Output
) -> None:
    """`csv.writer` would search every number for characters to quote, which is slower than printing it."""
    delimiter = _DELIMITERS[output.ending]
    needs_quotes = re.compile(f'[{delimiter}"\r\n]').search

    def text(cell: str) -> str:
        if _needs_apostrophe(cell, output):
            cell = f"'{cell}"
        return '"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell

    for row in chain([header] if header else [], rows):
        file.write(delimiter.join([text(cell) if type(cell) is str else str(cell) for cell in row]) + "\n")


def _needs_apostrophe(cell: str, output: Output) -> bool:
    """Whether to put ' before the cell, which keeps a spreadsheet from running it as a formula.

    When the input is replaced, no other copy of its text is left, so words such as -ing stay as they were.
    """
    text = cell.strip()
    if output.verbatim or len(text) < 2 or text[0] not in "=+-@" or is_number(text):
        return False
    return not (output.replaces_input and _SIGNED_WORDS.fullmatch(text))


def _draw(header: Sequence[str] | None, rows: list[Sequence[Any]]) -> None:
    from rich.console import Console

    from idealmax.ideal.display import table

    def shown(cell: Any) -> str:
        return f"{cell:.10g}" if not isinstance(cell, str) else cell if cell.isprintable() else repr(cell)

    numeric = [column for column, cell in enumerate(rows[0]) if not isinstance(cell, str)]
    names = [shown(name) for name in header or [""] * len(rows[0])]
    Console().print(table(names, ([shown(cell) for cell in row] for row in rows), numeric))
