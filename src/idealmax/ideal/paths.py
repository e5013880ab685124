"""Which implementation runs on this machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from idealmax import grad
from idealmax.api import core, losses, segments, selection, sparse
from idealmax.arrays import dispatch, ndarray
from idealmax.ideal.display import Tabular, table
from idealmax.rules.dtypes import working_type
from idealmax.rules.scores import Options

if TYPE_CHECKING:
    from rich.table import Table

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: value
    for module in (core, selection, losses, segments, sparse)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
} | {f"grad.{name}": getattr(grad, name) for name in grad.__all__}
_WITH_TRITON = ("softmax", "log_softmax", "logsumexp", "log_prob", "cross_entropy")
_DTYPES = ("float16", "bfloat16", "float32", "float64")
_PORTABLE_LIBRARIES = ("jax (XLA)", "Array API")


class Method(NamedTuple):
    """`path` is AVX-512, AVX2, NEON or generic for the CPU's kernels; Triton; or portable."""

    function: str
    library: str
    dtype: str
    path: str


class Fallback(Method):
    """The portable path, taken by a call on a GPU for this `reason`."""

    reason: str

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, reason={self.reason!r})"


class Methods(Tabular, tuple[Method, ...]):
    def __rich__(self) -> Table:
        functions, dtypes = defaultdict(list), defaultdict(list)
        for method in self:
            functions[method[1:]].append(method.function)
        for (library, dtype, path), names in functions.items():
            many = "all" if len(names) == len(_FUNCTIONS) else "the others"
            dtypes[library, ", ".join(names) if len(names) < len(_FUNCTIONS) / 2 else many, path].append(
                dtype
            )
        rows = [(names, library, ", ".join(types), path) for (library, names, path), types in dtypes.items()]
        return table(("functions", "library", "dtype", "path"), rows, ())


def _method(function: str, library: str, dtype: str, work: str, compiled: bool) -> Method:
    """`compiled` is whether the kernels, or for CUDA the card and Triton, can take the call at all."""
    path = "portable"
    if library == "torch (cuda)":
        if compiled and work == "float32" and function.removeprefix("grad.") in _WITH_TRITON:
            path = "Triton"
    elif compiled and library not in _PORTABLE_LIBRARIES:
        path = import_module("idealmax.cpu.simd.target").TARGET.name
    return Method(function, library, dtype, path)


def methods() -> Methods:
    """The implementations, as `(function, library, dtype, path)`, for the libraries that are installed.

    It prints as a table. A CUDA row gives the path on a card that Triton supports, even if none is here.

    >>> next(m.path for m in methods() if m[:3] == ("softmax", "Array API", "float32"))
    'portable'
    """
    installed = [name for name in ("torch", "dask", "xarray", "pandas", "jax") if find_spec(name)]
    libraries = [
        "numpy",
        *installed,
        *["jax (XLA)"] * ("jax" in installed),
        "Array API",
        *["torch (cuda)"] * ("torch" in installed),
    ]
    long_double = np.dtype(np.longdouble).name
    found = []
    for library in libraries:
        for dtype in dict.fromkeys((*_DTYPES, *[long_double] * (library == "numpy"))):
            work = working_type(dtype, dtype)
            compiled = bool(find_spec("triton")) if "cuda" in library else _compiles(np.zeros(1, work))
            found += [_method(function, library, dtype, work, compiled) for function in _FUNCTIONS]
    return Methods(found)


def _compiles(x: Any, options: Options = Options()) -> bool:  # noqa: B008
    return ndarray.backend(ndarray.unwrap(x, None, options)).WRITES_IN_PLACE


def which(fn: Callable[..., Any] | str, *arguments: Any, **keywords: Any) -> Method:
    """The entry of `methods()` that the call `fn(*arguments, **keywords)` would take. Nothing is computed.

    >>> import idealmax
    >>> which(idealmax.softmax, np.zeros((2, 0), np.float32), axis=0)
    Method(function='softmax', library='numpy', dtype='float32', path='portable')
    """
    name = next((name for name, function in _FUNCTIONS.items() if fn is function or fn == name), None)
    if name is None:
        raise ValueError(f"fn must be one of idealmax's functions, such as idealmax.softmax, not {fn!r}")
    given = signature(_FUNCTIONS[name]).bind_partial(*arguments, **keywords).arguments
    x = given.get("x", given.get("y", given.get("dy")))
    if x is None:
        raise TypeError(f"which needs the array that {name} would be given")
    library = dispatch.library_name(type(x))
    if library == "torch" and not x.is_cpu:
        device = import_module("idealmax.arrays.torch.device")
        scores = device.unwrap(x, None, Options(dtype=given.get("dtype")))
        reason, library = device.obstacle(scores), f"torch ({x.device.type})"
        if reason is None:
            return _method(name, "torch (cuda)", scores.result, scores.work, True)
        fallback = Fallback(name, library, scores.result, "portable")
        fallback.reason = reason
        return fallback
    inner = _wrapped_library(x.data if library == "xarray" else x, given.values())
    library = inner if library == "jax" else library
    stand_in = _stand_in(x, library)
    options = Options(
        bias=_stand_in(given["bias"]) if "bias" in given else None, dtype=_name(given.get("dtype"))
    )
    scores = ndarray.unwrap(stand_in, None, options)
    compiled = inner not in _PORTABLE_LIBRARIES and _compiles(stand_in, options)
    return _method(name, library, scores.result, scores.work, compiled)


def _wrapped_library(array: Any, arguments: Iterable[Any]) -> str:
    library = dispatch.library_name(type(array))
    if library == "jax" and not import_module("idealmax.arrays.jax.host").serves(array, *arguments):
        return "jax (XLA)"
    return library


def _name(dtype: Any) -> Any:
    """NumPy's name for another library's type, such as torch.float32."""
    if dtype is None or isinstance(dtype, np.dtype | type):
        return dtype
    name = str(dtype).rpartition(".")[2]
    return import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name


def _stand_in(array: Any, library: str = "") -> Any:
    """A NumPy array of the same type with one entry or, if `array` is an empty x, none."""
    if array is None:
        return None
    if library == "pandas":
        array = import_module("idealmax.arrays.pandas_library").numbers_in("x", array.iloc[:1])
    array = array if hasattr(array, "dtype") else np.asarray(array)
    return np.zeros(0 if library and 0 in array.shape else (), _name(array.dtype))
