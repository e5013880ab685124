"""The pictures of explain and audit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cli.replacing import replacing
from idealmax.ideal import Explanation, Report
from idealmax.ops.softmax import softmax

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9701a", "#555555"
_MOST_CURVES = 10
_BOUNDS = {"float16": 1, "bfloat16": 1, "float32": 4, "float64": 4}
_HIGHEST_ERROR = 1e9


@contextmanager
def figure_file(path: Path | None) -> Iterator[Figure | None]:
    """A figure that is saved to `path` when the block ends. A bad path is refused before it starts."""
    if path is None:
        yield None
        return
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install 'idealmax[plot]'") from None
    figure = Figure(layout="constrained")
    ending = path.suffix.lower().lstrip(".")
    if ending not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"--plot {path}: the name must end in a picture format, such as .png, .svg or .pdf")
    with replacing(path) as draft:
        yield figure
        figure.savefig(draft, format=ending, dpi=130)


def draw_theta(figure: Figure, x: NDArray[Any], steps: Explanation) -> None:
    """The distribution at the given θ, and each probability as θ grows from 0."""
    figure.set_size_inches(10, 3.8)
    bars, curves = figure.subplots(1, 2, sharey=True, width_ratios=[1, 2])
    x = x.astype(np.float64)
    gaps = np.diff(np.unique(x[np.isfinite(x)]) / 2)
    sign = -1 if steps.theta < 0 else 1
    # The span runs from nearly uniform to nearly certain, and takes in the given θ.
    with np.errstate(all="ignore"):
        ends = [0.02 / gaps.sum(), 4 / gaps[-1 if sign > 0 else 0]] if gaps.size else [0.1, 10]
    marked = 0 < abs(steps.theta) < np.inf
    ends = list(
        np.clip([*ends, abs(steps.theta) / 2, abs(steps.theta) * 2] if marked else ends, 1e-100, 1e100)
    )
    thetas = np.geomspace(min(ends), max(*ends, 10 * min(ends)), 300)
    shown = np.sort(np.argsort(-steps.probabilities, kind="stable")[:_MOST_CURVES])
    y = np.array([softmax(x, theta=sign * theta)[shown] for theta in thetas])
    labels, colours = [f"{value:.6g}" for value in x[shown]], [f"C{i}" for i in range(len(shown))]

    bars.bar(range(len(shown)), steps.probabilities[shown], color=colours)
    bars.set_xticks(range(len(shown)), labels, rotation=45 if len("".join(labels)) > 24 else 0)
    bars.set(title=f"At θ = {steps.theta:.4g}", xlabel="score", ylabel="probability", ylim=(0, 1.03))
    curves.plot(thetas, y, label=labels if len(labels) > 1 else labels[0])
    if marked:
        curves.axvline(abs(steps.theta), color=_GREY, linestyle=":")
    curves.set(title="From uniform to certain", xlabel="θ" if sign > 0 else "−θ", xscale="log")
    curves.legend(title="score", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for panel in (bars, curves):
        panel.spines[["top", "right"]].set_visible(False)


def draw_errors(figure: Figure, reports: Sequence[Report]) -> None:
    """A panel per function and type, with a dot per entry."""
    rows = len(reports[0].profiles)
    if not rows:
        raise ValueError("--plot needs a floating --dtype, such as float32")
    figure.set_size_inches(max(5, 0.6 + 2.7 * len(reports)), 0.7 + 2.9 * rows)
    panels = figure.subplots(rows, len(reports), sharex="row", sharey="row", squeeze=False)
    for column, report in zip(panels.T, reports, strict=True):
        for panel, (dtype, gaps, errors) in zip(column, report.profiles, strict=True):
            finite, bound = np.isfinite(errors), _BOUNDS[dtype]
            colour = _BLUE if errors.max() <= bound else _ORANGE
            drawn = np.minimum(errors[finite], _HIGHEST_ERROR)
            panel.scatter(gaps[finite], drawn, s=2, color=colour, alpha=0.5, linewidths=0, rasterized=True)
            panel.axhline(bound, color=_GREY, linestyle=":", linewidth=1)
            worst = (
                f"up to {errors.max():.3g} ULP" if finite.all() else f"{np.mean(~finite):.0%} without a value"
            )
            panel.set_title(f"{report.name}\n{dtype}: {worst}", fontsize=10, parse_math=False)
            panel.spines[["top", "right"]].set_visible(False)
    for row in panels:
        row[0].set_ylabel("error in ULPs (dotted: idealmax's bound)", fontsize=9)
        if row[0].get_ylim()[1] > 2000:
            row[0].set_yscale("symlog", linthresh=1)
        row[0].set_ylim(bottom=0)
    figure.supxlabel("gap from the slice's maximum", fontsize=10)
