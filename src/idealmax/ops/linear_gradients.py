"""The output layer's functions in `idealmax.grad`."""

from __future__ import annotations

from typing import Any

from idealmax.core.layer.call import Inputs, Seeds
from idealmax.core.scores import Array
from idealmax.ops.linear import log_prob_settings, loss_settings, run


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
    dy: float | Array = 1.0,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    dtype: Any = None,
    block_size: int | None = None,
) -> tuple[Array, Array, Array, Array | None]:
    """`(loss, dh, dw, dbias)`, from one pass over the logits. `dbias` is None without a bias.

    `dy` scales the gradients. With `reduction="none"` it may have a value per token.

    >>> loss, dh, dw, _ = linear_cross_entropy([[0.0, 2.0]], [[1.0, 0.0], [3.0, 0.0]], [0])
    >>> dh, dw[:, 1]
    (array([[1., 0.]]), array([-1.,  1.]))
    """
    settings = loss_settings(softcap, ignore_index, label_smoothing, z_loss, reduction, block_size)
    outputs = run(Inputs(h, w, bias, target, theta, temperature, where, weight), settings, dtype, Seeds(dy))
    return outputs.y, outputs.dh, outputs.dw, outputs.dbias


def linear_log_prob(
    dy: float | Array,
    h: Array,
    w: Array,
    index: int | Array,
    *,
    d_entropy: float | Array | None = None,
    bias: Array | None = None,
    softcap: float | None = None,
    ignore_index: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    dtype: Any = None,
    block_size: int | None = None,
) -> tuple[Array, Array, Array | None]:
    """`(dh, dw, dbias)`, given the gradients `dy` for the log-probabilities and `d_entropy` for the
    entropies.

    >>> linear_log_prob(1.0, [[0.0, 2.0]], [[1.0, 0.0], [3.0, 0.0]], [0])[0]
    array([[-1.,  0.]])
    """
    inputs = Inputs(h, w, bias, index, theta, temperature, where, None)
    outputs = run(
        inputs, log_prob_settings(softcap, ignore_index, False, block_size), dtype, Seeds(dy, d_entropy)
    )
    return outputs.dh, outputs.dw, outputs.dbias
