"""Every function as an operation with a name, flat arguments and known result shapes.

An operation takes `(x, axis, theta, temperature, where, bias, dtype, *own)`, where `own` is what its
function in `arrays.calls` takes after the scores. The gradient of "f" is "grad_f", with `dy` first in `own`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from idealmax.arrays.calls import losses, segments, selection, slices
from idealmax.arrays.torch import device, host
from idealmax.rules.scores import Options

COMMON = 7
"""How many arguments come before an operation's own."""
X, AXIS, THETA, TEMPERATURE, WHERE, BIAS, DTYPE = range(COMMON)

FROM_RESULT = ("softmax", "sparsemax", "entmax15")
"""For these, autograd saves the result, which their gradients take in place of x."""


class Operation(NamedTuple):
    call: Callable[..., Any] | None
    """None for the core."""
    own: tuple[str, ...]
    """In the language of PyTorch's schemas."""
    results: tuple[str, ...]
    """Their shapes, by the names in `operators`."""
    takes_name: bool = False


_DY, _KEEPDIMS = "Tensor dy", "bool keepdims"
_LOSS = ("Tensor target", "Tensor? weight", "int ignore_index", "float label_smoothing", "str reduction")
_KL = ("Tensor y", "bool promote")
_TOP = ("int k", "bool log")
_SEGMENTS = ("Tensor segment_ids", "SymInt? num_segments")
_SAMPLE = ("int? size", "Tensor? top_k", "Tensor? top_p", "Tensor? min_p", "Tensor uniforms")
_SEGMENT_RESULTS = {"segment_softmax": "x", "segment_log_softmax": "x", "segment_logsumexp": "segments"}

OPERATIONS = {
    "softmax": Operation(None, (), ("x",)),
    "log_softmax": Operation(None, (), ("x",)),
    "logsumexp": Operation(None, (_KEEPDIMS,), ("slices",)),
    "sparsemax": Operation(slices.unary, (), ("x",), True),
    "entmax15": Operation(slices.unary, (), ("x",), True),
    "entropy": Operation(slices.unary, (), ("slices",), True),
    "logcumsumexp": Operation(slices.logcumsumexp, (), ("x",)),
    "log_prob": Operation(losses.log_prob, ("Tensor index",), ("slices",)),
    "cross_entropy": Operation(losses.cross_entropy, _LOSS, ("loss",)),
    "kl_divergence": Operation(losses.kl_divergence, _KL, ("slices",)),
    "top_k": Operation(selection.top_k, _TOP, ("top", "top indices")),
    "sample": Operation(selection.sample, _SAMPLE, ("drawn indices",)),
    **{n: Operation(segments.forward, _SEGMENTS, (shape,), True) for n, shape in _SEGMENT_RESULTS.items()},
    **{
        f"grad_{n}": Operation(slices.grad_from_result, (_DY,), ("x",), True)
        for n in (*FROM_RESULT, "log_softmax")
    },
    **{f"grad_{n}": Operation(segments.gradient, (_DY, *_SEGMENTS), ("x",), True) for n in _SEGMENT_RESULTS},
    "grad_log_softmax_from_logits": Operation(slices.grad_log_softmax_from_logits, (_DY,), ("x",)),
    "grad_jacobian": Operation(slices.grad_jacobian, (), ("matrices",)),
    "grad_logsumexp": Operation(slices.grad_logsumexp, (_DY, _KEEPDIMS), ("x",)),
    "grad_entropy": Operation(slices.grad_entropy, (_DY,), ("x",)),
    "grad_logcumsumexp": Operation(slices.grad_logcumsumexp, (_DY,), ("x",)),
    "grad_log_prob": Operation(losses.grad_log_prob, (_DY, "Tensor index"), ("x",)),
    "grad_cross_entropy": Operation(losses.grad_cross_entropy, (_DY, *_LOSS), ("loss", "x")),
    "grad_kl_divergence": Operation(losses.grad_kl_divergence, (_DY, *_KL, "str wrt"), ("x",)),
    "grad_top_k": Operation(selection.grad_top_k, (_DY, *_TOP), ("x",)),
}

_COMMON = ("Tensor x", "int[] axis", "Tensor? theta", "Tensor? temperature", "Tensor? where", "Tensor? bias")
PARAMETERS = {name: (*_COMMON, "ScalarType? dtype", *op.own) for name, op in OPERATIONS.items()}
NAMES = {name: tuple(p.split()[1] for p in parameters) for name, parameters in PARAMETERS.items()}
_NO_OPTIONS = Options()


def compute(name: str, arguments: Any) -> Any:
    """Run an operation on tensors that hold their values, out of autograd's sight."""
    x, axis, theta, temperature, where, bias, dtype, *own = arguments
    call, _, _, takes_name = OPERATIONS[name]
    place: Any = host if x.is_cpu else device
    flag, options = call is None and own == [True], _NO_OPTIONS
    if not (theta is temperature is where is bias is dtype is None):
        options = Options(theta, temperature, where, bias, dtype)
    elif call is None and place is host and not flag:
        return host.plain(name, x, axis)
    if call is None:
        return place.core(name, x, axis, options, flag)
    return place.family(call, x, axis, options, *((name, *own) if takes_name else own))
