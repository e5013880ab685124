"""One call of each function on (3, 5) logits, and conversions that keep bfloat16."""

import ml_dtypes
import numpy as np
import torch

import idealmax

INDEX, IDS = torch.tensor([1, 4, 0]), torch.tensor([2, 0, 2, 3, 0])
IGNORING = torch.tensor([1, -100, 0])
KEPT = torch.tensor([True, True, False, True, True])


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(dtype)


WEIGHT, OTHER, SOFT = normal(5, seed=1).abs(), normal(3, 5, seed=2), normal(3, 5, seed=3).softmax(-1) * KEPT


def like(x, tensor):
    """`tensor` in x's library and on its device."""
    return tensor.to(x.device) if isinstance(x, torch.Tensor) else tensor.numpy()


CALLS = {
    "softmax": idealmax.softmax,
    "log_softmax": idealmax.log_softmax,
    "logsumexp": idealmax.logsumexp,
    "sparsemax": idealmax.sparsemax,
    "entmax15": idealmax.entmax15,
    "entmax": lambda x, **o: idealmax.entmax(x, 1.3, **o),
    "logmeanexp": idealmax.logmeanexp,
    "entropy": idealmax.entropy,
    "logcumsumexp": idealmax.logcumsumexp,
    "log_prob": lambda x, **o: idealmax.log_prob(x, like(x, INDEX), **o),
    "top_k": lambda x, **o: idealmax.top_k(x, 2, **o).values,
    "kl_divergence": lambda x, **o: idealmax.kl_divergence(x, like(x, OTHER), **o),
    "js_divergence": lambda x, **o: idealmax.js_divergence(x, like(x, OTHER), beta=0.3, **o),
    "several log_prob": lambda x, **o: idealmax.log_prob(x, like(x, IGNORING[None]), ignore_index=-100, **o),
    "z_loss": lambda x, **o: idealmax.cross_entropy(x, like(x, IGNORING), z_loss=0.1, **o),
    "cross_entropy": lambda x, **o: idealmax.cross_entropy(x, like(x, IGNORING), **o),
    "smoothed cross_entropy": lambda x, **o: idealmax.cross_entropy(
        x, like(x, IGNORING), weight=like(x, WEIGHT), label_smoothing=0.2, **o
    ),
    "soft cross_entropy": lambda x, **o: idealmax.cross_entropy(x, like(x, SOFT), **o),
    "segment_softmax": lambda x, **o: idealmax.segment_softmax(x, like(x, IDS), -1, num_segments=4, **o),
    "segment_log_softmax": lambda x, **o: idealmax.segment_log_softmax(
        x, like(x, IDS), -1, num_segments=4, **o
    ),
    "segment_logsumexp": lambda x, **o: idealmax.segment_logsumexp(x, like(x, IDS), -1, num_segments=4, **o),
}


def finite(function):
    """`function` with 0 in place of −inf, so that differences and sums of its results are numbers."""

    def call(*arguments, **options):
        y = function(*arguments, **options)
        return torch.where(y == -torch.inf, 0.0, y)

    return call


def to_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.detach().numpy()
