"""Seeded inputs for the family, held as rows and handed over with the slices along any axis."""

from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
import reference

SPREADS = {"flat": 0.01, "middling": 2.0, "peaked": 12.0}


class Setting(NamedTuple):
    """Each new mix of dtype, kind of layout and options is another kernel to compile, so there are few."""

    dtype: str
    shape: tuple
    axis: int = -1
    with_options: bool = False

    def __str__(self):
        return (
            f"{self.dtype}-{'x'.join(map(str, self.shape))}-axis{self.axis}" + "-options" * self.with_options
        )


class Problem:
    """`x`, `axis` and `options` are for the package. `rows` and `row_options` are for the formulas."""

    def __init__(self, setting, spread):
        self.rng = rng = np.random.default_rng(7)
        self.dtype, self.axis, self.spread = setting.dtype, setting.axis, SPREADS[spread]
        self.n = setting.shape[self.axis]
        self.slices = tuple(np.delete(setting.shape, self.axis).tolist())
        self.shape = (*self.slices, self.n)
        self.options, self.row_options, self._bias = {}, {}, 0
        self.index = rng.integers(self.n, size=self.slices)  # always live
        if setting.with_options:
            theta = rng.choice([0.3, 1.7, -0.9], (*self.slices, 1))
            where = (rng.random(self.shape) < 0.8) | (np.arange(self.n) == self.index[..., None])
            self._bias = (rng.normal(size=self.n) * self.spread).astype(np.float32)
            self.row_options = {"theta": theta, "where": where}
            bias = self._bias.reshape((1,) * len(self.slices) + (-1,))
            self.options = {"theta": self.lay(theta), "where": self.lay(where), "bias": self.lay(bias)}
        self.x, self.rows = self.logits()

    def logits(self):
        """New logits, and their rows with the bias added."""
        x = (self.rng.normal(size=self.shape) * self.spread + 3).astype(self.dtype)
        work = x if self.dtype == "float64" else x.astype(np.float32)
        return self.lay(x), reference.widen(work + self._bias)

    def lay(self, rows):
        return np.ascontiguousarray(np.moveaxis(rows, -1, self.axis))

    def unlay(self, result):
        return np.moveaxis(result, self.axis, -1)

    def segment_ids(self):
        """Unsorted ids, and a number of segments that leaves the last one empty."""
        used = min(self.n // 2 + 1, 7)
        return self.rng.integers(used, size=self.n), used + 1

    def soft_target(self):
        target = self.rng.random(self.shape) * self.row_options.get("where", True)
        return (target / target.sum(-1, keepdims=True)).astype(np.float32)
