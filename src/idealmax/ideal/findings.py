"""What an audit found, and how it is shown."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.ideal.display import Tabular, table

if TYPE_CHECKING:
    from rich.console import RenderableType

_AGREES = 4.0  # ULPs: any more at a convention is another convention, not rounding
_LONGEST_SHOWN = 90


@dataclass(frozen=True, eq=False)
class Finding:
    """The worst `error`, in ULPs, on one kind of input in one type.

    `fn(x, axis)` reproduces it: that call is `x_error` away, at least three quarters of `error`.
    `problem` says what happened if the error is infinite. `convention` marks input on which the formula is
    silent, such as +inf; the error there is the distance from idealmax's own rule.
    """

    kind: str
    dtype: str
    error: float
    problem: str
    x: NDArray[Any]
    axis: int
    x_error: float
    convention: bool

    @property
    def slices(self) -> str:
        """The slices of `x` as a Python expression, one list each. With axis 0 they are its columns."""
        rows = self.x if self.axis else self.x.T
        spelt = [_spell(row) for row in rows]
        if len(spelt) == 2 and spelt[0] == spelt[1]:
            return f"[{spelt[0]}] * 2"
        return f"[{', '.join(spelt)}]"


class Profile(NamedTuple):
    """Errors of single entries beside their gaps from the maximum; for logsumexp, the runner-up's gap."""

    dtype: str
    gaps: NDArray[np.float64]
    errors: NDArray[np.float64]


@dataclass(frozen=True, repr=False, eq=False)
class Report(Tabular):
    """An audit's findings. `report[kind, dtype]` picks one."""

    name: str
    function: str
    findings: tuple[Finding, ...]
    profiles: tuple[Profile, ...]

    def __getitem__(self, key: tuple[str, str]) -> Finding:
        return {(finding.kind, finding.dtype): finding for finding in self.findings}[key]

    @property
    def worst(self) -> Finding:
        """The worst error of arithmetic. Conventions do not count."""
        return max((f for f in self.findings if not f.convention), key=lambda finding: finding.error)

    @property
    def max_ulp(self) -> float:
        return self.worst.error

    @property
    def differences(self) -> tuple[Finding, ...]:
        """Where the function follows another convention than idealmax."""
        return tuple(f for f in self.findings if f.convention and f.error > _AGREES)

    def as_dict(self) -> dict[str, Any]:
        """The report in JSON's types. JSON has no infinity, so an infinite error is None."""
        findings = [
            {
                "kind": f.kind,
                "dtype": f.dtype,
                "convention": f.convention,
                "error": _finite(f.error),
                "problem": f.problem or None,
                "axis": f.axis,
                "slices": f.slices,
                "slices_error": _finite(f.x_error),
            }
            for f in self.findings
        ]
        return {
            "name": self.name,
            "function": self.function,
            "max_ulp": _finite(self.max_ulp),
            "findings": findings,
        }

    def __rich__(self) -> RenderableType:
        from rich.console import Group
        from rich.text import Text

        worst = self.worst
        verdict = worst.problem or f"is off by up to {_ulp(worst.error)} ULP"
        header = ["input", "type", "worst ULP", "axis", "slices that show it"]
        parts: list[RenderableType] = [
            Text(f"{self.name} {verdict} ({worst.kind} input, {worst.dtype})", "bold"),
            table(header, [_row(f, _ulp(f.error)) for f in self.findings if not f.convention], [2, 3]),
        ]
        if self.differences:
            header[2] = "result"
            parts.append(Text("\nConventions that differ from idealmax's (not counted as errors)", "bold"))
            parts.append(table(header, self._difference_rows(), [3]))
        return Group(*parts)

    def _difference_rows(self) -> list[list[str]]:
        """One row for all the types that differ in the same way."""
        rows: dict[tuple[str, str], list[str]] = {}
        for finding in self.differences:
            row = rows.setdefault((finding.kind, finding.problem), _row(finding, "other values"))
            if row[1] != finding.dtype:
                row[1] += f", {finding.dtype}"
        return list(rows.values())


def _row(finding: Finding, otherwise: str) -> list[str]:
    slices = finding.slices
    if len(slices) > _LONGEST_SHOWN:
        slices = f"{slices[:50].rpartition(' ')[0]} … shape {finding.x.shape}"
    return [finding.kind, finding.dtype, finding.problem or otherwise, str(finding.axis), slices]


def _ulp(error: float) -> str:
    return f"{error:.2f}" if error < 100 else f"{error:,.0f}" if error < 1e9 else f"{error:.1e}"


def _finite(error: float) -> float | None:
    return error if np.isfinite(error) else None


def _spell(row: NDArray[Any]) -> str:
    """A list that loses no digit, with long runs of one value as products. Masked entries are None."""
    if np.ma.is_masked(row):
        return str(row.tolist())
    values = row.astype(np.float32) if row.dtype.name == "bfloat16" else row
    starts = np.flatnonzero(np.r_[len(row) > 0, values[1:] != values[:-1]])
    runs = zip(map(str, values[starts]), np.diff(starts, append=len(row)).tolist(), strict=True)
    pieces = []
    for long, group in groupby(runs, key=lambda run: run[1] > 3):
        if long:
            pieces += [f"[{value}] * {count}" for value, count in group]
        else:
            pieces.append(f"[{', '.join(value for value, count in group for _ in range(count))}]")
    return " + ".join(pieces) or "[]"
