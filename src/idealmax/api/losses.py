"""log_prob, cross_entropy, entropy and kl_divergence. The score options are those of `softmax`."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import losses, slices
from idealmax.arrays.dispatch import family
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Array, Options


def log_prob(
    x: Array,
    index: int | Array,
    axis: int = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`log_softmax` at one `index` per slice, with its bound. A dead entry gives −inf.

    `index` has x's shape without `axis`, or is one int. A negative or too large one is an `IndexError`.

    >>> log_prob([[0.0, 0.0], [2.0, 0.0]], [1, 0]).round(4)
    array([-0.6931, -0.1269])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(losses.log_prob, x, axis, options, index)


def cross_entropy(
    x: Array,
    target: Array,
    axis: int = -1,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The loss `−Σ weight·target·log_softmax(x)`, with PyTorch's meanings but the classes along `axis`.

    0·(−inf) counts as 0, and a dead target's loss is +inf.

    Args:
        target: Integers, one class index per slice; or floats of x's shape, the classes' probabilities.
        weight: One factor per class.
        ignore_index: A class index that adds nothing to the loss, even if its slice is NaN.
        label_smoothing: The share of the target that is spread evenly over the live entries.
        reduction: "none", "sum" or "mean". The mean divides by the summed weight of the class indices that
            count, or for probabilities by the number of slices. A mean over no targets is 0.

    >>> print(f"{cross_entropy([[2.0, 0.0], [1.0, 5.0]], [0, -100]):.6f}")
    0.126928
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(
        losses.cross_entropy, x, axis, options, target, weight, ignore_index, label_smoothing, reduction
    )


def entropy(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`−Σ p·log p` in nats, for the softmax `p` of each slice. Never negative; 0 for a dead slice.

    >>> print(f"{entropy([3e8, 3e8, 3e8]):.6f} {entropy([50.0, 0.0]):.6e}")
    1.098612 9.836624e-21
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.unary, x, axis, options, "entropy")


def kl_divergence(
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`Σ p·log(p/q)` in nats, where `p` is the softmax of `x` and `q` that of `y`.

    `y` broadcasts against `x`, and the options apply to both. The result is never negative. It is 0 if x's
    slice is dead, and otherwise +inf if an entry is dead only in `y`.

    >>> print(f"{kl_divergence([0.0, 0.0], [2.0, 0.0]):.6f}")
    0.433781
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(losses.kl_divergence, x, axis, options, y, dtype is None)
