"""Print an explanation or a report."""

import sys
from io import TextIOWrapper

from rich.console import Console

from idealmax.ideal.display import Tabular


def show(result: Tabular) -> None:
    """Fit a terminal's width. Anywhere else, keep each row on one line."""
    if sys.stdout.isatty():
        Console().print(result)
        return
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    print(result)
