"""`--by`: the core within groups of rows."""

from math import log

import numpy as np
import pytest

from idealmax.cli import cells

TABLE = "mode,trip,cost,time\ncar,b,1,0\nbus,a,7,3\nrail, b ,1,-inf\n"


@pytest.mark.parametrize("options", ["--by trip --columns cost,time", "--by 2 --columns 2- --axis 0"])
def test_rows_keep_their_places_and_their_text(command, options):
    right = "mode,trip,cost,time\ncar,b,0.5,1.0\nbus,a,1.0,1.0\nrail, b ,0.5,0.0\n"
    assert command(f"softmax {options}", TABLE) == right
    assert command(f"log-softmax {options}", TABLE).splitlines()[1] == f"car,b,{-log(2)},0.0"


def test_logsumexp_has_a_row_for_each_group(command):
    line = "logsumexp --by trip --columns time --theta 2"
    assert command(line, TABLE) == "trip,time\nb,0.0\na,6.0\n"
    command(f"{line} -o y.npy", TABLE)
    assert np.load("y.npy").tolist() == [[0], [6]]


@pytest.mark.parametrize(
    ("options", "table", "right"),
    [
        ("--by id", "id,s\n1,4\n01,4\n1,4\n", "id,s\n1,0.5\n01,1.0\n1,0.5\n"),
        ("--by 2", "4,x\n4,x\n", "0.5,x\n0.5,x\n"),
        ("--by k", ",k,s\n0,x,4\n1,x,4\n", ",k,s\n0,x,0.5\n1,x,0.5\n"),
        ("--by 1", ",s\nx,4\nx,4\n", ",s\nx,0.5\nx,0.5\n"),
        ("--by a,b", "a;b;s\nx;y;0,5\nx;z;2\nx;y;0,5\n", "a,b,s\nx,y,0.5\nx,z,1.0\nx,y,0.5\n"),
    ],
)
def test_the_keys_are_text_and_never_scores(command, options, table, right):
    assert command(f"softmax {options}", table) == right


def test_a_group_may_span_blocks(command, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_SIZE", 100)
    assert command("softmax --by 1", "a,3\nb,5\n" * 32) == "a,0.03125\nb,0.03125\n" * 32


@pytest.mark.parametrize(
    ("line", "table", "message"),
    [
        ("softmax --by k", "k,s\na,1\n ,2\n", "line 3, column 1 ('k') is empty, so the row is in no group"),
        ("softmax --by key", "k,s\na,1\n", "--by: 'key' is not among ['k', 's']"),
        ("softmax --by k --columns k", "k,s\na,1\n", "leaves no column of scores"),
        ("softmax --by k --axis 1", "k,s\na,1\n", "leave out --axis"),
        ("softmax --by trip", TABLE, "'car' is not a number"),
        ("softmax 1 2 --by 1", "", "--by picks from a CSV or TSV table"),
    ],
)
def test_errors(command, line, table, message):
    assert message in command(line, table, status=2)
