"""Kinds of input."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

KINDS = ("normal", "flat", "peaked", "offset", "sorted", "mostly -inf", "mostly underflowing")


def logits(kind, shape, dtype="float32", axis=-1, seed=0):
    """A C-contiguous array whose slices along `axis` are of one of the `KINDS`."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)
    x *= {"flat": 0.01, "mostly underflowing": 1000}.get(kind, 3)
    slices = np.moveaxis(x, axis, -1)
    if kind == "peaked":  # like a language model's: a few tokens hold most of the probability
        winners = rng.integers(shape[axis], size=(*slices.shape[:-1], min(8, 1 + shape[axis] // 10)))
        lifted = 3 * np.sqrt(2 * np.log(shape[axis])) + rng.uniform(0, 5, winners.shape)
        np.put_along_axis(slices, winners, lifted, -1)
        x -= 80
    elif kind == "offset":
        x += 2000
    elif kind == "sorted":
        x.sort(axis)
    elif kind == "mostly -inf":
        np.copyto(slices[..., 1:], -np.inf, where=rng.random(slices[..., 1:].shape, np.float32) < 0.9)
    return x.astype(dtype, copy=False)
