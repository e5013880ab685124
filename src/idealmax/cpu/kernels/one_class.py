"""log_prob at one index per slice, and its gradient: a cross-entropy whose target has the weight −1."""

from __future__ import annotations

from idealmax.cpu.kernels.cross_entropy import CrossEntropy, IndexGradient, State
from idealmax.cpu.simd import Value
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Tile


class LogProb(CrossEntropy):
    def _kept(self, amount: Value) -> Value:
        return -amount


class LogProbGradient(LogProb, IndexGradient):
    def conclude(self, tile: Tile, theta: Theta, state: State) -> None:
        """Only the gradient is wanted."""
