"""The core's three functions in each peer, written the fastest way that peer allows.

A peer gets its own array type and default threads, and the axes in memory order. Masks are made additive
beforehand, except for JAX, which fuses them. With `reuse`, each peer that can writes into memory it has.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import scipy.special
import torch
from onnx import helper, numpy_helper

import idealmax
from benchmarks.harness import Race, copier

jax.config.update("jax_enable_x64", True)

REUSE_FROM = 32 * 2**20  # from here up, each fresh result is new pages from the system


class Call(NamedTuple):
    function: str
    x: np.ndarray
    axis: int = -1
    theta: float | None = None
    where: np.ndarray | None = None
    bias: np.ndarray | None = None

    @property
    def reuse(self):
        return self.function != "logsumexp" and self.x.nbytes >= REUSE_FROM

    def addend(self):
        """What to add to θ·x for `where` and `bias`."""
        if self.where is None and self.bias is None:
            return None
        bias = 0 if self.bias is None else self.bias * (self.theta or 1)
        return np.asarray(bias if self.where is None else np.where(self.where, bias, -np.inf), self.x.dtype)


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def jitted(function, *arrays):
    compiled, arrays = jax.jit(function), [jnp.asarray(array) for array in arrays]
    if isinstance(compiled(*arrays), tuple):
        return lambda: compiled(*arrays)[0].block_until_ready()
    return lambda: compiled(*arrays).block_until_ready()


def with_idealmax(call, interface="NumPy"):
    if interface == "JAX":
        ours = partial(getattr(idealmax, call.function), axis=call.axis, theta=call.theta)
        return under_jit(call, lambda x, where, bias, out: ours(x, where=where, bias=bias))
    put = tensor if interface == "PyTorch" else np.asarray
    options = {key: put(getattr(call, key)) for key in ("where", "bias") if getattr(call, key) is not None}
    if call.theta is not None:
        options["theta"] = call.theta
    if call.reuse:
        options["out"] = put(np.empty_like(call.x))
    return partial(getattr(idealmax, call.function), put(call.x), call.axis, **options)


def with_scipy(call):
    function, x, theta, addend = getattr(scipy.special, call.function), call.x, call.theta, call.addend()

    def run():
        scores = x if theta is None else x * theta
        if addend is not None:
            scores = np.add(scores, addend, out=None if theta is None else scores)
        with np.errstate(all="ignore"):
            return function(scores, call.axis)

    return run


def with_torch(call):
    function, x, axis, theta = getattr(torch, call.function), tensor(call.x), call.axis, call.theta
    if call.reuse:
        function = partial(function, out=torch.empty(x.shape, dtype=x.dtype))
    if call.addend() is not None:
        scores = partial(torch.add, tensor(call.addend()), x, alpha=theta or 1, out=torch.empty_like(x))
    elif theta is not None:
        scores = partial(torch.mul, x, theta, out=torch.empty_like(x))
    else:
        return partial(function, x, axis)
    return lambda: function(scores(), axis)


def with_jax(call):
    def function(x, where, bias, out):
        x = x if bias is None else x + bias
        x = x if call.theta is None else x * call.theta
        return getattr(jax.nn, call.function)(x if where is None else jnp.where(where, x, -np.inf), call.axis)

    return under_jit(call, function)


def under_jit(call, function):
    # JAX has no strided arrays: gathering one is part of its call.
    x = jnp.asarray(call.x) if call.x.flags.c_contiguous else call.x
    where, bias = (None if array is None else jnp.asarray(array) for array in (call.where, call.bias))
    if not call.reuse:
        compiled = jax.jit(function)
        return lambda: compiled(x, where, bias, None).block_until_ready()
    compiled, out = jax.jit(function, donate_argnums=3, keep_unused=True), jnp.zeros_like(x)

    def run():
        nonlocal out
        out = compiled(x, where, bias, out).block_until_ready()
        return out

    return run


def with_onnx(call):
    nodes, constants, last = [], [], "x"
    for operator, operand in (("Mul", call.theta), ("Add", call.addend())):
        if operand is not None:
            constants.append(
                numpy_helper.from_array(np.asarray(operand, call.x.dtype), f"{operator} operand")
            )
            nodes.append(helper.make_node(operator, [last, f"{operator} operand"], [operator]))
            last = operator
    if call.function == "logsumexp":
        nodes.append(helper.make_node("ReduceLogSumExp", [last], ["y"], axes=[call.axis], keepdims=0))
    else:
        operator = "Softmax" if call.function == "softmax" else "LogSoftmax"
        nodes.append(helper.make_node(operator, [last], ["y"], axis=call.axis))
    element = helper.np_dtype_to_tensor_dtype(call.x.dtype)
    x, y = (
        helper.make_tensor_value_info(name, element, shape)
        for name, shape in [("x", call.x.shape), ("y", None)]
    )
    graph = helper.make_graph(nodes, call.function, [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return partial(session.run, ["y"], {"x": call.x})


PEERS = {"SciPy": with_scipy, "PyTorch": with_torch, "JAX": with_jax, "ONNX": with_onnx}


def peers_of(call):
    """Each peer that has the call's type."""
    lacking = ("SciPy", "ONNX") if call.x.dtype.name == "bfloat16" else ()
    return {name: prepare(call) for name, prepare in PEERS.items() if name not in lacking}


def race(call, interface="NumPy"):
    x, axis = call.x, call.axis % call.x.ndim
    order = sorted(range(x.ndim), key=lambda a: -x.strides[a])

    def in_memory_order(array):
        return (
            None
            if array is None
            else np.expand_dims(array, tuple(range(x.ndim - array.ndim))).transpose(order)
        )

    theirs = call._replace(
        x=x.transpose(order),
        axis=order.index(axis),
        where=in_memory_order(call.where),
        bias=in_memory_order(call.bias),
    )
    back = np.argsort([a for a in order if a != axis or call.function != "logsumexp"])
    peers = peers_of(theirs) if interface == "NumPy" else {interface: PEERS[interface](theirs)}
    return Race(with_idealmax(call, interface), peers, {"copy": copier(x)}, lambda y: y.transpose(back))
