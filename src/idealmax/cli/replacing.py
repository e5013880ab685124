"""Write a file so that its old content stays until the new one is complete."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(target: Path, sync: bool = False) -> Iterator[Path]:
    """An empty file beside `target`, which takes its place and permissions if the block succeeds.

    With `sync`, the new file reaches the disk first. That is for a target that cannot be made again.
    """
    real = Path(os.path.realpath(target))
    old = real.stat() if real.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise ValueError(f"{target} is not an ordinary file; choose another name for the output")
    if old and not os.access(real, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    draft = real.with_name(f".idealmax-{secrets.token_hex(6)}.partial")
    try:
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        yield draft
        if old:
            if sync:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            with suppress(AttributeError, PermissionError):
                os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(real)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
