"""The family in idealmax and in each peer, for 2-D logits along the last axis.

Each function here takes the case's `Inputs`, and returns our call and the peers' calls. No peer builds the
full softmax where it need not, and each gets its own array type beforehand.
"""

from functools import partial
from typing import NamedTuple

import entmax
import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special
from torch.nn import functional

import idealmax
from benchmarks.peers import jitted, tensor


class Inputs(NamedTuple):
    x: np.ndarray
    other: np.ndarray  # a second array like `x`: other logits, or `dy`
    target: np.ndarray  # one class per row

    def tensors(self):
        return map(tensor, self)


def top_k(inputs):
    x, tx, k = inputs.x, tensor(inputs.x), min(5, inputs.x.shape[1] // 3)

    def by_jax(x):
        values, indices = jax.lax.top_k(x, k)
        return jnp.exp(values - jax.nn.logsumexp(x, -1, keepdims=True)), indices

    def by_scipy():
        y = special.softmax(x, -1)
        return np.sort(np.take_along_axis(y, np.argpartition(y, -k)[:, -k:], -1))[:, ::-1]

    peers = {"PyTorch": lambda: tx.softmax(-1).topk(k), "JAX": jitted(by_jax, x), "SciPy": by_scipy}
    return partial(idealmax.top_k, x, k), peers


def jax_log_prob(x, target):
    return jnp.take_along_axis(x, target[:, None], -1)[:, 0] - jax.nn.logsumexp(x, -1)


def jax_cross_entropy(x, target):
    return -jax_log_prob(x, target).mean()


def log_prob(inputs):
    (x, _, target), (tx, _, ttarget), rows = inputs, inputs.tensors(), np.arange(len(inputs.x))
    return partial(idealmax.log_prob, x, target), {
        "PyTorch": lambda: tx.log_softmax(-1).gather(-1, ttarget[:, None])[:, 0],
        "JAX": jitted(jax_log_prob, x, target),
        "SciPy": lambda: special.log_softmax(x, -1)[rows, target],
    }


def cross_entropy(inputs):
    (x, _, target), (tx, _, ttarget) = inputs, inputs.tensors()
    return partial(idealmax.cross_entropy, x, target), {
        "PyTorch": partial(functional.cross_entropy, tx, ttarget),
        "JAX": jitted(jax_cross_entropy, x, target),
    }


def entropy(inputs):
    x, tx = inputs.x, tensor(inputs.x)

    def by_jax(x):
        shifted = x - x.max(-1, keepdims=True)
        terms = jnp.exp(shifted)
        return jnp.log(terms.sum(-1)) - (terms * shifted).sum(-1) / terms.sum(-1)

    def by_torch():
        logs = tx.log_softmax(-1)
        return -logs.exp().mul_(logs).sum(-1)

    peers = {"PyTorch": by_torch, "JAX": jitted(by_jax, x)}
    return partial(idealmax.entropy, x), peers | {
        "SciPy": lambda: special.entr(special.softmax(x, -1)).sum(-1)
    }


def kl_divergence(inputs):
    (x, y, _), (tx, ty, _) = inputs, inputs.tensors()

    def by_jax(x, y):
        logs = jax.nn.log_softmax(x)
        return (jnp.exp(logs) * (logs - jax.nn.log_softmax(y))).sum(-1)

    def by_torch():
        logs = tx.log_softmax(-1)
        return logs.exp().mul_(logs.sub_(ty.log_softmax(-1))).sum(-1)

    return partial(idealmax.kl_divergence, x, y), {"PyTorch": by_torch, "JAX": jitted(by_jax, x, y)}


def sample(inputs, top_k=None, top_p=None, min_p=None):
    """Every peer draws by inverting the running sum, which is faster than its own `multinomial`."""
    x, tx, rng = inputs.x, tensor(inputs.x), np.random.default_rng(0)
    top_k = top_k and min(top_k, x.shape[1] // 2)

    def by_torch():
        scores, indices = tx.topk(top_k) if top_k else tx.sort(descending=True) if top_p else (tx, None)
        y = scores.softmax(-1)
        sums = (y.mul_(y >= min_p * y.amax(-1, keepdim=True)) if min_p else y).cumsum(-1)
        total = sums.gather(-1, (sums < top_p).sum(-1, keepdim=True)) if top_p else sums[:, -1:]
        drawn = torch.searchsorted(sums, torch.rand(total.shape) * total)
        return drawn if indices is None else indices.gather(-1, drawn)

    def by_arrays(xp, largest, x, uniform):
        indices = largest(x) if top_k else xp.argsort(-x, axis=-1) if top_p else None
        x = x if indices is None else xp.take_along_axis(x, indices, -1)
        terms = xp.exp(x - x.max(-1, keepdims=True))
        sums = (terms * (terms >= min_p) if min_p else terms).cumsum(-1)
        total = sums[:, -1:]
        if top_p:
            total = xp.take_along_axis(sums, (sums < top_p * total).sum(-1, keepdims=True), -1)
        drawn = (sums < uniform * total).sum(-1, keepdims=True)
        return drawn if indices is None else xp.take_along_axis(indices, drawn, -1)

    def by_jax(x, key):
        uniform = jax.random.uniform(key, (len(x), 1), x.dtype)
        return by_arrays(jnp, lambda x: jax.lax.top_k(x, top_k)[1], x, uniform)

    def by_numpy():
        return by_arrays(
            np, lambda x: np.argpartition(x, -top_k)[:, -top_k:], x, rng.random((len(x), 1), "f")
        )

    peers = {"PyTorch": by_torch, "JAX": jitted(by_jax, x, jax.random.key(0)), "NumPy": by_numpy}
    return partial(idealmax.sample, x, top_k=top_k, top_p=top_p, min_p=min_p, rng=rng), peers


def segments(inputs, function, shuffled=False):
    """The rows as segments of one flat array, in order or not."""
    count, n = inputs.x.shape
    order = np.random.default_rng(0).permutation(count * n) if shuffled else slice(None)
    x, ids = inputs.x.ravel()[order], np.arange(count).repeat(n)[order]
    tx, tids, starts = tensor(x), tensor(ids), np.arange(count) * n

    def formula(xp, x, largest, total, spread):
        peaks = largest(x)
        shifted = x - spread(peaks)
        terms = xp.exp(shifted)
        if function == "softmax":
            return terms / spread(total(terms))
        logs = xp.log(total(terms))
        return peaks + logs if function == "logsumexp" else shifted - spread(logs)

    def by_jax(x, ids):
        known = {"segment_ids": ids, "num_segments": count, "indices_are_sorted": not shuffled}
        reductions = (partial(reduce, **known) for reduce in (jax.ops.segment_max, jax.ops.segment_sum))
        return formula(jnp, x, *reductions, lambda values: values[ids])

    def torch_max(x):
        return torch.full((count,), -np.inf).scatter_reduce_(0, tids, x, "amax")

    def torch_sum(x):
        return torch.zeros(count).scatter_add_(0, tids, x)

    peers = {
        "PyTorch": partial(formula, torch, tx, torch_max, torch_sum, lambda values: values.gather(0, tids)),
        "JAX": jitted(by_jax, x, ids),
    }
    if not shuffled:
        reductions = (partial(ufunc.reduceat, indices=starts) for ufunc in (np.maximum, np.add))
        peers["NumPy"] = partial(formula, np, x, *reductions, lambda values: values.take(ids))
    return partial(getattr(idealmax, f"segment_{function}"), x, ids, num_segments=count), peers


def logcumsumexp(inputs):
    x = inputs.x
    return partial(idealmax.logcumsumexp, x), {
        "PyTorch": partial(torch.logcumsumexp, tensor(x), -1),
        "JAX": jitted(partial(jax.lax.cumlogsumexp, axis=1), x),
        "NumPy": partial(np.logaddexp.accumulate, x, -1),
    }


def sparse(inputs, function):
    """The `entmax` package by a full sort and by a partial one, and sparsemax by NumPy's vectorised sort."""
    x, theirs = inputs.x, partial(getattr(entmax, function), tensor(inputs.x), -1)
    ranks = np.arange(1, x.shape[1] + 1, dtype=x.dtype)

    def by_numpy():
        shifted = x - x.max(-1, keepdims=True)
        threshold = ((np.sort(shifted)[:, ::-1].cumsum(-1) - 1) / ranks).max(-1, keepdims=True)
        return np.maximum(shifted - threshold, 0)

    peers = {"entmax": theirs, "entmax/k": partial(theirs, k=64 if len(ranks) > 1000 else len(ranks) // 2)}
    return partial(getattr(idealmax, function), x), peers | (
        {"NumPy": by_numpy} if function == "sparsemax" else {}
    )


def any_entmax(inputs, alpha):
    """The package's bisection, with its default of 50 steps."""
    theirs = partial(entmax.entmax_bisect, tensor(inputs.x), alpha)
    return partial(idealmax.entmax, inputs.x, alpha), {"entmax": theirs}


def logmeanexp(inputs):
    x, tx, log_n = inputs.x, tensor(inputs.x), float(np.log(inputs.x.shape[1]))
    return partial(idealmax.logmeanexp, x), {
        "PyTorch": lambda: tx.logsumexp(-1).sub_(log_n),
        "JAX": jitted(lambda x: jax.nn.logsumexp(x, -1) - log_n, x),
    }


def logmatmulexp(inputs):
    """The logits times a matrix of 8 columns. `benchmarks.log_space` has other shapes."""
    a, b = inputs.x, np.resize(inputs.other, (inputs.x.shape[1], 8))
    ta, tb = tensor(a), tensor(b)
    return partial(idealmax.logmatmulexp, a, b), {
        "PyTorch": lambda: (ta[..., None] + tb).logsumexp(1),
        "JAX": jitted(lambda a, b: jax.nn.logsumexp(a[..., None] + b, 1), a, b),
    }


def grad_of_map(inputs, function):
    y, dy = getattr(special, function)(inputs.x, -1), inputs.other

    def by_jax(dy, y):
        if function == "softmax":
            return y * (dy - (dy * y).sum(-1, keepdims=True))
        return dy - jnp.exp(y) * dy.sum(-1, keepdims=True)

    kernel = getattr(torch, f"_{function}_backward_data")  # what autograd calls
    peers = {
        "PyTorch": partial(kernel, tensor(dy), tensor(y), -1, torch.float32),
        "JAX": jitted(by_jax, dy, y),
    }
    return partial(getattr(idealmax.grad, function), dy, y), peers


def grad_logsumexp(inputs):
    x, dy = inputs.x, inputs.other[:, 0].copy()
    tx, tdy = tensor(x), tensor(dy)[:, None]
    return partial(idealmax.grad.logsumexp, dy, x), {
        "PyTorch": lambda: tx.softmax(-1).mul_(tdy),
        "JAX": jitted(lambda dy, x: dy[:, None] * jax.nn.softmax(x), dy, x),
    }


def grad_cross_entropy(inputs):
    (x, _, target), (tx, _, ttarget) = inputs, inputs.tensors()
    tx.requires_grad_()

    def by_torch():
        loss = functional.cross_entropy(tx, ttarget)
        return loss, torch.autograd.grad(loss, tx)

    peers = {"PyTorch": by_torch, "JAX": jitted(jax.value_and_grad(jax_cross_entropy), x, target)}
    return partial(idealmax.grad.cross_entropy, x, target), peers
