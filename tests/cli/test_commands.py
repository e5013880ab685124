import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import idealmax


@pytest.mark.parametrize("name", ["softmax", "log-softmax", "logsumexp"])
def test_numbers_lose_no_digits(command, name):
    out = command(f"{name} 1.1 -1e3 -inf -.5 --theta -2.5e-2")
    wanted = getattr(idealmax, name.replace("-", "_"))([1.1, -1e3, -np.inf, -0.5], theta=-2.5e-2)
    assert [float(word) for word in out.split()] == np.ravel(wanted).tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("softmax 1 x", "'x' is not a number"),
        ("softmax 1,2,3", "part numbers by spaces"),
        ("softmax 1 1e999", "'1e999'"),
        ("softmax missing.csv", "missing.csv: No such file"),
        ("softmax 1 2 --axis 1", "axis 1 is out of bounds"),
        ("softmax 1 2 --temperature -1", "must not be negative"),
        ("softmax 1 2 --theta 1 -T 1", "not allowed with"),
        ("softmax 1 2 --columns 1", "--columns picks from a CSV"),
        ("softmax 1 2 -o y.xlsx", "must end in .npy"),
        ("softmax 1 2 -o no/y.csv", "y.csv: No such file"),
        ("explain 1e9 --dtype float16", "beyond the range"),
        ("explain 1 2 --plot p.doc", "picture format"),
        ("audit softmax", "MODULE:FUNCTION"),
        ("audit no_such_module:f", "cannot import no_such_module"),
        ("audit math:softmax", "no function named"),
        ("audit math:pi", "not a function"),
        ("audit math:exp --max-ulp nan", "0 or more"),
    ],
)
def test_errors_are_one_line(command, line, message):
    assert message in command(line, status=2)
    assert not os.listdir()


def test_as_a_module():
    out = subprocess.check_output([sys.executable, "-m", "idealmax", "--version"], text=True)
    assert out == f"idealmax {idealmax.__version__}\n"


def test_a_closed_pipe_ends_quietly(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(200_000))
    line = [sys.executable, "-m", "idealmax", "softmax", tmp_path / "x.npy"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert float(process.stdout.readline()) == pytest.approx(5e-6)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_gets_a_table(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = command("softmax --columns a,b", "name,a,b\n[red]x,0,1\n")
    assert out.splitlines()[-1].split() == ["[red]x", "0.2689414214", "0.7310585786"]


@pytest.mark.parametrize(
    "arguments", ["1.1 5 2.8 7.3 --theta 2.5", "3", "1 -inf inf -T 0", "1 nan", "1e308 -1e308 0 --theta -1"]
)
def test_explain_draws(command, arguments):
    assert "probabilities" in command(f"explain {arguments} --plot theta.png")
    assert Path("theta.png").read_bytes().startswith(b"\x89PNG")


def test_audit_of_a_users_function(command):
    Path("mine.py").write_text(
        "from idealmax.ideal import naive as kernel\nfrom idealmax import log_softmax\n"
    )
    assert "returns NaN" in command("audit mine.py:kernel --dtype float32 --plot audit.svg")
    assert "mine.py:kernel" in Path("audit.svg").read_text()
    assert "mine:kernel" in command("audit mine:kernel --dtype float32 --max-ulp 100", status=1)
    (report,) = json.loads(command("audit mine:log_softmax --dtype float32 --max-ulp 4 --json"))
    assert report["function"] == "log_softmax"
    assert report["max_ulp"] <= 4
