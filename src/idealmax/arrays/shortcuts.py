"""Core calls on plain NumPy arrays that look like an earlier one, and so need none of its checks again."""

from __future__ import annotations

from typing import Any

from numpy import array, empty, empty_like, may_share_memory, ndarray

from idealmax.arrays import dispatch
from idealmax.arrays.ndarray import backend, unwrap
from idealmax.rules.axes import Axis
from idealmax.rules.backend import ORDINARY_SCALES, Shortcut
from idealmax.rules.scores import Options

_MOST = 2048
_LOWEST, _HIGHEST = ORDINARY_SCALES
_known: dict[tuple[Any, ...], Shortcut] = {}


def plain(name: str, x: Any, axis: Axis) -> Any:
    """Run a core function without options."""
    if type(x) is not ndarray or type(axis) is not int:
        return dispatch.core(name, x, axis, Options(), None, False)
    key = (name, axis, x.shape, x.strides, x.dtype)
    try:
        run, shape, dtype, _ = _known[key]
    except KeyError:
        pass
    else:
        result = empty_like(x, dtype) if shape is None else empty(shape, dtype)
        run((x, result))
        return result if shape != () or name != "logsumexp" else result[()]
    return _learn(key, name, x, axis, Options(), None, False)


def core(name: str, x: Any, axis: Axis, options: tuple[Any, ...], out: Any, flag: bool) -> Any:
    """Run a core function. `options` are those of `Options`; `flag` is `return_logsumexp` or `keepdims`."""
    theta, temperature, where, bias, dtype = options
    scale = temperature if theta is None else theta
    usual = type(x) is ndarray and type(axis) is int and (dtype is None or type(dtype) in (type, str))
    if usual and scale is not None:
        usual = isinstance(scale, float | int) and _LOWEST <= scale <= _HIGHEST
    if not usual:
        return dispatch.core(name, x, axis, Options(*options), out, flag)

    key = (name, axis, x.shape, x.strides, x.dtype, theta is None, temperature is None, dtype, not flag)
    inputs = (x,) if scale is None else (x, array(float(scale)))
    for operand in (where, bias, out):
        if operand is None:
            key += (None,)
        elif type(operand) is not ndarray or (out is not None and _hazard(x, operand, out, name)):
            return dispatch.core(name, x, axis, Options(*options), out, flag)
        else:
            key += (operand.shape, operand.strides, operand.dtype)
            inputs += (operand,)
    shortcut = _known.get(key)
    if shortcut is None or (out is not None and (out is where or out is bias)):
        return _learn(key, name, x, axis, Options(*options), out, flag)

    run, shape, dtype, second_shape = shortcut
    result = out
    if out is None:
        result = empty_like(x, dtype) if shape is None else empty(shape, dtype)
        inputs += (result,)
    if second_shape is None:
        run(inputs)
        return result[()] if shape == () and name == "logsumexp" and out is None else result
    run((*inputs, second := empty(second_shape, dtype)))
    return result, second if second_shape else second[()]


def _hazard(x: Any, operand: Any, out: Any, name: str) -> bool:
    """Whether `out` is something that its layout does not tell: read-only, or overlapping an input."""
    if operand is not out:
        return type(out) is not ndarray or may_share_memory(operand, out)
    return not out.flags.writeable or (may_share_memory(x, out) if out is not x else name == "logsumexp")


def _learn(key: tuple[Any, ...], name: str, x: Any, axis: int, options: Options, out: Any, flag: bool) -> Any:
    result = dispatch.core(name, x, axis, options, out, flag)
    scores = unwrap(x, axis, options)
    chosen = backend(scores)
    if chosen.WRITES_IN_PLACE:
        if len(_known) >= _MOST:
            _known.clear()
        _known[key] = chosen.shortcut(name, scores, *(result if isinstance(result, tuple) else (result,)))
    return result
