"""The two steps in which a gradient would lose a nearly certain entry's digits, arranged so that it does not.

They use only operations that PyTorch and JAX can differentiate. `add` gives each entry its slice's sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from idealmax.core.backend import LIKELY
from idealmax.core.scores import Array

Add = Callable[[Array], Array]


def centred(xp: Any, add: Add, values: Array, weights: Array) -> Array:
    """`values` less their mean under `weights`. They are first measured from the likely entry, if any."""
    total = add(weights)
    likely = weights > LIKELY * total
    values = xp.where(likely, 0.0, values - add(xp.where(likely, values, 0.0)))
    return values - add(weights * values) / xp.where(total == 0, 1.0, total)


def through_log(xp: Any, add: Add, g: Array, p: Array) -> Array:
    """`g − p·Σ g`: the gradient for the scores, where `g` is that for their log-probabilities."""
    likely, total = p > LIKELY, add(g)
    others_p, others_g = (add(xp.where(likely, 0.0, terms)) for terms in (p, g))
    return xp.where(likely, others_p * total - others_g, g - p * total)
