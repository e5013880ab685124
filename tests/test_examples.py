"""Each script in examples/ runs, and finds what it sets out to find."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
OUTCOMES = {
    "top_five": lambda v: (v["classes"] == np.argsort(-v["logits"])[:, :5]).all(),
    "token_sampling": lambda v: (
        1 < v["perplexity"] < 4 and v["counts"][v["drawn"][:-1], v["drawn"][1:]].all()
    ),
    "decode_loop": lambda v: (
        v["alone"] == v["together"] and len({len(t) for t in v["together"].values()}) > 1
    ),
    "gaussian_mixture": lambda v: np.allclose([v["means"], v["shares"]], [[-2, 3], [0.3, 0.7]], rtol=0.05),
    "sinkhorn": lambda v: np.allclose(v["plan"].sum(0), v["demand"], rtol=1e-3),
    "fine_tuning": lambda v: v["losses"][-1] < v["losses"][0] / 4,
    "hidden_markov": lambda v: (
        np.isclose(v["by_steps"], v["by_halves"], rtol=1e-12) and v["by_steps"] > v["if_fair"]
    ),
    "calibration": lambda v: abs(v["temperature"] - 2.5) < 0.1,
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(script, capsys):
    variables = runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    if script.stem in OUTCOMES:
        assert OUTCOMES[script.stem](variables)
