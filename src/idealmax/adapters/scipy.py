"""SciPy's sparse arrays and matrices, in every format."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import issparse

from idealmax.adapters import numpy, sparse
from idealmax.adapters.labels import Inner
from idealmax.core.library import Decision
from idealmax.core.numpy_types import name_of
from idealmax.core.op import DTYPE, Arguments, Op, X, packed, unpacked
from idealmax.core.scores import Array, mask_of, refuse_mask

_MOST_ROWS_PER_ENTRY = 4
"""Up to here, CSR's offsets take about as much memory as the entries do."""


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    results = unpacked(_around(numpy.apply, op, arguments, out))
    return packed([y[()] if type(y) is np.ndarray and not y.ndim else y for y in results])


def decide(op: Op, arguments: Arguments) -> Decision:
    return _around(lambda op, arguments, _: numpy.decide(op, arguments), op, arguments, None)


def _around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    x, dtype = arguments[X], arguments[DTYPE]
    sparse.check_call(op, f"a sparse {type(x).__name__}", out)
    if dtype is not None and op.name != "logsumexp" and "float16" in (name := numpy.NUMPY.type_name(dtype)):
        raise TypeError(f"dtype is {name}, which SciPy's sparse arrays cannot hold; use float32")
    return sparse.around(inner, op, _entries(x), arguments)


def _entries(x: Any) -> sparse.Entries:
    if x.format in ("dok", "lil"):
        return _Entries(x.tocoo(), x.format)
    return _Diagonals(x) if x.format == "dia" else _Entries(_without_duplicates(x), x.format)


def _without_duplicates(x: Any) -> Any:
    """x itself if it has none, so that the result's `data` lines up with x's."""
    if x.has_canonical_format:
        return x
    if x.format == "coo" and x.ndim == 2 and x.shape[0] <= _MOST_ROWS_PER_ENTRY * x.nnz:
        summed = x.tocsr()  # which is far quicker than sorting the coordinates
    else:
        summed = x.copy()
        summed.sum_duplicates()
    return x if summed.nnz == x.nnz else summed.asformat(x.format)


class _Entries(sparse.Entries):
    library, xp = "scipy.sparse", np
    arange: Any = staticmethod(np.arange)
    repeat: Any = staticmethod(np.repeat)

    def __init__(self, x: Any, result_format: str) -> None:
        self.x, self.result_format, self.shape = x, result_format, x.shape
        if x.format == "coo":
            self.stored, self.indices = x.data, (x.row, x.col) if x.ndim == 2 else x.coords
            return
        count = x.indptr[-1]  # the arrays may have room for more
        self.stored, self.indices = x.data[:count], [x.indices[:count]]
        if x.ndim == 2:
            self.compressed, self.block = int(x.format == "csc"), x.data.shape[1:]
            self.indices.insert(self.compressed, x.indptr)

    def read(self, argument: Any) -> sparse.Entries | None:
        return _entries(argument) if issparse(argument) else None

    def adopt(self, name: str, argument: Any) -> tuple[Array, str]:
        if mask_of(argument) is None or name not in ("where", "bias"):
            refuse_mask(name, argument)
            argument = numpy.eager(argument)
        return argument, name_of(argument.dtype)

    def holding(self, values: Array) -> Any:
        """The indices are copied, since methods such as `eliminate_zeros` change them in place.

        A constructor would check them again, which takes longer than a small softmax.
        """
        y = copy(self.x)
        y.data = values.reshape(self.stored.shape)
        if y.format == "coo" and y.ndim == 2:  # `coords` came with SciPy 1.13
            y.row, y.col = y.row.copy(), y.col.copy()
        elif y.format == "coo":
            y.coords = tuple(positions.copy() for positions in y.coords)
        else:
            y.indptr, y.indices = y.indptr.copy(), y.indices[: len(y.data)].copy()
        return y.asformat(self.result_format)


class _Diagonals(_Entries):
    """Every place of a stored diagonal is live. SciPy's conversions would drop its zeros."""

    def __init__(self, x: Any) -> None:
        columns = np.broadcast_to(np.arange(x.data.shape[1]), x.data.shape)
        rows = columns - x.offsets[:, None]
        self.x, self.shape = x, x.shape
        self.inside = (rows >= 0) & (rows < x.shape[0]) & (columns < x.shape[1])
        self.stored, self.indices = x.data[self.inside], (rows[self.inside], columns[self.inside])

    def holding(self, values: Array) -> Any:
        data = np.zeros(self.inside.shape, values.dtype)
        data[self.inside] = values
        return type(self.x)((data, self.x.offsets.copy()), self.shape)
