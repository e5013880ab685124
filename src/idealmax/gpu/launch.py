"""One launch of a kernel, laid out and compiled beforehand, so that only addresses are left to fill in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime.jit import MockTensor

from idealmax.gpu.call import Call, Stream
from idealmax.gpu.plan import MANY_ROWS, ON_CHIP, PIECE
from idealmax.gpu.program import Kernel, run_split, run_tiles
from idealmax.gpu.tree import tree_size

Launch = Callable[[list[int], float, int], None]
"""Takes the addresses of a job's tensors, the scale, and the CUDA stream."""

LAG_BYTES = 6 * 2**20
"""How far the second read of long rows trails the first: past the programs in flight, within the cache."""
_PREFETCH_ROWS = 64  # half the rows that are in flight when each has a multiprocessor to itself
_PREFETCH_BYTES = 100_000  # of a row; longer ones would push each other out of the cache
_REGISTER_CAPS = (64, 80, 128, 255)
_LARGE = 2**22  # entries; with fewer, the card is not full, and registers are to spare


class Region(NamedTuple):
    """An array that lies `offset` bytes into one of a job's tensors."""

    tensor: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    aligned: bool
    """Whether it starts on a 16-byte boundary."""
    offset: int = 0


def prepare(kernel: Kernel, call: Call) -> tuple[Launch, bool]:
    """The launch, and whether it spills registers. `call` has a `Region` for each pointer."""
    layout, fields = call.layout, tl.constexpr(kernel.fields)
    tiles, entries = layout.groups * layout.pieces, layout.lanes.value * layout.depth.value
    read = sum(stream.pointer.dtype.itemsize for stream in (call.x, call.dy) if stream is not None)
    if call.piece_tree is None:
        alone = layout.lanes.value == 1 and entries * max(kernel.held, read // 2) >= ON_CHIP
        ahead = _PREFETCH_ROWS if alone and layout.n * read < _PREFETCH_BYTES else None
        steps = ahead, fields, kernel.load, kernel.reduce, kernel.finish, kernel.write
        return _bind(_compile(run_tiles, kernel, call, steps), tiles, call, steps)
    lag = 0 if call.y is None else tiles
    if layout.axis.value == 1:
        lag = min(lag, layout.pieces + LAG_BYTES // (entries * read))
    words = tree_size(layout.pieces, layout.threads.value, layout.lanes.value, kernel.fields)
    split_steps = lag, words, fields, kernel.load, kernel.reduce, kernel.merge, kernel.finish, kernel.write
    return _bind(_compile(run_split, kernel, call, split_steps), tiles + lag, call, split_steps)


def _compile(program: triton.JITFunction, kernel: Kernel, call: Call, arguments: tuple[Any, ...]) -> Any:
    """The build with the fewest registers that spills none, so that the most programs run at once."""
    layout = call.layout
    threads, entries = layout.threads.value, layout.lanes.value * layout.depth.value
    caps = [cap for cap in _REGISTER_CAPS if cap * threads <= 2 * ON_CHIP]
    few_rows = layout.slices < MANY_ROWS and layout.n <= PIECE
    roomy = few_rows or layout.groups * layout.pieces * entries < _LARGE
    least = caps[-1] if roomy else min(2 * kernel.held * entries // threads, 128, caps[-1])
    for cap in caps:
        if cap >= least:
            build = program.warmup(
                *_for_compiler((call, 1.0, *arguments)),
                grid=(1,),
                num_warps=threads // 32,
                maxnreg=cap,
                enable_fp_fusion=False,  # a product fused with a sum would not show its rounding error
                debug=True,  # keeps the assertion on targets
                sanitize_overflow=False,
            )
            build[1, 1, 1]  # loads it, which counts the spills
            if not build.n_spills:
                break
    return build


def _bind(build: Any, programs: int, call: Call, arguments: tuple[Any, ...]) -> tuple[Launch, bool]:
    run, fields = build[programs, 1, 1], list(call)
    streams = [(at, f[0].tensor, f[0].offset, f[1:]) for at, f in enumerate(call) if type(f) is Stream]
    pointers = [(at, f.tensor, f.offset) for at, f in enumerate(call) if type(f) is Region]

    def launch(addresses: list[int], scale: float, cuda_stream: int) -> None:
        filled = fields.copy()
        for at, tensor, offset, layout in streams:
            filled[at] = (addresses[tensor] + offset, *layout)
        for at, tensor, offset in pointers:
            filled[at] = addresses[tensor] + offset
        run(tuple(filled), scale, *arguments, stream=cuda_stream)

    return launch, build.n_spills > 0


class _Unaligned(MockTensor):  # type: ignore[misc]
    @staticmethod
    def data_ptr() -> int:
        return 1


def _for_compiler(value: Any) -> Any:
    """Stand-ins that show Triton only what should select a variant.

    It would compile anew for each integer that is 1 or a multiple of 16. We give it just the integer's width.
    """
    if type(value) is int:
        return 3 if abs(value) < 2**31 else 2**40 + 3
    if type(value) is Region:
        return _Unaligned(value.dtype)
    if type(value) is Stream and value.vectors.value:
        return Stream(MockTensor(value.pointer.dtype), *map(_for_compiler, value[1:]))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_for_compiler, value))
    return value
