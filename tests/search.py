"""Search for the input on which a function is least accurate. Random inputs almost never come close to it.

The worst errors need many roundings to fall the same way, and a result just under a power of two, where an
ULP is smallest in relative terms. So `climb` keeps some rows, changes them a little, and goes on with the
changes that made the error larger. It sees a function only as a callable from a NumPy batch of rows to a
NumPy result, so it serves any backend:

    found = worst("softmax", lambda x: idealmax.softmax(x, theta=3.0), "float32", theta=3.0)
    assert found.error <= 3, found

`python tests/search.py --seconds 600` runs it for long, on every layout of the compiled kernels.
"""

import argparse
import time
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import reference

LN_2 = np.log(2)


class Found(NamedTuple):
    error: float
    row: list
    tried: int


def climb(errors, starts, rng, rounds=40, binade=LN_2, aim=None):
    """The row with the largest error that can be reached from the rows `starts`, a power of two of them.

    `errors` maps a batch, always of the shape and type of `starts`, to errors per row or per entry.
    A step of `binade` doubles an entry's exponential. `aim` may adjust each batch of changed rows.
    """
    count, n = starts.shape
    rows, scores = starts, np.reshape(errors(starts), (count, -1)).max(1)
    found = scores.max(), starts[scores.argmax()]
    for kept in 2 ** np.linspace(np.log2(count) - 3, 1, rounds).round().astype(int):  # fewer and fewer
        leaders = np.argsort(-scores)[:kept]
        rows, scores = rows[leaders], scores[leaders]
        trials = _changed(np.repeat(rows, count // kept, 0), rng, binade)
        trials = (aim(trials) if aim else trials).reshape(kept, -1, n)
        results = np.reshape(errors(trials.reshape(count, n)), (kept, count // kept, -1)).max(2)
        results[(trials == rows[:, None]).all(2)] = 0
        best, gained = trials[np.arange(kept), results.argmax(1)], results.max(1)
        # A small loss is accepted, or a row whose last rounding was lucky would never move again.
        moves = gained >= 0.93 * scores
        rows, scores = np.where(moves[:, None], best, rows), np.where(moves, gained, scores)
        found = max(found, (scores.max(), rows[scores.argmax()]), key=lambda pair: pair[0])
    return Found(float(found[0]), found[1].tolist(), count * (1 + rounds))


def _changed(rows, rng, binade):
    """Each row with one change. The entries that it leaves alone keep their exponentials' errors."""
    (count, n), bits = rows.shape, reference.ml_dtypes.finfo(rows.dtype).nmant
    x, row = rows.astype(np.float64), np.arange(count)[:, None]
    entry, other, kind = (rng.integers(choices, size=(count, 1)) for choices in (n, n, 8))
    own = x[row, entry]
    # From an ULP, which only draws the roundings again, to a step that carries the result across a binade.
    reach = np.where(kind % 2, np.abs(own), np.minimum(np.abs(own), binade))
    nudged = own + reach * rng.normal(size=own.shape) * 2.0 ** -rng.uniform(1, min(bits, 30), own.shape)
    doubled = own + binade * rng.choice([-2, -1, 1, 2], own.shape)
    new = np.select([kind == 0, kind == 1], [x[row, other], doubled], nudged)
    # Equal entries have equal errors, which do not average out in a sum. So they often move together.
    moves = np.where(kind < 5, np.arange(n) == entry, x == own)
    with np.errstate(over="ignore"):
        return np.where(moves, new, x).astype(rows.dtype)


def _aimed(rows, rng, binade):
    """Most rows with one entry moved, so that another's probability lies a few ULPs under a power of two.

    A result that is too high then falls among the wider spacings above, and its rounding costs twice as much.
    """
    (count, n), u = rows.shape, reference.ml_dtypes.finfo(rows.dtype).eps / 2
    row, p = np.arange(count), reference.softmax(rows, theta=LN_2 / binade)
    order = np.argsort(-p, 1)
    target, moved = order[:, -1], order[row, rng.integers(1, max(2, n - 1), count)]
    with np.errstate(all="ignore"):
        goal = np.exp2(np.round(np.log2(p[row, target]))) * (
            1 - rng.uniform(1, 3.5, count).astype(p.dtype) * u
        )
        step = np.log2(1 + (p[row, target] / goal - 1) / p[row, moved]) * binade
    aimed = rows.copy()
    aimed[row, moved] = rows[row, moved] + np.where(np.isfinite(step) & (rng.random(count) < 0.75), step, 0)
    return aimed


def starting_rows(rng, dtype, count, n, binade=LN_2):
    """Rows of every spread and offset, down to where the results underflow."""

    def sometimes(share, size=(count, 1)):
        return rng.random(size) < share

    deepest = -reference.ml_dtypes.finfo(np.dtype(dtype)).minexp
    binades = -rng.random((count, n)) * 2.0 ** rng.uniform(-2, 5, (count, 1))
    depth = np.where(sometimes(0.5), deepest - rng.uniform(0, 4, (count, 1)), rng.uniform(0, 30, (count, 1)))
    binades[:, 1:] -= np.where(sometimes(0.4), depth, 0)
    binades += np.where(sometimes(0.3), 0, rng.normal(size=(count, 1)) * 4.0 ** rng.uniform(0, 6, (count, 1)))
    # An exponential is least exact halfway between two steps of its reduction, and just over a power of two.
    step = rng.choice([1, 1 / 8, 1 / 16], (count, 1))
    halfway = (
        np.floor(binades) + step / 2 + rng.normal(size=(count, n)) * 2.0 ** -rng.uniform(4, 20, (count, 1))
    )
    binades = np.where(sometimes(0.5), halfway, binades)
    binades = np.where(
        sometimes(0.3) & sometimes(0.8, (count, n)) & (np.arange(n) > 0), binades[:, -1:], binades
    )
    # logsumexp cancels most where the highest score is minus half the logarithm that is added to it.
    ranked = np.sort(binades - binades.max(1, keepdims=True), 1)
    logarithm = np.log1p(np.exp2(ranked[:, :-1]).sum(1, keepdims=True)) / LN_2
    binades = np.where(sometimes(0.25), ranked - logarithm / 2, binades)
    return (rng.permuted(binades, axis=1) * binade).astype(dtype)


def worst(name, function, dtype, *, n=6, batch=1024, rounds=40, seed=0, **options):
    """The worst row of `n` entries for a `function` that computes the core's `name` along its last axis.

    `options` tell the reference of a `theta` or `temperature` that the function applies.
    """
    rng, binade = np.random.default_rng(seed), LN_2 * options.get("temperature", 1) / options.get("theta", 1)
    starts = starting_rows(rng, dtype, batch, n, binade)

    def errors(x):
        return reference.answers(x, **options).ulps(name, np.asarray(function(x)))

    aim = partial(_aimed, rng=rng, binade=binade) if name == "softmax" else None
    return climb(errors, starts, rng, rounds, binade, aim)


def laid_out(function, length, axis=-1, seed=0):
    """`function(x, axis)` as a function of short rows, whose entries lie among dead ones in longer slices.

    That reaches any layout, while the search and the reference still see a few entries.
    """

    def on_rows(rows):
        count, n = rows.shape
        places = np.sort(np.random.default_rng(seed).choice(length, n, replace=False))
        x = np.full((length, count) if axis == 0 else (count, length), -np.inf, rows.dtype)
        np.moveaxis(x, axis, -1)[:, places] = rows
        result = np.asarray(function(x, axis))
        return np.moveaxis(result, axis, -1)[:, places] if result.ndim == 2 else result

    return on_rows


LAYOUTS = {
    "short rows": (12, -1),
    "rows": (200, -1),
    "split rows": (40_000, -1),
    "columns": (24, 0),
    "split columns": (5000, 0),
}
"""The length and the axis of slices that the compiled kernels treat differently."""


def worst_in_layout(name, dtype, layout, *, n=6, rounds=40, seed=0, **options):
    import idealmax

    length, axis = LAYOUTS[layout]
    function = laid_out(partial(getattr(idealmax, name), **options), length, axis, seed)
    batch = 1024 if length < 1000 else 128
    return worst(name, function, dtype, n=n, batch=batch, rounds=rounds, seed=seed, **options)


def main():
    parser = argparse.ArgumentParser(description="Search for the core functions' largest errors.")
    parser.add_argument("--seconds", type=float, default=60, help="how long to search")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"], choices=reference.DTYPES)
    parser.add_argument("--layouts", nargs="+", default=list(LAYOUTS), choices=LAYOUTS)
    arguments = parser.parse_args()
    rng, stop = np.random.default_rng(arguments.seed), time.monotonic() + arguments.seconds
    records, tried = {}, 0
    while time.monotonic() < stop:
        for name, dtype, layout in product(reference.FUNCTIONS, arguments.dtypes, arguments.layouts):
            scale = float(2 ** rng.uniform(-3, 3))
            options = [{}, {"theta": scale}, {"temperature": scale}, {"theta": -scale}][rng.integers(4)]
            settings = {"n": int(rng.choice([2, 3, 6, 12])), "seed": int(rng.integers(2**32)), **options}
            found = worst_in_layout(name, dtype, layout, rounds=100, **settings)
            tried += found.tried
            if (name, dtype) not in records or found.error > records[name, dtype][0].error:
                records[name, dtype] = found, layout, settings
    for (name, dtype), (found, layout, settings) in records.items():
        print(f"{name} {dtype}: {found.error:.2f} ULP on {layout}, {settings}, at {found.row}")
    print(f"{tried:,} rows tried")
    raise SystemExit(any(found.error > min(3, reference.BOUND[d]) for (_, d), (found, *_) in records.items()))


if __name__ == "__main__":
    main()
