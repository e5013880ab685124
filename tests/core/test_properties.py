"""Drawn shapes, strides, options and special values, against the reference."""

import numpy as np
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from reference import FUNCTIONS

import idealmax

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

SCALES = st.floats(0.01, 10) | st.floats(min_value=0) | st.sampled_from([0.0, 1.0, np.inf, 5e-324, 1e300])


def values(dtype):
    width = 8 * np.dtype(dtype).itemsize
    return st.floats(-100, 100, width=width) | st.floats(width=width)


@st.composite
def logits(draw, dtype, shape):
    """Normal values with a few drawn ones among them, in a drawn memory layout."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    x = rng.standard_normal(shape) * draw(st.sampled_from([0, 1, 30])) + draw(st.sampled_from([0, -400, 1e6]))
    x = np.asarray(x, dtype)
    for value in draw(st.lists(values(dtype), max_size=4 if x.size else 0)):
        x.flat[rng.integers(x.size)] = value
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    base = np.zeros([shape[a] * abs(steps[a]) for a in order], dtype).transpose(np.argsort(order).tolist())
    view = base[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = x
    return view


@st.composite
def calls(draw):
    dtype = draw(st.sampled_from(["float32", "float64"]))
    shape = list(draw(array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=5)))
    shape[draw(st.integers(0, len(shape) - 1))] = draw(st.integers(0, 150))
    axes = st.integers(0, len(shape) - 1)
    axis = draw(axes | st.none() | st.lists(axes, unique=True).map(tuple))
    x = draw(logits(dtype, tuple(shape)))

    def shrunk(full):
        return tuple(draw(st.sampled_from([size, 1])) for size in full)

    # Three sets of options, as each set compiles kernels of its own.
    kind = draw(st.sampled_from(["none", "scale", "all"]))
    option = draw(st.sampled_from(["theta", "temperature"]))
    scales = SCALES | SCALES.map(lambda value: -value) if option == "theta" else SCALES
    if kind != "all":
        return x, axis, {option: draw(scales)} if kind == "scale" else {}
    options = {
        option: draw(arrays(float, shrunk(np.zeros(shape).sum(axis, keepdims=True).shape), elements=scales)),
        "where": draw(arrays(bool, shrunk(shape), fill=st.just(True))),
        "bias": draw(logits(dtype, shrunk(shape))),
    }
    return x, axis, options


@seeded
@given(calls())
def test_any_call_meets_the_bound(call):
    x, axis, options = call
    right = reference.answers(x, axis, **options)
    for name in FUNCTIONS:
        right.check(name, getattr(idealmax, name)(x, axis, **options))


@seeded
@given(
    st.sampled_from(["float32", "float64"]).flatmap(
        lambda d: arrays(d, st.integers(1, 40), elements=values(d))
    ),
    SCALES | SCALES.map(lambda value: -value),
)
def test_any_values_meet_the_bound(x, theta):
    right = reference.answers(x, theta=theta)
    for name in FUNCTIONS:
        right.check(name, getattr(idealmax, name)(x, theta=theta))
