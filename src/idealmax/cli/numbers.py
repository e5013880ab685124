"""Numbers as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def parse_numbers(cells: Sequence[str], decimal: str = ".") -> list[float] | None:
    """The values of `cells`, or None if any is no number, or too large a one for float64."""
    # As one string, they are checked and respelled far faster than cell by cell. No number holds a NUL.
    text = "\0".join(cells)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        values = list(map(float, text.replace(decimal, ".").replace("−", "-").split("\0")))
    except ValueError:
        return None
    overflowed = sum(map(math.isinf, values)) > text.lower().count("inf")
    return None if overflowed or len(values) != len(cells) else values


def number(text: str, decimal: str = ".") -> float | None:
    values = parse_numbers([text], decimal)
    return values[0] if values else None


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return number(text, "," if "," in text else ".") is not None


def may_be_grouped(text: str) -> bool:
    """Whether the one mark in `text` could part thousands, as in 1,234."""
    return _GROUPED.fullmatch(text.strip()) is not None


def numbers(words: Sequence[str]) -> list[float]:
    """The values of the command's arguments."""
    values = []
    for word in words:
        value = number(word)
        if value is None:
            mend = (
                "part numbers by spaces and use decimal points" if "," in word else "give numbers or one file"
            )
            raise ValueError(f"{word.strip()!r} is not a number that float64 holds; {mend}")
        values.append(value)
    return values
