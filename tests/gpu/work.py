"""The shapes of work, and tensors to and from NumPy."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = ("float32", "float16", "bfloat16")


N = 41
"""The length of a slice in a `Work`: ragged, and where it is split, three pieces."""


class Work(NamedTuple):
    axis: int
    split: bool

    def call(self, function, *arguments, **options):
        """Call with NumPy matrices with a slice in each row, as contiguous tensors sliced along `axis`."""
        arguments = [self.tensor(value) for value in arguments]
        result = function(*arguments, axis=self.axis, **{name: self.tensor(v) for name, v in options.items()})
        return tuple(map(self.array, result)) if isinstance(result, tuple) else self.array(result)

    def tensor(self, value):
        return tensor(np.ascontiguousarray(value.T) if self.axis == 0 and np.ndim(value) == 2 else value)

    def array(self, result):
        return array(result).T if self.axis == 0 else array(result)


WORKS = {
    "rows": Work(1, False),
    "split rows": Work(1, True),
    "columns": Work(0, False),
    "split columns": Work(0, True),
}


def tensor(array, device=DEVICE):
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.view(np.int16), device=device).view(torch.bfloat16)
    return torch.tensor(array, device=device)


def tensors(options):
    return {name: tensor(value) for name, value in options.items()}


def array(tensor):
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()
