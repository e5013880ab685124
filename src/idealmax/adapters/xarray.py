"""xarray's DataArray: line the arguments up by name, call on the data beneath, and put the labels back."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealmax.adapters import labels as shared
from idealmax.adapters.labels import Inner, aligned, numbered_axis, order_of
from idealmax.core.axes import reduced_axes
from idealmax.core.library import Decision
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked


def around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    labels = _Labels(arguments[X], arguments[AXIS])
    given = aligned(op, arguments, labels.align, labels.axes)
    given[X] = labels.data(*given)
    result = inner(op, given, None if out is None else labels.target(out, op.results(*given[OWN:])[0].rule))
    if isinstance(result, Decision):
        return result._replace(library="xarray")
    first, *others = (
        labels.wrap(y, r.rule) for y, r in zip(unpacked(result), op.results(*given[OWN:]), strict=True)
    )
    return packed([first if out is None else out, *others])


class _Labels:
    def __init__(self, x: Any, axis: Any) -> None:
        if not isinstance(x, xr.DataArray):
            raise TypeError(
                f"x is a {type(x).__name__}, not a DataArray; pick a variable, or use Dataset.map"
            )
        self.x, self.axes = x, reduced_axes(numbered_axis(axis, x.dims), x.ndim)
        self.along = {x.dims[a] for a in self.axes}

    def data(self, *arguments: Any) -> Any:
        """The array beneath x, made lazy if an argument is."""
        dask = sys.modules.get("dask.array")
        if dask and self.x.chunks is None and any(isinstance(value, dask.Array) for value in arguments):
            return dask.from_array(self.x.data, -1)
        return self.x.data

    def align(self, name: str, value: Any, rule: Rule) -> Any:
        if not isinstance(value, xr.DataArray):
            return value
        x, dims = self.x, rule.pick(self.x.dims, self.axes)
        if foreign := [dim for dim in value.dims if dim not in dims]:
            raise ValueError(
                f"{name} has the dimension {foreign[0]!r}, but may vary only along {tuple(dims)}"
            )
        resized = self.along if rule is Rule.RESIZED else set()
        for dim in set(value.dims) - resized:
            if dim in value.indexes and dim in x.indexes:
                value = value.isel({dim: order_of(name, value.indexes[dim], x.indexes[dim], dim)})
            elif value.sizes[dim] != x.sizes[dim]:
                raise ValueError(
                    f"{name} has {value.sizes[dim]} entries along {dim!r}, but x has {x.sizes[dim]}"
                )
        if not value.ndim:
            return value.data
        missing = {dim: 1 if rule is Rule.BROADCAST or dim in resized else x.sizes[dim] for dim in dims}
        return value.variable.set_dims(missing | dict(value.sizes)).data

    def target(self, out: Any, rule: Rule) -> Any:
        """The array beneath `out`, which must be labelled as the result is."""
        if not isinstance(out, xr.DataArray):
            return out
        dims = rule.pick(self.x.dims, self.axes)
        shared = [dim for dim in dims if dim in out.indexes and dim in self.x.indexes]
        if set(out.dims) != set(dims) or not all(out.indexes[d].equals(self.x.indexes[d]) for d in shared):
            raise ValueError(f"out must have the dimensions {tuple(dims)} with x's labels in x's order")
        return out.variable.load().transpose(*dims).data if out.chunks is None else out.data

    def wrap(self, data: Any, rule: Rule) -> Any:
        """x's attributes are left behind: they describe scores, such as their units."""
        x, dims = self.x, rule.pick(self.x.dims, self.axes)
        if data.ndim and not x.ndim and rule is not Rule.DRAWS:  # a 0-d x has no names for the new axes
            dims = [f"dim_{a}" for a in range(data.ndim)]
        intact = set(dims) - (self.along if rule is Rule.RESIZED else set())
        coords = x.coords.to_dataset().drop_dims(set(x.dims) - intact, errors="ignore").coords
        if len(dims) < data.ndim:
            new = "draw" if rule is Rule.DRAWS else f"{dims[-1]}_in"
            while new in x.dims or new in x.coords:
                new += "_"
            dims.append(new)
        result = xr.DataArray(data, coords, dims)
        result.name = x.name  # also None, for which the constructor would take a Dask array's key
        if rule is Rule.MATRIX and dims[-2] in x.indexes:
            return result.assign_coords({dims[-1]: x.indexes[dims[-2]].to_numpy()})
        return result


def numbered_keys(ids: Any) -> tuple[Any, Any] | None:
    if not isinstance(ids, xr.DataArray) or ids.dtype.kind in "biufc":
        return None
    found = shared.numbered_keys(ids.to_numpy())
    return found and (xr.DataArray(found[0], ids.coords, ids.dims), found[1])


def _segments_dim(array: Any, axis: Any) -> Any:
    return array.dims[reduced_axes(numbered_axis(axis, array.dims), array.ndim)[0]]


def with_keys(result: Any, keys: Any, axis: Any) -> Any:
    return result.assign_coords({_segments_dim(result, axis): np.asarray(keys)})


def without_keys(dy: Any, keys: Any, axis: Any) -> Any:
    if not dy.ndim or (dim := _segments_dim(dy, axis)) not in dy.indexes:
        return dy
    return dy.isel({dim: order_of("dy", dy.indexes[dim], pd.Index(np.asarray(keys)), dim)})
