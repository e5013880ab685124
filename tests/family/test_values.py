"""Each function within its stated bound of the long double formulas."""

import numpy as np
import pytest
import reference
from family import formulas
from family.problems import SPREADS, Problem, Setting

import idealmax

SETTINGS = [
    Setting("float32", (70, 3)),
    Setting("float32", (37, 10)),
    Setting("float32", (5, 333)),
    Setting("float32", (50_000,)),
    Setting("float32", (2, 21, 37), 1),
    Setting("float32", (300, 19), 0),
    Setting("float32", (37, 10), with_options=True),
    Setting("float32", (5, 333), with_options=True),
    Setting("float64", (37, 10), with_options=True),
    Setting("float64", (5, 333)),
    Setting("float64", (50_000,)),
    Setting("float16", (5, 333)),
    Setting("bfloat16", (2, 21, 37), 1),
]


@pytest.fixture(
    scope="module", params=[(s, k) for s in SETTINGS for k in SPREADS], ids="{0[0]}-{0[1]}".format
)
def p(request):
    return Problem(*request.param)


def check(p, got, exact, bound=4, scale=0):
    """`bound` is in ULPs for float32 and float64. The half types' is always 1."""
    assert got.dtype == p.dtype
    assert reference.ulps(got, exact, scale).max() <= (bound if got.itemsize > 2 else 1)


def check_relative(p, got, exact, floor):
    assert (got >= 0).all()
    if got.itemsize == 2:
        assert got.dtype == p.dtype
        assert ((reference.ulps(got, exact) <= 1) | (abs(reference.widen(got) - exact) <= 1e-7 * floor)).all()
    else:
        relative, absolute = (1e-5, 1e-7) if p.dtype == "float32" else (1e-13, 1e-15)
        assert got.dtype == p.dtype
        assert (abs(got - exact) <= relative * exact + absolute * floor + np.finfo(p.dtype).tiny).all()


@pytest.mark.parametrize("log", [False, True])
def test_top_k(p, log):
    for k in {1, min(5, p.n), min(400, p.n)}:
        values, indices = idealmax.top_k(p.x, k, p.axis, log=log, **p.options)
        assert indices.dtype == np.int64
        np.testing.assert_array_equal(p.unlay(indices), formulas.ranking(p.rows, **p.row_options)[..., :k])
        check(p, p.unlay(values), formulas.top_k(p.rows, k, log, **p.row_options))


def test_log_prob(p):
    most_likely = formulas.ranking(p.rows, **p.row_options)[..., 0]
    for index in (p.index, most_likely):
        got = idealmax.log_prob(p.x, index, p.axis, **p.options)
        check(p, got, formulas.log_prob(p.rows, index, **p.row_options))


@pytest.mark.parametrize(("reduction", "reduce"), [("none", np.asarray), ("sum", np.sum), ("mean", np.mean)])
def test_plain_cross_entropy(p, reduction, reduce):
    got = idealmax.cross_entropy(p.x, p.index, p.axis, reduction=reduction, **p.options)
    check(p, got, reduce(formulas.cross_entropy(p.rows, p.index, **p.row_options)))


@pytest.mark.parametrize("soft", [False, True])
def test_weighted_smoothed_cross_entropy(p, soft):
    target = p.soft_target() if soft else p.index
    settings = {"weight": p.rng.random(p.n), "label_smoothing": 0.1, "reduction": "none"}
    got = idealmax.cross_entropy(p.x, p.lay(target) if soft else target, p.axis, **settings, **p.options)
    check(p, got, formulas.cross_entropy(p.rows, target, **settings, **p.row_options), 16)


def test_entropy(p):
    got = idealmax.entropy(p.x, p.axis, **p.options)
    check_relative(p, got, formulas.entropy(p.rows, **p.row_options), floor=False)


def test_kl_divergence(p):
    y, y_rows = p.logits()
    got = idealmax.kl_divergence(p.x, y, p.axis, **p.options)
    check_relative(p, got, formulas.kl_divergence(p.rows, y_rows, **p.row_options), floor=True)
    same = idealmax.kl_divergence(p.x, p.x, p.axis, **p.options)
    check_relative(p, same, np.zeros(p.slices), floor=True)


@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_segments(p, name):
    shuffled, count = p.segment_ids()
    for ids in (shuffled, np.sort(shuffled)):
        got = getattr(idealmax, f"segment_{name}")(p.x, ids, p.axis, num_segments=count, **p.options)
        peak = formulas.segments("peak", p.rows, ids, count, **p.row_options) if name == "logsumexp" else 0
        check(p, p.unlay(got), formulas.segments(name, p.rows, ids, count, **p.row_options), 4, peak)


def test_logcumsumexp(p):
    got = idealmax.logcumsumexp(p.x, p.axis, **p.options)
    peak = np.maximum.accumulate(formulas.scores(p.rows, **p.row_options), -1)
    exact = formulas.logcumsumexp(p.rows, **p.row_options)
    check(p, p.unlay(got), exact, 16, np.where(peak > -np.inf, peak, 0))


@pytest.mark.parametrize(("name", "power"), [("sparsemax", 1), ("entmax15", 2)])
def test_sparse(p, name, power):
    got = p.unlay(getattr(idealmax, name)(p.x, p.axis, **p.options))
    exact = formulas.sparse(p.rows, power, **p.row_options)
    check(p, got, exact, 16, exact.max(-1, keepdims=True))
    assert (got[exact == 0] == 0).all()
    assert (got >= 0).all()
