"""The backend for any array library: pure Array API operations, with no branch on an array's values."""

from idealmax.portable.core import log_softmax, logsumexp, softmax

WRITES_IN_PLACE = False

__all__ = ["WRITES_IN_PLACE", "log_softmax", "logsumexp", "softmax"]
