"""Polars' Series and DataFrame. Columns line up by name and rows by position; the call is on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from idealmax.adapters.labels import (
    TABLE_AXES,
    Inner,
    check_no_missing,
    missing_key,
    not_numbers,
    numbered_axis,
    on_table,
)
from idealmax.core.axes import reduced_axes
from idealmax.core.dtypes import not_an_array
from idealmax.core.op import AXIS, Arguments, Op, Rule, X


def around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    if not isinstance(arguments[X], pl.Series | pl.DataFrame):
        raise not_an_array("x", type(arguments[X]))
    if out is not None:
        raise TypeError("out cannot be used with Polars, whose columns are immutable; assign the result")
    return on_table(inner, op, arguments, _Labels(arguments[X], arguments[AXIS]), "polars")


def numbers_in(name: str, table: Any) -> Any:
    """The numbers in a Series or DataFrame, with NaN for the nulls."""
    if isinstance(table, pl.Series):
        return _numeric(name, table).to_numpy()
    if len(set(table.dtypes)) != 1 or not table.dtypes[0].is_float():
        columns = [numbers_in(name, column) for column in table.get_columns()]
        return np.stack(columns).T if columns else np.empty(table.shape)
    return table.to_numpy()


def _numeric(name: str, column: Any) -> Any:
    dtype = column.dtype
    if dtype.is_float():
        return column
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise not_numbers(name, dtype, column.name, "select(polars.selectors.numeric())")
    if column.null_count():
        check_no_missing(name, "fill_null")
    in_numpy = not (column.null_count() or dtype.is_decimal() or dtype == pl.Null or "128" in str(dtype))
    return column if in_numpy else column.cast(pl.Float64)


def _order(name: str, own: list[Any], wanted: list[Any], what: str) -> Any:
    """The index that puts an argument's `own` labels in the `wanted` order. They must be the same labels."""
    if own == wanted:
        return slice(None)
    places = {label: place for place, label in enumerate(own)}
    for label in wanted:
        if label not in places:
            raise ValueError(f"{name} lacks the {what} {label!r}; add it, or pass a plain array")
    if len(own) > len(wanted):
        raise ValueError(f"{name} has {len(own)} {what}s, but x has {len(wanted)}; select x's first")
    return [places[label] for label in wanted]


class _Labels:
    def __init__(self, x: Any, axis: Any) -> None:
        self.x, self.values = x, numbers_in("x", x)
        self.ndim = self.values.ndim
        self.axes = reduced_axes(numbered_axis(axis, TABLE_AXES[: self.ndim]), self.ndim)

    def align(self, name: str, value: Any, rule: Rule) -> Any:
        if not isinstance(value, pl.Series | pl.DataFrame):
            return value
        values = numbers_in(name, value)
        if self.ndim == 1:
            return values[:, 0] if values.shape[1:] == (1,) else values
        if values.ndim == 1:
            return values[:, None] if rule is Rule.BROADCAST and self._runs_down(name, value) else values
        axes = rule.pick((0, 1), self.axes)
        if 1 in axes and not (rule is Rule.RESIZED and 1 in self.axes):
            values = values[:, _order(name, value.columns, self.x.columns, "column")]
        return values[0] if axes == [1] and len(values) == 1 else values

    def _runs_down(self, name: str, series: Any) -> bool:
        """A scale goes with the slices. Other options go with the axis whose length they have."""
        rows, columns = self.x.shape
        if name in ("theta", "temperature") and len(self.axes) == 1:
            return self.axes == (1,)
        if len(series) == rows == columns > 1:
            raise ValueError(
                f"{name} is a Series, which could go with the rows or the columns of a square x; "
                f"pass {name}.to_numpy() for the columns, or {name}.to_numpy()[:, None] for the rows"
            )
        return len(series) == rows

    def wrap(self, data: Any, rule: Rule) -> Any:
        """A value per column makes a DataFrame of one row, as in Polars' own reductions."""
        if not data.ndim:
            return data
        if data.dtype.kind not in "fib" or data.itemsize > 8:
            raise TypeError(f"dtype is {data.dtype}, which Polars cannot hold; use float32 or float64")
        axes = rule.pick(range(self.ndim), self.axes)
        if data.ndim == 1 and axes != [1]:
            return pl.Series(self.x.name if self.ndim == 1 else "", data)
        named = axes[-1] == 1 and rule is not Rule.DRAWS and not (rule is Rule.RESIZED and 1 in self.axes)
        rows = data.reshape(int(np.prod(data.shape[:-1])), data.shape[-1])  # matrices lie one below another
        return pl.from_numpy(rows, self.x.columns if named else None, orient="row")


def numbered_keys(ids: Any) -> tuple[Any, Any] | None:
    if not isinstance(ids, pl.Series) or ids.dtype.is_numeric() or ids.dtype == pl.Boolean:
        return None
    if ids.null_count():
        raise missing_key(ids.is_null().arg_max(), "fill_null")
    if ids.dtype == pl.Enum:
        return ids.to_physical(), ids.dtype.categories.cast(ids.dtype).alias(ids.name)
    if ids.dtype not in (pl.String, pl.Categorical):
        return ids.rank("dense") - 1, ids.unique().sort()
    words = ids.unique().cast(pl.String).sort()  # looking words up is ten times as fast as ranking them
    return ids.cast(pl.String).cast(pl.Enum(words)).to_physical(), words.cast(ids.dtype)


def _as_series(keys: Any) -> Any:
    if isinstance(keys, pl.Series):
        return keys
    return pl.Series(keys if isinstance(keys, np.ndarray) and keys.dtype != object else list(keys))


def _across(table: Any, axis: Any) -> bool:
    return isinstance(table, pl.DataFrame) and reduced_axes(numbered_axis(axis, TABLE_AXES), 2) == (1,)


def with_keys(result: Any, keys: Any, axis: Any) -> Any:
    """Segments of rows get a first column of keys. Segments of columns are named by theirs."""
    keys = _as_series(keys)
    if _across(result, axis):
        return result.rename(dict(zip(result.columns, map(str, keys), strict=True)))
    table = result.to_frame(result.name or "logsumexp") if isinstance(result, pl.Series) else result
    name = keys.name or "key"
    while name in table.columns:
        name += "_"
    return table.insert_column(0, keys.alias(name))


def without_keys(dy: Any, keys: Any, axis: Any) -> Any:
    if not isinstance(dy, pl.DataFrame):
        return dy
    keys = _as_series(keys)
    if _across(dy, axis):
        return dy[:, _order("dy", dy.columns, list(map(str, keys)), "key")]
    if dy.dtypes[0] != keys.dtype:
        return dy
    return dy[_order("dy", dy.to_series().to_list(), keys.to_list(), "key"), 1:]
