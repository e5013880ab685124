"""A small version of the cluster benchmark, on worker processes."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("distributed")

# In a process of its own, so that the cluster's threads and event loop do not outlive the test.
SCRIPT = """
import os
import dask.array as da
import numpy as np
import idealmax
from benchmarks import dask_cluster

with dask_cluster.cluster("1GiB") as client:
    before = client.run(os.getpid)
    assert os.getpid() not in before.values()
    row = dask_cluster.run(client, idealmax.softmax, 80, 2**16, restart=True)
    assert row["ulps"] <= 4 and abs(row["total"] - 1) < 1e-6, row
    assert len(set(client.run(os.getpid).values()) - set(before.values())) == 1

    x = np.random.default_rng(0).normal(size=(4, 9)).astype(np.longdouble)
    loss = lambda x: idealmax.cross_entropy(x, [0, 8, -100, 3], weight=np.arange(9))
    for function in (idealmax.entropy, loss):
        np.testing.assert_allclose(client.compute(function(da.from_array(x, 3))).result(), function(x), 1e-15)
"""


def test_a_worker_restarts_halfway():
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
