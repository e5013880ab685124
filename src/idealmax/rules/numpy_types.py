"""NumPy's dtypes to names and back. Both are remembered: NumPy takes a microsecond to spell a name."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np


@lru_cache(maxsize=128)
def name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


@cache
def named(name: str) -> np.dtype[Any]:
    """The dtype in native byte order. NumPy knows bfloat16 once the caller has imported `ml_dtypes`."""
    return np.dtype(name)
