"""linear_cross_entropy and linear_log_prob: a model's output layer and its loss, without all the logits.

They are no ops themselves. `core/layer/` runs the losses' ops on one block of logits at a time.
"""

from __future__ import annotations

import sys
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from idealmax.core import arguments as checks
from idealmax.core.layer.call import NO_INDEX, Inputs, Outputs, Seeds, Settings
from idealmax.core.loading import load
from idealmax.core.op import LIKE_X, PER_SLICE, Gradient, Result
from idealmax.core.scores import Array, Scores, check_scale_value, given_scale, refuse_mask
from idealmax.ops.cross_entropy import CROSS_ENTROPY_Z_LOSS, cross_entropy
from idealmax.ops.entropy import entropy
from idealmax.ops.log_prob import log_prob


def linear_cross_entropy(
    h: Array,
    w: Array,
    target: Array,
    *,
    bias: Array | None = None,
    softcap: float | None = None,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    reduction: str = "mean",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    dtype: Any = None,
    block_size: int | None = None,
) -> Array:
    """`cross_entropy(h @ w.T + bias, target)`, with the logits of only a block of tokens in memory at a time.

    It takes NumPy, PyTorch and JAX arrays. Gradients reach `h`, `w` and `bias`. The other arguments, the
    edge rules and the bound are those of `cross_entropy`, on the logits as the matrix product rounds them.

    Args:
        h: The hidden states, of shape (..., width).
        w: The output layer's matrix, of shape (classes, width).
        target: A class index for each row of `h`.
        softcap: Turns each logit into `softcap·tanh(logit/softcap)` before θ applies. −inf stays dead.
        block_size: The most tokens in a block. By default a block takes about 100 MiB at most.

    >>> h, w = [[1.0, 0.0], [0.0, 3.0]], [[2.0, 1.0], [0.0, 1.0]]
    >>> print(f"{linear_cross_entropy(h, w, [0, -100]):.6f}")
    0.126928
    """
    settings = loss_settings(softcap, ignore_index, label_smoothing, z_loss, reduction, block_size)
    return run(Inputs(h, w, bias, target, theta, temperature, where, weight), settings, dtype).y


def linear_log_prob(
    h: Array,
    w: Array,
    index: int | Array,
    *,
    bias: Array | None = None,
    softcap: float | None = None,
    ignore_index: int | None = None,
    return_entropy: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    dtype: Any = None,
    block_size: int | None = None,
) -> Array:
    """`log_prob(h @ w.T + bias, index)`, in blocks as `linear_cross_entropy` is, with one index per token.

    With `return_entropy` it gives `(log_prob, entropy)`, and both carry gradients. An ignored token gets 0
    for both.

    >>> log_prob, entropy = linear_log_prob([[1.0, 0.0]], [[2.0, 1.0], [0.0, 1.0]], [0], return_entropy=True)
    >>> log_prob.round(4), entropy.round(4)
    (array([-0.1269]), array([0.3653]))
    """
    settings = log_prob_settings(softcap, ignore_index, bool(return_entropy), block_size)
    outputs = run(Inputs(h, w, bias, index, theta, temperature, where, None), settings, dtype)
    return (outputs.y, outputs.entropy) if return_entropy else outputs.y


def loss_settings(
    softcap: Any, ignore_index: Any, label_smoothing: Any, z_loss: Any, reduction: Any, block_size: Any
) -> Settings:
    """The loss's own check judges the values of `label_smoothing` and `z_loss`."""
    checks.check_choice("reduction", reduction, checks.REDUCTIONS)
    if softcap is not None and not 0 < (softcap := checks.real("softcap", softcap)) < inf:
        raise ValueError(f"softcap must be positive and finite, got {softcap}; pass None for no cap")
    if block_size is not None and (block_size := checks.integer("block_size", block_size)) < 1:
        raise ValueError(f"block_size, the most tokens in a block, must be at least 1, got {block_size}")
    numbers = checks.real("label_smoothing", label_smoothing), checks.real("z_loss", z_loss)
    return Settings(
        False, False, checks.integer("ignore_index", ignore_index), *numbers, reduction, softcap, block_size
    )


