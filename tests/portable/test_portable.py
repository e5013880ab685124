"""The portable backend on each array library, with JAX compiled and without float64."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from edge_table import LONG_CASES, RUNS

from idealmax.core import state
from idealmax.core.dtypes import working_type
from idealmax.core.op import OPS
from idealmax.core.scores import Scores

BOUND = {"float16": 1, "bfloat16": 1, "float32": 8, "float64": 8}
TYPES = {
    "numpy": reference.DTYPES,
    "array_api_strict": ("float32", "float64"),
    "torch": reference.DTYPES,
    "jax": ("float16", "bfloat16", "float32"),
}
KINDS = [(name, dtype) for name, dtypes in TYPES.items() for dtype in dtypes]


@cache
def library(name):
    """How to put a NumPy array into the library, get one back, and compile a function."""
    module = pytest.importorskip(name)
    if name == "torch":
        return SimpleNamespace(
            put=lambda a: (
                module.tensor(a.astype("f4")).bfloat16() if a.dtype == "bfloat16" else module.tensor(a)
            ),
            get=lambda t: t.float().numpy().astype("bfloat16") if t.dtype == module.bfloat16 else t.numpy(),
            compile=lambda f: f,
        )
    if name == "jax":
        return SimpleNamespace(put=module.numpy.asarray, get=np.asarray, compile=module.jit)
    return SimpleNamespace(
        put=module.asarray, get=np.asarray if name == "numpy" else np.from_dlpack, compile=lambda f: f
    )


def scores(x, dtype, axes, scale=None, reciprocal=False, where=None, bias=None):
    return Scores(x, axes, scale, reciprocal, where, bias, working_type(dtype, dtype), dtype)


@cache
def core(name, dtype, axes, scale, reciprocal):
    def all_three(x, where, bias, per_slice):
        s = scores(x, dtype, axes, scale if per_slice is None else per_slice, reciprocal, where, bias)
        return OPS["softmax"].formula(s), OPS["log_softmax"].formula(s), OPS["logsumexp"].formula(s, False)

    return library(name).compile(all_three)


def run(name, x, axes, theta=None, temperature=None, where=None, bias=None):
    lib, scale = library(name), theta if temperature is None else temperature
    per_slice = isinstance(scale, np.ndarray)
    function = core(name, x.dtype.name, axes, None if per_slice else scale, temperature is not None)
    arrays = (x, where, bias, scale if per_slice else None)
    results = [lib.get(r) for r in function(*(None if a is None else lib.put(a) for a in arrays))]
    assert all(result.dtype == x.dtype for result in results)
    return results


def check(name, x, axes, **options):
    answers = reference.answers(x, axes, **options)
    for function, got in zip(reference.FUNCTIONS, run(name, x, axes, **options), strict=True):
        answers.check(function, got, BOUND[x.dtype.name])


@pytest.mark.parametrize(("name", "dtype"), [k for k in KINDS if k[0] == "numpy"] + [("torch", "float32")])
def test_edge_table(name, dtype):
    for case in (case for case, wanted in RUNS if wanted == dtype):
        padding = 5 - len(case.x) if case.x else 0
        options = dict(case.options)
        for option, filler, kind in (("where", True, bool), ("bias", 0, np.float32)):
            options[option] = np.array(options.get(option, [filler] * len(case.x)) + [filler] * padding, kind)
        y, log_y, total = run(name, np.array(case.x + [-np.inf] * padding, dtype), (0,), **options)
        try:
            reference.check_digits(y[: len(case.x)], case.softmax, BOUND[dtype])
            reference.check_digits(log_y[: len(case.x)], case.log_softmax, BOUND[dtype])
            reference.check_digits(total, case.logsumexp, BOUND[dtype])
        except AssertionError as error:
            error.add_note(case.name)
            raise


@pytest.mark.parametrize(("name", "dtype"), [k for k in KINDS if k[0] != "jax" or k[1] == "float32"])
@pytest.mark.parametrize("scale", [{}, {"temperature": 0.07}, {"theta": -1.7}], ids=str)
def test_bound(name, dtype, scale):
    rng = np.random.default_rng(0)
    spread, offset = 10 ** rng.uniform(-3, 2.3, (60, 1)), rng.choice([0, -5, 1000], (60, 1))
    check(name, (rng.normal(size=(60, 300)) * spread + offset).astype(dtype), (1,), **scale)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("option", ["theta", "temperature"])
def test_any_scale_per_slice(name, option):
    rng = np.random.default_rng(0)
    dtype, reach = (np.float32, 35) if name == "jax" else (np.float64, 300)
    scale = (10 ** rng.uniform(-reach, reach, (1, 200, 1))).astype(dtype)
    x = rng.normal(size=(3, 200, 7)) * 30
    check(name, (x / scale if option == "theta" else x * scale).astype(dtype), (0, 2), **{option: scale})


@pytest.mark.parametrize("name", ["numpy", "jax"])
def test_long_sums_down_columns(name):
    dtype, deep = (np.float32, -92) if name == "jax" else (np.float64, -715)
    x = np.array(LONG_CASES[1].x, dtype)
    check(name, np.stack([x, np.where(x < 0, deep, x)], 1), (0,))  # the second column's terms are subnormal


def test_long_double_keeps_its_digits():
    mpmath = pytest.importorskip("mpmath")
    x = np.random.default_rng(0).normal(size=50).astype(np.longdouble) * 100 / 3
    y = OPS["softmax"].formula(scores(x, x.dtype.name, (0,), 0.07, True))
    assert y.dtype == np.longdouble
    with mpmath.workdps(50):
        xs, ys, spacings = ([mpmath.fdiv(*v.as_integer_ratio()) for v in a] for a in (x, y, np.spacing(y)))
        terms = [mpmath.exp(v / 0.07) for v in xs]
        assert max(abs(v - t / sum(terms)) / s for v, t, s in zip(ys, terms, spacings, strict=True)) <= 8


@pytest.mark.parametrize("theta", [1.0, -0.3, 0.0, np.inf])
def test_chunks_merge_to_the_whole(theta):
    x = np.random.default_rng(0).normal(size=(5, 12)) * 20
    x[0, :8], x[1], x[2, 5], x[3, [1, 9]] = -np.inf, -np.inf, np.nan, np.inf
    loaded = [state.load(scores(chunk, "float64", (1,), theta)) for chunk in np.split(x, [4, 4, 8], 1)]
    held = loaded[0][1]
    parts = [state.summarise(chunk, (1,), held) for chunk, _ in loaded]
    whole = state.merge(state.State(*(np.hstack(field) for field in zip(*parts, strict=True))), (1,), held)
    answers = reference.answers(x, theta=theta)
    answers.check("logsumexp", state.finish(whole, held)[:, 0], 8)
    answers.check("softmax", np.hstack([state.probabilities(chunk, whole, held) for chunk, _ in loaded]), 8)


def test_another_device():
    torch = pytest.importorskip("torch")
    y = OPS["softmax"].formula(scores(torch.zeros(2, 3, device="meta"), "float32", (1,), 0.3))
    assert (y.device.type, y.dtype) == ("meta", torch.float32)


def test_a_chunk_is_normalised_by_the_whole_state():
    x = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32) * 20
    peak, rest = OPS["chunk_state"].formula(scores(x, "float32", (1,), -0.3))
    assert (peak.dtype, rest.dtype, peak.shape) == (np.float32, np.float64, (5, 1))
    for log, name in enumerate(("softmax", "log_softmax")):
        parts = [
            OPS["normalise_chunk"].formula(scores(c, "float32", (1,), -0.3), peak, rest, log)
            for c in np.hsplit(x, 3)
        ]
        reference.check(name, np.hstack(parts), x, theta=-0.3)


def test_every_op_has_a_formula():
    assert all(callable(op.formula) for op in OPS.values())
