"""Softmax over one axis that is four times the memory of a local Dask cluster.

    python -m benchmarks.dask_cluster

Worker processes listen on loopback only, and spill to a temporary folder. Three runs compute the sum and the
first entries of each chunk of the result: idealmax, the formula in Dask operations, and idealmax with a
worker restarted halfway. Those entries are held against the formula in float64.
"""

import argparse
import logging
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, as_completed

import idealmax
from benchmarks import report

MIB = 2**20
WORKERS = 2
KEPT = 4096  # entries of each chunk that come back


@contextmanager
def cluster(memory_limit):
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=folder,
            silence_logs=logging.CRITICAL,
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


def chunk(number, length):
    """Scores that cost little to make: one pattern of noise, with an offset for each chunk."""
    pattern = 5 * np.random.default_rng(0).standard_normal(min(length, 2**14), np.float32)
    return np.resize(pattern + np.float32(number.item() % 7 / 3), length)


def scores(count, length):
    return da.arange(count, chunks=1).map_blocks(chunk, length, chunks=(length,), meta=np.float32([]))


def digest(y):
    return np.append(y[:KEPT], y.sum(dtype=np.float64))


def formula(x):
    exponentials = da.exp(x - x.max())
    return exponentials / exponentials.sum()


@cache
def exact(count, length):
    """The first entries of each chunk. The pattern repeats, so one period gives the sum."""
    period = min(length, 2**14)
    terms = np.exp(np.float64([chunk(np.array(number), period) for number in range(count)]))
    return terms[:, :KEPT] / (terms.sum() * (length / period))


def run(client, function, count, length, restart=False):
    """Seconds, the worst error in ULPs, and the total probability."""
    start = time.perf_counter()
    digests = function(scores(count, length)).map_blocks(digest, chunks=(KEPT + 1,), meta=np.float64([]))
    futures = client.compute(list(digests.to_delayed()))
    if restart:
        for done, _ in enumerate(as_completed(futures, loop=client.loop), 1):
            if done == count // 2:
                client.restart_workers([min(client.nthreads())])
                break
    got = np.array(client.gather(futures))
    seconds, right = time.perf_counter() - start, exact(count, length)
    ulps = np.abs(got[:, :-1] - right) / np.spacing(right.astype(np.float32))
    return {"seconds": seconds, "ulps": ulps.max(), "total": got[:, -1].sum()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--worker-mib", type=int, default=512, help="each worker's limit (default: 512)")
    parser.add_argument("--chunk-mib", type=int, default=16, help="a chunk's size (default: 16)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    arguments = parser.parse_args()
    count, length = (
        -(-4 * WORKERS * arguments.worker_mib // arguments.chunk_mib),
        arguments.chunk_mib * MIB // 4,
    )
    print(f"{count * length:,} float32 in {count} chunks; {WORKERS} workers of {arguments.worker_mib} MiB.")
    print("| run | seconds | worst ULP | total |\n|---|---|---|---|")
    runs, rows = (
        {"idealmax": idealmax.softmax, "formula": formula, "idealmax, restarted": idealmax.softmax},
        {},
    )
    for name, function in runs.items():
        with cluster(arguments.worker_mib * MIB) as client:  # a fresh one, so that no run inherits a heap
            run(client, function, 2 * WORKERS, length)  # imports and kernels are not timed
            rows[name] = row = run(client, function, count, length, "restarted" in name)
        print(f"| {name} | {row['seconds']:.1f} | {row['ulps']:.2f} | {row['total']:.8f} |", flush=True)
        assert function is formula or (row["ulps"] <= 4 and abs(row["total"] - 1) < 1e-6)
    ratio = rows["formula"]["seconds"] / rows["idealmax"]["seconds"]
    print(f"idealmax is {ratio:.2f} times as fast as the formula.")
    report.save(arguments, ratio=ratio, runs=rows)


if __name__ == "__main__":
    main()
