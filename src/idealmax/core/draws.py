"""What sampling's formulas and kernels agree on, and the random numbers of a generator per slice."""

from __future__ import annotations

import os
import sys
from functools import cache
from math import prod
from typing import Any

import numpy as np

from idealmax.core.axes import Shape
from idealmax.core.scores import Array

NO_DRAW = -1
"""The index drawn from a slice that is NaN or wholly dead."""

TOP_P_SLACK = {"float32": 2.0**-16, "float64": 2.0**-30}
"""Entries reach top_p if they fall short by less than this share of the next one, which is then rounding."""

HIGH_BITS, LOW_BITS = 30, 23
"""Without float64, a uniform number is two neighbouring int32 *words* on the last axis, of this many bits."""

_SEQUENCES = (list, tuple, np.ndarray)


def as_words(uniforms: Array) -> Array:
    """Of a NumPy array."""
    whole = (uniforms * 2.0 ** (HIGH_BITS + LOW_BITS)).astype(np.int64)
    words = np.stack([whole >> LOW_BITS, whole & (2**LOW_BITS - 1)], axis=-1).astype(np.int32)
    return words.reshape((*uniforms.shape[:-1], 2 * uniforms.shape[-1]))


@cache
def unseeded() -> np.random.Generator:
    """Seeding from the system takes longer than most draws, so it is done once per process."""
    return np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=unseeded.cache_clear)


def _is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, np.random.Generator) or (
        torch is not None and isinstance(value, torch.Generator)
    )


def generators_in(rng: Any, slices: Shape) -> list[Any] | None:
    """A generator for each slice in C order, or None if `rng` holds none. A list of integers is one seed."""
    if not isinstance(rng, _SEQUENCES) or getattr(rng, "dtype", object) != object:  # noqa: E721
        return None
    shape: Shape = (len(rng),)
    if type(rng) is not list or (rng and type(rng[0]) is not np.random.Generator):
        nested = np.asarray(rng, object)
        rng, shape = nested.ravel().tolist(), nested.shape
    others = [item for item in rng if type(item) is not np.random.Generator and not _is_generator(item)]
    if rng and len(others) == len(rng):
        return None
    if others:
        raise TypeError(
            f"rng holds a {type(others[0]).__name__}; give each slice a numpy.random.Generator or a "
            "torch.Generator, such as numpy.random.default_rng(seed)"
        )
    if shape not in (slices, (prod(slices),)):
        raise ValueError(
            f"rng has {' × '.join(map(str, shape))} generators, but takes one per slice: "
            f"{prod(slices)}, for the shape {tuple(slices)}"
        )
    return rng


def uniforms_from(generators: list[Any], shape: Shape) -> Array:
    """Each generator gives the numbers that it would give a call on its slice alone."""
    if all(isinstance(generator, np.random.Generator) for generator in generators):
        uniforms = np.empty((len(generators), shape[-1]))
        for generator, row in zip(generators, uniforms, strict=True):
            generator.random(out=row)
        return uniforms.reshape(shape)
    torch = sys.modules["torch"]
    device = next(generator.device for generator in generators if isinstance(generator, torch.Generator))
    dtype = torch.float32 if device.type == "mps" else torch.float64
    rows = [
        torch.rand(shape[-1], generator=generator, dtype=dtype, device=generator.device)
        if isinstance(generator, torch.Generator)
        else torch.from_numpy(generator.random(shape[-1]))
        for generator in generators
    ]
    return torch.stack([row.to(device, dtype) for row in rows]).reshape(shape)
