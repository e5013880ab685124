"""Check a call at once, by NumPy's own rules, with a stand-in for each lazy array.

The values in a lazy argument are checked block by block, when they are computed.
"""

from __future__ import annotations

from collections.abc import Callable
from math import isnan
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from idealmax.arrays import ndarray
from idealmax.arrays.numpy_library import NUMPY
from idealmax.arrays.roles import Call
from idealmax.rules import arguments
from idealmax.rules.axes import Axis, Shape, reduced_axes
from idealmax.rules.scores import Options, Scores, check_scale_array


def stand_in(name: str, value: Any) -> Any:
    """For a lazy array, a valid one of its shape and type that takes no memory."""
    if not is_dask_collection(value):
        return value
    if not isinstance(value, da.Array):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}, not a Dask array; "
            "convert a table with .to_dask_array(lengths=True)"
        )
    if not isinstance(value._meta, np.ndarray | np.generic):
        raise TypeError(f"{name} has chunks of type {type(value._meta).__name__}; they must be NumPy arrays")
    if any(map(isnan, value.shape)):
        raise ValueError(f"{name} has shape {value.shape}; call {name}.compute_chunk_sizes() first")
    return np.broadcast_to((np.ones if name == "top_k" else np.zeros)((), value.dtype), value.shape)


def check_scores(x: Any, axis: Axis, options: Options) -> Scores:
    x = stand_in("x", x)
    given = {name: stand_in(name, value) for name, value in options._asdict().items()}
    for name in ("theta", "temperature"):
        if is_dask_collection(scale := getattr(options, name)):
            check_scale_array(name, scale.dtype.name, scale.shape, x.shape, reduced_axes(axis, x.ndim))
            given[name] = 1.0
    return ndarray.unwrap(x, axis, Options(**given))


def check_call(scores: Scores, call: Call) -> Scores:
    """Return the scores with the types that the call works in, which a second array may widen."""
    given = {name: stand_in(name, value) for name, value in call.arguments.items()}
    # Left as they are, the next three would have the rehearsal make an array with a value per slice.
    if "size" in given:
        arguments.count("size", 0 if given["size"] is None else given["size"])
        given |= {"size": 0, "rng": 0}
    if "reduction" in given:
        arguments.check_choice("reduction", given["reduction"], arguments.REDUCTIONS)
        if "dy" in given and given["reduction"] != "none":
            arguments.check_shape("dy", np.shape(given["dy"]), (), "one value for the reduced loss")
        given["reduction"] = "none"
    if is_dask_collection(call.arguments.get("target")):
        given["ignore_index"] = -1 - abs(arguments.integer("ignore_index", given["ignore_index"]))
    lazy_ids = is_dask_collection(call.arguments.get("segment_ids"))
    if lazy_ids and call.name.endswith("segment_logsumexp") and given["num_segments"] is None:
        raise ValueError("num_segments is needed, since segment_ids is lazy")
    try:
        call.function(_Rehearsal(), scores, *given.values())
    except _Passed as passed:
        return passed.args[0]
    raise AssertionError(f"{call.name} never reached a backend")


class _Passed(Exception):
    """The call has reached its arithmetic, with these scores."""


class _NoBackend:
    def __getattr__(self, name: str) -> Callable[..., None]:
        def stop(scores: Scores, *operands: Any) -> None:
            raise _Passed(scores)

        return stop


class _Rehearsal:
    """A `Library` that runs a call's checks, expands no stand-in, and stops before the arithmetic."""

    xp = np
    adopt = NUMPY.adopt

    def backend(self, scores: Scores, like_x: Any = None) -> _NoBackend:
        return _NoBackend()

    def dense(self, array: Any, type_name: str, shape: Shape) -> Any:
        return np.broadcast_to(array, shape)

    def extremes(self, array: Any) -> tuple[float, float] | None:
        return NUMPY.extremes(array[(*(slice(None if step else 1) for step in array.strides), ...)])
