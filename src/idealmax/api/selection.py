"""top_k and sample. The score options are those of `softmax`."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import selection
from idealmax.arrays.dispatch import family
from idealmax.rules.scores import Array, Options


def top_k(
    x: Array,
    k: int,
    axis: int = -1,
    *,
    log: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> selection.TopK:
    """The `k` largest probabilities of each slice's softmax, or their logs, as the pair `(values, indices)`.

    Both have `k` along `axis`. Entries rank by score, so probabilities that round to 0 keep their order.
    Among ties the lowest index comes first, and dead entries come last. The values have `softmax`'s bound.

    >>> values, indices = top_k([4.0, 1.0, 4.0, 5.0], 2)
    >>> values.round(3), indices
    (array([0.57, 0.21]), array([3, 0]))
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(selection.top_k, x, axis, options, k, log)


def sample(
    x: Array,
    axis: int = -1,
    *,
    size: int | None = None,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    rng: Any = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
) -> Array:
    """Indices drawn from the softmax of each slice, with 53 random bits per draw.

    The filters apply in the order below, each to what the last one left, and may be given per slice. Ties at
    a cut keep the lowest index. Temperature 0 takes the lowest index of the maximum. A dead entry is never
    drawn; a slice that is NaN or wholly dead is a `ValueError`.

    Args:
        size: Draw this many per slice, with replacement, on a new last axis. None draws one.
        top_k: Keep this many of the most probable entries.
        top_p: Keep the fewest entries whose probability reaches this, and at least one.
        min_p: Keep the entries that have at least this share of the largest probability.
        rng: Whatever `numpy.random.default_rng` takes.

    >>> sample([1.0, 3.0, 2.9, -1.0], size=8, top_k=2, rng=0)
    array([2, 1, 1, 1, 2, 2, 2, 2])
    """
    options = Options(theta, temperature, where, bias)
    return family(selection.sample, x, axis, options, size, top_k, top_p, min_p, rng)
