import subprocess
import sys

import numpy as np
import pytest

from idealmax.ideal import explain

inf, nan = np.inf, np.nan


def test_the_steps():
    steps = explain([1.1, 5.0, 2.8, 7.3], theta=2.5)
    rows = [line.split() for line in str(steps).splitlines()[2:6]]
    assert [row[3] for row in rows] == ["-15.5", "-5.75", "-11.25", "0"]
    assert rows[0][5:] == ["1.849480472e-07"] * 3
    assert "fails" not in str(steps)
    assert "-15.5" in steps._repr_html_()


@pytest.mark.parametrize(
    ("x", "options", "note"),
    [
        ([10000.1, 50000.1, 2000000.8, 7000000.3], {}, "exp(10000.1) at entry 0 overflows float64"),
        (np.float16([11, 11]), {}, "the sum of the exponentials overflows float16"),
        ([-1000, -1001], {}, "0 / 0"),
        ([1, nan], {}, "Entry 1 is NaN"),
        ([-inf, -inf], {}, "No entry is live"),
        ([], {}, "No entry is live"),
        ([1, inf, inf], {}, "+inf share"),
        ([1, -inf, inf], {"theta": 0}, "share equally"),
        ([1, 2, 2], {"temperature": 0}, "highest scores share"),
        ([1, inf, 3], {"theta": -1}, "scores − min"),
        ([1, 2, 3], {"where": [True, False, True], "bias": [5, 0, 0]}, "is dead"),
        (np.ma.array([1, 9, 2], mask=[0, 1, 0]), {}, "is dead"),
        ([1e308, -1e308], {"theta": 1e-308}, "θ = 1e-308"),
        (np.arange(100), {}, "40 most probable of 100"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # NumPy 1.26, on mpmath's NaN
def test_edges_are_named_and_the_steps_add_up(x, options, note):
    steps = explain(x, **options)
    assert note in str(steps)
    np.testing.assert_allclose(steps.exponentials / (steps.sum or 1), steps.exact.astype(float), rtol=1e-12)
    np.testing.assert_allclose(steps.probabilities, steps.exact.astype(float), rtol=1e-12)


def test_a_matrix_is_refused():
    with pytest.raises(ValueError, match="one slice"):
        explain(np.ones((2, 2)))


def test_heavy_libraries_load_only_when_used():
    code = """
import sys, idealmax, idealmax.cli, idealmax.cli.core
assert not {"rich", "mpmath", "matplotlib", "numba"} & set(sys.modules)
print(idealmax.ideal.explain.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "explain\n"
