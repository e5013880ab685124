import gzip
from pathlib import Path

import numpy as np
import pytest

import idealmax

CLEAN = "name,a,b\nx,1.5,-2.25\ny,0,3\n"


def test_the_header_and_other_columns_are_kept(command):
    y = idealmax.softmax([1.0, 2.0]).tolist()
    out = command("softmax --columns a,b", 'a,id,b,note\n1,007,2,"x, ""y"""\n')
    assert out == f'a,id,b,note\n{y[0]},007,{y[1]},"x, ""y"""\n'


@pytest.mark.parametrize("columns", ["a,b", "2-3", "2-"])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5,-2.25", '"1,5","−2,25"'),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Scores of May\n\n" + CLEAN,
        "Scores of May,,\n" + CLEAN,
        "Scores, May 2024\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(command, text, columns):
    assert command(f"softmax --columns {columns}", text) == command("softmax --columns a,b", CLEAN)


@pytest.mark.parametrize(
    ("text", "options", "x"),
    [
        ("1 2  3\n", "", [[1, 2, 3]]),
        ("1,5;2\n", "", [[1.5, 2]]),
        ("1,234;2,5\n", "", [[1.234, 2.5]]),
        ("1,234;2\n", "--decimal ,", [[1.234, 2]]),
        ("1.234,2\n", "", [[1.234, 2]]),
        ("score\n1,5\n2,5\n", "--delimiter ;", [[1.5], [2.5]]),
        ("1,2,3\n", "", [[1, 2, 3]]),
        ("0,1,2\n", "", [[0, 1, 2]]),
        ("1,2,3\n4,5,6\n", "", [[1, 2, 3], [4, 5, 6]]),
        ("0,1,2\n3,4,5\n6,7,8\n", "", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("x,1,2\ny,3,4\n", "--columns 2-", [[1, 2], [3, 4]]),
        ("1,1,1\n0.5,1,2\n", "", [[1, 1, 1], [0.5, 1, 2]]),
        ("0\n0.5\n1\n", "", [[0], [0.5], [1]]),
        ("s\n1\n2\n3\n", "", [[1], [2], [3]]),
        ("valid,grid\n1,2\n3,4\n", "", [[1, 2], [3, 4]]),
        ("NA,EU\n1,2\n", "", [[1, 2]]),
        ("NA\n1\n3\n", "--header", [[1], [3]]),
        ("id,a\n1,.5\n2,.1\n", "--columns 1-", [[1, 0.5], [2, 0.1]]),
        (",a\n1,.5\n2,.1\n", "--columns 1-", [[1, 0.5], [2, 0.1]]),
        (",0,1\n0,5,7\n", "--header", [[5, 7]]),
        (",,a,b\n0,0,5,7\n", "", [[5, 7]]),
        (",,a\nx,y,5\n", "--columns 3", [[5]]),
        ("\ufeff1\n3\n", "--encoding utf-8", [[1], [3]]),
        ("\n,\n1,2\n\n3,4\n,\n\n", "", [[1, 2], [3, 4]]),
        ("\n1\n3\n\n", "", [[1], [3]]),
        ('s\n1\n""\n\n3\n', "--drop-empty-rows", [[1], [3]]),
        ("0,1\n5.5,7\n", "--no-header", [[0, 1], [5.5, 7]]),
        ("0,1\n5,7\n", "--header", [[5, 7]]),
        ("id,2,1\nx,5,7\n", "--header --columns 1,2", [[5, 7]]),
        ("sep=,\n1.5\n2\n", "", [[1.5], [2]]),
        ("sep=;\n1,5\n2,5\n", "", [[1.5], [2.5]]),
        ("word,s\na,1\nb,2\ntotal,7\n", "--columns s", [[1], [2], [7]]),
        ("A title\n1,2\n", "--skip 1", [[1, 2]]),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding utf-16", [[1, 2]]),
    ],
)
def test_what_is_read(command, text, options, x):
    command(f"log-softmax --axis all -o y.npy {options}", text)
    np.testing.assert_array_equal(np.load("y.npy"), idealmax.log_softmax(x, None))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n\n1,2\n3,n/a\n", "line 4, column 2 ('b'): 'n/a' is not a number"),
        ("1,x,3\n4,5,6\n", "line 1, column 2: 'x'"),
        ("1.5x\n2\n", "line 1, column 1: '1.5x'"),
        ("1,,3\n", "line 1, column 2 is empty"),
        ("1,2\n3\n4,5\n", "line 2 ('3') has 1 cell"),
        ("A title\n1,2\n3,4\n", "--skip 1"),
        ("A title,\n1,2\n3,4\n", "looks like a title"),
        ("0,1,2\n0.5,1.5,2\n", "--header or --no-header"),
        ("1,2,3\n0.5,0.1,2.2\n", "line 1 (1, 2, 3) may number the columns"),
        ("0,1,2\n15,2,3\n", "--header or --no-header"),
        ("10,20,30\n0.5,0.1,2\n", "--header or --no-header"),
        ("0\n1.5\n0.2\n", "--header or --no-header"),
        (",0,1\n0,1.5,0.5\n", "pass --header"),
        (",Scores,\n1,2,3\n", "looks like a title"),
        ("id,a,b\n1,.5,.2\n2,.1,.9\n3,.4,.4\n", "such as --columns 2-, or score it too with --columns 1-"),
        ("step,a\n1,5\n2,1\n", "line 2, column 1 ('step') counts up"),
        ("day,a\n101,.5\n107,.1\n230,.4\n", "column 1 ('day') counts up"),
        ("0,.5\n1,.1\n2,.4\n", "line 1, column 1 counts up"),
        (",step,a\n0,1,5\n1,2,1\n", "such as --columns 3-, or score it too with --columns 2-"),
        ("a,user_id\n.5,9\n.1,4\n", "column 2 ('user_id') is named like an identifier"),
        ('s\n1.0\n""\n3.0\n', "line 3 is empty"),
        ('s\n1.0\n""\n', "line 3 is empty"),
        ('""\n1.0\n', "line 1 is empty"),
        ("s\n1.0\n\n3.0\n", "--drop-empty-rows"),
        ("a,b\n,\n1,2\n", "line 2 is empty"),
        ("NA\n1\n3\n", "line 1, column 1: 'NA' is not a number"),
        ("#N/A,null,-\n1,2,3\n", "--header if this line holds names"),
        ("#DIV/0!\n1\n", "'#DIV/0!' is not a number"),
        ("1\x002,3\n", "is not a number"),
        ("inf,1e999\n", "float64 ends"),
        pytest.param(b"a\n" + b"1\n" * 9000 + b"\xe9\n", "line 9002 is not utf-8", id="a late bad byte"),
        ("a,b,Total\n5,2,7\n", "leave it out with --columns 1-2"),
        (",s\nx,1.5\ny,2\nTotal,3.5\n", "the last row ('Total') is the sum"),
        ("2023,2024\n0.5,1.5\n", "--header or --no-header"),
        ("1,5\n2,05\n", "line 2: '2,05' may be one number"),
        ("Scores,May\na,b\n1,2\n", "--skip 1"),
        ("score\n1,5\n2,5\n", "decimal commas"),
        ("1,234;2\n", "decimals or thousands"),
        ("1.234;2\n", "decimals or thousands"),
        ("1,5;2.5\n", "decimal mark"),
        ('"1,234.5",2\n', "thousands separators"),
        ("1,1e999\n", "float64 ends"),
        ("1,1_0\n", "'1_0' is not a number"),
        ('a,b\n1,"2\n3,4\n', "line 2"),
        ("", "no scores"),
        ("a,b\n", "no scores"),
        ("é,b\n1,2\n".encode("cp1252"), "--encoding"),
    ],
)
def test_doubt_is_a_message(command, text, message):
    assert message in command("softmax", text, status=2)


