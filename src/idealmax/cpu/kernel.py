"""The base of all kernels: how they read scores, and the steps that the driver runs."""

from __future__ import annotations

from typing import Any, ClassVar

from idealmax.core.coefficients import EXP2
from idealmax.cpu.exp import Shift
from idealmax.cpu.pairs import INF
from idealmax.cpu.simd import Value, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Fetch, Tile
from idealmax.cpu.variant import Role, Variant

ROLES: dict[str, Role] = {
    "scale": "scalar",
    "any_scale": "slice",
    "y": "write",
    "result": "slice",
    "slice_dy": "slice",
}
"""`result` has a value per slice. So has `slice_dy`, the gradient for such a result."""
RESULT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


class Kernel:
    """One function, written once for every type, layout and option.

    `reduce` sums up a tile as a state. If its slices are split, `merge` joins the states of their pieces.
    Then `conclude` puts the per-slice results, and `write` stores the per-entry ones.
    """

    streams: tuple[str, ...] = ("x",)
    """The entries that passes load, if the call has them. The output may take the place of the first."""
    roles: ClassVar[dict[str, Role]] = {}
    """The operands that are not read entry by entry, beside those in `ROLES`."""
    splits: ClassVar[bool] = True
    """Whether `merge` exists. Unless `longest_panel` is set, columns may then come as `Bands`. Those have no
    scan and no spare panel, and a pass in a loop or branch cannot store."""
    stashes: ClassVar[bool] = False
    """Whether the passes would like a place to keep a value per entry."""
    in_float64: ClassVar[bool] = False
    longest_panel: ClassVar[float] = INF
    """Longer slices are walked as rows, whatever their strides."""
    spare_panel: ClassVar[bool] = False
    one_row: ClassVar[bool] = False
    """Whether rows must come one to a tile, as scans need."""

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        self.variant, self.scalars, self.dtype = variant, scalars, variant.dtype
        self.names = {operand.name for operand in variant.operands} | set(variant.flags)
        self.bits = max(RESULT_BITS[variant.result], 24 if self.dtype == "float64" else 0)
        self.coefficients = EXP2[self.dtype, self.bits]
        self.shared_theta = None
        if not self.has("any_scale"):
            self.shared_theta = Theta.ordinary(self.dtype, scalars.get("scale"), self.variant.reciprocal)

    @classmethod
    def role(cls, name: str) -> Role:
        return cls.roles.get(name) or ROLES.get(name, "read")

    def has(self, name: str) -> bool:
        """Whether the call has this operand or flag."""
        return name in self.names

    def read(self, stream: str, fetch: Fetch) -> Value:
        """`x + bias`, and −inf where the entry is excluded. Other streams come as they are."""
        if stream != "x":
            return fetch(stream, self.dtype)
        return self.with_options(fetch, "x")

    def with_options(self, fetch: Fetch, name: str) -> Value:
        x = fetch(name, self.variant.work)
        if self.has("bias"):
            x = x + fetch("bias", self.variant.work)
        x = x.to(self.dtype)
        if self.has("masked"):
            x = select(fetch("masked", "bool"), -INF, x)
        return select(fetch("where", "bool"), x, -INF) if self.has("where") else x

    def theta(self, tile: Tile) -> Theta:
        return self.shared_theta or Theta.general(
            self.dtype, tile.take("any_scale", "float64"), self.variant.reciprocal
        )

    def shift(self, theta: Theta, peak: Value) -> Shift:
        return Shift.at(peak, theta, self.coefficients)

    def run(self, tile: Tile) -> None:
        """All steps, for slices that are not split."""
        theta = self.theta(tile)
        state = self.reduce(tile, theta)
        self.conclude(tile, theta, state)
        self.write(tile, theta, state, None)

    def reduce(self, tile: Tile, theta: Theta) -> Any:
        raise NotImplementedError

    def merge(self, theta: Theta, earlier: Any, later: Any) -> Any:
        raise NotImplementedError

    def conclude(self, tile: Tile, theta: Theta, state: Any) -> None:
        """Runs once for a slice."""

    def write(self, tile: Tile, theta: Theta, state: Any, piece: Any) -> None:
        """Runs for each piece. `piece` is its state, if the slice is split and exponentials are stashed."""
