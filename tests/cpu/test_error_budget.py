"""`docs/accuracy.md` has the terms that `tools/error_budget.py` derives for the kernels' arithmetic."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
import reference
from core.worst_rows import BOUND, measured_exponentials
from reference import FUNCTIONS

import idealmax
from idealmax.cpu.simd import table_size

ROOT = Path(__file__).parents[2]

specification = importlib.util.spec_from_file_location("error_budget", ROOT / "tools/error_budget.py")
error_budget = importlib.util.module_from_spec(specification)
specification.loader.exec_module(error_budget)


@pytest.mark.parametrize("column", error_budget.COLUMNS, ids=str)
def test_the_documented_budget_is_the_scripts(column):
    text = (ROOT / "docs/accuracy.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([^|]+) \|[^|]*\|" + r" (\d\.\d+) \|" * 4 + "$", text.split("### ")[0], re.M)
    place = error_budget.COLUMNS.index(column)
    documented = {name.split(", ")[0]: float(values[place]) for name, *values in rows}
    derived = error_budget.budget(*column)
    assert documented.keys() == derived.keys()
    for name, value in derived.items():
        assert value <= documented[name] < value + 0.01, name
    assert max(derived[name] for name in FUNCTIONS) <= BOUND[column[0]]


def test_the_kernels_exponential_comes_close_to_the_scripts():
    derived = error_budget.exponential("float32", table_size())
    assert derived - 0.1 < np.abs(measured_exponentials()[1]).max() <= derived


def test_likewise_in_float64():
    """Beside a 0, an entry far below it adds nothing to the sum. So its probability is its exponential."""
    x = np.random.default_rng(0).uniform(-600, -100, 200_000)
    rows = np.stack([0 * x, x], 1)
    y = idealmax.softmax(rows)
    errors = reference.answers(rows).ulps("softmax", y)[:, 1] / np.frexp(y[:, 1])[0]
    assert 0.95 < errors.max() <= error_budget.exponential("float64", table_size())
