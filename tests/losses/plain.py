"""A small output layer with ignored tokens and a dead class, and the plain formula for it in float64."""

import numpy as np
import torch

TOKENS, V, WIDTH = (2, 7), 11, 5
LEARNED = ("h", "w", "bias")
_rng = np.random.default_rng(0)
_TARGET = _rng.integers(V - 1, size=TOKENS)
_WHERE = (_rng.random((*TOKENS, V)) < 0.7) | (np.arange(V) == _TARGET[..., None])
_TARGET[0, 1] = _TARGET[1, 4:] = -100

OPTIONS = {
    "plain": {},
    "sum": {"reduction": "sum", "temperature": 0.7, "z_loss": 0.01},
    "softcap": {"softcap": 2.0, "theta": -1.5},
    "per token": {"reduction": "none", "where": _WHERE, "temperature": _rng.uniform(0.5, 2, TOKENS)},
    "everything": {
        "softcap": 4.0,
        "weight": _rng.random(V),
        "label_smoothing": 0.1,
        "z_loss": 0.01,
        "temperature": 0.7,
        "where": _WHERE.any(1, keepdims=True),
    },
}


def problem(dtype):
    rng = np.random.default_rng(1)
    h, w, bias = (rng.normal(size=shape).astype(dtype) for shape in ((*TOKENS, WIDTH), (V, WIDTH), V))
    bias[-1] = -np.inf
    return {"h": h, "w": w, "bias": bias, "target": _TARGET}


def plain(given, options, dy, d_entropy=None):
    """The loss, or with `d_entropy` the log-probabilities and entropies; and then the three gradients."""
    h, w, bias = learned = [
        torch.tensor(given[name], dtype=torch.float64).requires_grad_() for name in LEARNED
    ]
    options = {name: v if isinstance(v, str) else torch.tensor(np.array(v)) for name, v in options.items()}
    target, x = torch.tensor(given["target"]), h @ w.T + bias
    live, counted = (x > -torch.inf) & options.get("where", True), target != -100
    x = torch.where(live, x, 0)
    if "softcap" in options:
        x = options["softcap"] * torch.tanh(x / options["softcap"])
    theta = options.get("theta", 1 / options.get("temperature", torch.tensor(1.0)))
    s = torch.where(live, x * theta[..., None], -torch.inf)
    logp, hot = torch.where(live, s.log_softmax(-1), 0), (torch.arange(len(w)) == target[..., None]).double()
    if d_entropy is not None:
        y = (hot * logp).sum(-1), -(logp.exp() * logp).sum(-1) * counted
        return *y, *torch.autograd.grad(y, learned, [torch.tensor(d).double() for d in (dy, d_entropy)])
    weight, share = options.get("weight", 1), options.get("label_smoothing", 0)
    q = weight * ((1 - share) * hot + share * live.double() / live.sum(-1, keepdim=True))
    y = (options.get("z_loss", 0) * s.logsumexp(-1) ** 2 - (q * logp).sum(-1)) * counted
    y = {"none": y, "sum": y.sum(), "mean": y.sum() / (weight * hot).sum()}[options.get("reduction", "mean")]
    return y, *torch.autograd.grad(y, learned, torch.tensor(dy, dtype=torch.float64))


def check(results, wanted, dtype):
    """Within 32 epsilons of each result's largest entry, or of 1. The products' own rounding counts too."""
    for got, right in zip(results, wanted, strict=True):
        got = np.asarray(got.detach().cpu() if isinstance(got, torch.Tensor) else got)
        right = right.detach().numpy()
        assert (got.dtype, got.shape) == (dtype, right.shape)
        assert np.abs(got - right).max() <= 32 * np.finfo(dtype).eps * max(np.abs(right).max(), 1)
