"""Which types are accepted, worked in and returned. Types go by their NumPy names, in every library."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from numbers import Number

LONG_DOUBLE = ("float96", "float128")
FLOATS = ("float16", "bfloat16", "float32", "float64", *LONG_DOUBLE)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_SIGNS_OF_AN_ARRAY = (
    "__array__",
    "__array_interface__",
    "__array_struct__",
    "__array_namespace__",
    "tocoo",
    "__array_ufunc__",
)
"""The last is that of SciPy's sparse arrays."""


def is_array(kind: type) -> bool:
    """Whether objects of this class are arrays or numbers."""
    return issubclass(kind, Number) or any(hasattr(kind, name) for name in _SIGNS_OF_AN_ARRAY)


def is_sequence(kind: type) -> bool:
    """Whether NumPy would take objects of this class apart, as it does lists."""
    if issubclass(kind, str | bytes | Mapping):
        return False
    return hasattr(kind, "__buffer__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__"))


def not_an_array(argument: str, kind: type) -> TypeError:
    package = kind.__module__.partition(".")[0]
    name = kind.__name__ if package == "builtins" else f"{package}'s {kind.__name__}"
    if hasattr(kind, "collect"):
        mend = "call collect() first"
    elif hasattr(kind, "todense") or hasattr(kind, "to_dense"):
        mend = "make it dense"
    else:
        mend = "pass an array, a list of numbers or a number"
    return TypeError(f"{argument} has type {name}, which idealmax does not take there; {mend}")


def as_float(name: str, argument: str = "x") -> str:
    """The floating type that values of type `name` count as."""
    if name in FLOATS:
        return name
    if name == "bool" or name in INTEGERS:
        return "float64"
    if name.startswith(("str", "bytes")):  # NumPy's names for these end in their size in bits
        name = name.rstrip("0123456789")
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
