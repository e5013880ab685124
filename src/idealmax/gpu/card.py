"""Whether the kernels can run on a device. Importing this does not import Triton."""

from __future__ import annotations

import os
from functools import cache
from shutil import which

import torch

from idealmax.core.loading import load

_OLDEST_TRITON = (3, 6)


@cache
def obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run there, or None if they can."""
    if device.type != "cuda" or torch.version.hip is not None:
        return "the kernels need an NVIDIA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "the kernels need compute capability 8.0 or above"
    return triton_obstacle()


def triton_obstacle() -> str | None:
    try:
        triton = load("triton")
    except ImportError as error:
        return f"Triton cannot be imported: {error}"
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
        return f"Triton {triton.__version__} is too old; the kernels need 3.6 or later"
    if not any(map(which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler for its launcher; install gcc or clang, or set CC"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # it builds a C extension here, which can fail in many ways
        return f"Triton's driver does not start: {error}"
    return None
