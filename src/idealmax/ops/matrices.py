"""The two arguments of a matrix product, checked and lined up as `matmul` would. They may be of any library
that `logmatmulexp` takes, and its autograd follows each step.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from idealmax.adapters.numpy import NUMPY
from idealmax.core import dtypes
from idealmax.core.axes import Shape
from idealmax.core.loading import load
from idealmax.core.numpy_types import UNROUNDED
from idealmax.core.scores import Array, refuse_mask
from idealmax.core.space import Space


def _library(name: str, value: Any) -> str:
    if type(value) in (ndarray, list, tuple, float, int):
        return "numpy"
    packages = [base.__module__.partition(".")[0] for base in value.__class__.__mro__]
    for package, library in (("torch", "torch"), ("jax", "jax"), ("jaxlib", "jax"), ("numpy", "numpy")):
        if package in packages:
            return library
    raise TypeError(f"{name} is a {type(value).__name__}; logmatmulexp takes NumPy, PyTorch and JAX arrays")


def adopted(name: str, value: Any, library: str, like: Array) -> Array:
    """As an array of real numbers in that library."""
    if (own := _library(name, value)) == "numpy":
        refuse_mask(name, value)
        dtypes.as_float(type_of(value := np.asarray(value)), name)
        if library == "torch":
            return load("idealmax.adapters.torch.tensors").adopt(value, like)
        return value if library == "numpy" else like.__array_namespace__().asarray(value)
    if own != library:
        raise TypeError(f"{name} is a {own} array, but the product is {library}'s; convert one")
    dtypes.as_float(type_of(value), name)
    return value


def type_of(array: Array) -> str:
    return type_name_of(array.dtype)


def type_name_of(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in dtypes.FLOATS:
        return dtype
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else NUMPY.type_name(dtype)


def alike(a: Any, b: Any) -> tuple[str, Array, Array]:
    """Their library, and both in it with one floating type: of two, the wider and at least float32."""
    if type(a) is type(b):  # the usual cases come first, since a small product takes about a microsecond
        if type(a) is ndarray and a.dtype is b.dtype and a.dtype in UNROUNDED:
            return "numpy", a, b
        if type(a).__module__ == "torch" and a.dtype is b.dtype and a.is_floating_point():
            return "torch", a, b
    library, like = (first, a) if (first := _library("a", a)) != "numpy" else (_library("b", b), b)
    a, b = adopted("a", a, library, like), adopted("b", b, library, like)
    names = dtypes.as_float(type_of(a)), dtypes.as_float(type_of(b))
    common = names[0] if names[0] == names[1] else dtypes.working_type(*names)
    a, b = (v if type_of(v) == common else Space(v, "float32").cast(v, common) for v in (a, b))
    return library, a, b


def as_matrices(a: Array, b: Array) -> tuple[Array, Array, Shape, Shape]:
    """Both as stacks of matrices with equally many axes; the stack's shape, and that of the result."""
    first, second = a.shape, b.shape
    if not first or not second or first[-1] != second[-2 if len(second) > 1 else 0]:
        raise ValueError(
            f"a has shape {tuple(first)} and b {tuple(second)}, which cannot be multiplied: "
            "a's last axis must be as long as b's second to last, or as b's only one"
        )
    if len(second) <= 2:  # all of a's rows meet the same matrix
        a = a if len(first) == 2 else a.reshape((prod(first[:-1]), first[-1]))
        return a, b if len(second) == 2 else b[:, None], (), (*first[:-1], *second[1:])
    if len(first) != len(second):
        a, b = a[(None,) * (len(second) - len(first))], b[(None,) * (len(first) - len(second))]
    if (batch := a.shape[:-2]) != b.shape[:-2] and (batch := stack_of(a, b)) != stack_of(b, a):
        raise ValueError(f"a has shape {tuple(first)} and b {tuple(second)}, whose stacks do not broadcast")
    return a, b, batch, (*batch, *first[-2:-1], second[-1])


def stretched(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    if type(array) is not ndarray:
        return (
            array.expand(shape)
            if hasattr(array, "expand")
            else array.__array_namespace__().broadcast_to(array, shape)
        )
    if array.ndim != len(shape) or not array.flags.c_contiguous or not array.size:
        return np.broadcast_to(array, shape)
    strides = [stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    return ndarray(shape, array.dtype, array, 0, strides)  # in a fifth of the time


def stack_of(a: Array, b: Array) -> Shape:
    return tuple([j if i == 1 else i for i, j in zip(a.shape[:-2], b.shape[:-2], strict=True)])
