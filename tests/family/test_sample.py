"""Seeded draws against the distribution that each filter should leave."""

import os
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
import reference
from filtering import check_fit, filtered, language_like

import idealmax

FILTERS = [
    {},
    {"top_k": 2},
    {"top_k": 40},
    {"top_p": 0.83},
    {"min_p": 0.2},
    {"top_k": 7, "top_p": 0.7, "min_p": 0.3},
]


def logits(n, spread):
    return (np.random.default_rng(n).normal(size=n) * spread).astype(np.float32)


def support(x, **filters):
    return sorted(set(idealmax.sample(np.array(x, np.float32), size=2000, rng=1, **filters).tolist()))


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize("spread", [0.01, 3.0])
@pytest.mark.parametrize("n", [3, 10, 333, 50_000])
def test_many_draws_from_a_row(n, spread, filters):
    x = logits(n, spread)
    check_fit(idealmax.sample(x, size=20_000, rng=0, **filters), filtered(x, **filters))


@pytest.mark.parametrize("filters", FILTERS, ids=str)
@pytest.mark.parametrize(("n", "axis"), [(10, 1), (200, 1), (10, 0)])
def test_one_draw_from_many_slices(n, axis, filters):
    x = logits(n, 2.0)
    batch = np.repeat(np.expand_dims(x, 1 - axis), 3000, 1 - axis)
    check_fit(idealmax.sample(batch, axis, rng=0, **filters), filtered(x, **filters))


@pytest.mark.parametrize("scale", [{"temperature": 0.7}, {"theta": -1.5}, {"theta": 0.0}], ids=str)
def test_score_options(scale):
    x = logits(333, 2.0).astype(np.float64)
    options = {"where": np.arange(333) % 3 > 0, "bias": logits(334, 1.0)[1:], **scale}
    check_fit(
        idealmax.sample(x, size=20_000, top_p=0.83, rng=0, **options), filtered(x, top_p=0.83, **options)
    )


def test_filters_per_slice():
    x = logits(10, 1.0)
    filters = {"top_k": [3, 99, 99], "top_p": [1.0, 0.6, 1.0], "min_p": [0.0, 0.0, 0.4]}
    drawn = idealmax.sample(np.tile(x, (3, 1)), size=5000, rng=0, **filters)
    for row in range(3):
        check_fit(drawn[row], filtered(x, **{name: values[row] for name, values in filters.items()}))


def test_rare_classes_get_their_share():
    x = np.log(np.r_[1, np.full(199_999, 2e-8)]).astype(np.float32)
    assert abs(np.count_nonzero(idealmax.sample(x, size=100_000, rng=0)) - 398) < 80


def test_bfloat16_reaches_the_upper_half():
    drawn = idealmax.sample(np.zeros(1000, "bfloat16"), size=20_000, rng=0)
    check_fit(drawn, np.full(1000, 1e-3))


@pytest.mark.parametrize("padding", [0, 400])
def test_cuts(padding):
    dead = [-inf] * padding
    assert support([4, 1, 4, 4, *dead], top_k=2) == [0, 2]
    assert support([0, 0, 0, 0, *dead], top_p=0.5) == [0, 1]
    assert support([0, 0, 0, 0, *dead], top_p=0.51) == [0, 1, 2]
    assert support([1, 2, 2, *dead], top_p=0) == [1]
    assert support([1, 2, -inf, 2, *dead], top_k=10**30, top_p=1, min_p=0) == [0, 1, 3]
    assert support([1, 2, 2, *dead], min_p=1) == [1, 2]
    assert support([0, 0, 0, 0, *dead], top_k=2, top_p=0.5) == [0]  # renormalised after top_k
    assert support([1, 2, 2, *dead], temperature=0) == [1]


def test_a_top_k_of_0_is_no_filter():
    x = logits(900, 1.0).reshape(3, 300)
    wanted = idealmax.sample(x, size=9, rng=0)
    np.testing.assert_array_equal(idealmax.sample(x, size=9, top_k=0, rng=0), wanted)
    wanted[1] = x[1].argmax()
    np.testing.assert_array_equal(idealmax.sample(x, size=9, top_k=[0, 1, 0], rng=0), wanted)


