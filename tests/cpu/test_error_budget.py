"""`docs/accuracy.md` has the terms that `tools/error_budget.py` derives for the kernels' arithmetic."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
from core.layouts import assert_same_bits
from reference import FUNCTIONS

import idealmax

ROOT = Path(__file__).parents[2]
WIDE_TYPES = ("float32", "float64")

specification = importlib.util.spec_from_file_location("error_budget", ROOT / "tools/error_budget.py")
error_budget = importlib.util.module_from_spec(specification)
specification.loader.exec_module(error_budget)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_the_documented_budget_is_the_scripts(dtype):
    text = (ROOT / "docs/accuracy.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([^|]+) \|[^\n]*\| (\d\.\d+) \| (\d\.\d+) \|$", text.split("### ")[0], re.M)
    documented = {name.split(", ")[0]: float(values[WIDE_TYPES.index(dtype)]) for name, *values in rows}
    derived = error_budget.budget(dtype)
    assert documented.keys() == derived.keys()
    for name, value in derived.items():
        assert value <= documented[name] < value + 0.01, name
    assert max(derived[name] for name in FUNCTIONS) <= 4


def test_the_script_has_the_kernels_exponential():
    """Beside a 0, an entry far below it adds nothing to the sum. So its probability shows its exponential."""
    fma, one = error_budget.fma32, np.ones(1)
    x = np.random.default_rng(0).uniform(-60, -45, 100_000).astype(np.float32).astype(np.float64)
    k_hi = float(np.float32(1 / np.log(2)))
    n = np.round(x * k_hi)
    r = fma(x, float(np.float32(1 / np.log(2) - k_hi)), fma(x, k_hi, -n))
    e, total = error_budget.polynomial32(r), error_budget.polynomial32(0 * one)
    hi = (1 / total).astype(np.float32).astype(np.float64)
    lo = fma(hi, fma(-hi, total, one), 0)
    wanted = (fma(e, hi, fma(e, lo, 0)) * 2**n).astype(np.float32)
    assert_same_bits(idealmax.softmax(np.float32([0 * x, x]).T.copy())[:, 1], wanted)
