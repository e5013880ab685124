"""The Triton backend, for PyTorch's CUDA tensors: the core and cross-entropy, each with its gradient."""

from idealmax.gpu.calls import (
    cross_entropy,
    grad_cross_entropy,
    grad_log_softmax,
    grad_logsumexp,
    grad_softmax,
    log_softmax,
    logsumexp,
    serves,
    softmax,
)

__all__ = [
    "cross_entropy",
    "grad_cross_entropy",
    "grad_log_softmax",
    "grad_logsumexp",
    "grad_softmax",
    "log_softmax",
    "logsumexp",
    "serves",
    "softmax",
]
