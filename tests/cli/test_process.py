"""The command among signals, closed streams and the system's rules for open files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="POSIX signals and shells")

# The command, held up once its output is written but not yet in place, until its standard input ends.
PAUSED = """
import sys
from idealmax.cli import core, main

transform = core._transform
core._transform = lambda *args: (transform(*args), print("written", flush=True), sys.stdin.read())
sys.exit(main(["softmax", "1", "1", "-o", "y.csv"]))
"""


def signal_during_a_write(folder, number, disposition):
    (folder / "y.csv").write_text("old")
    line = [sys.executable, "-c", f"import signal; signal.signal({number}, signal.{disposition})" + PAUSED]
    with subprocess.Popen(line, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"written\n"
        assert len(os.listdir(folder)) == 2
        process.send_signal(number)
    assert os.listdir(folder) == ["y.csv"]
    return process.returncode, (folder / "y.csv").read_text()


def shell(folder, line):
    line = ["sh", "-c", f'"$0" -m idealmax {line}', sys.executable]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@posix
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGQUIT"])
def test_a_signal_leaves_no_partial_file(tmp_path, name):
    number = getattr(signal, name)
    assert signal_during_a_write(tmp_path, number, "SIG_DFL") == (128 + number, "old")


@posix
def test_under_nohup_a_hangup_changes_nothing(tmp_path):
    assert signal_during_a_write(tmp_path, signal.SIGHUP, "SIG_IGN") == (0, "0.5\n0.5\n")


@posix
def test_a_file_is_written_without_standard_streams(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2))
    assert shell(tmp_path, "softmax x.npy -o y.npy <&- >&- 2>&-") == (0, "")
    assert np.load(tmp_path / "y.npy").tolist() == [0.5, 0.5]


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/full")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("softmax 1 2 >&-", "standard output is closed, so the result has nowhere to go"),
        ("softmax <&-", "standard input: there are no scores: the table is empty"),
        ("softmax 1 2 >/dev/full", "No space left on device"),
    ],
)
def test_a_stream_that_is_needed_and_fails_is_one_line(tmp_path, line, message):
    assert shell(tmp_path, line) == (2, f"idealmax: {message}\n")


@posix
def test_standard_input_may_be_the_replaced_file(tmp_path):
    (tmp_path / "x.csv").write_text("Title\na,b\n2,2\n")
    assert shell(tmp_path, "softmax -o x.csv <x.csv") == (0, "")
    assert (tmp_path / "x.csv").read_text() == "Title\na,b\n0.5,0.5\n"


@pytest.mark.parametrize("shape", [(3, 4), (600, 500), (0, 4)])
@pytest.mark.parametrize("name", ["softmax", "logsumexp --axis 0", "top-k -k 1", "sample"])
def test_an_array_is_let_go_before_it_is_replaced(command, held_at_replace, name, shape):
    np.save("x.npy", np.ones(shape, "f4"))
    command(f"{name} x.npy -o x.npy")
    assert held_at_replace == [[]]


@pytest.mark.parametrize("name", ["softmax", "logsumexp --axis 0", "top-k -k 1 --axis all"])
def test_a_table_is_let_go_before_it_is_replaced(command, held_at_replace, name):
    Path("x.csv").write_text("a,b\n1,2\n")
    command(f"{name} x.csv -o x.csv")
    assert held_at_replace == [[]]


@pytest.fixture
def held_at_replace(monkeypatch):
    """For each renaming, which of its two files were still open or mapped. Windows refuses if any is."""
    psutil = pytest.importorskip("psutil")
    process, replace, held = psutil.Process(), os.replace, []
    if not hasattr(process, "memory_maps"):
        pytest.skip("the system does not list memory maps")

    def recording(*paths):
        if str(paths[0]).endswith(".partial"):
            in_use = {entry.path for entry in process.open_files() + process.memory_maps()}
            held.append([path for path in paths if str(path) in in_use])
        replace(*paths)

    monkeypatch.setattr(os, "replace", recording)
    return held
