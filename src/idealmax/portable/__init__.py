"""The backend for any array library: pure Array API operations, with no branch on an array's values."""

from idealmax.portable.chunks import chunk_state, normalise_chunk
from idealmax.portable.core import log_softmax, logsumexp, softmax
from idealmax.portable.cumulative import grad_logcumsumexp, logcumsumexp
from idealmax.portable.gradients import (
    grad_entmax15,
    grad_jacobian,
    grad_log_softmax,
    grad_logsumexp,
    grad_softmax,
    grad_sparsemax,
)
from idealmax.portable.losses import (
    cross_entropy,
    entropy,
    grad_cross_entropy,
    grad_entropy,
    grad_kl_divergence,
    grad_kl_divergence_y,
    grad_soft_cross_entropy,
    kl_divergence,
    soft_cross_entropy,
)
from idealmax.portable.segments import (
    grad_segment_log_softmax,
    grad_segment_logsumexp,
    grad_segment_softmax,
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
)
from idealmax.portable.selection import grad_top_k, sample, top_k
from idealmax.portable.sparse import entmax15, sparsemax
from idealmax.portable.weighted import weighted_logsumexp

WRITES_IN_PLACE = False

__all__ = [
    "WRITES_IN_PLACE",
    "chunk_state",
    "cross_entropy",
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