@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_draws_fit_the_mask_on_a_whole_vocabulary(temperature):
    x, options = language_like(4, 50_257), {"top_p": 0.9, "temperature": temperature}
    drawn = idealmax.sample(x, size=20_000, rng=0, **options)
    for row, kept in enumerate(idealmax.top_mask(x, **options)):
        check_fit(drawn[row], np.float64(reference.softmax(x[row], temperature=temperature, where=kept)))


def check_log_probs(x, *, top_k=None, top_p=None, min_p=None, **options):
    filters = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    drawn, log_prob = idealmax.sample(x, size=30, rng=0, return_log_prob=True, **filters, **options)
    assert log_prob.dtype == options.get("dtype", x.dtype)
    exact = reference.log_softmax(x, where=idealmax.top_mask(x, **filters, **options), **options)
    errors = reference.ulps(log_prob, np.take_along_axis(exact, drawn, -1))
    assert errors.max() <= reference.BOUND[log_prob.dtype.name]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [7, 3000])
def test_log_probs_are_within_the_cores_bound(n, dtype):
    """From flat rows to nearly certain ones, whose log-probability is tiny, and with ties at the peak."""
    rng, count = np.random.default_rng(n), 300_000 // max(n, 300)
    x = rng.normal(size=(count, n)) * rng.uniform(0, 3, (count, 1)) + rng.uniform(-200, 200, (count, 1))
    x[:, 3] = x.max(1) + rng.uniform(0, 8, count) ** 2
    x[::9, 5] = x[::9, 3]
    filters = {
        "top_k": rng.choice([0, 0, 2, 40], count),
        "top_p": rng.choice([1, 0.9, 0.9999], count),
        "min_p": rng.choice([0, 0, 1e-6], count),
    }
    check_log_probs(x.astype(dtype), temperature=rng.uniform(0.5, 2, (count, 1)), **filters)


def test_log_probs_of_a_crowded_nucleus():
    check_log_probs(language_like(4, 50_257), top_p=0.95, temperature=1.3)


@pytest.mark.parametrize(("given", "dtype"), [("bfloat16", "bfloat16"), ("float16", "float32")])
def test_log_probs_of_half_types(given, dtype):
    check_log_probs(language_like(2, 300).astype(given), top_p=0.9, dtype=np.dtype(dtype))


@pytest.mark.parametrize("padding", [0, 400])
def test_log_probs_at_the_edges(padding):
    x = np.float32([[1, 2, 2, 0], [inf, 0, inf, -inf], [5, -inf, 1, 2]])
    x = np.pad(x, [(0, 0), (0, padding)], constant_values=-inf)
    drawn, log_prob = idealmax.sample(x, temperature=[0, 1, inf], return_log_prob=True)
    assert drawn[0] == 1
    np.testing.assert_allclose(log_prob, [0, -np.log(2), -np.log(3)], 2e-7)


def generators(seeds):
    return [np.random.default_rng(seed) for seed in seeds]


@pytest.mark.parametrize("n", [10, 20_000])
def test_a_request_draws_the_same_in_any_batch(n):
    x, rng = language_like(40, n), np.random.default_rng(0)
    settings = {
        "top_k": rng.choice([0, 0, 3, 50], 40),
        "top_p": rng.choice([1, 0.5, 0.95], 40),
        "min_p": rng.choice([0, 0, 0.01], 40),
        "temperature": rng.choice([0, 0.7, 1.5], 40),
    }

    def draw(rows):
        options = {name: values[rows] for name, values in settings.items()}
        return np.stack(
            idealmax.sample(x[rows], size=3, rng=generators(rows), return_log_prob=True, **options)
        )

    together = draw(np.arange(40))
    for rows in ([7], [39, 0, 7], rng.permutation(40)):
        np.testing.assert_array_equal(draw(np.array(rows)), together[:, rows])