def test_one_column_is_one_slice(command):
    assert command("softmax --columns score", "id,score\na,3\nb,3\n") == "id,score\na,0.5\nb,0.5\n"


def test_logsumexp_keeps_the_labels_that_still_apply(command):
    text = "id,a,b\nx,1,-inf\ny,-inf,2\n"
    assert command("logsumexp --columns a,b", text) == "id,logsumexp\nx,1.0\ny,2.0\n"
    assert command("logsumexp --columns a,b --axis 0", text) == "a,b\n1.0,2.0\n"
    assert command("logsumexp --columns a", text) == "a\n1.0\n"


def test_text_never_becomes_a_formula(command):
    text = "=id,a\n=1+1,0\n-5,-inf\n"
    assert command("softmax --columns a", text) == "'=id,a\n'=1+1,1.0\n-5,0.0\n"
    assert command("softmax --columns a --verbatim", text) == "=id,a\n=1+1,1.0\n-5,0.0\n"


def test_the_output_may_be_the_input(command):
    Path("x.tsv").write_text("a\tb\n2\t2\n")
    command("softmax x.tsv -o x.tsv")
    assert Path("x.tsv").read_text() == "a\tb\n0.5\t0.5\n"


def test_an_unnamed_index_passes_through(command):
    header, first, second = command("softmax", ",cat,dog\n0,1.5,0.5\n1,0.2,0.1\n").split()
    assert (header, first[:2], second[:2]) == (",cat,dog", "0,", "1,")
    assert [round(float(cell), 3) for cell in first.split(",")[1:]] == [0.731, 0.269]
    assert command("softmax", '"","s"\n"1",3\n"2",3\n') == ",s\n1,0.5\n2,0.5\n"


