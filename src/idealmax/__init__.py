"""Softmax as near to the mathematical Ideal as floating point allows."""

from idealmax.api.core import log_softmax, logsumexp, softmax
from idealmax.api.runtime import get_num_threads, set_num_threads, warmup

__version__ = "0.1.0"

__all__ = [
    "get_num_threads",
    "log_softmax",
    "logsumexp",
    "set_num_threads",
    "softmax",
    "warmup",
]
