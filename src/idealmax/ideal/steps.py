"""One softmax, step by step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from idealmax.adapters.numpy import unwrap
from idealmax.core.scores import Array, Options
from idealmax.ideal.display import Tabular, table
from idealmax.ideal.formula import exact, naive
from idealmax.ideal.slices import as_slices
from idealmax.ideal.ulps import distance
from idealmax.ops.softmax import softmax

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ROWS = 40


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Tabular):
    """The steps for one slice. `scores` is `x + bias`, with −inf at dead entries."""

    theta: float
    scores: NDArray[Any]
    shifted: NDArray[Any]
    scaled: NDArray[Any]
    exponentials: NDArray[Any]
    sum: float
    probabilities: NDArray[Any]
    naive: NDArray[Any]
    exact: NDArray[np.object_]
    notes: tuple[str, ...]

    def __rich__(self) -> RenderableType:
        from rich.console import Group
        from rich.text import Text

        names = ("scores", "shifted", "scaled", "exponentials", "probabilities", "naive", "exact")
        n = len(self.scores)
        shown = np.sort(np.argsort(-self.probabilities.astype(float), kind="stable")[:_MOST_ROWS])
        rows = [[str(i), *(_digits(getattr(self, name)[i]) for name in names)] for i in shown]
        rows.append(["sum", "", "", "", _digits(self.sum), "", "", ""])
        peak = "min" if self.theta < 0 else "max"
        lines = [f"shifted = scores − {peak}; scaled = θ·shifted with θ = {_digits(self.theta)}"]
        lines.append("probabilities = exponentials / sum")
        if n > _MOST_ROWS:
            lines.append(f"These are the {_MOST_ROWS} most probable of {n:,} entries.")
        return Group(table(["", *names], rows, range(8)), Text("\n".join([*lines, *self.notes])))


def explain(
    x: Array,
    *,
    theta: float | None = None,
    temperature: float | None = None,
    where: Array | None = None,
    bias: Array | None = None,
) -> Explanation:
    """The steps of the softmax of one slice, beside the naive and the exact result. Print it for a table.

    >>> explain([1.1, 5.0, 2.8, 7.3], theta=2.5).scaled
    array([-15.5 ,  -5.75, -11.25,   0.  ])
    """
    call = unwrap(x, None, Options(theta, temperature, where, bias))
    if max(call.x.shape, default=1) != call.x.size:
        raise ValueError(
            f"x has shape {call.x.shape}, but explain takes one slice; pass one row, such as x[0]"
        )
    options: dict[str, Any] = {"theta": theta, "temperature": temperature, "where": where, "bias": bias}
    ideal = np.ravel(exact(x, None, **options))
    slices = as_slices(call)
    scores, scale = slices.x[0], slices.scale[0, 0]
    live = scores != -np.inf
    with np.errstate(all="ignore"):
        factor = float(1 / abs(scale) if slices.reciprocal else scale)
        peak = scores.min(initial=np.inf, where=live) if factor < 0 else scores.max(initial=-np.inf)
        wide = scores.astype(np.promote_types(scores.dtype, np.float64))
        shifted = np.where(live, np.where(scores == peak, 0, wide - peak), -np.inf)
        # The gap may overflow where θ times the gap does not.
        scaled = np.where(np.isinf(shifted), factor * (wide / 2 - peak / 2) * 2, factor * shifted)
        scaled = np.where(live, np.where((shifted == 0) | (factor == 0), 0, scaled), -np.inf)
        scaled = np.where(np.isnan(peak), np.nan, scaled)
        exponentials = np.exp(scaled)
        textbook = naive(np.ma.array(scores.astype(call.result), mask=~live), theta=factor)
    ours = softmax(call.x, None, **{**options, "where": call.kept}).ravel()
    errors = [distance(y.reshape(call.x.shape), x, None, **options).max(initial=0) for y in (ours, textbook)]
    notes = [
        *_edge_notes(scores, factor),
        *_naive_notes(scores, factor, call.result, errors[1]),
        f"Worst error in {call.result}: idealmax {errors[0]:.2g} ULP, naive {errors[1]:.3g} ULP.",
    ]
    total = float(exponentials.sum())
    return Explanation(
        factor, scores, shifted, scaled, exponentials, total, ours, textbook, ideal, tuple(notes)
    )


def _edge_notes(scores: NDArray[Any], theta: float) -> list[str]:
    dead = scores == -np.inf
    if np.isnan(scores).any():
        return [f"Entry {np.isnan(scores).argmax()} is NaN, which makes the whole slice NaN."]
    if dead.all():
        return ["No entry is live, so every probability is 0."]
    notes = ["An entry that is excluded or −inf is dead: its probability is exactly 0."] if dead.any() else []
    if theta == 0:
        notes.append("With θ = 0 the live entries share equally.")
    elif (scores == np.inf).any():
        notes.append("The entries of +inf share everything.")
    elif abs(theta) == np.inf:
        notes.append("With an infinite θ the highest scores share everything.")
    return notes


def _naive_notes(scores: NDArray[Any], theta: float, dtype: str, error: float) -> list[str]:
    if np.isnan(scores).any() or error <= 4:
        return []
    with np.errstate(all="ignore"):
        scaled = np.where(scores == -np.inf, -np.inf, scores * theta).astype(dtype)
        exponentials = np.exp(scaled)
        total = exponentials.sum()
    if np.isinf(exponentials).any():
        first = np.isinf(exponentials).argmax()
        cause = f"exp({_digits(scaled[first])}) at entry {first} overflows {dtype}, and inf / inf is NaN"
    elif np.isinf(total):
        cause = f"the sum of the exponentials overflows {dtype}"
    elif total == 0:
        cause = f"every exponential is 0 in {dtype}, and 0 / 0 is NaN"
    elif np.isnan(total):
        cause = "θ·x is 0·inf, which is NaN"
    else:
        return []
    return [f"The naive form fails: {cause}."]


def _digits(value: Any) -> str:
    """At most 10 digits, and no more than the value's type holds."""
    if isinstance(value, np.float16 | np.float32):
        value = float(str(value))
    if isinstance(value, mp.mpf) and 0 < value < 1e-300:
        return mp.nstr(value, 10) if value > mp.mpf("1e-999999999") else "<1e-999999999"
    return f"{float(value) + 0.0:.10g}"
