"""pandas' Series and DataFrame: line the arguments up by label, call on NumPy, and put the labels back."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from idealmax.adapters.labels import Inner, aligned, numbered_axis, order_of
from idealmax.core.axes import reduced_axes
from idealmax.core.library import Decision
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

_NAMES = ("index", "columns")


def around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with pandas, which copies on write; assign the result instead")
    labels = _Labels(arguments[X], arguments[AXIS])
    given = aligned(op, arguments, labels.align, labels.axes)
    given[X] = labels.values
    result = inner(op, given, None)
    if isinstance(result, Decision):
        return result._replace(library="pandas")
    return packed(
        [labels.wrap(y, r.rule) for y, r in zip(unpacked(result), op.results(*given[OWN:]), strict=True)]
    )


def numbers_in(name: str, table: Any) -> Any:
    """The numbers in a Series or DataFrame, with NaN for the missing ones."""
    values = table.to_numpy() if table.ndim == 1 or all(map(_is_plain, table.dtypes)) else None
    if values is not None and _is_plain(values.dtype):
        return values
    columns = [_column(name, column) for _, column in pd.DataFrame(table).items()]
    return np.stack(columns).T.reshape(table.shape)


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _column(name: str, column: Any) -> Any:
    if column.dtype == object:
        column = column.astype("Float64") if column.isna().all() else column.convert_dtypes()
    if column.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has type {column.dtype} in column {column.name!r}; it must hold real numbers, "
            "so select the columns of scores, for example with select_dtypes('number')"
        )
    dtype = getattr(column.dtype, "numpy_dtype", None) or getattr(column.dtype, "subtype", column.dtype)
    if not column.hasnans:
        return column.to_numpy(dtype)
    if name in ("where", "index", "target", "segment_ids", "top_k") and dtype.kind != "f":
        raise ValueError(f"{name} has missing values, which have no meaning there; use {name}.fillna(value)")
    return column.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)


class _Labels:
    def __init__(self, x: Any, axis: Any) -> None:
        self.x = x = x if isinstance(x, pd.Series | pd.DataFrame) else pd.Series(x)  # an Index or an array
        self.values = numbers_in("x", x)
        self.axes = reduced_axes(numbered_axis(axis, _NAMES[: x.ndim]), x.ndim)

    def align(self, name: str, value: Any, rule: Rule) -> Any:
        if not isinstance(value, pd.Series | pd.DataFrame):
            return value
        x = self.x
        axes = rule.pick(range(x.ndim), self.axes)
        if rule is Rule.BROADCAST and value.ndim < x.ndim:
            axes = [self._axis_of_series(name, value)]
        values = numbers_in(name, value)
        if len(axes) != value.ndim:
            return values  # the call's own check says which shape it wants
        for own, a in enumerate(axes):
            if rule is not Rule.RESIZED or a not in self.axes:
                values = values[
                    (slice(None),) * own + (order_of(name, value.axes[own], x.axes[a], _NAMES[a]),)
                ]
        return values[:, None] if rule is Rule.BROADCAST and axes == [0] and x.ndim == 2 else values

    def _axis_of_series(self, name: str, series: Any) -> int:
        """A scale goes with the slices. Other options go with the columns, unless only the rows fit."""
        if name in ("theta", "temperature") and len(self.axes) == 1:
            return 1 - self.axes[0]
        rows, columns = (len(own) == len(series) and own.isin(series.index).all() for own in self.x.axes)
        return 0 if rows and not columns else 1

    def wrap(self, data: Any, rule: Rule) -> Any:
        labels = rule.pick(self.x.axes, self.axes)
        if rule is Rule.RESIZED:
            labels = [None if a in self.axes else own for a, own in enumerate(labels)]
        elif rule is Rule.MATRIX:
            labels.append(labels[-1])
            if data.ndim == 3:  # the matrices lie one below another, as those of a rolling covariance do
                rows = pd.MultiIndex.from_product([own.to_flat_index() for own in labels[:2]])
                data, labels = data.reshape(len(rows), data.shape[2]), [rows, labels[2]]
        if data.ndim == 2:
            return pd.DataFrame(data, *labels, copy=False)
        name = self.x.name if self.x.ndim == 1 else None
        return pd.Series(data, *labels, name=name, copy=False) if data.ndim else data
