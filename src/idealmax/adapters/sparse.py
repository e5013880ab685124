"""The core on sparse arrays, for SciPy and PyTorch alike: a call on the vector of stored values.

An absent entry is dead, so a slice is a segment of that vector. Memory follows the stored entries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from numbers import Number
from typing import Any

from idealmax.adapters.labels import Inner
from idealmax.core.axes import Shape, per_slice_shape, reduced_axes
from idealmax.core.library import Decision
from idealmax.core.op import OPS, OWN, Arguments, Op, packed
from idealmax.core.scores import Array, check_bias, check_scale_array, check_where, given_scale

_CORE = ("softmax", "log_softmax", "logsumexp")


class Entries:
    """A sparse array without duplicates. A subclass reads one library's formats.

    Its values are `stored` in the shape `(*batch, count, *block, *dense)`. For each sparse axis, `indices`
    has an array of shape `(*batch, count)`, but for the `compressed` one it has offsets, as CSR has for rows.
    """

    library: str
    xp: Any
    shape: Shape
    stored: Array
    indices: Sequence[Array]
    compressed: int | None = None
    batch_axes = 0
    block: Shape = ()

    read: Callable[[Any], Entries | None]
    """An argument's entries, if it is a sparse array of this library."""
    adopt: Callable[[str, Any], tuple[Array, str]]
    """`(name, argument)`: a dense argument as an array of this library, and its type."""
    arange: Callable[[int], Array]
    repeat: Callable[[Array, Array], Array]
    """`(values, counts)`, as in NumPy."""
    holding: Callable[[Array], Any]
    """A sparse array of this format and pattern, with other values."""

    @property
    def values(self) -> Array:
        return self.stored if self.stored.ndim == 1 else self.stored.reshape(-1)

    def offsets(self, axes: tuple[int, ...]) -> Array | None:
        """Where each slice along `axes` begins among the values, if the format says so."""
        if self.compressed is None or self.stored.ndim > 1 or axes != (1 - self.compressed,):
            return None
        return self.indices[self.compressed]

    def coordinate(self, axis: int) -> Array:
        """Each value's position along `axis`."""
        stored, sparse_axis = self.stored, axis - self.batch_axes
        if not 0 <= sparse_axis < len(self.indices):
            positions = self._along(axis if sparse_axis < 0 else axis - len(self.shape) + stored.ndim)
        else:
            positions = self.indices[sparse_axis]
            if sparse_axis == self.compressed:
                counts = positions[..., 1:] - positions[..., :-1]
                numbers = self.xp.broadcast_to(self.arange(counts.shape[-1]), counts.shape)
                positions = self.repeat(numbers.reshape(-1), counts.reshape(-1))
            if stored.ndim == 1:
                return positions
            leading = stored.shape[: self.batch_axes + 1]
            positions = positions.reshape((*leading, *[1] * (stored.ndim - len(leading))))
            if self.block:
                positions = self._wide(positions) * self.block[sparse_axis] + self._along(axis + 1)
        return self.xp.broadcast_to(positions, stored.shape).reshape(-1)

    def _along(self, stored_axis: int) -> Array:
        trailing = [1] * (self.stored.ndim - 1 - stored_axis)
        return self.arange(size := self.stored.shape[stored_axis]).reshape((size, *trailing))

    def _wide(self, positions: Array) -> Array:
        return self.xp.asarray(positions, dtype=self.xp.int64)

    def numbered(self, axes: Sequence[int]) -> Array:
        """Each value's position within these axes, as one number in row-major order."""
        if prod(self.shape[axis] for axis in axes) >= 2**63:
            raise ValueError(f"x has shape {self.shape}, whose positions are too many to number in 64 bits")
        number = self.coordinate(axes[0])
        for axis in axes[1:]:
            number = self._wide(number) * self.shape[axis] + self.coordinate(axis)
        return number

    def from_dense(self, array: Array) -> Array:
        """At each stored entry, the value of an array that broadcasts to this one's shape."""
        sizes = enumerate(array.shape, len(self.shape) - array.ndim)
        return array[(*(0 if size == 1 else self.coordinate(axis) for axis, size in sizes), ...)]

    def from_sparse(self, other: Entries) -> Array:
        """At each stored entry, the value of another sparse array of this shape: 0 where that has none."""
        xp, everything = self.xp, range(len(self.shape))
        if (other.compressed, other.stored.shape) == (self.compressed, self.stored.shape) and all(
            ours.shape == theirs.shape and (ours == theirs).all()
            for ours, theirs in zip(self.indices, other.indices, strict=False)
        ):
            return other.values
        if not len(other.values):
            return xp.zeros_like(self.values, dtype=other.values.dtype)
        wanted, present = (self._wide(entries.numbered(everything)) for entries in (self, other))
        order = present.argsort()
        nearest = order[xp.searchsorted(present[order], wanted).clip(max=len(order) - 1)]
        values = other.values[nearest]
        return xp.where(present[nearest] == wanted, values, xp.zeros_like(values))


