"""The commands top-k and sample, which pick entries from each slice."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import idealmax
from idealmax.cli.inputs import read_input
from idealmax.cli.layout import Layout
from idealmax.cli.outputs import Output, array_rows, check_fits_text, open_output, write_npy, write_rows
from idealmax.cli.tables import Block


class Picks(NamedTuple):
    """A block's indices, and for top-k their values, with the picks on the last axis; and its text."""

    fields: list[NDArray[Any]]
    text: NDArray[np.object_]


def run(args: Namespace) -> None:
    with open_output(args) as output:
        _choose(args, output)


def _choose(args: Namespace, output: Output) -> None:
    blocks, ndim, axis, layout, above = read_input(args)
    if axis is None:
        blocks, ndim, axis = (block._replace(x=block.x.reshape(-1)) for block in blocks), 1, 0
    if not output.npy:
        check_fits_text(ndim)
    names = ["index"]
    if args.command == "top-k":
        names.append("log_probability" if args.log else "probability")
    results = _picks(blocks, axis, args)
    if output.npy:
        write_npy((_as_array(names, fields) for fields, _ in results), output.npy)
    elif ndim == 1:
        fields, _ = next(results)
        write_rows(names, zip(*(field.tolist() for field in fields), strict=True), output, above)
    else:
        write_rows(["slice", *names, *_label_names(layout)], _labelled(results, layout, axis), output, above)


def _picks(blocks: Iterable[Block], axis: int, args: Namespace) -> Iterator[Picks]:
    scale = {"theta": args.theta, "temperature": args.temperature}
    if args.command == "top-k":
        for x, text in blocks:
            values, indices = idealmax.top_k(np.moveaxis(x, axis, -1), args.k, log=args.log, **scale)
            yield Picks([indices, values], text)
        return
    filters = {"top_k": args.top_k, "top_p": args.top_p, "min_p": args.min_p}
    rng = np.random.default_rng(args.seed)  # shared by the blocks, or each would repeat the same draws
    done = 0
    for x, text in blocks:
        try:
            indices = idealmax.sample(x, axis, size=args.size, rng=rng, **filters, **scale)
        except ValueError as error:
            raise ValueError(_renumbered(str(error), done)) from None
        yield Picks([indices], text)
        done += len(text)


def _renumbered(message: str, done: int) -> str:
    """The library names a slice by its place in the block, which comes after `done` rows of the table."""
    return re.sub(r"(?<=x\[)\d+", lambda place: str(done + int(place[0])), message)


def _as_array(names: list[str], fields: list[NDArray[Any]]) -> NDArray[Any]:
    if len(fields) == 1:
        return fields[0]
    return np.rec.fromarrays(fields, dtype=[(name, a.dtype) for name, a in zip(names, fields, strict=True)])


def _label_names(layout: Layout | None) -> list[str]:
    if layout is None:
        return []
    if layout.header is None:
        return [f"column {c + 1}" for c in layout.passed]
    return ["column", *(layout.header[c] for c in layout.passed)]


def _labelled(results: Iterable[Picks], layout: Layout | None, axis: int) -> Iterator[list[Any]]:
    """A row per pick. From a table, it ends with the name of the entry's column and the text in its row."""
    slices = count()
    for fields, text in results:
        for in_block, picks in enumerate(zip(*map(array_rows, fields), strict=True)):
            number = next(slices)
            for index, *values in zip(*picks, strict=True):
                cells = [number, index, *values]
                if layout:
                    row, column = (in_block, index) if axis == 1 else (index, in_block)
                    cells += [layout.header[layout.columns[column]]] if layout.header else []
                    cells += text[row].tolist()
                yield cells
