"""The command explain."""

from __future__ import annotations

from argparse import Namespace

import numpy as np

from idealmax.cli.numbers import numbers
from idealmax.cli.plots import draw_theta, figure_file
from idealmax.cli.reports import show
from idealmax.ideal import explain


def run(args: Namespace) -> None:
    given = np.array(numbers(args.numbers))
    with np.errstate(over="ignore"):
        x = given.astype(args.dtype)
    if (lost := np.isinf(x) & np.isfinite(given)).any():
        raise ValueError(f"{given[lost][0]:g} is beyond the range of {args.dtype}; choose a wider --dtype")
    with figure_file(args.plot) as figure:
        steps = explain(x, theta=args.theta, temperature=args.temperature)
        show(steps)
        if figure:
            draw_theta(figure, x, steps)
