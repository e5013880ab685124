"""Tables of many blocks, which here are made small."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from idealmax.cli import cells

COMMANDS = ["softmax", "log-softmax", "logsumexp", "top-k -k 2", "sample -n 2 --seed 1"]


@pytest.fixture
def shrink(monkeypatch):
    return lambda size=300: monkeypatch.setattr(cells, "BATCH_SIZE", size)


def table(rows, note=""):
    x = np.random.default_rng(0).normal(size=(rows, 3)).tolist()
    return "Title\na,name,b,c\n" + "".join(f"{a},r{i}{note},{b},{c}\n" for i, (a, b, c) in enumerate(x))


@pytest.mark.parametrize("axis", ["1", "0", "all"])
@pytest.mark.parametrize("name", COMMANDS)
def test_blocks_give_what_one_block_gives(command, shrink, name, axis):
    line, text = f"{name} --columns a,b,c --axis {axis}", table(50)
    whole = command(line, text)
    command(f"{line} -o whole.npy", text)
    shrink()
    assert command(line, text) == whole
    command(f"{line} -o blocks.npy", text)
    np.testing.assert_array_equal(np.load("blocks.npy"), np.load("whole.npy"), strict=True)
    assert Path("blocks.npy").read_bytes() == Path("whole.npy").read_bytes()


@pytest.mark.parametrize("output", ["y.csv", "y.npy"])
@pytest.mark.parametrize("name", ["softmax", "top-k -k 1"])
def test_memory_does_not_grow_with_the_table(command, shrink, name, output):
    shrink(10_000)
    line = f"{name} x.csv --columns a,b,c -o {output}"
    Path("x.csv").write_text(table(10_000, note="x" * 200))
    command(line)  # loads the kernels
    tracemalloc.start()
    try:
        command(line)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < Path("x.csv").stat().st_size / 3


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1;x\n", "x.csv: line 102, column 2 ('b'): 'x' is not a number"),
        ("1;2.5\n", "line 102, column 2 ('b'): '2.5' is not a number; other scores have ','"),
        ("1\n", "line 102 ('1') has 1 cell, but the rows above have 2"),
        ("1;2;3\n", "line 102 ('1') has 3 cells, but the rows above have 2"),
        pytest.param(";\n" * 99 + "1;2\n", "line 102 is empty", id="a gap of several blocks"),
    ],
)
def test_a_late_fault_has_its_line_and_loses_nothing(command, shrink, last, message):
    shrink()
    text = "a;b\n" + "0,5;2\n" * 100 + last
    Path("x.csv").write_text(text)
    assert message in command("softmax x.csv -o x.csv", status=2)
    assert Path("x.csv").read_text() == text
    assert os.listdir() == ["x.csv"]


def test_the_decimal_mark_may_come_late_but_not_change(command, shrink):
    shrink()
    assert command("softmax", "7;7\n" * 100 + "0,5;0,5\n") == "0.5,0.5\n" * 101
    assert "decimal mark" in command("softmax", "1.234\t7\n" + "7\t7\n" * 100 + "0,5\t7\n", status=2)


def test_a_slice_that_cannot_be_sampled_is_counted_from_the_top(command, shrink):
    shrink()
    assert "x[100, :]" in command("sample", "7,7\n" * 100 + "nan,7\n", status=2)
