"""The compiled backend, for NumPy arrays that are not empty: vector kernels on LLVM."""

from idealmax.cpu.calls.core import log_softmax, logsumexp, softmax
from idealmax.cpu.calls.losses import (
    class_gradients,
    class_losses,
    cross_entropy,
    divergence,
    entropy,
    grad_cross_entropy,
    grad_entropy,
    grad_kl_divergence,
    grad_kl_divergence_y,
    grad_soft_cross_entropy,
    kl_divergence,
    soft_cross_entropy,
)
from idealmax.cpu.calls.maps import (
    entmax15,
    grad_entmax15,
    grad_jacobian,
    grad_log_softmax,
    grad_logcumsumexp,
    grad_logsumexp,
    grad_softmax,
    grad_sparsemax,
    logcumsumexp,
    sparsemax,
)
from idealmax.cpu.calls.segments import (
    grad_segment_log_softmax,
    grad_segment_logsumexp,
    grad_segment_softmax,
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
)
from idealmax.cpu.calls.selection import grad_top_k, sample, top_k
from idealmax.cpu.calls.state import chunk_state, normalise_chunk, weighted_logsumexp

WRITES_IN_PLACE = True

__all__ = [
    "WRITES_IN_PLACE",
    "chunk_state",
    "class_gradients",
    "class_losses",
    "cross_entropy",
    "divergence",
    "entmax15",
    "entropy",
    "grad_cross_entropy",
    "grad_entmax15",
    "grad_entropy",
    "grad_jacobian",
    "grad_kl_divergence",
    "grad_kl_divergence_y",
    "grad_log_softmax",
    "grad_logcumsumexp",
    "grad_logsumexp",
    "grad_segment_log_softmax",
    "grad_segment_logsumexp",
    "grad_segment_softmax",
    "grad_soft_cross_entropy",
    "grad_softmax",
    "grad_sparsemax",
    "grad_top_k",
    "kl_divergence",
    "log_softmax",
    "logcumsumexp",
    "logsumexp",
    "normalise_chunk",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "soft_cross_entropy",
    "softmax",
    "sparsemax",
    "top_k",
    "weighted_logsumexp",
]
