"""A function whose way of computing is chosen when its program is lowered.

Only then is it known whether the kernels can serve: the program must be for one CPU device, and not be
exported. Until then the function is one primitive, which JAX's transformations treat as its portable form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from idealmax.adapters.jax.library import with_64_bits
from idealmax.core.loading import load
from idealmax.core.scores import Array

Function = Callable[..., Any]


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
            transposed(fixed_tree.unflatten(leaves[: len(constants)]), *leaves[len(constants) :])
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
    """`transposed` takes the first `fixed` leaves and the cotangents, and gives those of the other leaves."""
    with usual_promotion(), jax.disable_jit(False):
        jaxpr, shapes = jax.make_jaxpr(portable, return_shape=True)(*leaves)
    results = _choice.bind(*leaves, jaxpr=jaxpr, fast=fast, transposed=transposed, fixed=fixed)
    return jax.tree.structure(shapes).unflatten(results)


def _evaluate(*leaves: Array, **parameters: Any) -> Any:
    """Under `jax.disable_jit`. Step by step, a formula makes NaNs that it never uses, which `debug_nans`
    reports.
    """
    with jax.disable_jit(False):
        return jax.jit(partial(_choice.bind, **parameters))(*leaves)


def _differentiate(primals: Sequence[Array], tangents: Sequence[Any], **parameters: Any) -> Any:
    moving = {at: tangent for at, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    function = _with_others(parameters["jaxpr"], primals)
    _, changes = jax.jvp(function, ({at: primals[at] for at in moving},), (moving,))
    results = _choice.bind(*primals, **parameters)
    return results, [
        ad.Zero(jax.typeof(y).to_tangent_aval()) if change.dtype == jax.dtypes.float0 else change
        for y, change in zip(results, changes, strict=True)
    ]


def _with_others(jaxpr: ClosedJaxpr, leaves: Sequence[Any]) -> Function:
    """The function of a few of the leaves, by their places."""
    return lambda some: jaxpr_as_fun(jaxpr)(*(some.get(at, leaf) for at, leaf in enumerate(leaves)))


def _transpose(
    cotangents: Any, *leaves: Any, jaxpr: ClosedJaxpr, transposed: Any, fixed: int, **_: Any
) -> Any:
    wanted = {at: leaf.aval for at, leaf in enumerate(leaves) if ad.is_undefined_primal(leaf)}
    known = [None if at in wanted else leaf for at, leaf in enumerate(leaves)]

    def portable(arguments: Any) -> Any:
        known, cotangents = arguments
        zeros = {at: ad.instantiate_zeros(ad.Zero(aval)) for at, aval in wanted.items()}
        return jax.vjp(_with_others(jaxpr, known), zeros)[1](cotangents)[0]

    def fast(arguments: Any) -> Any:
        known, cotangents = arguments
        found = transposed(*known[:fixed], *cotangents)
        return {at: found[at - fixed] for at in wanted}

    found = choose(portable, transposed and fast, (known, [*map(ad.instantiate_zeros, cotangents)]))
    return [found.get(at) for at in range(len(leaves))]


def _batch(
    axis: Any, leaves: Any, dims: Any, jaxpr: ClosedJaxpr, fast: Any, transposed: Any, fixed: int
) -> Any:
    if all(dim is None for dim in dims):
        return _choice.bind(*leaves, jaxpr=jaxpr, fast=fast, transposed=transposed, fixed=fixed), [
            None
        ] * len(jaxpr.out_avals)
    dims = list(dims)
    if transposed:  # a cotangent for each sample needs an argument for each
        spread = jax.vmap(lambda _, moving: moving, (dims, dims[fixed:]))(list(leaves), list(leaves[fixed:]))
        leaves, dims[fixed:] = [*leaves[:fixed], *spread], [0] * len(spread)
        transposed = jax.vmap(transposed, (*dims[:fixed], *[0] * len(jaxpr.out_avals)))
    fast = fast and jax.vmap(fast, tuple(dims)) if axis.size else None
    results = _bind(leaves, jax.vmap(jaxpr_as_fun(jaxpr), tuple(dims)), fast, transposed, fixed)
    return results, [0] * len(results)


def _is_on_one_device(context: Any) -> bool:
    """Or within a `shard_map`. XLA cannot partition a kernel's launch, and would gather its operands."""
    if hasattr(context, "manual_axes"):
        return set(context.manual_axes) == set(context.mesh.axis_names)
    return getattr(context, "num_devices", 1) == 1


def _lower(context: Any, *leaves: Any, jaxpr: ClosedJaxpr, fast: Function | None, **_: Any) -> Any:
    module = context.module_context
    if (
        fast is None
        or tuple(module.platforms) != ("cpu",)
        or module.lowering_parameters.for_export
        or not _is_on_one_device(module.axis_context)
        or any(0 in aval.shape for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
        or not load("idealmax.adapters.jax.launch").is_available()
    ):
        return mlir.lower_fun(jaxpr_as_fun(jaxpr))(context, *leaves)

    def as_declared(*leaves: Array) -> list[Array]:
        results = zip(jax.tree.leaves(fast(*leaves)), jaxpr.out_avals, strict=True)
        return [y.astype(aval.dtype) for y, aval in results]

    with usual_promotion(), with_64_bits(True):  # kernels take θ in float64, and give int64 indices
        return mlir.lower_fun(as_declared)(context, *leaves)


_choice = Primitive("idealmax")
_choice.multiple_results = True
_choice.def_impl(_evaluate)
_choice.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals)
ad.primitive_jvps[_choice] = _differentiate
ad.primitive_transposes[_choice] = _transpose
batching.fancy_primitive_batchers[_choice] = _batch
mlir.register_lowering(_choice, _lower)
