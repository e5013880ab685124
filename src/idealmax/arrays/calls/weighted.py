"""SciPy's logsumexp with weights."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.library import Library
from idealmax.rules.scores import Scores


def weighted_logsumexp(library: Library, scores: Scores, b: Any, keepdims: bool, return_sign: bool) -> Any:
    """`b` is a real array of x's library that broadcasts against x."""
    return library.backend(scores, b).weighted_logsumexp(scores, b, keepdims, return_sign)
