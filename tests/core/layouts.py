"""The ways a batch of slices lies in memory, and which (function, dtype, layout) triples the tests run.

Each triple compiles once per set of options, so the rarer sets run on a spread of triples, not on all.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import reference
from reference import DTYPES, FUNCTIONS

import idealmax


class Layout(NamedTuple):
    name: str
    n: int  # the slice length
    count: int  # a number of slices that fills some vectors and leaves a tail
    axis: int

    def arrange(self, rows):
        """A C-contiguous array whose slices along `axis` are `rows`."""
        return np.ascontiguousarray(rows if self.axis else np.transpose(rows))

    def rows(self, array):
        """The inverse of `arrange`. One value per slice stays as it is."""
        return array if self.axis else array.T

    def normal(self, dtype, seed=0, spread=4):
        rows = np.random.default_rng(seed).standard_normal((self.count, self.n)) * spread
        return self.arrange(rows.astype(dtype))


LAYOUTS = (
    Layout("short rows", 11, 301, -1),
    Layout("rows", 333, 21, -1),
    Layout("long rows", 40_003, 3, -1),
    Layout("columns", 27, 157, 0),  # enough for bands; fewer go to panels
    Layout("long columns", 40_003, 3, 0),
)

EVERY = list(product(FUNCTIONS, DTYPES, LAYOUTS))
# Every pair of function, dtype and layout occurs here, in a third of the triples.
SPREAD = [
    (FUNCTIONS[(i + j) % 3], d, layout) for i, d in enumerate(DTYPES) for j, layout in enumerate(LAYOUTS)
]
MOST = [triple for triple in EVERY if triple in SPREAD or triple[1] in ("float32", "float64")]


def over(triples):
    """Parametrize a test by `name`, `dtype` and `layout`."""
    ids = [f"{name}-{dtype}-{layout.name}" for name, dtype, layout in triples]
    return pytest.mark.parametrize(("name", "dtype", "layout"), triples, ids=ids)


def checked(name, x, axis=-1, **options):
    """The result of a call, once it has met the bound."""
    result = getattr(idealmax, name)(x, axis, **options)
    reference.check(name, result, x, axis, **options)
    return result


def assert_same_bits(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.dtype == wanted.dtype
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), wanted.view(f"u{got.itemsize}"), strict=True)
