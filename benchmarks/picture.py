"""Draw the README's picture from the JSON of the core and accuracy benchmarks.

python -m benchmarks.core --json core.json
python -m benchmarks.accuracy "float32 " --json accuracy.json
python -m benchmarks.picture core.json accuracy.json docs/overview.png
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

OURS, THEIRS = "#1f6fb4", "#9a9a9a"


def draw_speed(axes, core):
    kinds = defaultdict(list)
    for row in core["cases"]:
        kinds[row["case"].partition(":")[0]].append(row["ratio"])
    for place, ratios in enumerate(kinds.values()):
        axes.plot(ratios, [place] * len(ratios), "o", color=OURS, alpha=0.75)
    axes.axvline(1, color=THEIRS)
    axes.set_xscale("log", base=2)
    axes.set_xticks([1, 2, 4, 8], ["1×", "2×", "4×", "8×"])
    axes.set_yticks(range(len(kinds)), kinds)
    axes.invert_yaxis()
    axes.set_title(f"Speed over the fastest peer, per case (mean {core['geometric_mean']:.1f}×)", loc="left")


def draw_errors(axes, accuracy):
    errors = defaultdict(list)
    for row in accuracy["cases"]:
        if row["case"].startswith("softmax"):
            for library, error in row["ulps"].items():
                errors[library].append(float(error))
    for place, (library, values) in enumerate(errors.items()):
        axes.plot(
            values, [place] * len(values), "o", color=OURS if library == "idealmax" else THEIRS, alpha=0.75
        )
    axes.axvline(3, color=THEIRS, linestyle="--")
    axes.set_xscale("log")
    axes.set_yticks(range(len(errors)), errors)
    axes.invert_yaxis()
    axes.set_title("float32 softmax: worst ULP error, per input (bound 3)", loc="left")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("core", "accuracy", "picture"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_speed(left, json.loads(arguments.core.read_text()))
    draw_errors(right, json.loads(arguments.accuracy.read_text()))
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
