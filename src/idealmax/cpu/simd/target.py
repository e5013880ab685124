"""The processor to compile for: this one, or less of it under `IDEALMAX_TARGET`."""

from __future__ import annotations

import os
from typing import NamedTuple

from llvmlite import binding as llvm

from idealmax.core.settings import target_limit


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


def _processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features for it."""
    triple, limit = llvm.get_process_triple(), target_limit()
    if not triple.startswith("x86"):  # the kernels need nothing beyond the baseline there
        return triple, "generic" if limit else llvm.get_host_cpu_name(), ""
    features = llvm.get_host_cpu_features().flatten()
    if limit == "generic":
        return triple, "generic", ""
    if limit == "avx2" and describe(triple, features).name == "AVX-512":
        return triple, "x86-64-v3", "+avx2,+fma,+f16c"
    return triple, llvm.get_host_cpu_name(), features


PROCESSOR = _processor()
TARGET = describe(PROCESSOR[0], PROCESSOR[2])

# LLVM splits vectors that are wider than the registers, so tests can run any target's lane counts anywhere.
if _width := os.environ.get("IDEALMAX_TEST_VECTOR_BYTES"):
    TARGET = TARGET._replace(vector_bytes=int(_width), register=None)