def check_call(op: Op, description: str, out: Any) -> None:
    if (op.parts[0][0] if op.parts else op).name not in _CORE:
        raise TypeError(
            f"x is {description}, which {op.name.replace('grad_', 'grad.')} does not take; only softmax, "
            "log_softmax and logsumexp take sparse input, so make x dense, with -inf for the absent entries"
        )
    if out is not None:
        raise TypeError(f"out cannot be used with {description}; assign the result instead")


def around(inner: Inner, op: Op, x: Entries, arguments: Arguments) -> Any:
    """`inner` runs an op on a dense array of x's library."""
    _, axis, theta, temperature, where, bias, dtype = arguments[:OWN]
    axes, (name, scale) = reduced_axes(axis, len(x.shape)), given_scale(theta, temperature)
    where, bias = _per_entry(x, "where", where), _per_entry(x, "bias", bias)
    if scale is not None and not isinstance(scale, Number):
        scale, scale_type = x.adopt(name, scale)
        check_scale_array(name, scale_type, tuple(scale.shape), x.shape, axes)
        scale = scale.reshape(()) if prod(scale.shape) == 1 else scale
    scales = (scale, None) if name == "theta" else (None, scale)
    flat = (x.values, 0, *scales, where, bias, dtype)
    results = []
    for part, own in op.parts or [(op, arguments[OWN:])]:
        y = (_padded if getattr(scale, "ndim", 0) else _in_segments)(inner, part, x, axes, flat)
        if isinstance(y, Decision):
            return y._replace(library=x.library)
        results.append(y.reshape(per_slice_shape(x.shape, axes, *own)) if own else x.holding(y))
    return packed(results)


def _per_entry(x: Entries, name: str, option: Any) -> Any:
    if option is None or isinstance(option, Number):
        return option
    if (sparse := x.read(option)) is not None:
        if sparse.shape != x.shape:
            raise ValueError(f"{name} has shape {sparse.shape}, but a sparse one must have x's, {x.shape}")
        return x.from_sparse(sparse)
    array, type_name = x.adopt(name, option)
    (check_where if name == "where" else check_bias)(type_name, tuple(array.shape), x.shape)
    return x.from_dense(array)


def _in_segments(inner: Inner, op: Op, x: Entries, axes: tuple[int, ...], flat: Arguments) -> Any:
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    if not others:
        return inner(op, (*flat, *[False] * len(op.own)), None)
    if (offsets := x.offsets(axes)) is not None:
        return inner(OPS[f"ragged_{op.name}"], (*flat, offsets), None)
    count = prod(x.shape[axis] for axis in others)
    return inner(OPS[f"segment_{op.name}"], (*flat, x.numbered(others), count), None)


def _padded(inner: Inner, op: Op, x: Entries, axes: tuple[int, ...], flat: Arguments) -> Any:
    """With a θ for each slice, which segments cannot have. The slices become rows of dense matrices.

    Each matrix has the slices whose lengths round up to one power of two, so padding at most doubles them.
    """
    xp, (values, _, *scales, where, bias, dtype) = x.xp, flat
    kept = per_slice_shape(x.shape, axes, True)
    scales = [None if scale is None else xp.broadcast_to(scale, kept).reshape(-1, 1) for scale in scales]
    ids = x.numbered([axis for axis in range(len(x.shape)) if axis not in axes])
    order, lengths = ids.argsort(), xp.bincount(ids, minlength=prod(kept))
    starts, longest = lengths.cumsum(0) - lengths, int(lengths.max()) if len(ids) else 0
    widths = [2**power for power in range((longest - 1).bit_length(), -1, -1)] if longest else []
    results, places = [], []
    for width in (*widths, 0):
        chosen = (lengths <= width) & (2 * lengths > width) if width else lengths == 0
        slices, columns = x.arange(len(lengths))[chosen], x.arange(width)
        filled = columns < lengths[slices, None]
        taken = order[(starts[slices, None] + columns) * filled]
        included, added = (
            option[taken] if getattr(option, "ndim", 0) else option for option in (where, bias)
        )
        options = [None if scale is None else scale[slices] for scale in scales]
        options += filled if where is None else filled & included, added, dtype
        y = inner(op, (values[taken], 1, *options, *[False] * len(op.own)), None)
        if isinstance(y, Decision):
            return y
        results.append(y if op.own else y[filled])
        places.append(slices if op.own else taken[filled])
    return xp.concatenate(results)[xp.concatenate(places).argsort()]
