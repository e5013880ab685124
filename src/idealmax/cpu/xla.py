"""The way from a program that XLA has compiled into the kernels: one handler for its FFI, and what to tell
it.

A step of the program describes its launch in one attribute, an int64 array: a `Head`, the shape, and the
strides as `entry.run` takes them. Its buffers are the operands, inputs first. The attribute holds no address,
so the same call gives the same program in every process, and JAX's compilation cache can keep it.
"""

from __future__ import annotations

import ctypes
import mmap
import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from idealmax.core.axes import Shape
from idealmax.core.thread_count import COUNT
from idealmax.cpu import entry, runtime
from idealmax.cpu.binding.tensors import LARGE_BYTES
from idealmax.cpu.compiler import addresses_of
from idealmax.cpu.entry import Status
from idealmax.cpu.signature import Signature
from idealmax.cpu.simd import Pointer, Value, Variable, call_c, constant, loop, stack, when, word
from idealmax.cpu.simd.memory import static
from idealmax.cpu.variant import MOST_OPERANDS, Choice

N = TypeVar("N")

OFFSETS = {
    "CallFrame": {"extension_start": 8, "api": 16, "args": 40, "rets": 80, "attrs": 120},
    "Args": {"size": 16, "args": 32},
    "Rets": {"size": 16, "rets": 32},
    "Attrs": {"attrs": 40},
    "Buffer": {"data": 24},
    "Array": {"data": 16},
    "Extension_Base": {"type": 8},
    "Metadata_Extension": {"metadata": 24},
    "Metadata": {"api_version": 8, "traits": 32},
    "Api_Version": {"major_version": 16, "minor_version": 20},
    "Api": {"XLA_FFI_Error_Create": 48},
    "Error_Create_Args": {"message": 16, "errc": 24},
}
"""In bytes, in the structures `XLA_FFI_*`. A test holds them against jaxlib's header."""
VERSION = 0, 3
"""The newest of the interface that these are known to fit. Later minor versions still take such handlers."""
_METADATA, _RESOURCE_EXHAUSTED, _FAILED_PRECONDITION = 1, 8, 9


class Head(NamedTuple, Generic[N]):
    key: N
    """A digest of the signature."""
    ndim: N
    axes: N
    room: N
    largest: N
    """Which operand is the largest result."""
    largest_bytes: N


def _field(address: Pointer | Value, *path: str) -> Pointer:
    """Where a field lies. `path` is a structure and a field in it, and so on for nested ones."""
    start = address if isinstance(address, Pointer) else Pointer.at(address)
    return start + sum(OFFSETS[name][field] for name, field in zip(path[::2], path[1::2], strict=True))


def _state() -> Value:
    """The address of two words: the head of a list (see `entry.find`), and the minor version to report.

    A record in the list has a key, its signature, `entry.run` and the address of `COUNT`.
    """
    return static("state", 16).address()


def _handle(frame: Value) -> Value:
    """Returns 0 or an error. XLA first calls it once with an extension, to ask for its version."""
    api, extension = (_field(frame, "CallFrame", name).word(0) for name in ("api", "extension_start"))
    asks, error = Variable(extension != 0), Variable(word(0))
    with when(asks.get()):
        asks.set(_field(extension, "Extension_Base", "type").load("int32") == _METADATA)
    with when(asks.get()):
        _tell_version(_field(extension, "Metadata_Extension", "metadata").word(0))
    with when(~asks.get()):
        status = _launch(frame)
        with when(status == Status.NO_MEMORY, likely=False):
            error.set(_error(api, _RESOURCE_EXHAUSTED, "idealmax could not allocate a kernel's workspace"))
        with when(status == Status.UNCOMPILED, likely=False):
            message = "this program was lowered in another process; lower it here too, or use jax.export"
            error.set(_error(api, _FAILED_PRECONDITION, message))
    return error.get()


def _tell_version(metadata: Value) -> None:
    version = _field(metadata, "Metadata", "api_version")
    version.store(word(24))  # each structure begins with its size, and a list of extensions
    (version + 8).store(word(0))
    _field(version, "Api_Version", "major_version").store(constant(VERSION[0], "int32"))
    _field(version, "Api_Version", "minor_version").store(Pointer.at(_state()).word(1).to("int32"))
    _field(metadata, "Metadata", "traits").store(constant(0, "int32"))