def test_each_generator_acts_as_on_its_slice_alone():
    x = logits(2 * 9 * 3, 1.0).reshape(2, 9, 3)
    alone = [[idealmax.sample(x[i, :, j], size=5, rng=3 * i + j) for j in range(3)] for i in range(2)]
    for rng in (generators(range(6)), [generators(range(3)), generators(range(3, 6))]):
        np.testing.assert_array_equal(idealmax.sample(x, 1, size=5, rng=rng), alone)


def test_a_list_of_integers_is_one_seed():
    x = logits(20, 1.0).reshape(2, 10)
    drawn = idealmax.sample(x, size=9, rng=[1, 2])
    np.testing.assert_array_equal(drawn, idealmax.sample(x, size=9, rng=np.random.default_rng([1, 2])))


@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ([], ValueError, "rng has 1 generators, but takes one per slice: 2"),
        ([None], TypeError, "holds a NoneType"),
    ],
)
def test_wrong_generators_are_named_before_any_moves_on(others, error, message):
    first = np.random.default_rng(0)
    with pytest.raises(error, match=message):
        idealmax.sample(np.zeros((2, 3)), rng=[first, *others])
    assert first.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("shape", [(300,), (5, 300), (5, 9)])
@pytest.mark.parametrize(
    "filters", [{}, {"top_k": 7, "top_p": 0.7, "min_p": 0.1, "temperature": 0.7}], ids=str
)
def test_the_binding_draws_as_the_checked_call_does(shape, filters):
    x = logits(np.prod(shape), 2.0).reshape(shape)
    first, second = generators([0, 0])
    for _ in range(5):
        bound = idealmax.sample(x, rng=first, return_log_prob=True, **filters)
        checked = idealmax.sample(x, size=1, rng=second, return_log_prob=True, **filters)
        for got, wanted in zip(bound, checked, strict=True):
            np.testing.assert_array_equal(got, wanted[..., 0], strict=True)


def test_shapes_and_seeds():
    x = logits(24, 1.0).reshape(2, 3, 4)
    assert isinstance(idealmax.sample(x[0, 0]), np.int64)
    assert idealmax.sample(x, 1).shape == (2, 4)
    assert idealmax.sample(x, 1, size=5).shape == (2, 4, 5)
    assert idealmax.sample(x, size=0).shape == (2, 3, 0)
    generator = np.random.default_rng(3)
    first, second = (idealmax.sample(x, size=9, rng=generator) for _ in range(2))
    np.testing.assert_array_equal(first, idealmax.sample(x, size=9, rng=3))
    assert (first != second).any()


def test_draws_do_not_depend_on_the_thread_count():
    x, before = logits(16 * 20_000, 2.0).reshape(16, -1), idealmax.get_num_threads()
    draws = []
    try:
        for threads in (1, 3):
            idealmax.set_num_threads(threads)
            draws.append(idealmax.sample(x, size=20, top_p=0.9, rng=0))
    finally:
        idealmax.set_num_threads(before)
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize("filler", [-inf, nan])
def test_a_hopeless_slice_is_named(filler):
    x = np.zeros((2, 3, 4), np.float32)
    x[1, :, 2] = filler
    with pytest.raises(ValueError, match=r"x\[1, :, 2\]"):
        idealmax.sample(x, 1)
    with pytest.raises(ValueError, match=r"x\[2, :\]"):
        idealmax.sample(x[1].T.copy(), return_log_prob=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_unseeded_draws_of_its_own():
    script = """if True:
        import os, numpy, idealmax
        x = numpy.zeros(333, numpy.float32)
        idealmax.sample(x, size=12)
        child = os.fork()
        os.write(1, f"{idealmax.sample(x, size=12).tolist()}\\n".encode())
        os.waitpid(child, 0) if child else os._exit(0)
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=120)
    assert len(set(run.stdout.splitlines())) == 2
