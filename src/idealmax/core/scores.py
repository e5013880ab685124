"""The score options: what turns `x` into the scores `θ·(x + bias)`, and how they are checked."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from idealmax.core.axes import Shape, broadcasts_to, per_slice_shape
from idealmax.core.dtypes import as_float

Array = Any
"""An array of any supported library."""


class Options(NamedTuple):
    """The score options and the result type, as the caller gave them."""

    theta: Any = None
    temperature: Any = None
    where: Any = None
    bias: Any = None
    dtype: Any = None


class Scores(NamedTuple):
    """A checked description of the slices to work on. Its arrays belong to one library.

    θ is `1/scale` if `reciprocal`, else `scale`, so that a temperature is never rounded by inverting it.
    `scale` is None for θ = 1, a Python float, or a float64 array with one value per slice.
    `scale`, `where` and `bias` broadcast against `x`. `work` and `result` are names of types.
    """

    x: Array
    axes: tuple[int, ...]
    scale: float | Array | None
    reciprocal: bool
    where: Array | None
    bias: Array | None
    work: str
    result: str
    masked: Array | None = None
    """A masked array's mask. It stays apart from `where`, since joining them would take a full-size array."""

    @property
    def kept(self) -> Array | None:
        """Which entries neither `where` nor the mask excludes."""
        if self.masked is None:
            return self.where
        return ~self.masked if self.where is None else ~self.masked & self.where


def mask_of(argument: Any) -> Array | None:
    """The mask of a masked array, if it hides any entry."""
    is_subclass = type(argument) is not np.ndarray and isinstance(argument, np.ndarray)
    return argument.mask if is_subclass and np.ma.is_masked(argument) else None


def refuse_mask(name: str, argument: Any) -> None:
    if type(argument) is not np.ndarray and mask_of(argument) is not None:
        raise ValueError(f"{name} has masked entries, which have no meaning there; use {name}.filled(value)")


def both(where: Any, unmasked: Any) -> Any:
    """The entries that `where` keeps and no mask hides. None stands for all."""
    return where if unmasked is None else unmasked if where is None else where & unmasked


def given_scale(theta: Any, temperature: Any) -> tuple[str, Any]:
    """The name and value of whichever applies."""
    if temperature is None:
        return "theta", theta
    if theta is not None:
        raise ValueError("theta and temperature were both given; temperature is 1/theta, so give one")
    return "temperature", temperature


def check_scale_value(name: str, lowest: float) -> None:
    """Check the values of `theta` or `temperature` by their minimum, which is NaN if any of them is."""
    if lowest != lowest:
        raise ValueError(f"{name} is NaN; it must be a real number or infinite")
    if lowest < 0 and name == "temperature":
        raise ValueError(f"temperature must not be negative, got {lowest}; for softmin use a negative theta")


def check_scale_array(name: str, dtype: str, shape: Shape, x_shape: Shape, axes: tuple[int, ...]) -> None:
    as_float(dtype, name)
    wanted = per_slice_shape(x_shape, axes, True)
    if not broadcasts_to(shape, wanted):
        raise ValueError(
            f"{name} has shape {shape}, but takes one value per slice and cannot vary along axis: "
            f"it must broadcast to {wanted}, or have shape {per_slice_shape(x_shape, axes)}"
        )


def check_where(dtype: str, shape: Shape, x_shape: Shape) -> None:
    if dtype != "bool":
        raise TypeError(f"where must be boolean, not {dtype}; pass an additive mask as bias")
    _check_broadcast("where", shape, x_shape)


def check_bias(dtype: str, shape: Shape, x_shape: Shape) -> None:
    as_float(dtype, "bias")
    _check_broadcast("bias", shape, x_shape)


def _check_broadcast(name: str, shape: Shape, x_shape: Shape) -> None:
    if not broadcasts_to(shape, x_shape):
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to x's shape {x_shape}")
