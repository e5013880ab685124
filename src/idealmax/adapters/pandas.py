"""pandas' Series and DataFrame: line the arguments up by label, call on NumPy, and put the labels back."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from idealmax.adapters.labels import (
    TABLE_AXES,
    Inner,
    check_no_missing,
    missing_key,
    not_numbers,
    numbered_axis,
    on_table,
    order_of,
)
from idealmax.core.axes import reduced_axes
from idealmax.core.op import AXIS, Arguments, Op, Rule, X


def around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with pandas, which copies on write; assign the result instead")
    return on_table(inner, op, arguments, _Labels(arguments[X], arguments[AXIS]), "pandas")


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
        raise not_numbers(name, column.dtype, column.name, "select_dtypes('number')")
    dtype = getattr(column.dtype, "numpy_dtype", None) or getattr(column.dtype, "subtype", column.dtype)
    if not column.hasnans:
        return column.to_numpy(dtype)
    if dtype.kind != "f":
        check_no_missing(name, "fillna")
    return column.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)


class _Labels:
    def __init__(self, x: Any, axis: Any) -> None:
        self.x = x = x if isinstance(x, pd.Series | pd.DataFrame) else pd.Series(x)  # an Index or an array
        self.values = numbers_in("x", x)
        self.axes = reduced_axes(numbered_axis(axis, TABLE_AXES[: x.ndim]), x.ndim)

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
                    (slice(None),) * own + (order_of(name, value.axes[own], x.axes[a], TABLE_AXES[a]),)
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


def numbered_keys(ids: Any) -> tuple[Any, Any] | None:
    """A categorical's keys are all of its categories, in their order."""
    if ids.ndim != 1 or ids.dtype.kind in "biufc":
        return None
    if isinstance(ids.dtype, pd.CategoricalDtype):
        codes = pd.Categorical(ids).codes
        keys = pd.Categorical.from_codes(np.arange(len(ids.dtype.categories)), dtype=ids.dtype)
    else:
        codes, keys = pd.factorize(ids, sort=True)
    if (codes < 0).any():
        raise missing_key(codes.argmin(), "fillna")
    if ids.dtype == object and pd.api.types.infer_dtype(keys) == "integer":
        return None
    keys = keys if isinstance(keys, pd.MultiIndex) else pd.Index(keys, name=getattr(ids, "name", None))
    return pd.Series(codes, ids.index, copy=False) if isinstance(ids, pd.Series) else codes, keys


def _segments_axis(table: Any, axis: Any) -> int:
    return reduced_axes(numbered_axis(axis, TABLE_AXES[: table.ndim]), table.ndim)[0]


def _as_index(keys: Any) -> Any:
    return (
        keys if isinstance(keys, pd.Index) else pd.Index(np.asarray(keys), name=getattr(keys, "name", None))
    )


def with_keys(result: Any, keys: Any, axis: Any) -> Any:
    return result.set_axis(_as_index(keys), axis=_segments_axis(result, axis))


def without_keys(dy: Any, keys: Any, axis: Any) -> Any:
    if not isinstance(dy, pd.Series | pd.DataFrame):
        return dy
    along = _segments_axis(dy, axis)
    return dy.iloc(axis=along)[order_of("dy", dy.axes[along], _as_index(keys), TABLE_AXES[along])]
