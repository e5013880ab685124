"""The output layer on JAX arrays. Its blocks are a `lax.scan`, so that XLA holds only one at a time."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.lax import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from idealmax.adapters import jax as adapter
from idealmax.adapters.jax.choice import usual_promotion
from idealmax.adapters.jax.compiled import Compiled
from idealmax.adapters.jax.library import JAX, auto_axes, held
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
from idealmax.core.layer.products import PART_ENTRIES, Arrays, Products, Step, even_size
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Array


class _Products(Products):
    library, on_host = Compiled(), False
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
        """In parts, since XLA's CPU compiler would hold the whole product beside the sum."""
        product = partial(jnp.matmul, preferred_element_type=held(type_name))
        size = max(PART_ENTRIES // max(b.shape[1], 1), 1)
        if total is None:
            return product(a, b)
        if len(a) <= 4 * size or jax.default_backend() != "cpu":
            return total + product(a, b)

        def add(total: Array, first: Any, size: int) -> Array:
            part, columns = (
                dynamic_slice_in_dim(total, first, size),
                dynamic_slice_in_dim(a.T, first, size, 1),
            )
            return dynamic_update_slice_in_dim(total, part + product(columns.T, b), first, 0)

        parts, rest = divmod(len(a), size)
        total = jax.lax.fori_loop(0, parts, lambda part, total: add(total, part * size, size), total)
        return add(total, parts * size, rest)

    def scan(
        self, step: Step, sums: Arrays, tokens: Arrays, counted: Array, most: int
    ) -> tuple[Arrays, Arrays]:
        """The last block is filled up with tokens that do not count."""
        n = len(counted)
        if n <= most:
            return step(sums, tokens)
        size = even_size(n, most)
        count = -(-n // size)

        def stacked(each: Array) -> Array:
            padding = [(0, count * size - n)] + [(0, 0)] * (each.ndim - 1)
            return jnp.pad(each, padding).reshape(count, size, *each.shape[1:])

        tokens = jax.tree.map(stacked, tokens)
        shapes = jax.eval_shape(lambda: step(sums, jax.tree.map(lambda each: each[0], tokens))[0])
        zeros = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), shapes)
        sums, results = jax.lax.scan(step, _varying_like(tokens, zeros), tokens)
        return sums, jax.tree.map(lambda each: each.reshape(count * size, *each.shape[2:])[:n], results)


def _varying_like(models: Any, arrays: Any) -> Any:
    """Within a `shard_map`, mark arrays as differing from device to device wherever one of `models` does."""

    def axes(array: Array) -> frozenset[Any]:
        aval = jax.typeof(array)
        return (
            aval.manual_axis_type.varying
            if hasattr(aval, "manual_axis_type")
            else getattr(aval, "vma", frozenset())
        )

    def marked(array: Array) -> Array:
        if not (missing := tuple(wanted - axes(array))):
            return array
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return getattr(jax.lax, "pvary")(array, missing)  # noqa: B009 (its earlier name)

    wanted = frozenset[Any]().union(*map(axes, jax.tree.leaves(models)))
    return jax.tree.map(marked, arrays)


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
    with usual_promotion():
        blocks.check(_Products(), arrays._replace(**numbers), settings, seeds)
    static = _Static(settings, tuple(numbers.items()))
    arrays = _varying_like(arrays, arrays)  # so that JAX sums a replicated w's gradient over the devices
    if seeds is None:
        return Outputs(*_differentiable(static, arrays), None, None, None)
    y, entropy, *gradients = _evaluate(static, (True, True, arrays.bias is not None), arrays, seeds)
    return Outputs(y, entropy, *_like(gradients, arrays))


def _adopted(value: Any) -> Any:
    return value if value is None or isinstance(value, jax.Array) else JAX.adopt(value, None)[0]


def _like(gradients: Any, arrays: Arrays) -> list[Array | None]:
    return [
        dx if dx is None or not jnp.issubdtype(like.dtype, jnp.floating) else dx.astype(held(like.dtype.name))
        for dx, like in zip(gradients, arrays, strict=False)
    ]


@partial(jax.jit, static_argnums=(0, 1))
def _evaluate(static: _Static, wanted: Wanted, arrays: Inputs, seeds: Seeds | None = None) -> Outputs:
    """Under explicit sharding, XLA may shard the blocks as it likes. The results follow the arguments."""
    settings = static.settings

    def evaluate(arrays: Inputs, seeds: Seeds | None) -> Outputs:
        with usual_promotion():
            return blocks.evaluate(
                _Products(), arrays._replace(**dict(static.numbers)), settings, wanted, seeds
            )

    shardings = [None if array is None else jax.typeof(array).sharding for array in arrays[:3]]
    mesh = max((each.mesh for each in shardings if each is not None), key=lambda mesh: len(mesh.axis_names))
    if AxisType.Explicit not in mesh.axis_types:
        return evaluate(arrays, seeds)
    tokens = P(*jax.typeof(arrays.h).sharding.spec[: arrays.h.ndim - 1])
    specs = [tokens if settings.reduction == "none" else P(), tokens if settings.return_entropy else None]
    specs += [
        each.spec if each and is_wanted else None for each, is_wanted in zip(shardings, wanted, strict=True)
    ]
    results = Outputs._make(None if spec is None else NamedSharding(mesh, spec) for spec in specs)
    return auto_axes(evaluate, out_sharding=results)(arrays, seeds)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(static: _Static, arrays: Inputs) -> tuple[Array, Array | None]:
    return _evaluate(static, NONE_WANTED, arrays)[:2]


def _forward(static: _Static, primals: Inputs) -> tuple[Any, Any]:
    """What is kept must be arrays, so an empty tuple in place of None marks each gradient that is wanted."""
    arrays: Any = Inputs._make(None if primal is None else primal.value for primal in primals)
    moves = [primal is not None and primal.perturbed for primal in primals]
    for name, value, moving in list(zip(Inputs._fields, arrays, moves, strict=True))[3:]:
        if moving and jnp.issubdtype(jnp.result_type(value), jnp.floating):
            raise TypeError(no_gradient_for(name, f"jax.lax.stop_gradient({name})"))
    wanted = tuple(moves[:3])
    outputs = _evaluate(static, wanted if static.settings.can_anticipate else NONE_WANTED, arrays)
    return outputs[:2], (arrays, outputs[2:], [() if moving else None for moving in wanted])


def _backward(static: _Static, kept: Any, cotangents: Any) -> tuple[Inputs]:
    arrays, gradients, marks = kept
    dy, d_entropy = (None if isinstance(each, SymbolicZero) else each for each in cotangents)
    dy = jnp.zeros(cotangents[0].shape, cotangents[0].dtype) if dy is None else dy
    if static.settings.can_anticipate:
        gradients = jax.tree.map(lambda dx: dx * dy.astype(dx.dtype), gradients)
    else:
        static = static._replace(settings=static.settings._replace(return_entropy=False))
        gradients = _evaluate(
            static, tuple(mark is not None for mark in marks), arrays, Seeds(dy, d_entropy)
        )[2:]
    return (Inputs(*_like(gradients, arrays), *[None] * 5),)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
