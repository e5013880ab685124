"""The processor that Numba compiles for, which its settings may make another than the host."""

from __future__ import annotations

import os
from typing import NamedTuple

from numba.core.registry import cpu_target


class Target(NamedTuple):
    name: str
    vector_bytes: int
    x86: bool
    fma: bool
    halves: bool
    """Whether float16 converts in hardware."""
    register: str | None = None
    """LLVM's constraint for a vector register."""


def describe(triple: str, features: str) -> Target:
    has = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return Target("NEON", 16, x86=False, fma=True, halves=True, register="w")
    x86 = triple.startswith("x86")
    if {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= has:
        return Target("AVX-512", 64, x86, fma=True, halves=True, register="v")
    if {"avx2", "fma"} <= has:
        return Target("AVX2", 32, x86, fma=True, halves="f16c" in has, register="x")
    return Target("generic", 16, x86, fma=not x86, halves=False)


_triple, _cpu, _features = cpu_target.target_context.codegen().magic_tuple()
TARGET = describe(_triple, _features)
IDENTITY = f"{_triple} {_cpu} {_features}"

# LLVM splits vectors that are wider than the registers, so tests can run any target's lane counts anywhere.
if _width := os.environ.get("IDEALMAX_TEST_VECTOR_BYTES"):
    TARGET = TARGET._replace(vector_bytes=int(_width), register=None)
