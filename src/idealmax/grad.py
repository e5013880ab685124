"""Gradients: each function returns `dx`, given `dy`, the gradient for its namesake's result.

Pass the options that the forward call had. `dy` has the shape of that call's result, or is one number.
A dead entry's gradient is exactly 0, whatever `dy` is there, and a NaN slice's is NaN throughout.
"""

from idealmax.api.grad.from_result import entmax15, jacobian, log_softmax, softmax, sparsemax
from idealmax.api.grad.reductions import cross_entropy, entropy, kl_divergence, log_prob, logsumexp, top_k
from idealmax.api.grad.segments import logcumsumexp, segment_log_softmax, segment_logsumexp, segment_softmax

__all__ = [
    "cross_entropy",
    "entmax15",
    "entropy",
    "jacobian",
    "kl_divergence",
    "log_prob",
    "log_softmax",
    "logcumsumexp",
    "logsumexp",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "sparsemax",
    "top_k",
]
