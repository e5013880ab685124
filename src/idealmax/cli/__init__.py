"""The `idealmax` command."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from idealmax.cli.arguments import parse

__all__ = ["main"]

_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")  # no system has all of them


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0, 1 for a failed audit, or 2 for an error."""
    if argv is None:
        # The process is ours, and searching its modules' objects for cycles would only slow a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    stdout_is_closed = sys.stdout is None
    _replace_closed_streams()
    try:
        with _unwinding_on_termination():
            args = parse(sys.argv[1:] if argv is None else argv)
            if stdout_is_closed and not (vars(args).get("output") or vars(args).get("plot")):
                raise ValueError("standard output is closed, so the result has nowhere to go")
            status = import_module(f"idealmax.cli.{args.module}").run(args)
            sys.stdout.flush()
            return status or 0
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        _finish_printing()
        return 141
    except OSError as error:
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
    except MemoryError:
        return _fail("out of memory; large input fits as a .npy file")
    except (ValueError, TypeError, LookupError, ImportError, ArithmeticError) as error:
        return _fail(str(error))


def _replace_closed_streams() -> None:
    """Python sets a stream to None if the process starts without it, as a service may."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))


def _fail(message: str, status: int = 2) -> int:
    _finish_printing()
    print("idealmax:", " ".join(message.splitlines()), file=sys.stderr)
    return status


def _finish_printing() -> None:
    """Drop what standard output will not take, or Python would report it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Let `kill` or a closed terminal remove unfinished output, as Ctrl-C does."""

    def unwind(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    numbers = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
    # A signal that is ignored stays so: that is how nohup keeps a command running.
    before = {n: signal.signal(n, unwind) for n in numbers if signal.getsignal(n) == signal.SIG_DFL}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
