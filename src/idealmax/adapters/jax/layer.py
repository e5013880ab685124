"""The output layer on JAX arrays. Its blocks are a `lax.scan`, so that XLA holds only one at a time."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from idealmax.adapters import jax as adapter
from idealmax.adapters.jax.library import JAX, held
from idealmax.core.axes import Shape
from idealmax.core.layer import blocks
from idealmax.core.layer.call import (
    NONE_WANTED,
    SCALES,
    Inputs,
    Outputs,
    Seeds,
    Settings,
    Wanted,
    check_shapes,
    no_gradient_for,
    typed,
)
from idealmax.core.layer.products import Arrays, Products, Step, even_size
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Array


class _Products(Products):
    library, on_host = JAX, False
    apply: Any = staticmethod(adapter.apply)
    arange: Any = staticmethod(jnp.arange)

    def check(self, op: Op, shape: Shape, type_name: str, arguments: Arguments) -> None:
        def check(x: Array) -> None:
            adapter.decide(op, (x, *arguments))

        jax.eval_shape(check, jax.ShapeDtypeStruct(shape, held(type_name)))

    def call(self, name: str, *arguments: Array, out: Array | None = None) -> Array:
        return getattr(jnp, name)(*arguments)

    def zeros(self, shape: Shape, type_name: str) -> Array:
        return jnp.zeros(shape, held(type_name))

    def add_at(self, total: Array, index: Arrays, terms: Array) -> Array:
        return total.at[index].add(terms)

    def add_product(self, total: Array | None, a: Array, b: Array, type_name: str) -> Array:
        product = jnp.matmul(a, b, preferred_element_type=held(type_name))
        return product if total is None else total + product

    def scan(
        self, step: Step, sums: Arrays, tokens: Arrays, counted: Array, most: int
    ) -> tuple[Arrays, Arrays]:
        """The first block stands apart: it may be smaller than the others, and it begins the sums."""
        n = counted.shape[0]
        size = even_size(n, most)
        later = max(n - 1, 0) // size
        start = n - later * size
        sums, first = step(sums, jax.tree.map(lambda each: each[:start], tokens))
        if not later:
            return sums, first
        stacked = jax.tree.map(lambda each: each[start:].reshape(later, size, *each.shape[1:]), tokens)
        sums, others = jax.lax.scan(step, sums, stacked)
        return sums, jax.tree.map(
            lambda a, b: jnp.concatenate([a, b.reshape(n - start, *a.shape[1:])]), first, others
        )


class _Static(NamedTuple):
    """What is fixed at compile time. A θ that is a number is, since JAX might round it as an argument."""

    settings: Settings
    numbers: tuple[tuple[str, Any], ...]


def run(inputs: Inputs, settings: Settings, dtype: Any, seeds: Seeds | None) -> Outputs:
    """The results, or with `seeds` the gradients too."""
    numbers: dict[str, Any] = {n: v for n in SCALES if isinstance(v := getattr(inputs, n), float)}
    arrays = Inputs._make(map(_adopted, inputs._replace(**dict.fromkeys(numbers))))
    check_shapes(arrays, settings, arrays.target.dtype.name)
    dtype = None if dtype is None else JAX.type_name(dtype)
    settings = typed(settings, arrays.h.dtype.name, arrays.w.dtype.name, dtype)
    settings = settings._replace(product=held(settings.product).name, result=held(settings.result).name)
    seeds = seeds and Seeds._make(map(_adopted, seeds))
    blocks.check(_Products(), arrays._replace(**numbers), settings, seeds)
    static = _Static(settings, tuple(numbers.items()))
    if seeds is None:
        return Outputs(*_differentiable(static, arrays), None, None, None)
    y, entropy, *gradients = _evaluate(static, (True, True, arrays.bias is not None), arrays, seeds)
    return Outputs(y, entropy, *_like(gradients, arrays))


def _adopted(value: Any) -> Any:
    return value if value is None or isinstance(value, jax.Array) else JAX.adopt(value, None)[0]


def _like(gradients: Any, arrays: Inputs) -> list[Array | None]:
    return [
        dx if dx is None or not jnp.issubdtype(like.dtype, jnp.floating) else dx.astype(held(like.dtype.name))
        for dx, like in zip(gradients, arrays, strict=False)
    ]


@partial(jax.jit, static_argnums=(0, 1))
def _evaluate(static: _Static, wanted: Wanted, arrays: Inputs, seeds: Seeds | None = None) -> Outputs:
    inputs = arrays._replace(**dict(static.numbers))
    return blocks.evaluate(_Products(), inputs, static.settings, wanted, seeds)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(static: _Static, arrays: Inputs) -> tuple[Array, Array | None]:
    return _evaluate(static, NONE_WANTED, arrays)[:2]


def _forward(static: _Static, primals: Inputs) -> tuple[Any, Any]:
    """What is kept must be arrays, so an empty tuple in place of None marks each gradient that is wanted."""
    arrays = Inputs._make(None if primal is None else primal.value for primal in primals)
    moves = [primal is not None and primal.perturbed for primal in primals]
    for name, value, moving in list(zip(Inputs._fields, arrays, moves, strict=True))[3:]:
        if moving and jnp.issubdtype(value.dtype, jnp.floating):
            raise TypeError(no_gradient_for(name, f"jax.lax.stop_gradient({name})"))
    wanted = tuple(moves[:3])
    outputs = _evaluate(static, wanted if static.settings.can_anticipate else NONE_WANTED, arrays)
    return outputs[:2], (arrays, outputs[2:], [() if moving else None for moving in wanted])


def _backward(static: _Static, kept: Any, cotangents: Any) -> tuple[Inputs]:
    arrays, gradients, marks = kept
    dy, d_entropy = (None if isinstance(each, SymbolicZero) else each for each in cotangents)
    dy = jnp.zeros(cotangents[0].shape, cotangents[0].dtype) if dy is None else dy
    if static.settings.can_anticipate:
        gradients = jax.tree.map(lambda dx: dx * dy, gradients)
    else:
        static = static._replace(settings=static.settings._replace(return_entropy=False))
        gradients = _evaluate(
            static, tuple(mark is not None for mark in marks), arrays, Seeds(dy, d_entropy)
        )[2:]
    return (Inputs(*_like(gradients, arrays), *[None] * 5),)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
