"""The compiled code that all kernels share, and the records through which Python tells it about them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]
from numpy.typing import NDArray

from idealmax.core.loading import busy
from idealmax.cpu import entry, pool
from idealmax.cpu.binding.function import binding
from idealmax.cpu.binding.recipe import MOST_ARGUMENTS, Context, Recipe, Torch
from idealmax.cpu.compiler import addresses_of
from idealmax.cpu.guest import Guest, threads

Words = NDArray[np.int64]

_METH_FASTCALL = 0x80
_binding, _push, _reset, _find_team, RUN = addresses_of(
    "runtime",
    (3, binding),
    (2, entry.push),
    (0, pool.reset),
    (2, pool.find_team),
    (entry.ARITY, entry.exported),
)
_kept: list[Any] = []
"""All whose addresses compiled code holds."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(_reset))


find_team = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_find_team)
"""See `pool.find_team`."""


def _python_api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address(item: Any) -> int:
    """Of an object, which is then kept for good."""
    _kept.append(item)
    return id(item)


def words(numbers: Sequence[int]) -> Words:
    """Memory that is kept for good."""
    _kept.append(array := np.array(numbers, np.int64))
    return array


def words_at(start: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(start))


def add_record(head: Words, key: Sequence[int], fields: Sequence[int]) -> None:
    """To the list that begins at the first word of `head`; see `entry.find`."""
    record = words([0, *key, *fields])
    with busy:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_push)(head.ctypes.data, record.ctypes.data)


def decline(head: Words, key: int, arguments: Sequence[Any]) -> None:
    """Tell a binding to take no call with the key at that address. A key lists the arguments' types."""
    _kept.extend(map(type, arguments))
    add_record(head, words_at(key, MOST_ARGUMENTS), [0] * len(Recipe._fields))


_capsule_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
_NUMPY = _capsule_pointer(_ARRAY_API, None)
_METHOD = words([words([int.from_bytes(b"binding", "little")]).ctypes.data, _binding, _METH_FASTCALL, 0])
"""A `PyMethodDef`: the name, the code, its form, and no docstring."""
_new_function = _python_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _torch(guest: Guest) -> int:
    """The address of a `Torch`."""
    export, capsule = 0, getattr(guest.objects["tensor"], "__dlpack_c_exchange_api__", None)
    if capsule is not None:
        version, *_, function = words_at(_capsule_pointer(capsule, b"dlpack_exchange_api"), 6)
        export = function if version & 0xFFFFFFFF == 1 else 0  # another major version is another layout
    return words([*(address(guest.objects[name]) for name in Torch._fields[:-1]), export]).ctypes.data


def new_binding(learn: Callable[..., None], guest: Guest | None = None) -> tuple[Callable[..., Any], Words]:
    """A binding function, and the head of its list of recipes. With a `guest`, it takes tensors.

    For arguments that it has no recipe for, it calls `learn(address of their key, *arguments)`.
    """
    torch = _torch(guest) if guest else 0
    objects = map(
        address, (None, int, float, np.dtype(np.float32), np.dtype(np.float64), tuple, str, bool, type)
    )
    context = words(
        Context(0, address(learn), id(guest.threads if guest else threads), _NUMPY, torch, *objects)
    )
    return _new_function(_METHOD.ctypes.data, context, None), context
