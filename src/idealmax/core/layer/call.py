"""What a call of the output layer consists of, and the checks that need only shapes and types."""

from __future__ import annotations

from typing import Any, NamedTuple

from idealmax.core import arguments as checks
from idealmax.core.axes import Shape, broadcasts_to
from idealmax.core.dtypes import INTEGERS, as_float, result_type, working_type
from idealmax.core.scores import Array

NO_INDEX = -(2**31)
"""Stands for `ignore_index=None`."""
SCALES = ("theta", "temperature")
"""The inputs that may stay Python numbers."""


class Inputs(NamedTuple):
    """The arguments that may be arrays. Gradients reach the first three."""

    h: Array
    w: Array
    bias: Array | None
    target: Array
    theta: Any
    temperature: Any
    where: Array | None
    weight: Array | None


class Seeds(NamedTuple):
    """The gradients for the results."""

    dy: Any
    d_entropy: Any = None


class Settings(NamedTuple):
    """The other arguments. In this order they are part of the PyTorch operator's schema."""

    log_prob: bool
    """Whether the result is the log-probability, which is minus the loss."""
    return_entropy: bool
    ignore_index: int
    label_smoothing: float
    z_loss: float
    reduction: str
    softcap: float | None
    block_size: int | None
    product: str = ""
    """The type in which h and w are multiplied. `typed` fills in this and the next."""
    result: str = ""

    @property
    def work(self) -> str:
        return working_type.__wrapped__(self.product, self.result)

    @property
    def summed(self) -> str:
        """The type in which gradients are summed."""
        return "float32" if self.product in ("float16", "bfloat16") else self.product

    @property
    def can_anticipate(self) -> bool:
        """Whether the forward pass can make the gradients, for the backward pass only to scale.

        In float16 they would underflow without the factor that loss scaling sends through the backward pass.
        """
        return self.reduction != "none" and self.product != "float16"


class Outputs(NamedTuple):
    """None stands for what was not asked for."""

    y: Array
    entropy: Array | None
    dh: Array | None
    dw: Array | None
    dbias: Array | None


Wanted = tuple[bool, ...]
"""Whether to make the gradient for each of h, w and bias."""
NONE_WANTED = (False, False, False)


def typed(settings: Settings, h: str, w: str, dtype: str | None) -> Settings:
    """With the types that follow from those of h and w. A compiler can trace this, so it uses no cache."""
    h, w = as_float(h, "h"), as_float(w, "w")
    product = h if h == w else working_type.__wrapped__(h, w)
    fields: list[Any] = list(settings)  # PyTorch 2.6's compiler cannot slice a named tuple
    fields[-2:] = product, result_type.__wrapped__(product, dtype)
    return Settings(*fields)


def check_shapes(inputs: Inputs, settings: Settings, target_type: str) -> None:
    h, w, name = tuple(inputs.h.shape), tuple(inputs.w.shape), "index" if settings.log_prob else "target"
    if len(w) != 2:
        raise ValueError(f"w has shape {w}, but must be a matrix with a row per class: (classes, width)")
    if not h or h[-1] != w[1]:
        mend = "; pass w.T" if h and h[-1] == w[0] else ""
        raise ValueError(
            f"h has shape {h} and w has {w}, but they must be (..., width) and (classes, width){mend}"
        )
    target = tuple(inputs.target.shape)
    if target_type not in INTEGERS and 0 not in target:  # an empty list counts as floats
        raise TypeError(f"{name} has type {target_type}; it must hold class indices, which are integers")
    if target or not settings.log_prob:
        checks.check_shape(name, target, h[:-1], "a class index for each row of h")
    for name, option in (("bias", inputs.bias), ("where", inputs.where)):
        if option is not None and not broadcasts_to.__wrapped__(tuple(option.shape), logits_shape(inputs)):
            raise ValueError(
                f"{name} has shape {tuple(option.shape)}, which does not broadcast to the logits' shape "
                f"{logits_shape(inputs)}"
            )


def logits_shape(inputs: Inputs) -> Shape:
    return (*inputs.h.shape[:-1], inputs.w.shape[0])


def no_gradient_for(name: str, mend: str) -> str:
    """The message for an argument that asks for a gradient and would get none."""
    advice = "; to learn a temperature, divide h and bias by it" if name != "weight" else ""
    return f"the output layer has gradients for h, w and bias, but not for {name}; pass {mend}{advice}"
