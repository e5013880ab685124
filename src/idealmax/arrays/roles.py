"""How each argument and result of a call lines up with `x`, for arrays that have chunks or labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from idealmax.arrays.calls import losses, segments, selection, slices

T = TypeVar("T")


class Role(Enum):
    ENTRIES = auto()
    """x's shape."""
    BROADCAST = auto()
    """Any shape that broadcasts to x's."""
    SLICES = auto()
    """x's shape without the axes."""
    RESIZED = auto()
    """x's shape with other lengths along the axes: 1, k, or the number of segments."""
    POSITIONS = auto()
    """The axis alone."""
    DRAWS = auto()
    """`SLICES` and a new last axis."""
    MATRIX = auto()
    """`SLICES` and the axis twice."""
    TOTAL = auto()
    """No axes."""

    def pick(self, per_axis: Sequence[T], axes: tuple[int, ...]) -> list[T]:
        """Of something for each of x's axes, what belongs to this role, less the new axis at its end."""
        along = [per_axis[a] for a in axes]
        across = [item for a, item in enumerate(per_axis) if a not in axes]
        return {
            Role.SLICES: across,
            Role.DRAWS: across,
            Role.MATRIX: across + along,
            Role.POSITIONS: along,
            Role.TOTAL: [],
        }.get(self, list(per_axis))


OPTIONS = dict.fromkeys(("theta", "temperature", "where", "bias"), Role.BROADCAST)

_LOSS = "target weight ignore_index label_smoothing reduction"
_PARAMETERS: dict[Callable[..., Any], str] = {
    losses.log_prob: "index",
    losses.grad_log_prob: "dy index",
    losses.cross_entropy: _LOSS,
    losses.grad_cross_entropy: f"dy {_LOSS}",
    losses.kl_divergence: "y promote",
    losses.grad_kl_divergence: "dy y promote wrt",
    segments.forward: "name segment_ids num_segments",
    segments.gradient: "name dy segment_ids num_segments",
    selection.top_k: "k log",
    selection.grad_top_k: "dy k log",
    selection.sample: "size top_k top_p min_p rng",
    slices.unary: "name",
    slices.grad_from_result: "name dy",
    slices.grad_jacobian: "",
    slices.grad_logsumexp: "dy keepdims",
    slices.grad_entropy: "dy",
    slices.logcumsumexp: "",
    slices.grad_logcumsumexp: "dy",
}
_ARGUMENTS = {
    **dict.fromkeys(("index", "top_k", "top_p", "min_p"), Role.SLICES),
    **dict.fromkeys(("weight", "segment_ids"), Role.POSITIONS),
    "y": Role.BROADCAST,
}


class Call(NamedTuple):
    """A call of the family: `function(library, scores, *arguments.values())`."""

    function: Callable[..., Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Sequence[Any]) -> Call:
        return cls(function, dict(zip(_PARAMETERS[function].split(), arguments, strict=True)))

    def given(self, **changes: Any) -> Call:
        return Call(self.function, self.arguments | changes)

    @property
    def name(self) -> str:
        """The public name, with `grad_` for `grad.`."""
        return self.arguments.get("name", self.function.__name__)

    @property
    def roles(self) -> dict[str, Role]:
        """The arguments that may be arrays."""
        roles = _ARGUMENTS | {"dy": self._forward()}
        if "target" in self.arguments:
            target = self.arguments["target"]
            dtype = (target if hasattr(target, "dtype") else np.asarray(target)).dtype
            roles["target"] = Role.SLICES if dtype.kind in "iub" else Role.ENTRIES
        return {name: role for name, role in roles.items() if name in self.arguments}

    @property
    def results(self) -> tuple[Role, ...]:
        if self.name == "grad_jacobian":
            return (Role.MATRIX,)
        if self.name == "grad_cross_entropy":
            return self._forward(), Role.ENTRIES
        if self.name.startswith("grad_"):
            return (Role.ENTRIES,)
        return (self._forward(),) * (2 if self.name == "top_k" else 1)

    def packed(self, results: Sequence[Any]) -> Any:
        """What the public function returns, from an array for each of `self.results`."""
        return selection.TopK(*results) if self.name == "top_k" else packed(results)

    def _forward(self) -> Role:
        """The role of the forward function's result, and so of `dy`."""
        name, arguments = self.name.removeprefix("grad_"), self.arguments
        if name in ("top_k", "segment_logsumexp") or arguments.get("keepdims"):
            return Role.RESIZED
        if arguments.get("size") is not None:
            return Role.DRAWS
        if arguments.get("reduction", "none") != "none":
            return Role.TOTAL
        per_slice = ("logsumexp", "log_prob", "cross_entropy", "entropy", "kl_divergence", "sample")
        return Role.SLICES if name in per_slice else Role.ENTRIES


def core_results(name: str, flag: bool) -> tuple[Role, ...]:
    """`flag` is the function's `return_logsumexp` or `keepdims`."""
    if name == "logsumexp":
        return (Role.RESIZED if flag else Role.SLICES,)
    return (Role.ENTRIES, Role.SLICES) if flag else (Role.ENTRIES,)


def packed(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def unpacked(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)
