"""PyTorch tensors: `out`, autocast and random numbers. `autograd.run` then takes the call from there."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from idealmax.adapters.torch import device, host, sparse, wrappers
from idealmax.adapters.torch.autograd import is_watched, needs_operator, run
from idealmax.adapters.torch.operators import result_type
from idealmax.adapters.torch.private import SEES_WATCHERS, may_autocast
from idealmax.adapters.torch.tensors import ORDINARY, other_device, tensors_among, widest
from idealmax.core import arguments as checks
from idealmax.core.axes import reduced_axes
from idealmax.core.library import Decision
from idealmax.core.op import AXIS, DTYPE, OWN, Arguments, Op, X, unpacked

_HALVES = {torch.float16, torch.bfloat16}


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    x = arguments[X]
    if out is None and not (x.requires_grad or is_watched(x) or may_autocast()) and type(x) in ORDINARY:
        result = host.BINDINGS[op](*arguments) if x.is_cpu else None  # it takes only strided tensors
        if result is not None:
            return result
    # Other kinds of tensor are routed from here on, at no cost to the plain calls above.
    if x.layout is not torch.strided and not x.is_nested:
        return sparse.around(apply, op, arguments, out)
    if out is not None:
        return _into(op, arguments, out)
    if may_autocast():
        arguments = _autocast(op, arguments)
    if type(x) is not Tensor and wrappers.serves(x):
        return wrappers.apply(op, arguments)
    if op.random:
        arguments = (*arguments[:-1], _random_numbers(op, arguments))
    if not is_dynamo_compiling():
        return run(op, arguments)
    from idealmax.adapters.torch.traceable import own_copy, run_operator

    return run_operator(op.name, *map(own_copy, arguments))


def decide(op: Op, arguments: Arguments) -> Decision:
    if wrappers.serves(arguments[X]):
        arguments = wrappers.stand_in(arguments)
    if arguments[X].layout is not torch.strided:
        return sparse.around(lambda op, arguments, _: decide(op, arguments), op, arguments)
    return (host if arguments[X].is_cpu else device).decide(op, _autocast(op, arguments))


def _with_dtype(arguments: Arguments, dtype: torch.dtype) -> Arguments:
    return arguments if arguments[DTYPE] is not None else (*arguments[:DTYPE], dtype, *arguments[OWN:])


def _autocast(op: Op, arguments: Arguments) -> Arguments:
    """Under autocast, half-precision logits give float32. Gradients keep their type."""
    x = arguments[X]
    if x.dtype not in _HALVES or x.is_meta or op.name.startswith("grad_"):
        return arguments
    enabled = may_autocast() and torch.is_autocast_enabled(x.device.type)
    return _with_dtype(arguments, torch.float32) if enabled else arguments


def _random_numbers(op: Op, arguments: Arguments) -> Any:
    """What takes the place of `rng`. Without one of NumPy's generators or seeds, they are PyTorch's."""
    x, rng, by_operator = arguments[X], arguments[-1], needs_operator(*arguments)
    if rng is not None and not isinstance(rng, torch.Generator):
        if not by_operator:
            return rng
        if SEES_WATCHERS or is_dynamo_compiling():
            given = type(rng).__name__  # not every version of the compiler can trace a repr
            raise TypeError(f"rng must be None or a torch.Generator under torch.compile or vmap, not {given}")
        draw = partial(device.Tensors().uniforms, rng, like=x)
    else:
        draw = partial(
            torch.rand, dtype=widest(x), device=x.device, **({} if rng is None else {"generator": rng})
        )
    if not by_operator:
        return draw
    axes, draws = reduced_axes(arguments[AXIS], x.ndim), op.results(*arguments[OWN:])[0].length
    return draw((*[size for a, size in enumerate(x.shape) if a not in axes], checks.count("size", draws)))


def _into(op: Op, arguments: Arguments, out: Any) -> Any:
    x = arguments[X]
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, as x is, not {type(out).__name__}")
    if out.device != x.device:
        raise other_device(out, x.device)
    if is_grad_enabled() and any(isinstance(v, Tensor) and v.requires_grad for v in (out, *arguments)):
        raise RuntimeError("out cannot carry a gradient; leave it out, or call under torch.no_grad()")
    if any(stride == 0 and length > 1 for stride, length in zip(out.stride(), out.shape, strict=True)):
        raise ValueError("out is expanded, so that its entries share memory; pass out.clone()")
    if not needs_operator(out, *arguments) and x.is_cpu and not out.is_neg():
        if out.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError("out is an inference tensor, which may change only in inference mode")
        y, *others = unpacked(host.compute(op, arguments, tensors_among(arguments), out))
        torch.autograd.graph.increment_version(out)
    else:
        y, *others = unpacked(apply(op, _with_dtype(arguments, result_type(x, None))))
        if out.dtype != y.dtype:
            raise TypeError(
                f"out has type {out.dtype}, but the result is {y.dtype}; set dtype to change that"
            )
        if out.shape != y.shape:
            raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(y.shape)}")
        out.copy_(y)
    return (out, *others) if others else out
