"""Time idealmax beside its peers, fairly, and print the table.

Idle workers of ONNX Runtime, OpenMP and idealmax spin for a while, and slow whichever library runs next.
So each library gets a burst of its own once the process has gone quiet. The bursts alternate over a few
rounds, and a library's time is the median of its best round.
"""

import gc
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

import idealmax
from benchmarks import report

ROUNDS = 3
HOPELESS = 3  # a peer this many times slower than the fastest one is not timed again
TOLERANCE = {2: 0.1, 4: 5e-3, 8: 1e-9}  # by item size; wide enough for the peers' own rounding

_copiers = ThreadPoolExecutor()


class Race(NamedTuple):
    """One case, ready to run. `view` turns a peer's result into the layout of ours; None skips the check."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    yardsticks: dict[str, Callable[[], Any]]
    view: Callable[[np.ndarray], np.ndarray] | None = np.asarray
    before: Callable[[], Any] | None = None
    """Runs before every call, and is not timed."""


def copier(x):
    """A plain copy of `x` into memory that is already there, on idealmax's thread count if that pays."""
    source = x.ravel("K")
    target = source.copy()
    if x.nbytes < 4 * 2**20:
        return lambda: np.copyto(target, source)
    parts = [np.array_split(array, idealmax.get_num_threads()) for array in (target, source)]
    return lambda: list(_copiers.map(np.copyto, *parts))


def settle():
    """Wait until no thread of this process is spinning, or for half a second."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def burst(call, seconds, before=None):
    """The median time of `call` over about `seconds`."""
    settle()
    if before:
        before()
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    if first > seconds:
        return first
    times, batch, end = [], 1, time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        if before:
            before()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
        batch = 1 if before else max(1, int(1e-4 / times[-1]))  # so that reading the clock does not count
    return median(times)


def to_numpy(result):
    if isinstance(result, tuple | list):
        result = result[0]
    if type(result).__module__ == "torch":
        result = result.detach()
        return (result.float() if result.itemsize == 2 else result).numpy()
    return np.asarray(result)


def agree(ours, theirs):
    """Whether two results are equal but for rounding, judged against the largest finite entry."""
    tolerance = TOLERANCE[ours.itemsize]
    if ours.shape != theirs.shape:
        return False
    step = 1 + ours.size // 200_000 * 2
    ours, theirs = (array.flat[::step].astype(np.float64) for array in (ours, theirs))
    largest = np.abs(ours).max(where=np.isfinite(ours), initial=0)
    return bool(np.isclose(ours, theirs, rtol=0, atol=tolerance * largest).all())


def measure(race, seconds):
    """Each contender's microseconds, the ratio to the fastest peer, and which peers' results differ."""
    wanted, differing = to_numpy(race.ours()), []
    for peer, call in race.peers.items():
        result = call()
        if race.view and not agree(wanted, race.view(to_numpy(result))):
            differing.append(peer)
    del wanted, result

    running = {"idealmax": race.ours} | race.peers | race.yardsticks
    times = dict.fromkeys(running, np.inf)
    for _ in range(ROUNDS):
        for name, call in running.items():
            share = seconds / (3 if name in race.yardsticks else 1)
            times[name] = min(times[name], 1e6 * burst(call, share, race.before))
        fastest = min(race.peers, key=times.get)
        hopeless = {peer for peer in race.peers if times[peer] > HOPELESS * times[fastest]}
        running = {name: call for name, call in running.items() if name not in hopeless}
    return {
        "microseconds": times,
        "fastest_peer": fastest,
        "ratio": times[fastest] / times["idealmax"],
        "differing": differing,
        "confirmed": len(differing) < len(race.peers),
    }


def run(cases, arguments, seconds=0.06):
    """Measure and print `cases`, which maps a name to a function that makes its `Race`. Return the rows."""
    names, rows = report.chosen(cases, arguments), []
    width = max(map(len, names))
    print(f"Microseconds per call, on {idealmax.get_num_threads()} threads. A ratio above 1 is our lead.")
    for name in names:
        race = cases[name]()
        row = {"case": name} | measure(race, seconds)
        times, peer = row["microseconds"], row["fastest_peer"]
        if not rows:
            heads = "".join(f"{head:>11}" for head in race.yardsticks)
            print(f"{'case':{width}}{'idealmax':>11}{'best peer':>11} {'':8}{'ratio':>7}{heads}")
        print(
            f"{name:{width}}{times['idealmax']:11,.2f}{times[peer]:11,.2f} {peer:8}{row['ratio']:7.2f}",
            *(f"{times[yardstick]:10,.2f}" for yardstick in race.yardsticks),
            *(f" ({peer}'s result differs)" for peer in row["differing"]),
            flush=True,
        )
        rows.append(row)
        del race
        gc.collect(1)  # ends the case's ONNX Runtime session and its threads
    mean, lowest = geometric_mean(row["ratio"] for row in rows), min(rows, key=lambda row: row["ratio"])
    print(
        f"Geometric mean of {len(rows)} ratios: {mean:.2f}. Lowest: {lowest['ratio']:.2f}, {lowest['case']}."
    )
    report.save(arguments, geometric_mean=mean, cases=rows)
    return rows


def require_agreement(rows):
    if unconfirmed := [row["case"] for row in rows if not row["confirmed"]]:
        sys.exit("No peer agrees with idealmax on: " + "; ".join(unconfirmed))
