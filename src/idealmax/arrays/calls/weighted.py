"""SciPy's logsumexp with weights."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import operands
from idealmax.arrays.library import Library
from idealmax.rules.scores import Scores


def weighted_logsumexp(library: Library, scores: Scores, b: Any, keepdims: bool, return_sign: bool) -> Any:
    b = operands.stretched(library, "b", operands.reals(library, scores, "b", b), scores.x.shape)
    return library.backend(scores, b).weighted_logsumexp(scores, b, keepdims, return_sign)
