"""Which types are accepted, worked in and returned. Types go by their NumPy names, in every library."""

from __future__ import annotations

from functools import cache

LONG_DOUBLE = ("float96", "float128")
FLOATS = ("float16", "bfloat16", "float32", "float64", *LONG_DOUBLE)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


def as_float(name: str, argument: str = "x") -> str:
    """The floating type that values of type `name` count as."""
    if name in FLOATS:
        return name
    if name == "bool" or name in INTEGERS:
        return "float64"
    raise TypeError(f"{argument} has type {name}; it must hold real numbers: floats, integers or booleans")


@cache
def result_type(x: str, dtype: str | None) -> str:
    """The type of the result for an input of type `x` and the argument `dtype`."""
    own = as_float(x)
    if dtype is not None and dtype not in FLOATS:
        raise TypeError(f"dtype must be a floating type such as float32, not {dtype}")
    return dtype or own


@cache
def working_type(x: str, result: str) -> str:
    """The type in which `x + bias` is rounded: the wider of input and result, and at least float32."""
    return max("float32", as_float(x), result, key=FLOATS.index)
