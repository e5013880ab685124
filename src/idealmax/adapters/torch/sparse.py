"""Sparse tensors, in every layout. Autograd follows the dense call on their values."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor

from idealmax.adapters import sparse
from idealmax.adapters.labels import Inner
from idealmax.adapters.torch.autograd import needs_operator
from idealmax.adapters.torch.tensors import adopt, other_device, type_name
from idealmax.core.op import Arguments, Op, X
from idealmax.core.scores import refuse_mask

_BY_ROWS, _BY_COLUMNS = (torch.sparse_csr, torch.sparse_bsr), (torch.sparse_csc, torch.sparse_bsc)
_LAYOUTS = (torch.sparse_coo, *_BY_ROWS, *_BY_COLUMNS)


def around(inner: Inner, op: Op, arguments: Arguments, out: Any = None) -> Any:
    """For a tensor whose layout is not strided. `inner` runs an op on one whose layout is."""
    if "torch._dynamo" in sys.modules:  # it cannot trace sparse tensors, and importing it takes a second
        return _untraced()(inner, op, arguments, out)
    return _around(inner, op, arguments, out)


@cache
def _untraced() -> Any:
    return torch.compiler.disable(_around)


def _around(inner: Inner, op: Op, arguments: Arguments, out: Any) -> Any:
    x = arguments[X]
    if x.layout not in _LAYOUTS:
        raise TypeError(f"x has the layout {x.layout}, which idealmax does not take; pass a dense tensor")
    sparse.check_call(op, f"a {x.layout} tensor", out)
    return sparse.around(inner, op, _Entries(x), arguments)


class _Entries(sparse.Entries):
    library, xp = "torch", torch
    repeat: Any = staticmethod(torch.repeat_interleave)

    def __init__(self, x: Tensor) -> None:
        self.x = x = x.coalesce() if x.is_sparse else x
        self.shape, self.stored = tuple(x.shape), _values(x) if x.requires_grad else x.values()
        if x.is_sparse:
            self.indices = x.indices().unbind()
            return
        self.compressed, self.batch_axes = int(x.layout in _BY_COLUMNS), x.ndim - 2 - x.dense_dim()
        if self.compressed:
            self.indices = x.row_indices(), x.ccol_indices()
        else:
            self.indices = x.crow_indices(), x.col_indices()
        self.block = tuple(self.stored.shape[self.batch_axes + 1 : self.stored.ndim - x.dense_dim()])

    def offsets(self, axes: tuple[int, ...]) -> Tensor | None:
        """Only the CPU's kernels take offsets, and there is no operator that does."""
        return super().offsets(axes) if self.x.is_cpu and not needs_operator(self.stored) else None

    def read(self, argument: Any) -> _Entries | None:
        if not isinstance(argument, Tensor) or argument.layout not in _LAYOUTS:
            return None
        if argument.device != self.x.device:
            raise other_device(argument, self.x.device)
        return _Entries(argument)

    def adopt(self, name: str, argument: Any) -> tuple[Tensor, str]:
        refuse_mask(name, argument)
        tensor = adopt(argument, self.x)
        return tensor, type_name(tensor.dtype)

    def arange(self, size: int) -> Tensor:
        return torch.arange(size, device=self.x.device)

    def holding(self, values: Tensor) -> Tensor:
        return _holding(values, self) if values.requires_grad else self.built_from(values)

    def built_from(self, values: Tensor) -> Tensor:
        """It shares x's indices, which PyTorch has no in-place operation to change entry by entry."""
        x, values = self.x, values.reshape(self.stored.shape)
        if self.compressed is None:
            return torch.sparse_coo_tensor(
                x.indices(), values, x.shape, check_invariants=False, is_coalesced=True
            )
        offsets, positions = self.indices[self.compressed], self.indices[1 - self.compressed]
        return torch.sparse_compressed_tensor(
            offsets, positions, values, x.shape, layout=x.layout, device=x.device, check_invariants=False
        )


class _Values(torch.autograd.Function):
    """From a sparse tensor to its values. For CSR, the gradient of `values()` has no gradient in turn."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.pattern = _Entries(x.detach())
        return ctx.pattern.stored.detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        return ctx.pattern.holding(dy.contiguous())


class _Holding(torch.autograd.Function):
    """From values to a sparse tensor. The gradient of PyTorch's own constructor may make a dense one."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: _Entries) -> Tensor:
        ctx.pattern, ctx.shape = pattern, values.shape
        return pattern.built_from(values)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        pattern, entries = ctx.pattern, ctx.pattern.read(dy)
        values = pattern.from_dense(dy) if entries is None else pattern.from_sparse(entries)
        return values.expand(pattern.stored.numel()).reshape(ctx.shape), None


_values: Any = _Values.apply
_holding: Any = _Holding.apply
