"""Numbers as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def number(text: str, decimal: str = ".") -> float | None:
    """The value of `text`, or None if it is no number, or too large a one for float64."""
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        value = float(text.replace(decimal, ".").replace("−", "-"))
    except ValueError:
        return None
    return None if math.isinf(value) and "inf" not in text.lower() else value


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
