"""Send a call to the adapter for its array's library, with its shapes in the one form that adapters know."""

from __future__ import annotations

from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from numpy import ndarray

from idealmax.adapters import keys, numpy
from idealmax.adapters.numpy import BINDINGS
from idealmax.core.dtypes import is_array, is_sequence, not_an_array
from idealmax.core.library import Decision
from idealmax.core.loading import load
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

_ADAPTERS = {name: name for name in ("numpy", "torch", "jax", "dask", "pandas", "polars", "scipy", "xarray")}
_ADAPTERS["jaxlib"] = "jax"
"""The package that defines an array's class, or a base of it, and the adapter that serves the array."""
_found: dict[type, Any] = {}
_SCALARS = (type(None), float, int)  # PyTorch 2.6's compiler cannot search a set of types


class Probe:
    """In x's place, it makes a public function return its op and arguments, and compute nothing."""

    def __init__(self, x: Any) -> None:
        self.x = x


def _module(array_type: type) -> Any:
    if any(base.__module__ == "torch.fx.proxy" for base in array_type.__mro__):
        return load("idealmax.adapters.torch.symbolic")
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    other = "array_api" if hasattr(array_type, "__array_namespace__") else "numpy"
    name = next((_ADAPTERS[p] for p in packages if p in _ADAPTERS), other)
    if not (is_array(array_type) or (name == "numpy" and is_sequence(array_type))):
        raise not_an_array("x", array_type)
    return load(f"idealmax.adapters.{name}")


def _find(array_type: type) -> Any:
    """The adapter's `apply`. One for labelled arrays goes `around` a call on the array beneath the labels."""
    adapter = _module(array_type)
    return _found.setdefault(
        array_type, partial(adapter.around, apply) if hasattr(adapter, "around") else adapter.apply
    )


def _adapter(array_type: type) -> Any:
    return _found.get(array_type) or _find(array_type)


def _traced_adapter(array_type: Any) -> Any:
    """What `torch.compile` traces in place of `_adapter`: it cannot follow `import_module`."""
    from torch import Tensor

    import idealmax.adapters.torch as tensors

    return tensors.apply if issubclass(array_type, Tensor) else _find(array_type)


_adapter._torchdynamo_inline = _traced_adapter  # type: ignore[attr-defined]


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    """Run `op` on `(x, axis, theta, temperature, where, bias, dtype, *own)`, as the user gave them."""
    x = arguments[X]
    if type(x) is ndarray:
        result = BINDINGS[op](*arguments) if out is None else BINDINGS[op](*arguments, out)
        if result is not None:
            return result if op.returns is None else tuple.__new__(op.returns, result)
        run = numpy.checked
    elif type(x) is Probe:
        return op, (x.x, *arguments[AXIS:])
    else:
        run = _adapter(x.__class__)
    if op.grouped and (numbered := keys.numbered(op, arguments)):
        return keys.around(apply, op, arguments, *numbered)
    standard = not (op.one_axis and _is_scalar(x))
    for place in op.options:
        standard = standard and type(arguments[place]) in _SCALARS
    result = run(op, arguments, out) if standard else _standardised(run, op, arguments, out)
    return result if op.returns is None else op.returns(*result)


def decide(op: Op, arguments: Arguments, out: Any = None) -> Decision:
    """Who would do the arithmetic of that call."""
    if op.grouped and (numbered := keys.numbered(op, arguments)):
        return keys.around(decide, op, arguments, *numbered)
    if hasattr(adapter := _module(arguments[X].__class__), "around"):
        return adapter.around(decide, op, arguments, None)
    return _standardised(lambda op, arguments, _: adapter.decide(op, arguments), op, arguments, None)


def _standardised(run: Any, op: Op, arguments: Arguments, out: Any) -> Any:
    if isinstance(run, partial):  # x is labelled, and the call on the array beneath comes here again
        return run(op, arguments, out)
    for place in op.options:
        if place < len(arguments) and type(arguments[place]) not in _SCALARS:
            option = _per_slice(arguments[place], op.arguments[place].rule, arguments[X], arguments[AXIS])
            arguments = (*arguments[:place], option, *arguments[place + 1 :])
    if op.one_axis and _is_scalar(arguments[X]):
        return _as_one_entry(run, op, arguments)
    return run(op, arguments, out)


def _is_labelled(value: Any) -> bool:
    return hasattr(value, "iloc") or hasattr(value, "dims")


def _is_scalar(value: Any) -> bool:
    ndim = getattr(value, "ndim", None)
    return isinstance(value, Number) if ndim is None else type(ndim) is int and ndim == 0


def _array(value: Any) -> Any:
    return value if hasattr(value, "ndim") and not isinstance(value, memoryview) else np.asarray(value)


def _per_slice(option: Any, rule: Rule | None, x: Any, axis: Any) -> Any:
    """A per-slice option with the axes if its rule is to broadcast, else without. Checks judge any other."""
    if _is_scalar(option) or _is_labelled(option) or getattr(option, "is_nested", False):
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
    if isinstance(given["axis"], tuple) and not given["axis"]:  # as from a labelled array
        given["axis"] = 0
    result = run(op, tuple(given.values()), None)
    if isinstance(result, Decision):
        return result
    results = zip(unpacked(result), op.results(*arguments[OWN:]), strict=True)
    return packed([y[0, ...] if wanted.rule is Rule.ENTRIES else y for y, wanted in results])
