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


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 0, 1 for a failed audit, or 2 for an error."""
    if argv is None:
        # The process is ours. Searching Numba's objects for cycles would be a quarter of a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with _unwinding_on_termination():
            args = parse(sys.argv[1:] if argv is None else argv)
            status = import_module(f"idealmax.cli.{args.module}").run(args)
            sys.stdout.flush()
            return status or 0
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
    except MemoryError:
        return _fail("out of memory; large input fits as a .npy file")
    except (ValueError, TypeError, LookupError, ImportError, ArithmeticError) as error:
        return _fail(str(error))


def _fail(message: str, status: int = 2) -> int:
    print("idealmax:", " ".join(message.splitlines()), file=sys.stderr)
    return status


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Let `kill` remove unfinished output, as Ctrl-C does."""

    def unwind(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
