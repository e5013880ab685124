"""Two stand-ins for a GPU behind the real launch code: Triton's interpreter, and its compiler alone.

`TRITON_INTERPRET=1` counts only if it is set before anything imports Triton, and then rules out compiling.
These act on each launch instead, so they work in any process, whichever tests came first.
"""

import re
import subprocess
import tempfile
import warnings
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, MockTensor

from idealmax.gpu import job

_interpreted = cache(interpreter.InterpretedFunction)
_cast = interpreter.InterpreterBuilder.cast_impl
_reduce = interpreter.ReduceOps.apply_impl


class _Interpreted(NamedTuple):
    """Stands for a compiled kernel. `compiled_for` has the types of the addresses that it is given."""

    kernel: JITFunction
    compiled_for: tuple
    n_spills: int = 0

    def __getitem__(self, grid):
        def run(*arguments, stream):
            core = interpreter._patch_lang(tl.sum.fn)  # once per launch, where Triton would on every call
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "All-NaN")
                    _interpreted(self.kernel.fn).run(
                        *_typed(self.compiled_for, arguments), grid=grid, warmup=False
                    )
            finally:
                core.restore()

        return run


def _typed(example, value):
    if isinstance(example, MockTensor):
        return SimpleNamespace(dtype=example.dtype, data_ptr=lambda: value)
    if isinstance(example, tuple):
        return tuple.__new__(type(example), map(_typed, example, value))
    return value


def _assert(condition, message):
    if not condition.handle.data.all():
        raise AssertionError(message)


def _reduce_quickly(reduction, inputs):
    """The interpreter would call a maximum that it does not know on one entry at a time."""
    if reduction.combine_fn.fn.__name__ != "_higher_or_nan":
        return _reduce(reduction, inputs)
    return reduction.min_max(inputs[0], val_reduce_op=np.max)


def _call(function, *arguments, **options):
    return _interpreted(function.fn).rewrite()(*arguments, **options)


def _rounding_cast(builder, source, to):
    """The interpreter truncates to bfloat16. The hardware rounds to nearest."""
    if source.dtype.scalar == tl.bfloat16:
        source = interpreter.TensorHandle(source.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32)
    if to.scalar == tl.bfloat16:
        return interpreter.TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return _cast(builder, source, to)


def _fused_fma(builder, a, b, c):
    """Before Triton 3.9 the interpreter rounds the product. A long double holds it whole."""
    return interpreter.TensorHandle(
        (a.data.astype(np.longdouble) * b.data + c.data).astype(c.data.dtype), c.dtype.scalar
    )


def _minimum_past_nan(builder, a, b):
    """The hardware's passes over NaN. That of Triton 3.7's interpreter does not."""
    return builder.binary_op(a, b, np.fmin)


def _maximum_past_nan(builder, a, b):
    return builder.binary_op(a, b, np.fmax)


def _off_by_two_ulps(exact, seed):
    """Up or down, as the low bit of `seed` says."""
    return exact * np.where(seed.view(np.uint32) & 1, np.float32(1 + 2**-22), np.float32(1 - 2**-22))


def _approximate_exp2(builder, x):
    """The hardware's is approximate, and flushes a subnormal result to 0."""
    y = _off_by_two_ulps(np.exp2(x.data), x.data)
    return interpreter.TensorHandle(np.where(y < 2.0**-126, np.float32(0), y), tl.float32)


def _approximate_division(builder, a, b):
    """So is its float32 division."""
    quotient = a.data / b.data
    exact = quotient.dtype == np.float64
    return interpreter.TensorHandle(
        quotient if exact else _off_by_two_ulps(quotient, quotient), a.dtype.scalar
    )


@contextmanager
def _card(capability):
    """Give Triton a card that only answers questions. Jobs prepared for it are forgotten afterwards."""
    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.driver, "_active", card)
        job.job_for.cache_clear()
        try:
            yield patch
        finally:
            job.job_for.cache_clear()


@contextmanager
def interpreting():
    """Run each launch under the interpreter, with arithmetic that is no better than the hardware's."""
    with _card(90) as patch:
        patch.setattr(JITFunction, "warmup", lambda kernel, *arguments, **_: _Interpreted(kernel, arguments))
        patch.setattr(interpreter.GridExecutor, "_init_args_hst", lambda _, *arguments: arguments)
        patch.setattr(interpreter.GridExecutor, "_restore_args_dev", lambda *_: None)
        patch.setattr(interpreter.ReduceOps, "apply_impl", _reduce_quickly)
        patch.setattr(tl, "inline_asm_elementwise", lambda *_: None)  # only a prefetch
        patch.setattr(tl, "device_assert", _assert)
        patch.setattr(JITFunction, "__call__", _call)
        patch.setattr(interpreter.InterpreterBuilder, "cast_impl", _rounding_cast)
        patch.setattr(interpreter.InterpreterBuilder, "create_exp2", _approximate_exp2)
        patch.setattr(interpreter.InterpreterBuilder, "create_fdiv", _approximate_division)
        patch.setattr(interpreter.InterpreterBuilder, "create_fma", _fused_fma)
        patch.setattr(interpreter.InterpreterBuilder, "create_minnumf", _minimum_past_nan)
        patch.setattr(interpreter.InterpreterBuilder, "create_maxnumf", _maximum_past_nan)
        yield


class Build(NamedTuple):
    name: str
    ptx: str
    stack_bytes: int
    shared_bytes: int


@cache
def _inspect(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    stack_bytes = int(re.search(r"STACK:(\d+)", usage)[1])
    return Build(compiled.name, compiled.asm["ptx"], stack_bytes, compiled.metadata.shared)


@contextmanager
def compiling(capability):
    """Compile for such a card, and run nothing. Yields the builds launched, and the set of all made."""
    launched, compiled = [], set()

    def load(kernel, grid):
        compiled.add(kernel)
        return lambda *_, stream: launched.append(_inspect(kernel))

    with _card(capability) as patch:
        patch.setattr(CompiledKernel, "__getitem__", load)
        patch.setattr(CompiledKernel, "n_spills", property(lambda k: _inspect(k).stack_bytes), raising=False)
        yield launched, compiled
