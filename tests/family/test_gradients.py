"""Each gradient against fourth-order central differences of the long double formulas."""

from functools import partial

import numpy as np
import pytest
import reference
from family import formulas
from family.problems import Problem, Setting

import idealmax
from idealmax import grad

SETTINGS = [
    Setting("float32", (19, 3), with_options=True),
    Setting("float32", (19, 10), with_options=True),
    Setting("float32", (2, 333)),
    Setting("float32", (50_000,)),
    Setting("float64", (2, 21, 19), 1, with_options=True),
]
STEP = 2.0**-14
NOISE = 1e-12  # of the differences themselves


@pytest.fixture(params=[(s, k) for s in SETTINGS for k in ("flat", "peaked")], ids="{0[0]}-{0[1]}".format)
def p(request):
    return Problem(*request.param)


def random(p, shape):
    return p.rng.normal(size=shape).astype(p.dtype)


def check(p, dx, formula, dy, rows=None, step=STEP):
    """`dx` is the gradient of `Σ dy·formula(rows)`: checked at only some places of a long slice."""
    rows = p.rows if rows is None else rows
    assert (dx.dtype, dx.shape) == (p.x.dtype, p.x.shape)
    dx, dy = p.unlay(dx), np.asarray(dy)
    largest = int(np.abs(dx).reshape(-1, p.n).max(0).argmax())
    places = list(range(p.n)) if p.n < 30 else [largest, p.n - 1, int(p.index.flat[0])]
    if 30 <= p.n < 1000:
        places += range(0, p.n, 23)

    def change(place, h):
        move = h * (np.arange(p.n) == place)
        above, below = (formula(rows + sign * move, **p.row_options) for sign in (1, -1))
        finite = np.isfinite(above)
        difference = dy * (np.where(finite, above, 0) - np.where(finite, below, 0))
        return difference.reshape(*p.slices, -1).sum(-1)

    exact = np.stack([(8 * change(i, step) - change(i, 2 * step)) / (12 * step) for i in places], -1)
    error = np.abs(dx[..., places] - exact)
    size = np.abs(exact).max(-1, keepdims=True)
    reach = np.abs(p.row_options.get("theta", 1) * dy.reshape(*p.slices, -1)).max(-1, keepdims=True)
    noise = NOISE * STEP / step * max(1, p.n / 100)
    assert (error <= 32 * np.finfo(p.dtype).eps * np.maximum(size, reach) + noise).all()
    if p.spread < 1:  # a flat slice's gradient is far smaller than dy, and must still be right
        assert (error <= 2e-3 * size + noise).all()
    assert (dx[~np.broadcast_to(p.row_options.get("where", True), p.shape)] == 0).all()


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("softmax", reference.softmax),
        ("log_softmax", reference.log_softmax),
        ("sparsemax", partial(formulas.sparse, power=1)),
        ("entmax15", partial(formulas.sparse, power=2)),
    ],
)
def test_from_the_result(p, name, formula):
    y, dy = formula(p.rows, **p.row_options).astype(p.dtype), random(p, p.shape)
    dx = getattr(grad, name)(p.lay(dy), p.lay(y), p.axis, **p.options)
    check(p, dx, formula, dy, step=STEP if "softmax" in name else 2.0**-24)  # short of the nearest kink


def test_logsumexp(p):
    dy = random(p, p.slices)
    dx = grad.logsumexp(dy, p.x, p.axis, **p.options)
    check(p, dx, reference.logsumexp, dy)
    kept = grad.logsumexp(np.expand_dims(dy, p.axis), p.x, p.axis, keepdims=True, **p.options)
    np.testing.assert_array_equal(kept, dx)


def test_log_prob(p):
    dy = random(p, p.slices)
    check(
        p, grad.log_prob(dy, p.x, p.index, p.axis, **p.options), partial(formulas.log_prob, index=p.index), dy
    )


@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy(p, soft):
    target, dy = p.soft_target() if soft else p.index, random(p, p.slices)
    settings = {"weight": p.rng.random(p.n), "label_smoothing": 0.1, "reduction": "none"}
    loss, dx = grad.cross_entropy(
        p.x, p.lay(target) if soft else target, p.axis, dy=dy, **settings, **p.options
    )
    formula = partial(formulas.cross_entropy, target=target, **settings)
    check(p, dx, formula, dy)
    assert reference.ulps(loss, formula(p.rows, **p.row_options)).max() <= 16


def test_entropy(p):
    dy = random(p, p.slices)
    check(p, grad.entropy(dy, p.x, p.axis, **p.options), formulas.entropy, dy)


def test_kl_divergence(p):
    (y, y_rows), dy = p.logits(), random(p, p.slices)
    dx = grad.kl_divergence(dy, p.x, y, p.axis, **p.options)
    check(p, dx, partial(formulas.kl_divergence, y=y_rows), dy)
    for_y = grad.kl_divergence(dy, p.x, y, p.axis, wrt="y", **p.options)
    check(p, for_y, partial(formulas.kl_divergence, p.rows), dy, y_rows)


@pytest.mark.parametrize("log", [False, True])
def test_top_k(p, log):
    dy, picked = random(p, (*p.slices, 3)), formulas.ranking(p.rows, **p.row_options)[..., :3]

    def formula(rows, **options):
        whole = (reference.log_softmax if log else reference.softmax)(rows, **options)
        return np.take_along_axis(whole, picked, -1)

    check(p, grad.top_k(p.lay(dy), p.x, 3, p.axis, log=log, **p.options), formula, dy)


@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_segments(p, name):
    ids, count = p.segment_ids()
    dy = random(p, (*p.slices, count) if name == "logsumexp" else p.shape)
    dx = getattr(grad, f"segment_{name}")(p.lay(dy), p.x, ids, p.axis, num_segments=count, **p.options)
    check(p, dx, partial(formulas.segments, name, ids=ids, count=count), dy)


def test_logcumsumexp(p):
    dy = random(p, p.shape)
    check(p, grad.logcumsumexp(p.lay(dy), p.x, p.axis, **p.options), formulas.logcumsumexp, dy)


def test_jacobian():
    p = Problem(Setting("float64", (2, 5, 3), 1, with_options=True), "middling")
    matrix = grad.jacobian(idealmax.softmax(p.x, 1, **p.options), 1, **p.options)
    assert matrix.shape == (2, 3, 5, 5)
    for i, dy in enumerate(np.eye(5)):
        check(p, p.lay(matrix[..., i, :]), reference.softmax, np.broadcast_to(dy, p.shape))
