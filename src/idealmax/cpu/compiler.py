"""From traced Python to machine code in this process, by way of LLVM and the disk cache."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm
from llvmlite import ir

from idealmax.core.loading import busy
from idealmax.cpu import cache as disk
from idealmax.cpu.simd import Value, target
from idealmax.cpu.simd.memory import PYTHON_API, define

Function = tuple[int, Callable[..., Value | None]]
"""How many int64 arguments a function takes, and the Python that traces its body."""

_addresses: dict[str, list[int]] = {}


def addresses_of(description: str, *functions: Function) -> list[int]:
    """Where `functions` can be called from now on. `description` must tell them from all others."""
    with busy:
        if description not in _addresses:
            key = sha256((description + _setting()).encode()).hexdigest()[:32]
            names = [f"idealmax_{key}_{number}" for number in range(len(functions))]
            if (code := disk.read(key)) is None:
                code = _machine().emit_object(optimised(dict(zip(names, functions, strict=True))))
                disk.write(key, code)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[description] = [_engine().get_function_address(name) for name in names]
        return _addresses[description]


def optimised(functions: dict[str, Function]) -> Any:
    """An LLVM module with these functions."""
    traced = ir.Module()
    traced.triple, traced.data_layout = _machine().triple, str(_machine().target_data)
    for name, (arity, body) in functions.items():
        define(traced, name, arity, body)
    module = llvm.parse_assembly(str(traced), llvm.create_context())
    module.verify()
    for function in module.functions:
        if not function.is_declaration:
            passes = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=3))
            passes.getFunctionPassManager().run(function, passes)
    return module


@cache
def _setting() -> str:
    """All else that shapes compiled code, so that a cached file is never stale."""
    package = Path(__file__).parent.parent
    sources = sorted(path for folder in ("cpu", "core") for path in (package / folder).rglob("*.py"))
    digest = sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{digest} {target.PROCESSOR} {target.TARGET} {llvmlite.__version__} {sys.version}"


def _new_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    triple, name, features = target.PROCESSOR
    relocation = "static" if target.TARGET.x86 else "default"
    return llvm.Target.from_triple(triple).create_target_machine(name, features, 3, relocation, jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    """It links object code and holds it in executable memory."""
    for name in PYTHON_API:  # an embedded Python may not show its symbols to the whole process
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
    engine.close = lambda: None  # workers still run its code while the process ends
    return engine