@pytest.mark.parametrize("source", ["x.csv", "./x.csv"])
def test_replacing_the_input_keeps_its_title_and_words(command, source):
    Path("x.csv").write_text("Run 7 notes\ntoken,logit\n-ing,1\n@bob,2\n")
    command(f"softmax {source} --columns logit -o x.csv")
    low, high = idealmax.softmax([1.0, 2.0]).tolist()
    assert Path("x.csv").read_text() == f"Run 7 notes\ntoken,logit\n-ing,{low}\n@bob,{high}\n"


@pytest.mark.parametrize("name", ["logsumexp", "logsumexp --axis 0", "top-k -k 1", "top-k -k 1 --axis all"])
def test_replacing_the_input_keeps_skipped_lines(command, name):
    Path("x.csv").write_bytes(b'sep=;\r\n# 3" wide; May\r\n\r\nA title\r\na;b\r\n2;2\r\n')
    table = command(f"{name} x.csv --skip 2")
    command(f"{name} x.csv --skip 2 -o x.csv")
    assert Path("x.csv").read_bytes().decode() == 'sep=,\n# 3" wide; May\n\nA title\n' + table


def test_a_new_file_gets_neither_a_title_nor_a_formula(command):
    Path("x.csv").write_text("Run 7 notes\ntoken,logit\n-ing,1\n@bob,1\n")
    command("softmax x.csv --columns logit -o y.csv")
    assert Path("y.csv").read_text() == "token,logit\n'-ing,0.5\n'@bob,0.5\n"


@pytest.mark.parametrize("formula", ["=A1", "@SUM(A1)", "-2+cmd|x!A1", " +f(1)"])
def test_what_can_act_is_marked_as_text_in_the_input_too(command, formula):
    Path("x.csv").write_text(f"a,b\n{formula},1\n")
    command("softmax x.csv --columns b -o x.csv")
    assert Path("x.csv").read_text() == f"a,b\n'{formula},1.0\n"


def test_line_breaks_in_text_survive(command):
    text = 'a,b\n"x\ry",1.0\n"x\r\n\ny",0.0\n'
    assert command("softmax --columns b -T 0", text) == text


def test_gzip_is_read(command):
    packed = gzip.compress(CLEAN.encode())
    Path("x.csv.gz").write_bytes(packed)
    assert command("softmax x.csv.gz --columns a,b") == command("softmax --columns a,b", CLEAN)
    for damaged in (packed[:-9], packed[:10] + b"\xff" * 9, CLEAN.encode()):
        Path("x.csv.gz").write_bytes(damaged)
        assert "cannot be read" in command("softmax x.csv.gz --columns a,b", status=2)


@pytest.mark.parametrize(
    ("name", "described"),
    [("x.parquet", "Parquet"), ("X.XLSX", "spreadsheet"), ("x.npy.gz", "NumPy"), ("x.csv.xz", "compressed")],
)
def test_another_format_is_named(command, name, described):
    Path(name).write_bytes(b"PAR1\xff\x00")
    message = command(f"softmax {name}", status=2)
    assert described in message
    assert "--encoding" not in message
