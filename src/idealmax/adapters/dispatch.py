"""Send a call to the adapter for its array's library, with its shapes in the one form that adapters know."""

from __future__ import annotations

from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np
from numpy import ndarray

from idealmax.adapters import numpy
from idealmax.adapters.numpy import FRONTS
from idealmax.core.library import Decision
from idealmax.core.loading import load
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

_ADAPTERS = {name: name for name in ("numpy", "torch", "jax", "dask", "pandas", "xarray")} | {"jaxlib": "jax"}
"""The package that defines an array's class, or a base of it, and the adapter that serves the array."""
_SCALARS = (type(None), float, int)


class Probe:
    """In x's place, it makes a public function return its op and arguments, and compute nothing."""

    def __init__(self, x: Any) -> None:
        self.x = x


@lru_cache(maxsize=128)
def _find(array_type: type) -> tuple[Any, bool]:
    """The adapter, and whether it only takes labels off another library's array."""
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    other = "array_api" if hasattr(array_type, "__array_namespace__") else "numpy"
    adapter = load(f"idealmax.adapters.{next((_ADAPTERS[p] for p in packages if p in _ADAPTERS), other)}")
    return adapter, hasattr(adapter, "around")


def _adapter(array_type: Any) -> tuple[Any, bool]:
    return _find(array_type)


def _traced_adapter(array_type: Any) -> tuple[Any, bool]:
    """What `torch.compile` traces in place of `_adapter`: it follows neither a cache nor `import_module`."""
    from torch import Tensor

    import idealmax.adapters.torch as tensors

    return (tensors, False) if issubclass(array_type, Tensor) else _find(array_type)


_adapter._torchdynamo_inline = _traced_adapter  # type: ignore[attr-defined]


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    """Run `op` on `(x, axis, theta, temperature, where, bias, dtype, *own)`, as the user gave them."""
    x = arguments[X]
    if type(x) is ndarray:
        result = FRONTS[op](*arguments) if out is None else FRONTS[op](*arguments, out)
        if result is None:
            result = _standardised(numpy.checked, op, arguments, out)
    elif type(x) is Probe:
        return op, (x.x, *arguments[AXIS:])
    else:
        adapter, labelled = _adapter(x.__class__)
        if labelled:
            result = adapter.around(apply, op, arguments, out)
        else:
            result = _standardised(adapter.apply, op, arguments, out)
    return result if op.returns is None else op.returns(*result)


def decide(op: Op, arguments: Arguments, out: Any = None) -> Decision:
    """Who would do the arithmetic of that call."""
    adapter, labelled = _adapter(arguments[X].__class__)
    if labelled:
        return adapter.around(decide, op, arguments, None)
    return _standardised(lambda op, arguments, _: adapter.decide(op, arguments), op, arguments, None)


def _standardised(run: Any, op: Op, arguments: Arguments, out: Any) -> Any:
    for place in op.options:
        if place < len(arguments) and type(arguments[place]) not in _SCALARS:
            option = _per_slice(arguments[place], op.arguments[place].rule, arguments[X], arguments[AXIS])
            arguments = (*arguments[:place], option, *arguments[place + 1 :])
    if op.one_axis and _is_scalar(arguments[X]):
        return _as_one_entry(run, op, arguments)
    return run(op, arguments, out)


def _is_scalar(value: Any) -> bool:
    return value.ndim == 0 if hasattr(value, "ndim") else isinstance(value, Number)


def _array(value: Any) -> Any:
    return value if hasattr(value, "ndim") and not isinstance(value, memoryview) else np.asarray(value)


def _per_slice(option: Any, rule: Rule | None, x: Any, axis: Any) -> Any:
    """A per-slice option with the axes if its rule is to broadcast, else without. Checks judge any other."""
    if _is_scalar(option) or hasattr(option, "iloc") or hasattr(option, "dims"):
        return option
    shape, own = _array(x).shape, tuple(_array(option).shape)
    listed = range(len(shape)) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    broadcasts = rule is Rule.BROADCAST
    if len(own) != len(shape) - (len(listed) if broadcasts else 0):
        return option
    reduced = [a in listed or a - len(shape) in listed for a in range(len(shape))]
    kept = tuple(1 if is_reduced else size for size, is_reduced in zip(shape, reduced, strict=True))
    if not broadcasts:
        return _array(option)[(*(0 if r else slice(None) for r in reduced), ...)] if own == kept else option
    # An option that has the slices' shape and also broadcasts as it is means the same either way.
    if own == tuple(size for size, is_reduced in zip(shape, reduced, strict=True) if not is_reduced):
        return _array(option)[tuple(None if is_reduced else slice(None) for is_reduced in reduced)]
    return option


def _as_one_entry(run: Any, op: Op, arguments: Arguments) -> Any:
    """A function that counts positions takes a 0-d x as a vector of one entry."""
    given = dict(zip(op.names, arguments, strict=False))
    rules = op.rules(*arguments[OWN:]) if len(given) == len(op.names) else {"x": Rule.ENTRIES}
    for name, rule in rules.items():
        if rule in (Rule.ENTRIES, Rule.POSITIONS) and _is_scalar(given[name]):
            given[name] = _array(given[name])[None]
    if given["axis"] == ():
        given["axis"] = 0
    result = run(op, tuple(given.values()), None)
    if isinstance(result, Decision):
        return result
    results = zip(unpacked(result), op.results(*arguments[OWN:]), strict=True)
    return packed([y[0, ...] if wanted.rule is Rule.ENTRIES else y for y, wanted in results])
