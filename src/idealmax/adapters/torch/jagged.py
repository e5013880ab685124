"""Jagged nested tensors: a batch of sequences, packed end to end along one axis of a plain tensor.

Along an ordinary axis, one call serves the packed values. Along the ragged axis, the sequences of each length
form a plain batch and get a call of their own, so nothing is padded.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

from idealmax.adapters.torch import parts
from idealmax.core.op import AXIS, OWN, Arguments, Op, Rule, X, packed, unpacked

_BATCH = 0


def apply(op: Op, arguments: Arguments) -> Any:
    values = parts.as_tensors(op, arguments)
    x, axes = values[X], values[AXIS]
    if _BATCH in axes:
        raise ValueError(
            f"axis includes 0, the batch axis of a nested tensor of shape {tuple(x.shape)}; "
            "pass another axis, or x.values() to work across the sequences"
        )
    for at in op.options:
        if getattr(values[at], "is_nested", False):
            values[at] = _per_slice(values[at], op.arguments[at].rule, x, axes)
    if x._ragged_idx not in axes:
        return _on_values(op, values)
    if any(result.rule is Rule.MATRIX for result in op.results(*values[OWN:])):
        raise ValueError("along the ragged axis the result would have two ragged axes; use x.unbind()")
    if op.random:
        values[-1] = parts.uniforms(op, values)
    if parts.has_total(op, values):
        return parts.Totals(_by_length, values).total(op, x)
    return _by_length(op, values)


def _per_slice(option: Any, rule: Rule | None, x: Any, axes: Sequence[int]) -> Tensor:
    """A nested option with or without the axes, as its rule wants. `dispatch` cannot index it."""
    if rule is Rule.BROADCAST and option.ndim == x.ndim - len(axes):
        return reduce(torch.unsqueeze, axes, option)
    if rule is Rule.SLICES and option.ndim == x.ndim and x._ragged_idx not in axes:
        return reduce(torch.squeeze, reversed(axes), option)
    return option


def _lengths(nested: Any) -> Tensor:
    return nested.offsets().diff() if nested.lengths() is None else nested.lengths()


def _places(nested: Any, sequences: Tensor | slice = slice(None)) -> Tensor:
    """Where the entries of those sequences lie in the packed values, which may have holes between them."""
    starts, lengths = nested.offsets()[:-1][sequences], _lengths(nested)[sequences]
    shifts = (starts - (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts), device=shifts.device)


def _like(x: Any, values: Tensor, ragged: int, places: Tensor | None) -> Tensor:
    """A nested tensor with x's sequences, from their entries at `places`, or from all its packed values."""
    if places is not None and x.lengths() is None:  # without holes, a gather is faster than a scatter
        values = values.index_select(
            ragged - 1, places.scatter(0, places, torch.arange(len(places), device=x.device))
        )
    elif places is not None:
        shape = list(values.shape)
        shape[ragged - 1] = x.values().shape[x._ragged_idx - 1]
        values = values.new_zeros(shape).index_copy(ragged - 1, places, values)
    known = x._maybe_min_seqlen, x._maybe_max_seqlen  # finding them again would wait for the device
    # This is `nested_tensor_from_jagged`, less its refusal to run while a graph is being traced.
    return nested_view_from_values_offsets_lengths(values, x.offsets(), x.lengths(), ragged, *known)


def _checked_axes(name: str, value: Any, rule: Rule, x: Any, axes: Sequence[int]) -> list[int | None]:
    """`parts.axes_of` an argument, which is nested as x is, or the same throughout each sequence."""
    along, ragged = parts.axes_of(rule, x.ndim, axes, value.ndim), x._ragged_idx
    if value.is_nested:
        fits = value.layout == torch.jagged and (along[0], along[value._ragged_idx]) == (_BATCH, ragged)
        fits = fits and (
            value.shape[value._ragged_idx] == x.shape[ragged] or torch.equal(_lengths(value), _lengths(x))
        )
    else:
        sizes, stretches = dict(zip(along, value.shape, strict=True)), rule in (Rule.BROADCAST, Rule.RESIZED)
        fits = ragged not in sizes or (stretches and sizes[ragged] == 1)
        fits = fits and (_BATCH not in sizes or sizes[_BATCH] == len(x) or (stretches and sizes[_BATCH] == 1))
    if not fits:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, which does not line up with x's shape {tuple(x.shape)}; "
            "to vary along the ragged axis, it must be a jagged tensor with x's lengths"
        )
    return along


def _on_values(op: Op, arguments: Arguments) -> Any:
    x, axes = arguments[X], arguments[AXIS]
    ragged, places = x._ragged_idx, None if x.lengths() is None else _places(x)

    def flat(name: str, value: Any, rule: Rule) -> Tensor:
        along = _checked_axes(name, value, rule, x, axes)
        if value.is_nested:
            whole = value.lengths() is None
            return (
                value.values()
                if whole
                else value.values().index_select(value._ragged_idx - 1, _places(value))
            )
        if _BATCH not in along:
            return value
        if len(value) == 1:
            return value[0]
        count = x.values().shape[ragged - 1] if places is None else len(places)
        return value.transpose(0, ragged)[0].repeat_interleave(_lengths(x), ragged - 1, output_size=count)

    values = parts.each_tensor(op, arguments, flat)
    values[AXIS] = tuple(a - 1 for a in axes)
    if op.random:
        values[-1] = parts.uniforms(op, values)
    results = []
    for y, result in zip(unpacked(parts.run(op, values)), op.results(*values[OWN:]), strict=True):
        if result.rule is not Rule.TOTAL:
            y = _like(x, y, parts.axes_of(result.rule, x.ndim, axes, y.ndim + 1).index(ragged), places)
        results.append(y)
    return packed(results)


def _by_length(op: Op, arguments: Arguments) -> Any:
    x, axes = arguments[X], arguments[AXIS]
    ragged, each_length = x._ragged_idx, _lengths(x)
    order = each_length.argsort(stable=True)
    lengths, counts = (part.tolist() for part in np.unique(each_length.tolist(), return_counts=True))
    shapes = list(zip(counts, lengths, strict=True))

    def batches(name: str, value: Any, rule: Rule) -> Sequence[Tensor]:
        along = _checked_axes(name, value, rule, x, axes)
        if value.is_nested:
            ordered = value.values().index_select(ragged - 1, _places(value, order))
            pieces = zip(ordered.split([count * n for count, n in shapes], ragged - 1), shapes, strict=True)
            return [piece.unflatten(ragged - 1, shape).movedim(ragged - 1, 0) for piece, shape in pieces]
        if _BATCH in along and len(value) > 1:
            return list(value.index_select(0, order).split(counts))
        return [value] * len(counts)

    split = parts.each_tensor(op, arguments, batches)
    calls = [[v[group] if isinstance(v, list) else v for v in split] for group in range(len(counts))]
    found = zip(*(unpacked(parts.run(op, call)) for call in calls), strict=True)
    results = []
    for ys, result in zip(found, op.results(*arguments[OWN:]), strict=True):
        if result.rule is Rule.ENTRIES:
            entries = torch.cat(
                [y.movedim(0, ragged - 1).flatten(ragged - 1, ragged) for y in ys], ragged - 1
            )
            results.append(_like(x, entries, ragged, _places(x, order)))
        else:
            results.append(torch.cat(ys).index_select(0, order.argsort()))
    return packed(results)
