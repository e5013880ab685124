"""Inputs that need a way of their own to stay fast or small, and the results that those ways give."""

import tracemalloc

import numpy as np
import pytest

import idealmax
from idealmax import grad
from idealmax.cpu import gathering, launch

RNG = np.random.default_rng(0)


def test_sample_with_one_infinite_entry():
    """With a pass over the row for each of its entries, this would take hours."""
    x = RNG.standard_normal(8_000_000, np.float32)
    x[77] = np.inf
    assert idealmax.sample(x, top_k=len(x) // 10, rng=0) == 77


@pytest.mark.parametrize("sign", [1, -1])
def test_sample_cuts_keys_of_every_magnitude(sign):
    x = RNG.permutation(sign * np.logspace(-300, -20, 200))
    drawn = idealmax.sample(x, top_k=101, size=5000, rng=0)
    assert set(drawn.tolist()) == set(np.argsort(-x)[:101].tolist())


@pytest.mark.parametrize("n", [32, 33, 128, 129])
def test_few_draws_are_the_first_of_many(n):
    x = RNG.standard_normal(n, np.float32)
    for seed in range(10):
        few, many = (idealmax.sample(x, size=size, top_k=20, top_p=0.9, rng=seed) for size in (4, 5))
        assert few.tolist() == many[:4].tolist()


@pytest.mark.parametrize("name", ["top_k", "sample"])
def test_columns_a_power_of_two_apart_go_through_padded_blocks(name, monkeypatch):
    x = RNG.standard_normal((2, 1100, 256), np.float32)
    options = {"axis": 1, "where": RNG.random((1100, 256)) < 0.9, "theta": RNG.random((2, 1, 256))}
    call = {
        "top_k": lambda: idealmax.top_k(x, 3, **options),
        "sample": lambda: idealmax.sample(x, top_k=np.arange(1, 513).reshape(2, 256), rng=0, **options),
    }[name]
    strides, run = [], launch._run

    def recording(kernel, scores, *others):
        strides.append(scores.x.strides[1])
        run(kernel, scores, *others)

    monkeypatch.setattr(launch, "_run", recording)
    blocked = call()
    assert len(strides) == 4
    assert all(stride % 128 for stride in strides)
    monkeypatch.setattr(gathering, "BLOCK_BYTES", x.nbytes)
    np.testing.assert_array_equal(blocked, call())


@pytest.mark.parametrize(("n", "k"), [(512, 60), (513, 60), (30_000, 1), (30_000, 70), (30_000, 3000)])
def test_top_k_of_rows_that_rise_and_fall(n, k):
    rising = np.arange(n, dtype=np.float32)
    x = np.stack([np.where(rising < 0.8 * n, rising, -np.inf), rising % (n // 3), rising // 50 % 77]) / n
    np.testing.assert_array_equal(idealmax.top_k(x, k).indices, np.argsort(-x, kind="stable")[:, :k])


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_unused_segments_take_no_memory_but_their_result():
    x, ids, count = np.zeros((2, 100), np.float32), np.arange(100) // 2 * 1000, 4_000_000
    forward = lambda: idealmax.segment_logsumexp(x, ids, 1, num_segments=count)  # noqa: E731
    backward = lambda: grad.segment_logsumexp(dy, x, ids, 1, num_segments=count)  # noqa: E731
    dy = np.broadcast_to(np.arange(count, dtype=np.float32), (2, count))
    forward(), backward()  # compiling takes memory too
    (totals, forward_bytes), (dx, backward_bytes) = peak_bytes(forward), peak_bytes(backward)
    assert forward_bytes < totals.nbytes + 2**20
    assert backward_bytes < 2**20
    assert (totals[:, ids] == np.float32(np.log(2))).all()
    assert (totals > -np.inf).sum() == 100
    assert (dx == ids / 2).all()
