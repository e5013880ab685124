"""Slices that span chunks: summarise each chunk, merge the summaries in a tree, and finish."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from idealmax.arrays import chunks
from idealmax.arrays.lazy import summaries
from idealmax.arrays.lazy.blocks import Blocks, Operand
from idealmax.arrays.lazy.summaries import Merge, Summary, state_of
from idealmax.arrays.ndarray import refuse_mask
from idealmax.arrays.roles import Call, Role
from idealmax.portable import state as portable
from idealmax.portable.space import quiet
from idealmax.portable.theta import Theta
from idealmax.rules import arguments
from idealmax.rules.scores import Scores

_FAN_IN = 32  # summaries per merging task


class _Part(NamedTuple):
    """A summary, with the arguments of `chunks.wide_theta` for its slices."""

    summary: Summary
    scale: tuple[Any, bool, str]


def core(blocks: Blocks, name: str, flag: bool) -> Any:
    merged = _merged(blocks, summaries.plain, summaries.merge_plain)
    total = _finished(merged, _logsumexp)
    if name == "logsumexp":
        return blocks.take(total, 0, Role.RESIZED if flag else Role.SLICES)
    y = blocks.map(_normalise, part=Operand(merged, blocks.all_axes), log=name == "log_softmax")
    y = blocks.take(y, 0, Role.ENTRIES)
    return (y, blocks.take(total, 0, Role.SLICES)) if flag else y


def family(blocks: Blocks, call: Call) -> Any:
    given = call.arguments
    if call.name == "log_prob":
        return log_prob(blocks, indices(blocks, "index", given["index"]))
    if call.name == "entropy":
        return per_slice(blocks, _merged(blocks, summaries.entropy, summaries.merge_entropy), "value")
    if call.name == "kl_divergence":
        y = blocks.operand(given["y"], Role.BROADCAST)
        merged = _merged(blocks, summaries.divergence, summaries.merge_divergence, y=y)
        return per_slice(blocks, merged, "value")
    if call.name == "top_k":
        k = int(given["k"])
        merge = partial(summaries.merge_leaders, k=k)
        merged = _merged(blocks, summaries.leaders, merge, k=k, start=blocks.starts())
        pair = _finished(merged, partial(_at_entries, log=bool(given["log"])))
        return call.packed([blocks.take(pair, i, Role.RESIZED, t, k) for i, t in enumerate((None, "int64"))])
    raise refusal(blocks, call)


def refusal(blocks: Blocks, call: Call) -> ValueError:
    spread = {a: blocks.x.numblocks[a] for a in blocks.axes if blocks.x.numblocks[a] > 1}
    mend = {a: -1 if a in blocks.axes else "auto" for a in blocks.all_axes}
    name = call.name.replace("grad_", "grad.")
    return ValueError(
        f"{name} needs each slice in one chunk, but the array has "
        f"{' and '.join(f'{count} along axis {a}' for a, count in spread.items())}; "
        f"pass it as x.rechunk({mend})"
    )


def indices(blocks: Blocks, name: str, index: Any, ignored: int | None = None) -> Any:
    """One index per slice, lazily checked, with −1 in place of `ignored`."""
    own_chunks = tuple(Role.SLICES.pick(blocks.x.chunks, blocks.axes))
    index = da.broadcast_to(
        da.asarray(index), tuple(map(sum, own_chunks)), None if np.ndim(index) else own_chunks
    )
    check = partial(_checked, name, blocks.x.shape[blocks.axes[0]], ignored)
    return index.rechunk(own_chunks).map_blocks(check, meta=np.empty((0,) * index.ndim, np.int64))


def _checked(name: str, n: int, ignored: int | None, index: Any) -> Any:
    refuse_mask(name, index)
    index = np.asarray(index)
    counted = np.full(index.shape, True) if ignored is None else index != ignored
    if (values := index[counted]).size:
        arguments.check_range(name, values.min(), values.max(), n, "the length of x along axis")
    return np.where(counted, index.astype(np.int64), -1)


def log_prob(blocks: Blocks, index: Any, dtype: Any = None) -> Any:
    index = blocks.operand(index, Role.SLICES)
    merged = _merged(blocks, summaries.chosen, summaries.merge_chosen, index=index, start=blocks.starts())
    return blocks.take(_finished(merged, partial(_at_entries, log=True)), 0, Role.SLICES, dtype)


def surprise(blocks: Blocks, target: Any, weight: Any, share: float) -> Any:
    """The merged `summaries.surprise`."""
    target, weight = blocks.operand(target, Role.ENTRIES), blocks.operand(weight, Role.POSITIONS)
    return _merged(
        blocks, summaries.surprise, summaries.merge_surprise, target=target, weight=weight, share=share
    )


def per_slice(blocks: Blocks, merged: Any, name: str, dtype: Any = None) -> Any:
    return blocks.take(_finished(merged, partial(_field, name)), 0, Role.SLICES, dtype)


def _merged(blocks: Blocks, summarise: Callable[..., Summary], merge: Merge, **operands: Any) -> Any:
    """A `_Part` for the whole of each block's slices."""
    parts = blocks.map(_summarise, summarise=summarise, **operands)
    combine = partial(_combine, merge)
    return da.reduction(
        parts,
        _unchanged,
        combine,
        blocks.axes,
        keepdims=True,
        dtype=parts.dtype,
        split_every=_FAN_IN,
        name="idealmax-merge",
        concatenate=False,
        meta=parts._meta,
    )


def _summarise(scores: Scores, summarise: Callable[..., Summary], **operands: Any) -> _Part:
    return _Part(summarise(scores, **operands), (scores.scale, scores.reciprocal, scores.work))


def _unchanged(part: _Part, **_: Any) -> _Part:
    return part


@quiet
def _combine(merge: Merge, nested: Any, axis: tuple[int, ...], computing_meta: bool = False, **_: Any) -> Any:
    if computing_meta:
        return nested
    listed = nested if isinstance(nested, list) else [nested]
    while isinstance(listed[0], list):
        listed = [part for inner in listed for part in inner]
    summary, scale = listed[0]
    parts = {name: np.concatenate([part.summary[name] for part in listed], axis[0]) for name in summary}
    theta = chunks.wide_theta(*scale)
    whole = portable.merge(state_of(parts), axis, theta)._asdict()
    return _Part(whole | merge(parts, whole, axis, theta), scale)


def _finished(merged: Any, finish: Callable[[Summary, Theta], Any]) -> Any:
    return merged.map_blocks(partial(_finish, finish), token="idealmax-finish", meta=merged._meta)


@quiet
def _finish(finish: Callable[[Summary, Theta], Any], part: _Part) -> Any:
    return finish(part.summary, chunks.wide_theta(*part.scale))


def _normalise(scores: Scores, part: _Part, log: bool) -> Any:
    return chunks.normalise(scores, state_of(part.summary), log)


def _logsumexp(summary: Summary, theta: Theta) -> Any:
    return portable.finish(state_of(summary), theta)


def _field(name: str, summary: Summary, theta: Theta) -> Any:
    return summary[name]


def _at_entries(summary: Summary, theta: Theta, log: bool) -> Any:
    form = portable.log_probabilities if log else portable.probabilities
    return form(summary["entries"], state_of(summary), theta), summary.get("indices")
