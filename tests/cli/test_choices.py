import numpy as np
import pytest

import idealmax

TABLE = "id,cat,dog,eel\nx,0,-inf,0\ny,-inf,5,-inf\n"


def test_top_k_of_numbers(command):
    assert command("top-k -k 2 4 -inf 4 4 4") == "index,probability\n0,0.25\n2,0.25\n"
    assert command("top-k -k 1 --log -inf 4") == "index,log_probability\n1,0.0\n"


def test_top_k_names_a_tables_entries(command):
    header = "slice,index,probability,column,id\n"
    assert command("top-k -k 1 --columns 2-", TABLE) == header + "0,0,0.5,cat,x\n1,1,1.0,dog,y\n"
    assert command("top-k -k 1 --columns dog", "id,dog\nx,-inf\ny,5\n") == header + "0,1,1.0,dog,y\n"


def test_files(command):
    x = np.random.default_rng(0).normal(size=(9, 2, 3))
    np.save("x.npy", x)
    command("top-k x.npy -k 2 --axis 0 -T 2 -o y.npy")
    values, indices = idealmax.top_k(np.moveaxis(x, 0, -1), 2, temperature=2)
    np.testing.assert_array_equal(np.load("y.npy")["index"], indices)
    np.testing.assert_array_equal(np.load("y.npy")["probability"], values)
    command("sample x.npy --axis 0 -n 5 --top-p 0.8 --seed 3 -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), idealmax.sample(x, 0, size=5, top_p=0.8, rng=3))


def test_sample(command):
    assert command("sample 1 9 3 -n 2 --top-k 1") == "index\n1\n1\n"
    assert command("sample --columns 2- -T 0", TABLE) == "slice,index,column,id\n0,0,cat,x\n1,1,dog,y\n"


@pytest.mark.parametrize("line", ["top-k -k 3 1 2", "sample -inf -inf", "sample 1 2 --top-p 7"])
def test_errors_are_one_line(command, line):
    assert command(line, status=2).startswith("idealmax: ")
