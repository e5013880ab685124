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
        ("0,1\n5,7\n", "", [[0, 1], [5, 7]]),
        ("0,1\n5.5,7\n", "--no-header", [[0, 1], [5.5, 7]]),
        ("0,1\n5,7\n", "--header", [[5, 7]]),
        ("id,2,1\nx,5,7\n", "--header --columns 1,2", [[5, 7]]),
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