def log_prob_settings(softcap: Any, ignore_index: Any, return_entropy: bool, block_size: Any) -> Settings:
    ignore_index = NO_INDEX if ignore_index is None else ignore_index
    loss: list[Any] = list(loss_settings(softcap, ignore_index, 0, 0, "none", block_size))
    return Settings(True, return_entropy, *loss[2:])


def run(inputs: Inputs, settings: Settings, dtype: Any, seeds: Seeds | None = None) -> Outputs:
    """The results, or with `seeds` the gradients too."""
    name, scale = given_scale(inputs.theta, inputs.temperature)
    if isinstance(scale, Real):
        check_scale_value(name, scale := float(scale))
        inputs = Inputs(*[scale if field == name else inputs[at] for at, field in enumerate(Inputs._fields)])
    for at, value in enumerate(inputs):
        name = "index" if settings.log_prob and at == 3 else Inputs._fields[at]
        if value is None and at in (0, 1, 3):
            raise TypeError(f"{name} must be an array, not None")
        refuse_mask(name, value)
    if seeds is not None and seeds.dy is None:
        raise TypeError("dy must be a number or an array, not None")
    if any(
        hasattr(value, "placements") or getattr(value, "is_nested", False) for value in (inputs.h, inputs.w)
    ):
        if seeds is not None:
            raise TypeError("for a DTensor or a nested tensor, use backward() in place of idealmax.grad")
        return _through_logits(inputs, settings, dtype)
    return _adapter(inputs).run(inputs, settings, dtype, seeds)


def _through_logits(inputs: Inputs, settings: Settings, dtype: Any) -> Outputs:
    """For DTensors and jagged tensors, whose own product decides which logits a process holds."""
    h, w, bias, target, theta, temperature, where, weight = inputs
    x = sys.modules["torch"].nn.functional.linear(h, w)
    if (cap := settings.softcap) is not None:
        x, bias = x if bias is None else x + bias, None
        x = (cap * (x / cap).tanh()).masked_fill(x == -inf, -inf)
    options = {"theta": theta, "temperature": temperature, "where": where, "bias": bias, "dtype": dtype}
    if settings.log_prob:
        ignored = None if settings.ignore_index == NO_INDEX else settings.ignore_index
        y = log_prob(x, target, ignore_index=ignored, **options)
    else:
        loss = ("ignore_index", "label_smoothing", "z_loss", "reduction")
        y = cross_entropy(
            x, target, weight=weight, **{name: getattr(settings, name) for name in loss}, **options
        )
    return Outputs(y, entropy(x, **options) if settings.return_entropy else None, None, None, None)


def _adapter(inputs: Inputs) -> Any:
    """That of PyTorch or JAX if h, w or bias is theirs, since any of the three may be the one that learns."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and any(
        isinstance(value, torch.Tensor) for value in (inputs.h, inputs.w, inputs.bias)
    ):
        if not torch.compiler.is_dynamo_compiling():
            return load("idealmax.adapters.torch.layer")
        from idealmax.adapters.torch import layer  # the compiler cannot follow `load`

        return layer
    if jax is not None and any(isinstance(value, jax.Array) for value in (inputs.h, inputs.w, inputs.bias)):
        return load("idealmax.adapters.jax.layer")
    for name, value in (("h", inputs.h), ("w", inputs.w)):
        if not isinstance(value, np.ndarray | np.generic | list | tuple | float | int):
            raise TypeError(f"{name} is a {type(value).__name__}; it must be a NumPy, PyTorch or JAX array")
    return load("idealmax.adapters.layer")


class _GradientInPlace(Gradient):
    """`(dx, losses)` for class indices and no reduction. With the gradient first, `out` can put it over x.

    A GPU gives `dx` in x's own type, which is what the next matrix product takes.
    """

    public, takes_out = False, True

    def results(self, *own: Any) -> tuple[Result, ...]:
        return LIKE_X, PER_SLICE


def _gradient_first(scores: Scores, *own: Any) -> tuple[Array, Array]:
    losses, dx = CROSS_ENTROPY_Z_LOSS.gradient(scores, *own)
    return dx, losses


GRADIENT_IN_PLACE = _GradientInPlace(CROSS_ENTROPY_Z_LOSS, _gradient_first, suffix="_in_place")
