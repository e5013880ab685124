"""The command's grammar. Each command names the module whose `run` carries it out."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from idealmax import __version__

_NEGATIVE_NUMBER = re.compile(r"-([\d.]|inf|nan)", re.IGNORECASE)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str]) -> Namespace:
    parser = _Parser(
        prog="idealmax", description="Softmax, as near to the exact result as floating point allows."
    )
    parser.add_argument("--version", action="version", version=f"idealmax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"Print {summary}.", allow_abbrev=False)
        sub.set_defaults(module=module, by=None)
        return sub

    _add_core(command("softmax", "core", "the probabilities of each slice"))
    _add_core(command("log-softmax", "core", "the log-probabilities of each slice"))
    _add_core(command("logsumexp", "core", "log(sum(exp(x))) of each slice"))
    _add_top_k(command("top-k", "choices", "the k most probable entries of each slice"))
    _add_sample(command("sample", "choices", "indices drawn from each slice's softmax"))
    _add_explain(
        command("explain", "explain", "the steps of one softmax, beside the naive and the exact result")
    )
    _add_audit(command("audit", "audit", "the worst errors of any implementation, in ULPs"))
    command("methods", "methods", "the implementations that run on this machine")
    # argparse takes -1e3 and -inf for options, but not after a space, which float() ignores.
    return parser.parse_args([f" {word}" if _NEGATIVE_NUMBER.match(word) else word for word in argv])


def _add_scale(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--theta", type=float, metavar="X", help="multiply the scores; negative gives softmin"
    )
    either.add_argument("-T", "--temperature", type=float, metavar="T", help="divide the scores")


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input",
        nargs="*",
        metavar="INPUT",
        help="numbers, a .npy file, or a CSV/TSV file, plain or .gz (default: standard input)",
    )
    parser.add_argument(
        "--axis",
        type=_axis,
        help="an axis, or 'all' (default: the last; down the column if a table has only one)",
    )
    _add_scale(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write a .npy, .csv or .tsv file, which may be the input",
    )
    tables = parser.add_argument_group("tables")
    tables.add_argument(
        "--columns", metavar="LIST", help="the scores, by name or by position from 1: 'a,b' or '2-4' or '2-'"
    )
    tables.add_argument(
        "--header",
        action=BooleanOptionalAction,
        help="the first row holds names (default: if it has no scores)",
    )
    tables.add_argument("--skip", type=_count, default=0, metavar="N", help="ignore the first N lines")
    tables.add_argument(
        "--drop-empty-rows", action="store_true", help="empty rows are spacing, not missing scores"
    )
    tables.add_argument(
        "--delimiter", type=_delimiter, metavar="C", help="a character, or 'tab' (default: found)"
    )
    tables.add_argument("--decimal", choices=[".", ","], metavar="C", help="'.' or ',' (default: found)")
    tables.add_argument("--encoding", default="utf-8", metavar="NAME", help="of the input (default: UTF-8)")
    tables.add_argument(
        "--verbatim",
        action="store_true",
        help="put no ' before text that a spreadsheet would run as a formula",
    )


def _add_core(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        help="work down the rows that have the same text in this column, or in several: 'store,day' or '1-2'",
    )
    _add_data(parser)


def _add_top_k(parser: ArgumentParser) -> None:
    parser.add_argument("-k", type=_count, required=True, help="how many entries")
    parser.add_argument("--log", action="store_true", help="give log-probabilities")
    _add_data(parser)


def _add_sample(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--size", type=_count, default=1, metavar="N", help="draws per slice (default: 1)"
    )
    parser.add_argument("--top-k", type=_count, metavar="K", help="keep the K most probable entries")
    parser.add_argument("--top-p", type=float, metavar="P", help="keep the fewest entries that reach P")
    parser.add_argument("--min-p", type=float, metavar="P", help="keep entries with P of the top probability")
    parser.add_argument("--seed", type=_count, help="make the draws repeatable")
    _add_data(parser)


def _add_explain(parser: ArgumentParser) -> None:
    parser.add_argument("numbers", nargs="+", metavar="NUMBER")
    _add_scale(parser)
    parser.add_argument(
        "--dtype", choices=["float16", "float32", "float64"], default="float64", help="(default: float64)"
    )
    _add_plot(parser, "how theta moves the distribution")


def _add_audit(parser: ArgumentParser) -> None:
    parser.add_argument(
        "functions",
        nargs="+",
        metavar="MODULE:FUNCTION",
        help="such as scipy.special:softmax or mine.py:kernel",
    )
    parser.add_argument(
        "--function",
        choices=["softmax", "log_softmax", "logsumexp"],
        help="what they compute (default: by their names, else softmax)",
    )
    parser.add_argument(
        "--dtype",
        action="append",
        metavar="TYPE",
        help="may be repeated (default: float16, float32, float64)",
    )
    parser.add_argument("--library", choices=["numpy", "torch", "jax"], help="their arrays (default: found)")
    parser.add_argument("--device", default="cpu", help="where PyTorch tensors are put (default: cpu)")
    parser.add_argument(
        "--max-ulp", type=_limit, metavar="N", help="exit with status 1 if an error of arithmetic is larger"
    )
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")
    _add_plot(parser, "error against the gap from the maximum")


def _add_plot(parser: ArgumentParser, subject: str) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {subject}; .png, .svg or .pdf")


def _axis(text: str) -> Any:
    if text.lower() in ("all", "none"):
        return "all"
    if not re.fullmatch(r" ?[-+]?\d+", text):
        raise ArgumentTypeError(f"{text.strip()!r} is neither a whole number nor 'all'")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text.strip()!r} is not a whole number of 0 or more")
    return int(text)


def _limit(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text.strip()!r} is not a number of 0 or more")


def _delimiter(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if len(text) != 1:
        raise ArgumentTypeError(f"{text!r} is neither one character nor 'tab'")
    return text
