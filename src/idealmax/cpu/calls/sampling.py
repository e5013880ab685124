"""top_mask and sample."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from idealmax.core.backend import ORDINARY_SCALES
from idealmax.core.draws import NO_DRAW, unseeded
from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu import runtime
from idealmax.cpu.binding.recipe import Fit, Source, Step, X
from idealmax.cpu.declared import Unwrap, with_binding
from idealmax.cpu.kernels.candidates import Candidates
from idealmax.cpu.kernels.draw import table_bytes
from idealmax.cpu.kernels.filters import TopMask
from idealmax.cpu.kernels.sample import ManyDraws, Sample
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.results import Array, New
from idealmax.cpu.signature import signature_for

FEW_DRAWS = 4
"""Up to this many draws per slice, walking a short slice for each is faster than building a table."""
MOST_CANDIDATE_BYTES = 2**20
"""Per column of the candidates' copy. A row with more is filtered where it lies, which is slower."""

_FILTERS = ("top_k", "top_p", "min_p")
_LOWEST, _HIGHEST = ORDINARY_SCALES
_WORKING_TYPES = {np.dtype(name): name for name in ("float32", "float64")}


@lru_cache(maxsize=64)
def _scratch(kernel: Any, n: int, work: str, filtered: bool) -> tuple[int, Any, Array, Array | None]:
    """A thread's bytes of room, the flags, the bytes of the draws' table, and the candidates' capacity."""
    table, itemsize = 0 if kernel is TopMask else table_bytes(n), named(work).itemsize
    if not (filtered and kernel.longest_panel < n < 2**31):
        return table, (), np.array(table), None
    capacity = min(n, MOST_CANDIDATE_BYTES // itemsize) + 1
    flags = ("long",) * (n >= capacity)
    return table + Candidates.bytes_for(capacity, itemsize), flags, np.array(table), np.array(capacity)


def _launch(kernel: Any, scores: Scores, filters: tuple[Any, ...], arrays: Arrays) -> Arrays:
    if scores.result != scores.work:  # a half type's coarser exponential would show in the draws
        scores = scores._replace(result=scores.work)
    given = {
        name: np.array(value) if type(value) is int else value
        for name, value in zip(_FILTERS, filters, strict=True)
        if value is not None
    }
    room, flags, given["table_bytes"], capacity = _scratch(
        kernel, scores.x.shape[scores.axes[0]], scores.work, bool(given)
    )
    if capacity is not None:
        given["capacity"] = capacity
    return launch(kernel, scores, given | arrays, *flags, room=room)


def top_mask(scores: Scores, *filters: Any) -> Array:
    return _launch(TopMask, scores, filters, {"y": New(Fit.ENTRIES, "int8")})["y"].view(bool)


def _sample(with_log_prob: bool, scores: Scores, size: int | None, *own: Any) -> Any:
    (axis,), draws, uniforms = scores.axes, 1 if size is None else size, own[3]
    if not draws:
        nothing = np.empty(uniforms.shape, np.int64)
        return (nothing, nothing.astype(named(scores.result))) if with_log_prob else nothing
    if moves := axis != uniforms.ndim - 1:
        uniforms = _moved(uniforms, -1, axis)
    arrays = {
        "words" if uniforms.dtype.kind == "i" else "uniforms": uniforms,
        "draws": np.array(draws),
        "drawn": New(Fit.COUNTED, "int64", draws),
    }
    if with_log_prob:
        arrays["log_prob"] = New(Fit.COUNTED, scores.result, draws)
    many = draws > FEW_DRAWS and ManyDraws.longest_panel < scores.x.shape[axis] <= Sample.longest_panel
    arrays = _launch(ManyDraws if many else Sample, scores, own[:3], arrays)
    if moves:
        arrays = {
            name: _moved(arrays[name], axis, -1).copy() for name in arrays.keys() & {"drawn", "log_prob"}
        }
    return (arrays["drawn"], arrays["log_prob"]) if with_log_prob else arrays["drawn"]


def _moved(array: Array, source: int, destination: int) -> Array:
    """`moveaxis`, which stand-ins lack as a method."""
    order = list(range(array.ndim))
    moving = order.pop(source)
    order.insert(destination % array.ndim, moving)
    return array.transpose(order)


def _binding(with_log_prob: bool, unwrap: Unwrap) -> Callable[..., Any]:
    """For one draw from each of some rows, with plain numbers as settings.

    Once the generator has moved on, declining would change the draws. So Python decides first whether to take
    the call, and the compiled binding only makes the results and launches.
    """
    compiled, one = _compiled_binding(with_log_prob), np.array(1)

    def binding(
        x: Array, axis: Any, theta: Any, temperature: Any, where: Any, bias: Any, dtype: Any, *own: Any
    ) -> Any:
        size, top_k, top_p, min_p, rng = own
        work, rng = _WORKING_TYPES.get(x.dtype), unseeded() if rng is None else rng
        if not (
            theta is where is bias is dtype is size is None
            and type(rng) is np.random.Generator
            and (type(axis) is int and axis == -1 and x.ndim and (x.ndim <= 2 or x.flags.c_contiguous))
            and (work and x.size and x.strides[-1] == x.itemsize)
            and (temperature is None or (type(temperature) is float and _LOWEST <= temperature <= _HIGHEST))
            and (top_k is None or (type(top_k) is int and 0 < top_k < x.shape[-1]))
            and (top_p is None or (type(top_p) is float and _LOWEST <= top_p <= 1))
            and (min_p is None or (type(min_p) is float and _LOWEST <= min_p <= 1))
        ):
            return None
        room, flags, table, capacity = _scratch(
            Sample, x.shape[-1], work, not top_k is top_p is min_p is None
        )
        uniforms = rng.random(x.shape[:-1])
        results = compiled(
            x, -1, room, bool(flags), temperature, top_k, top_p, min_p, table, capacity, uniforms, one
        )
        drawn = results[0] if with_log_prob else results
        # The checks in Python name a slice that has no draw.
        return None if (drawn if x.ndim == 1 else drawn.item(drawn.argmin())) == NO_DRAW else results

    return binding


def _compiled_binding(with_log_prob: bool) -> Callable[..., Any]:
    def learn(key: int, x: Array, axis: int, room: int, long: bool, *given: Any) -> None:
        names = ("scale", *_FILTERS, "table_bytes", "capacity", "uniforms", "draws")
        steps = {"x": (Step[int](Source.ARRAY, Fit.CHECKED, X), x.dtype)}
        for place, (name, value) in enumerate(zip(names, given, strict=True), 4):
            if value is not None:
                source = {int: Source.COUNT, float: Source.SCALE}.get(type(value), Source.ARRAY)
                dtype = named("int64") if type(value) is int else np.asarray(value).dtype
                steps[name] = Step(source, Fit.CHECKED_SLICES, place), dtype
        for name, dtype in (("drawn", named("int64")), ("log_prob", x.dtype))[: 1 + with_log_prob]:
            steps[name] = Step(Source.NEW, Fit.SLICES, runtime.address(dtype)), dtype
        types, dtypes = (
            ("scale" in steps, x.dtype.name, x.dtype.name),
            tuple((n, d) for n, (_, d) in steps.items()),
        )
        signature = signature_for(Sample, ("long",) * long, types, dtypes, False)
        signature.teach(head, key, [step for step, _ in steps.values()], 1 + with_log_prob, room=2)

    binding, head = runtime.new_binding(learn)
    return binding


sample = with_binding(partial(_binding, False))(partial(_sample, False))
sample_and_log_prob = with_binding(partial(_binding, True))(partial(_sample, True))