def _launch(frame: Value) -> Value:
    attribute = Pointer.at(_field(frame, "CallFrame", "attrs", "Attrs", "attrs").word(0)).word(0)
    words = Pointer.at(_field(attribute, "Array", "data").word(0))
    head, data, done = Head(*map(words.word, range(len(Head._fields)))), stack(8 * MOST_OPERANDS), word(0)
    for field, name in (("args", "Args"), ("rets", "Rets")):
        count, buffers = (_field(frame, "CallFrame", field, name, part).word(0) for part in ("size", field))
        for number in loop(0, count):
            buffer = Pointer.at(buffers).word(number)
            (data + 8 * (done + number)).store(_field(buffer, "Buffer", "data").word(0))
        done = done + count
    _ask_for_huge_pages(data.word(head.largest), head.largest_bytes)
    record = entry.find(Pointer.at(_state()), head.key.widen(1))
    status = Variable(word(Status.UNCOMPILED))
    with when(record != 0):
        signature, run, threads = (Pointer.at(Pointer.at(record).word(place)) for place in (2, 3, 4))
        shape, choice = words + 8 * len(head), stack(8 * len(Choice._fields))
        layout = head.ndim, shape, head.axes, shape + 8 * head.ndim
        status.set(run.call(signature, *layout, data, head.room, threads.word(0), choice))
    return status.get()


def _ask_for_huge_pages(address: Value, size: Value) -> None:
    """XLA's results are often new memory, and faulting in small pages takes longer than a softmax."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with when(size >= LARGE_BYTES):
            skipped = -address & (mmap.PAGESIZE - 1)
            call_c("madvise", address + skipped, size - skipped, mmap.MADV_HUGEPAGE)


def _error(api: Value, code: int, message: str) -> Value:
    arguments, text = stack(32), stack(len(message) + 8)
    for start in range(0, len(message) + 1, 8):
        (text + start).store(word(int.from_bytes(message[start : start + 8].encode(), "little")))
    arguments.store(word(28))
    (arguments + 8).store(word(0))
    _field(arguments, "Error_Create_Args", "message").store(text.address())
    _field(arguments, "Error_Create_Args", "errc").store(constant(code, "int32"))
    return Pointer.at(_field(api, "Api", "XLA_FFI_Error_Create").word(0)).call(arguments)


_handler, _find_state = addresses_of("xla", (1, _handle), (0, _state))
_STATE = np.ctypeslib.as_array(
    (ctypes.c_int64 * 2).from_address(ctypes.CFUNCTYPE(ctypes.c_int64)(_find_state)())
)
_run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + entry.ARITY))(runtime.RUN)


def handler(header: str) -> ctypes.c_void_p:
    """For the XLA that comes with this text of `c_api.h`. An older one takes only its own minor version."""
    (minor,) = re.findall(r"#define XLA_FFI_API_MINOR (\d+)", header)
    _STATE[1] = min(int(minor), VERSION[1])
    return ctypes.c_void_p(_handler)


@cache
def _key(signature: Signature) -> int:
    """By which the handler finds the signature from now on."""
    key = int.from_bytes(sha256(repr(signature.base).encode()).digest()[:7], "little")
    runtime.add_record(_STATE, [key], [signature.table.ctypes.data, runtime.RUN, COUNT.buffer_info()[0]])
    return key


def prepare(
    signature: Signature, shape: Shape, axes: Sequence[int], shapes: Sequence[Shape], room: int
) -> runtime.Words:
    """Compile a launch on C-contiguous operands, whose `shapes` have as many axes. Returns its attribute."""
    strides, largest = np.zeros((len(shape), MOST_OPERANDS), np.int64), (0, 0)
    for number, (operand, own) in enumerate(zip(signature.base.operands, shapes, strict=True)):
        stride = operand.format.itemsize
        for axis in reversed(range(len(shape))):
            strides[axis, number] = stride if own[axis] > 1 else 0
            stride *= own[axis]
        if operand.role == "write" and stride > largest[1]:
            largest = number, stride
    head = Head(_key(signature), len(shape), sum(1 << axis for axis in axes), room, *largest)
    sizes, choice = np.array(shape, np.int64), np.empty(len(Choice._fields), np.int64)
    layout = head.ndim, sizes.ctypes.data, head.axes, strides.ctypes.data
    if _run(signature.table.ctypes.data, *layout, 0, room, 1, choice.ctypes.data) == Status.UNCOMPILED:
        signature.add_variant(choice.ctypes.data)
    return np.concatenate([head, sizes, strides.ravel()])
