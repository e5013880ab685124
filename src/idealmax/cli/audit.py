"""The command audit."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import Any

from idealmax.cli.plots import draw_errors, figure_file
from idealmax.cli.reports import show
from idealmax.ideal.auditing import DTYPES, audit


def run(args: Namespace) -> int:
    reports = []
    with figure_file(args.plot) as figure:
        # What the audited code prints must not end up in the JSON.
        with redirect_stdout(sys.stderr):
            functions = [_load(name) for name in args.functions]
            for name, fn in zip(args.functions, functions, strict=True):
                options = {"library": args.library, "device": args.device, "dtypes": args.dtype or DTYPES}
                reports.append(audit(fn, function=args.function or _computed_by(name), name=name, **options))
        if figure:
            draw_errors(figure, reports)
    if args.json:
        print(json.dumps([report.as_dict() for report in reports], indent=2))
    else:
        for number, report in enumerate(reports):
            print(end="\n" if number else "")
            show(report)
    failed = [r.name for r in reports if args.max_ulp is not None and r.max_ulp > args.max_ulp]
    if failed:
        print(
            f"idealmax: more than {args.max_ulp:g} ULP from the exact result: {', '.join(failed)}",
            file=sys.stderr,
        )
    return 1 if failed else 0


def _load(name: str) -> Callable[..., Any]:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise ValueError(f"{name!r} is not MODULE:FUNCTION, such as scipy.special:softmax or mine.py:kernel")
    is_file = source.endswith(".py")
    sys.path.append(str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        module = SimpleNamespace(**run_path(source)) if is_file else import_module(source)
    except Exception as error:
        raise ImportError(f"cannot import {source}: {type(error).__name__}: {error}") from None
    try:
        fn = attrgetter(attribute)(module)
    except AttributeError:
        raise ImportError(f"{source} has no function named {attribute!r}") from None
    if not callable(fn):
        raise TypeError(f"{name} is a {type(fn).__name__}, not a function of (x, axis)")
    return fn


def _computed_by(name: str) -> str:
    plain = name.rpartition(":")[2].lower().replace("_", "")
    return "log_softmax" if "logsoftmax" in plain else "logsumexp" if "logsumexp" in plain else "softmax"
