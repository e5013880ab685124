import numpy as np
import pytest

import idealmax

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("size", [None, 4])
def test_a_generator_per_slice_draws_as_in_numpy_whatever_the_chunks(size):
    x = np.random.default_rng(0).standard_normal((9, 5))
    wanted, lazy = (
        idealmax.sample(a, 0, size=size, rng=np.random.default_rng(1).spawn(5), return_log_prob=True)
        for a in (x, da.from_array(x, (9, 2)))
    )
    np.testing.assert_array_equal(lazy.indices.compute(scheduler="sync"), wanted.indices)
    np.testing.assert_allclose(lazy.log_prob.compute(scheduler="sync"), wanted.log_prob, 1e-14)
