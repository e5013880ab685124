"""PyTorch tensors. A call becomes one of the `operations`, which `autograd.run` takes by the lightest way."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

from idealmax.arrays import shortcuts
from idealmax.arrays.calls.selection import TopK
from idealmax.arrays.torch import device, host, light, operations
from idealmax.arrays.torch.autograd import is_watched, needs, run
from idealmax.arrays.torch.operators import result_type
from idealmax.arrays.torch.tensors import other_device, widest
from idealmax.rules import arguments as checks
from idealmax.rules.axes import Axis, reduced_axes
from idealmax.rules.scores import Options

_HALVES = {torch.float16, torch.bfloat16}
_NUMBERS = {type(None), float, int}
_CONSTANTS = {*_NUMBERS, bool, str}


def core(name: str, x: Tensor, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    theta, temperature, where, bias, dtype = options
    if out is not None:
        return _into(name, x, axis, options, out, flag)
    if dtype is None and type(theta) in _NUMBERS and type(temperature) in _NUMBERS and _is_simple(x):
        gradient = x.requires_grad and is_grad_enabled()
        if where is bias is None:
            if theta is temperature is None and not (flag or gradient):
                return host.plain(name, x, axis)
            if not gradient:
                return host.capped(shortcuts.core, name, host.as_array(x), axis, options, None, flag)
            if not flag and type(axis) in _NUMBERS:
                return light.core(x, (name, axis, options))
        elif not gradient and _is_constant(where) and _is_constant(bias):
            return host.core(name, x, axis, options, flag)
    arguments = (x, axis, theta, temperature, where, bias, _autocast(x) if dtype is None else dtype)
    if name == "logsumexp":
        return _run(name, (*arguments, bool(flag)))
    if not flag:
        return _run(name, arguments)
    if is_dynamo_compiling() or any(needs(arguments)):
        return _run(name, arguments), _run("logsumexp", (*arguments, False))
    return (host if x.is_cpu else device).core(name, x, axis, Options(*arguments[2:]), True)


def family(call: Callable[..., Any], x: Tensor, axis: Axis, options: Options, *own: Any) -> Any:
    theta, temperature, where, bias, dtype = options
    name = call.__name__
    if where is bias is dtype is None and name != "sample" and _is_simple(x, name == "cross_entropy"):
        tensors = [value for value in (theta, temperature, *own) if type(value) not in _CONSTANTS]
        if not tensors or all(map(_is_constant, tensors)):
            if not (x.requires_grad and is_grad_enabled()):
                return (host if x.is_cpu else device).family(call, x, axis, options, *own)
            if name == "cross_entropy" and len(tensors) == 1 and tensors[0] is own[0] and type(axis) is int:
                if x.is_cpu:
                    return light.cross_entropy(x, own[0], (axis, options, own[1:]))
                if (loss := light.device_cross_entropy(x, own[0], axis, options, own[1:])) is not None:
                    return loss
    if name in ("unary", "forward", "gradient", "grad_from_result"):  # each serves several, and is told which
        name, own = own[0], own[1:]
    if dtype is None and not name.startswith("grad_"):
        dtype = _autocast(x)
    arguments = (x, axis, theta, temperature, where, bias, dtype, *own)
    if name == "sample":
        return _sample(arguments[:-1], arguments[-1])
    result = _run(name, arguments)
    return TopK(*result) if name == "top_k" else result


def _is_constant(value: Any) -> bool:
    return value is None or (type(value) is Tensor and not value.requires_grad)


def _is_simple(x: Tensor, any_device: bool = False) -> bool:
    """Whether x is a CPU tensor that only autograd may be following. The commonest calls then skip `run`."""
    return (
        type(x) is Tensor
        and not (is_dynamo_compiling() or is_watched())
        and (any_device or x.is_cpu)
        and not (x.dtype in _HALVES and _is_any_autocast_enabled())
    )


def _needs_operator(*arguments: Any) -> bool:
    """Where `torch.compile` gives up on a caller that raises, it still traces each function that it calls.

    So this has to be a function: the same test in the caller would be false, and lead on to the kernels.
    """
    return is_dynamo_compiling() or needs(arguments)[0]


def _run(name: str, arguments: tuple[Any, ...]) -> Any:
    if is_dynamo_compiling():
        from idealmax.arrays.torch.traceable import own_copy, run_operator

        return run_operator(name, *map(own_copy, arguments))
    return run(name, arguments)


def _autocast(x: Tensor) -> torch.dtype | None:
    """Under autocast, half-precision logits give float32."""
    if x.dtype in _HALVES and _is_any_autocast_enabled() and not x.is_meta:
        return torch.float32 if torch.is_autocast_enabled(x.device.type) else None
    return None


def _sample(arguments: tuple[Any, ...], rng: Any) -> Tensor:
    """Without one of NumPy's generators or seeds, the random numbers are PyTorch's."""
    x, axis, size = arguments[0], arguments[1], arguments[operations.COMMON]
    special = _needs_operator(*arguments)
    if rng is not None and not isinstance(rng, torch.Generator):
        if special:
            raise TypeError(f"rng must be None or a torch.Generator under torch.compile or vmap, not {rng!r}")
        return run("sample", (*arguments, rng))
    draw = partial(
        torch.rand, dtype=widest(x), device=x.device, **({} if rng is None else {"generator": rng})
    )
    if not special:
        return run("sample", (*arguments, draw))
    axes = reduced_axes(axis, x.ndim)
    shape = [length for a, length in enumerate(x.shape) if a not in axes]
    return _run("sample", (*arguments, draw((*shape, 1 if size is None else checks.count("size", size)))))


def _into(name: str, x: Tensor, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, as x is, not {type(out).__name__}")
    if out.device != x.device:
        raise other_device(out, x.device)
    arguments = (x, out, *options)
    if is_grad_enabled() and any(isinstance(v, Tensor) and v.requires_grad for v in arguments):
        raise RuntimeError("out cannot carry a gradient; leave it out, or call under torch.no_grad()")
    if any(stride == 0 and length > 1 for stride, length in zip(out.stride(), out.shape, strict=True)):
        raise ValueError("out is expanded, so that its entries share memory; pass out.clone()")
    if not _needs_operator(*arguments) and x.is_cpu:
        return host.core_into(name, x, axis, options, out, flag)
    dtype = result_type(x, None) if options.dtype is None else options.dtype
    result = core(name, x, axis, Options(*options[:-1], dtype), None, flag)
    y = result[0] if isinstance(result, tuple) else result
    if out.dtype != y.dtype:
        raise TypeError(f"out has type {out.dtype}, but the result is {y.dtype}; set dtype to change that")
    if out.shape != y.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(y.shape)}")
    out.copy_(y)
    return (out, result[1]) if isinstance(result, tuple) else out
