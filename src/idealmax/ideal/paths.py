"""Which implementation runs on this machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from idealmax import grad
from idealmax.adapters import dispatch
from idealmax.core.dtypes import working_type
from idealmax.core.loading import load
from idealmax.core.op import OPS, OWN
from idealmax.ideal.display import Tabular, table

if TYPE_CHECKING:
    from rich.table import Table

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(load(type(op).__module__), name)
    for name, op in OPS.items()
    if op.public and not name.startswith("grad_") and hasattr(load(type(op).__module__), name)
} | {f"grad.{name}": getattr(grad, name) for name in grad.__all__ if f"grad_{name}" in OPS}
_CORE = ("softmax", "log_softmax", "logsumexp")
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


def _path(kernels: str | None) -> str:
    return (
        load("idealmax.cpu.simd.target").TARGET.name
        if kernels == "cpu"
        else "Triton"
        if kernels
        else "portable"
    )


def _gpu_functions() -> dict[str, Any]:
    try:
        return vars(load("idealmax.gpu.calls"))
    except ImportError:
        return {}


def _kernels(name: str, library: str, work: str) -> str | None:
    if library == "torch (cuda)":
        return "gpu" if work == "float32" and name in _gpu_functions() else None
    arguments = (np.zeros(1, work), -1, None, None, None, None, None)
    return None if library in _PORTABLE_LIBRARIES else dispatch.decide(OPS[name], arguments).kernels


def methods() -> Methods:
    """The implementations, as `(function, library, dtype, path)`, for the libraries that are installed.

    It prints as a table. A CUDA row gives the path on a card that Triton supports, even if none is here.

    >>> next(m.path for m in methods() if m[:3] == ("softmax", "Array API", "float32"))
    'portable'
    """
    installed = [name for name in ("torch", "dask", "xarray", "pandas", "polars", "jax") if find_spec(name)]
    installed += ["scipy.sparse"] * bool(find_spec("scipy"))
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
            for function in _CORE if library == "scipy.sparse" else _FUNCTIONS:
                kernels = _kernels(function.replace(".", "_"), library, working_type(dtype, dtype))
                found.append(Method(function, library, dtype, _path(kernels)))
    return Methods(found)


def which(fn: Callable[..., Any] | str, *arguments: Any, **keywords: Any) -> Method:
    """The entry of `methods()` that the call `fn(*arguments, **keywords)` would take. Nothing is computed.

    >>> import idealmax
    >>> which(idealmax.softmax, np.zeros((2, 0), np.float32), axis=0)
    Method(function='softmax', library='numpy', dtype='float32', path='portable')
    """
    name = next((name for name, function in _FUNCTIONS.items() if fn is function or fn == name), None)
    if name is None:
        raise ValueError(f"fn must be one of idealmax's functions, such as idealmax.softmax, not {fn!r}")
    parameters = signature(function := _FUNCTIONS[name]).parameters
    given = signature(function).bind_partial(*arguments, **keywords).arguments
    logits = next(name for name in ("x", "y", "a") if name in parameters)
    if (x := given.get(logits, given.get("dy"))) is None:
        raise TypeError(f"which needs the array that {name} would be given")
    missing = dict.fromkeys(
        n for n, p in parameters.items() if p.default is p.empty and n not in (*given, logits)
    )
    unused_rng = {"rng": 0} if "rng" in parameters else {}
    op, call = function(**(given | missing | unused_rng | {logits: dispatch.Probe(x)}))
    decision = dispatch.decide(op, call[:OWN] if missing else call)
    if decision.reason is None:
        return Method(name, decision.library, decision.dtype, _path(decision.kernels))
    fallback = Fallback(name, decision.library, decision.dtype, "portable")
    fallback.reason = decision.reason
    return fallback
