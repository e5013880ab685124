"""Where the scores come from: the arguments, a table or a .npy file."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from idealmax.cli.numbers import number, numbers
from idealmax.cli.tables import Table, read_table
from idealmax.rules.axes import reduced_axes


class Input(NamedTuple):
    """The scores, which are a memory map if they come from a .npy file, and the axis, or None for all."""

    x: NDArray[Any]
    axis: int | None
    table: Table | None = None


def read_input(args: Namespace) -> Input:
    words, table = args.input, None
    x: NDArray[Any]
    if len(words) > 1 or (words and _is_meant_as_number(words[0])):
        x = np.array(numbers(words))
    elif words and words[0].lower().endswith(".npy"):
        x = _map(Path(words[0]))
    elif not words and sys.stdin.isatty():
        raise ValueError(f"give numbers or a file, as in: idealmax {args.command} 1 2 3")
    else:
        table = read_table(Path(words[0]) if words and words[0] != "-" else None, args)
        x = table.x
    if table is None and args.columns is not None:
        raise ValueError("--columns picks from a CSV or TSV table, which the input is not")
    axis = args.axis
    if axis is None:
        axis = 0 if table and len(table.columns) == 1 else -1
    axes = reduced_axes(None if axis == "all" else axis, x.ndim)
    return Input(x, axes[0] if len(axes) == 1 else None, table)


def _is_meant_as_number(word: str) -> bool:
    return number(word) is not None or ("," in word and not Path(word).exists())


def _map(path: Path) -> np.memmap[Any, Any]:
    """Mapping never unpickles."""
    try:
        return open_memmap(path, "r")
    except (ValueError, EOFError, OverflowError) as error:
        raise ValueError(
            f"{path} is not a complete .npy file of numbers ({error}); pickled arrays are never loaded"
        ) from None
