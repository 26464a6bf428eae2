"""Invalid input produces one message that names the cause, and exit status 2."""

import pytest

import consensio
from tests.factories import build_table

HEADER = "item,rater,label\n"
TEXT_CSV = HEADER + "1,a,low\n1,b,high\n2,a,mid\n"
NUMERIC_CSV = HEADER + "1,a,1.5\n1,b,2.5\n"

CASES = {
    "empty file": ("", "", ["is empty"]),
    "header only": (HEADER, "", ["label"]),
    "missing column": ("item,who,label\n1,a,x\n", "", ["no rater column", "'who'"]),
    "two candidates": ("item,rater,label,Score\n1,a,x,2\n", "", ["'label', 'Score'"]),
    "same name twice": ("item,rater,label,label\n1,a,x,2\n", "", ["Rename"]),
    "unknown column": (TEXT_CSV, "--item nope", ["no column 'nope'", "'rater'"]),
    "column used twice": (TEXT_CSV, "--item item --rater item", ["two roles"]),
    "text among numbers": (NUMERIC_CSV + "\n2,a,oops\n", "", ["'oops'", "row 5"]),
    "text for a mean": (TEXT_CSV, "--method mean", ["'low'", "row 2"]),
    "infinity": (NUMERIC_CSV + "2,a,inf\n", "", ["'inf'", "row 4"]),
    "outside the order": ("A title\n" + TEXT_CSV, "--order low,high", ["'mid'", "row 5", "order"]),
    "order with a repeat": (TEXT_CSV, "--order low,mid,low", ["'low'", "order"]),
    "words without order": (TEXT_CSV, "--kind ordinal", ["order"]),
    "no item": (TEXT_CSV + ",c,low\n", "", ["row 5", "item"]),
    "shifted row": (NUMERIC_CSV + "2,a,3,5\n", "", ["row 4", "more cells"]),
    "unclosed quote": (TEXT_CSV + '3,a,"low\n4,a,low\n', "", ["row 5", "quote"]),
    "ambiguous integers": (HEADER + "".join(f"{n},a,{n}\n" for n in range(21)), "", ["21", "kind"]),
    "free text": (HEADER + "".join(f"{n},a,w{n}\n" for n in range(10_001)), "", ["label"]),
    "NA among words": (TEXT_CSV + "3,a,NA\n", "", ["row 5", "missing"]),
    "single letters": (HEADER + "1,a,a\n1,b,A\n", "", ["case"]),
    "ambiguous decimal mark": ("item;rater;label\n1;a;1,234\n", "", ["row 2", "decimal"]),
    "unknown kind": (TEXT_CSV, "--kind colours", ["'colours'", "'nominal'"]),
    "unknown method": (TEXT_CSV, "--method dawid", ["'dawid'", "dawid-skene"]),
    "unknown parameter": (TEXT_CSV, "--method dawid-skene --set iter=3", ["'iter'", "max_iter"]),
    "bad parameter": (TEXT_CSV, "--method dawid-skene --set max_iter=0", ["max_iter", "1"]),
    "NaN parameter": (TEXT_CSV, "--method dawid-skene --set tol=nan", ["tol", "nan"]),
    "setting without value": (TEXT_CSV, "--set tol", ["NAME=VALUE"]),
    "continuous method": (TEXT_CSV, "--kind nominal --method mean", ["nominal", "majority"]),
    "ordinal method": (TEXT_CSV, "--method separating-width", ["3", "nominal", "order"]),
    "no threads": (TEXT_CSV, "--threads 0", ["threads"]),
    "negative seed": (TEXT_CSV, "--seed -1", ["seed"]),
    "unknown extension": (TEXT_CSV, "-o out.docx", [".parquet"]),
    "missing directory": (TEXT_CSV, "-o nowhere/out.csv", ["directory"]),
    "output over input": (TEXT_CSV, "-o labels.csv", ["also an input"]),
    "probabilities of numbers": (NUMERIC_CSV, "--probabilities p.csv", ["probabilities"]),
    "no such gold": (TEXT_CSV, "--gold absent.csv", ["No such file: absent.csv"]),
    "gold in conflict": (TEXT_CSV, "--gold labels.csv", ["row 2", "row 3"]),
}


@pytest.mark.parametrize("case", CASES)
def test_error_message_names_cause(cli, write, monkeypatch, case):
    content, options, expected = CASES[case]
    path = write(content)
    monkeypatch.chdir(path.parent)
    run = cli("aggregate", path.name, *options.split())
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    for part in expected:
        assert part in run.err
    assert [file.read_text() for file in path.parent.iterdir()] == [content]


def test_corrupt_parquet_error_names_file(write):
    with pytest.raises(consensio.InputError, match=r"Cannot read .*labels\.parquet"):
        consensio.aggregate(write(TEXT_CSV, "labels.parquet"))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (42, {}, "must be a path"),
        ([], {}, "empty list"),
        (build_table((1, 1, [[1], [2]])), {}, "lists"),
        (build_table((1, 1, 1)), {"rator": "x"}, "'rator'.*'rater'"),
        (build_table((1, 1, "a"), (2, 1, "b")), {"order": ["a"]}, "the data, row 1"),
    ],
)
def test_invalid_library_input_raises_input_error(data, options, message):
    with pytest.raises(consensio.InputError, match=message):
        consensio.aggregate(data, **options)
