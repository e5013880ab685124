"""Read the lines of a table from a file or from standard input."""

from __future__ import annotations

import gzip
import sys
import zlib
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import IO

# Read as text, these would fail with a message about the encoding, which is not their fault.
_OTHER_FORMATS = {
    "a Parquet file": (".parquet", ".pq"),
    "an Arrow file": (".arrow", ".feather"),
    "a spreadsheet's own file": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"),
    "an HDF5 file": (".h5", ".hdf5"),
    "a NetCDF file": (".nc",),
    "a MATLAB file": (".mat",),
    "a file of tensors": (".pt", ".pth", ".safetensors"),
    "a pickle": (".pkl", ".pickle"),
    "a NumPy archive": (".npz", ".npy.gz"),
    "an archive": (".zip", ".7z", ".tar", ".tgz", ".tar.gz"),
    "compressed, but not by gzip": (".bz2", ".xz", ".zst"),
}


def read_lines(path: Path | None, encoding: str) -> Iterator[str]:
    """The lines with their endings; of standard input for None. The file is closed after its last line."""
    count = 0
    with _open(path, encoding) as file:
        try:
            for count, line in enumerate(file, 1):
                yield line if count > 1 else line.removeprefix("\ufeff")  # a byte-order mark
        except UnicodeDecodeError as error:
            # Text is decoded in chunks, so the fault may lie some lines after the last one read.
            count += len(error.object[: error.start + 1].splitlines())
            raise ValueError(
                f"line {count} is not {error.encoding} text; if this is a text file, "
                "name its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"line {count + 1} cannot be read: {error}") from None


def _open(path: Path | None, encoding: str) -> IO[str]:
    if path is None:
        return TextIOWrapper(sys.stdin.buffer, encoding, newline="")
    name = path.name.lower()
    for description, endings in _OTHER_FORMATS.items():
        if name.endswith(endings):
            raise ValueError(
                f"this is {description}, which the command does not read; "
                "give the scores as .csv, .tsv, .csv.gz or .npy"
            )
    return (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding=encoding, newline="")
