import io
import sys

import polars as pl
import pytest

from consensio.api import pipeline
from consensio.core.errors import InputError

LABELS = "item,rater,label\n1,x,a\n1,y,a\n2,x,b\n2,y,b\n3,x,a\n3,y,a\n"


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("aggregate", ["--rater", "a", "--rater=b"]),
        ("aggregate", ["--output", "a.csv", "-o", "b.csv"]),
        ("aggregate", ["--escape", "--no-escape"]),
        ("aggregate", ["--set", "max_iter=1", "--set", "max-iter=2"]),
        ("raters", ["--kind", "nominal", "--kind", "ordinal"]),
        ("agreement", ["--items", "a.csv", "--items", "b.csv"]),
        ("next", ["--budget", "1", "--budget", "2"]),
    ],
)
def test_conflicting_repeats_are_an_error(cli, write, command, flags):
    run = cli(command, write(LABELS), *flags)
    assert run.status == 2
    assert run.err.startswith(f"Error: {flags[0]}")


def test_equal_repeats_are_accepted(cli, write):
    flags = "--method", "majority", "--kind", "nominal", "--item", "item"
    assert cli("aggregate", write(LABELS), *flags, *flags).status == 0


def test_kinds_of_questions_accumulate(cli, monkeypatch):
    def raise_kind(*_, kind, **__):
        raise InputError(kind)

    monkeypatch.setattr(pipeline, "aggregate", raise_kind)
    run = cli("aggregate", "a.csv", "--kind", "a=nominal", "--kind", "b=continuous")
    assert run.err == "Error: a=nominal,b=continuous\n"


def test_every_gold_file_counts(cli, write):
    first, second = write("item,label\n1,b\n", "a.csv"), write('{"id": 2, "truth": "a"}', "b.jsonl")
    arguments = write(LABELS), "--method", "majority", "--gold", first, "--gold", second
    items = pl.read_csv(io.StringIO(cli("aggregate", *arguments).out))
    assert items.select("label", "source").rows() == [("b", "gold"), ("a", "gold"), ("a", "raters")]
    assert cli("raters", *arguments, "-o", first).status == 2
    assert cli("aggregate", *arguments, "--gold", write("item,label\n1,a\n", "c.csv")).status == 2


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, b"\\u732b"), (False, "猫".encode())])
def test_output_encoding_may_lack_characters(cli, write, monkeypatch, is_terminal, expected):
    stream = io.TextIOWrapper(buffer := io.BytesIO(), "cp1252", write_through=True)
    stream.isatty = lambda: is_terminal
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        run = cli("aggregate", write("item,rater,label\n1,ä,猫\n1,b,猫\n2,ä,犬\n2,b,犬\n"))
    assert run.status == 0
    assert expected in buffer.getvalue()
