"""A function whose way of computing is chosen when its program is lowered.

Only then is it known whether the kernels can serve: the program must be for one CPU device, and not be
exported. Until then the function is one primitive, which JAX's transformations treat as its portable form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from idealmax.adapters.jax.library import with_64_bits
from idealmax.core.loading import load
from idealmax.core.scores import Array

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class _Ways:
    """The primitive's parameter. Its functions take the arguments' leaves."""

    portable: Function
    fast: Function | None
    transposed: Function | None
    """Of the first `fixed` leaves and the cotangents. It gives the cotangents of the other leaves."""
    fixed: int
    results: Sequence[Any]
    """Their abstract values."""


@contextmanager
def usual_promotion() -> Iterator[None]:
    """JAX's strict modes are for the user's own code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def choose(portable: Function, fast: Function | None, arguments: Any) -> Any:
    """`portable(arguments)`, or `fast` where the kernels can run. Arguments and results are pytrees."""
    leaves, tree = jax.tree.flatten(arguments)
    return _bind(leaves, _on_leaves(portable, tree), fast and _on_leaves(fast, tree))


def linear(portable: Function, transposed: Function | None, fixed: Any, moving: Any) -> Any:
    """`portable(fixed, moving)`, which is linear in `moving`.

    Where the kernels can run, its transpose is `transposed(fixed, cotangents)`.
    """
    leaves, tree = jax.tree.flatten((fixed, moving))
    constants, fixed_tree = jax.tree.flatten(fixed)

    def on_leaves(*leaves: Array) -> list[Array]:
        assert transposed is not None
        return jax.tree.leaves(
            transposed(jax.tree.unflatten(fixed_tree, leaves[: len(constants)]), *leaves[len(constants) :])
        )

    function = _on_leaves(lambda both: portable(*both), tree)
    return _bind(leaves, function, None, transposed and on_leaves, len(constants))


def _on_leaves(function: Function, tree: Any) -> Function:
    return lambda *leaves: function(tree.unflatten(leaves))


def _bind(
    leaves: Sequence[Array],
    portable: Function,
    fast: Function | None,
    transposed: Function | None = None,
    fixed: int = 0,
) -> Any:
    with usual_promotion(), jax.disable_jit(False):
        jaxpr, shapes = jax.make_jaxpr(portable, return_shape=True)(*leaves)
    ways = _Ways(jaxpr_as_fun(jaxpr), fast, transposed, fixed, jaxpr.out_avals)
    return jax.tree.unflatten(jax.tree.structure(shapes), _choice.bind(*leaves, ways=ways))


def _evaluate(*leaves: Array, ways: _Ways) -> Any:
    """Under `jax.disable_jit`. Step by step, a formula makes NaNs that it never uses, which `debug_nans`
    reports.
    """
    with jax.disable_jit(False):
        return jax.jit(partial(_choice.bind, ways=ways))(*leaves)


def _differentiate(primals: Sequence[Array], tangents: Sequence[Any], ways: _Ways) -> Any:
    moving = {at: tangent for at, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    function = _with_others(ways, primals)
    _, changes = jax.jvp(function, ({at: primals[at] for at in moving},), (moving,))
    results = _choice.bind(*primals, ways=ways)
    return results, [
        ad.Zero(jax.typeof(y).to_tangent_aval()) if change.dtype == jax.dtypes.float0 else change
        for y, change in zip(results, changes, strict=True)
    ]


def _with_others(ways: _Ways, leaves: Sequence[Any]) -> Function:
    """The function of a few of the leaves, by their places."""
    return lambda some: ways.portable(*(some.get(at, leaf) for at, leaf in enumerate(leaves)))


def _transpose(cotangents: Any, *leaves: Any, ways: _Ways) -> Any:
    transposed, fixed = ways.transposed, ways.fixed
    wanted = {at: leaf.aval for at, leaf in enumerate(leaves) if ad.is_undefined_primal(leaf)}
    known = [None if at in wanted else leaf for at, leaf in enumerate(leaves)]

    def portable(arguments: Any) -> Any:
        known, cotangents = arguments
        zeros = {at: ad.instantiate_zeros(ad.Zero(aval)) for at, aval in wanted.items()}
        return jax.vjp(_with_others(ways, known), zeros)[1](cotangents)[0]

    def fast(arguments: Any) -> Any:
        assert transposed is not None
        known, cotangents = arguments
        found = transposed(*known[:fixed], *cotangents)
        return {at: found[at - fixed] for at in wanted}

    found = choose(portable, transposed and fast, (known, [*map(ad.instantiate_zeros, cotangents)]))
    return [found.get(at) for at in range(len(leaves))]


def _batch(axis: Any, leaves: Any, dims: Any, ways: _Ways) -> Any:
    if all(dim is None for dim in dims):
        return _choice.bind(*leaves, ways=ways), [None] * len(ways.results)
    dims, fast, transposed, fixed = list(dims), ways.fast, ways.transposed, ways.fixed
    if transposed:  # a cotangent for each sample needs an argument for each
        spread = jax.vmap(lambda _, moving: moving, (dims, dims[fixed:]))(list(leaves), list(leaves[fixed:]))
        leaves, dims[fixed:] = [*leaves[:fixed], *spread], [0] * len(spread)
        transposed = jax.vmap(transposed, (*dims[:fixed], *[0] * len(ways.results)))
    fast = fast and jax.vmap(fast, tuple(dims)) if axis.size else None
    results = _bind(leaves, jax.vmap(ways.portable, tuple(dims)), fast, transposed, fixed)
    return results, [0] * len(results)


def _is_on_one_device(context: Any) -> bool:
    """Or within a `shard_map`. XLA cannot partition a kernel's launch, and would gather its operands."""
    if hasattr(context, "manual_axes"):
        return set(context.manual_axes) == set(context.mesh.axis_names)
    return getattr(context, "num_devices", 1) == 1


def _lower(context: Any, *leaves: Any, ways: _Ways) -> Any:
    module, fast = context.module_context, ways.fast
    if (
        fast is None
        or tuple(module.platforms) != ("cpu",)
        or module.lowering_parameters.for_export
        or not _is_on_one_device(module.axis_context)
        or any(0 in aval.shape for aval in (*context.avals_in, *ways.results))
        or not load("idealmax.adapters.jax.launch").is_available()
    ):
        return mlir.lower_fun(ways.portable)(context, *leaves)

    def as_declared(*leaves: Array) -> list[Array]:
        results = zip(jax.tree.leaves(fast(*leaves)), ways.results, strict=True)
        return [y.astype(aval.dtype) for y, aval in results]

    with usual_promotion(), with_64_bits(True):  # kernels take θ in float64, and give int64 indices
        return mlir.lower_fun(as_declared)(context, *leaves)


_choice = Primitive("idealmax")
_choice.multiple_results = True
_choice.def_impl(_evaluate)
_choice.def_abstract_eval(lambda *_, ways: ways.results)
ad.primitive_jvps[_choice] = _differentiate
ad.primitive_transposes[_choice] = _transpose
batching.fancy_primitive_batchers[_choice] = _batch
mlir.register_lowering(_choice, _lower)
