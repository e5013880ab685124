"""Results that show as tables, in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from io import StringIO
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table


class Tabular:
    """Gives a class that rich can draw its plain-text and notebook forms."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def __repr__(self) -> str:
        from rich.console import Console

        text = StringIO()
        Console(file=text, width=160, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[int]) -> Table:
    """A table of plain text, with the `numeric` columns flush right. A narrow cell folds, uncut."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    flush_right = set(numeric)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    result.show_header = any(header)
    for column, name in enumerate(header):
        result.add_column(Text(name), justify="right" if column in flush_right else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(Text, row))
    return result
