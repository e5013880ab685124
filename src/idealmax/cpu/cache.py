"""Object code on disk. A file that is damaged, or a folder that cannot be used, costs only a compilation."""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from idealmax.core.settings import cache_folder

MOST_BYTES = 128 * 2**20
_SUBFOLDERS = 16  # one for each first digit of a key, so that pruning lists few files
_SUFFIX = ".kernel"
_UNUSABLE = (OSError, RuntimeError)  # the second is for a user with no home folder


def _path(key: str) -> Path:
    return cache_folder() / key[0] / (key + _SUFFIX)


def _checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, a hexadecimal digest of all that shapes it."""
    with suppress(*_UNUSABLE):
        stored = _path(key).read_bytes()
        checksum, code = stored[:32], stored[32:]
        if checksum == _checksum(key, code):
            with suppress(OSError):
                _path(key).touch()
            return code
    return None


def write(key: str, code: bytes) -> None:
    """Racing processes write the same bytes, and a reader that finds half a file compiles for itself."""
    with suppress(*_UNUSABLE):
        path = _path(key)
        for folder in (path.parent.parent, path.parent):  # whoever can write there can run code as the user
            folder.mkdir(0o700, parents=True, exist_ok=True)
        path.write_bytes(_checksum(key, code) + code)
        _prune(path.parent)


def _prune(folder: Path) -> None:
    """Remove the files that have gone unused the longest."""
    with os.scandir(folder) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if entry.name.endswith(_SUFFIX)]
    room = MOST_BYTES // _SUBFOLDERS
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        room -= status.st_size
        if room < 0:
            os.remove(path)
