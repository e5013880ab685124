"""Where the scores come from: the arguments, a table or a .npy file."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from idealmax.cli.layout import Layout
from idealmax.cli.numbers import number, numbers
from idealmax.cli.tables import Block, join, read_table
from idealmax.core.axes import reduced_axes


class Input(NamedTuple):
    """The scores, in blocks that each hold whole slices, and the axis, or None for all.

    Only a table that is taken along its rows comes in several blocks. A .npy file comes as a memory map.
    `layout` and `above` are those of a table.
    """

    blocks: Iterator[Block]
    ndim: int
    axis: int | None
    layout: Layout | None = None
    above: Sequence[str] = ()


def read_input(args: Namespace) -> Input:
    words = args.input
    if len(words) > 1 or (words and _is_meant_as_number(words[0])):
        return _from_array(np.array(numbers(words)), args)
    if words and words[0].lower().endswith(".npy"):
        return _from_array(_map(Path(words[0])), args)
    if not words and sys.stdin.isatty():
        raise ValueError(f"give numbers or a file, as in: idealmax {args.command} 1 2 3")
    above, layout, blocks = read_table(Path(words[0]) if words and words[0] != "-" else None, args)
    axis = _axis(args.axis, 2, default=0 if len(layout.columns) == 1 or layout.keys else -1)
    if layout.keys and axis != 0:
        raise ValueError("--by groups rows, so its slices run down the columns; leave out --axis")
    if axis != 1:
        blocks = iter([join(blocks)])
    return Input(blocks, 2, axis, layout, above)


def _from_array(x: NDArray[Any], args: Namespace) -> Input:
    for option, value in (("--columns", args.columns), ("--by", args.by)):
        if value is not None:
            raise ValueError(f"{option} picks from a CSV or TSV table, which the input is not")
    return Input(iter([Block(x, np.empty((0, 0), object))]), x.ndim, _axis(args.axis, x.ndim, default=-1))


def _axis(given: Any, ndim: int, default: int) -> int | None:
    axes = reduced_axes(default if given is None else None if given == "all" else given, ndim)
    return axes[0] if len(axes) == 1 else None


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
