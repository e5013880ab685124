import errno
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
from edge_table import CASES

import idealmax
from idealmax.cli import blocks, stored
from idealmax.ideal import distance

posix = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")


@pytest.fixture
def ways(monkeypatch):
    """Shrink the buffers so that small files take every way, and record which they take."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2_000)
    monkeypatch.setattr(blocks, "BUFFER_BYTES", 20_000)
    monkeypatch.setattr(blocks, "STRIP_WIDTH", 16)
    taken = []

    def recording(way, function):
        return lambda *args: (taken.append(way), function(*args))

    for way in ("once", "twice"):
        monkeypatch.setattr(blocks, f"_{way}", recording(way, getattr(blocks, f"_{way}")))
    return taken


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", ["float32", ">f8", "int16"])
@pytest.mark.parametrize(
    ("shape", "order", "axis", "way"),
    [
        ((101, 30), "C", 1, "once"),
        ((30, 101), "F", 0, "once"),
        ((41, 7, 3), "F", 1, "once"),
        ((50, 301), "C", 0, "once"),
        ((301, 50), "F", 1, "once"),
        ((2, 50, 301), "C", 1, "once"),
        ((2, 700, 37), "C", 1, "twice"),
        ((37, 700), "F", 1, "twice"),
        ((5000, 3), "C", 0, "twice"),
        ((2, 11_000), "C", 1, "twice"),
        ((110, 101), "F", None, "twice"),
    ],
)
def test_every_way_keeps_the_bound(command, ways, name, dtype, shape, order, axis, way):
    x = np.random.default_rng(0).normal(1000, 9, shape).astype(dtype, order=order)
    if x.dtype.kind == "f":
        x[: len(x) // 2] = -np.inf
    np.save("x.npy", x)
    command(f"{name.replace('_', '-')} x.npy --axis {axis} -T 0.7 -o x.npy")
    y = np.load("x.npy")
    assert set(ways) == {way}
    assert y.dtype == ("float32" if dtype == "float32" else "float64")
    assert distance(y, x, axis, function=name, temperature=0.7).max() <= 4
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_the_edge_table_down_columns_that_are_read_twice(command, ways, name):
    cases = [case for case in CASES if "float32" in case.dtypes and not case.options]
    x = np.full((1500, len(cases)), -np.inf, "f4")
    for column, case in enumerate(cases):
        x[: 300 * len(case.x) : 300, column] = case.x
    np.save("x.npy", x)
    command(f"{name.replace('_', '-')} x.npy --axis 0 -o y.npy")
    assert set(ways) == {"twice"}
    reference.check(name, np.load("y.npy"), x, 0)


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
@pytest.mark.parametrize("shape", [(), (1,), (2, 0), (0, 2)])
def test_tiny_files(command, name, shape):
    np.save("x.npy", np.ones(shape, "f4"))
    command(f"{name} x.npy -o y.npy")
    np.testing.assert_array_equal(
        np.load("y.npy"), getattr(idealmax, name)(np.ones(shape, "f4")), strict=True
    )


def test_as_text(command, monkeypatch):
    x = np.float32([[1, 2, 3], [4, 4, 9]])
    np.save("x.npy", x)
    np.testing.assert_array_equal(
        np.loadtxt(command("softmax x.npy").split(), delimiter=","), idealmax.softmax(x)
    )
    np.save("x.npy", np.ones((2, 2, 2)))
    assert "-o FILE.npy" in command("softmax x.npy", status=2)


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with blocks._progress(10) as advance:
        advance(5)
    assert "50%" in capsys.readouterr().err


def test_what_is_no_array_of_numbers_is_refused(command):
    np.save("x.npy", np.array([{}], object))
    assert "pickled arrays are never loaded" in command("softmax x.npy", status=2)
    np.save("x.npy", np.ones(3, complex))
    assert "complex128" in command("softmax x.npy", status=2)
    np.save("x.npy", np.ones(100))
    for size in (500, 20, 0):
        os.truncate("x.npy", size)
        assert "not a complete .npy file" in command("softmax x.npy", status=2)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "x.npy: No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_midway_loses_nothing(command, ways, monkeypatch, error, status, message):
    np.save("x.npy", np.ones((101, 30)))
    before, write = Path("x.npy").read_bytes(), stored.Stored.write

    def failing(self, block, corner):
        if corner[0] > 50:
            raise error
        write(self, block, corner)

    monkeypatch.setattr(stored.Stored, "write", failing)
    assert message in command("softmax x.npy -o x.npy", status=status)
    assert Path("x.npy").read_bytes() == before
    assert os.listdir() == ["x.npy"]


@posix
def test_the_target_keeps_its_permissions_and_links(command):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    command("softmax 1 1 -o link.csv")
    assert Path("link.csv").is_symlink()
    assert Path("real.csv").read_text() == "0.5\n0.5\n"
    assert Path("real.csv").stat().st_mode & 0o777 == 0o600
