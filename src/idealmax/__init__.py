"""Softmax as near to the mathematical Ideal as floating point allows."""

from typing import Any as _Any

from idealmax import grad
from idealmax.core.loading import load as _load
from idealmax.ops.cross_entropy import cross_entropy
from idealmax.ops.cumulative import logcumsumexp
from idealmax.ops.entmax import entmax, entmax15, sparsemax
from idealmax.ops.entropy import entropy, kl_divergence
from idealmax.ops.filters import top_mask
from idealmax.ops.jensen_shannon import js_divergence
from idealmax.ops.linear import linear_cross_entropy, linear_log_prob
from idealmax.ops.log_prob import log_prob
from idealmax.ops.logmatmulexp import logmatmulexp
from idealmax.ops.mean import logmeanexp
from idealmax.ops.runtime import get_num_threads, set_num_threads, warmup
from idealmax.ops.sample import sample
from idealmax.ops.segments import segment_log_softmax, segment_logsumexp, segment_softmax
from idealmax.ops.softmax import log_softmax, logsumexp, softmax
from idealmax.ops.top_k import top_k

__version__ = "0.1.0"

__all__ = [
    "cross_entropy",
    "entmax",
    "entmax15",
    "entropy",
    "get_num_threads",
    "grad",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_log_prob",
    "log_prob",
    "log_softmax",
    "logcumsumexp",
    "logmatmulexp",
    "logmeanexp",
    "logsumexp",
    "methods",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "set_num_threads",
    "softmax",
    "sparsemax",
    "top_k",
    "top_mask",
    "warmup",
    "which",
]

_LAZY_SUBMODULES = {"ideal", "jit", "nn", "special"}


def __getattr__(name: str) -> _Any:
    """Import a submodule, and whatever it needs, on first use."""
    if name in ("methods", "which"):
        return getattr(_load("idealmax.ideal.paths"), name)
    if name in _LAZY_SUBMODULES:
        return _load(f"idealmax.{name}")
    raise AttributeError(f"module 'idealmax' has no attribute {name!r}")
