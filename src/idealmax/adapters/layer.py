"""The output layer on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from idealmax.adapters import numpy
from idealmax.adapters.numpy import NUMPY
from idealmax.core.axes import Shape
from idealmax.core.layer import blocks
from idealmax.core.layer.call import (
    NONE_WANTED,
    SCALES,
    Inputs,
    Outputs,
    Seeds,
    Settings,
    check_shapes,
    typed,
)
from idealmax.core.layer.products import Arrays, Products
from idealmax.core.numpy_types import name_of, named
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Array
from idealmax.core.space import quiet


class _Products(Products):
    library, functions = NUMPY, np
    apply: Any = staticmethod(numpy.apply)
    arange: Any = staticmethod(np.arange)

    def check(self, op: Op, shape: Shape, type_name: str, arguments: Arguments) -> None:
        numpy.decide(op, (np.broadcast_to(self.zeros((), type_name), shape), *arguments))

    def zeros(self, shape: Shape, type_name: str) -> Array:
        return np.zeros(shape, named(type_name))

    def from_bytes(self, memory: Array, type_name: str) -> Array:
        return memory.view(named(type_name))

    def add_at(self, total: Array, index: Arrays, terms: Array) -> Array:
        np.add.at(total, index, terms)
        return total


def _adopted(name: str, value: Any) -> Any:
    is_number = name in SCALES and isinstance(value, float)
    return value if value is None or is_number else numpy.eager(value)


@quiet
def run(inputs: Inputs, settings: Settings, dtype: Any, seeds: Seeds | None) -> Outputs:
    """The results, or with `seeds` the gradients too. Half types are widened, since BLAS lacks them."""
    inputs, products = Inputs._make(map(_adopted, Inputs._fields, inputs)), _Products()
    check_shapes(inputs, settings, name_of(inputs.target.dtype))
    dtype = None if dtype is None else NUMPY.type_name(dtype)
    settings = typed(settings, name_of(inputs.h.dtype), name_of(inputs.w.dtype), dtype)
    settings = settings._replace(product=settings.summed)
    seeds = seeds and Seeds._make(map(_adopted, Seeds._fields, seeds))
    blocks.check(products, inputs, settings, seeds)
    wanted = NONE_WANTED if seeds is None else (True, True, inputs.bias is not None)
    y, entropy, *gradients = blocks.evaluate(products, inputs, settings, wanted, seeds)
    results = (None if result is None else result[()] for result in (y, entropy))
    return Outputs(*results, *blocks.like_inputs(NUMPY, gradients, inputs))
