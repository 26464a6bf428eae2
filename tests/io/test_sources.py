"""Equal labels give equal results in every format and layout."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import consensio
from benchmarks.exports import documents, tables
from consensio import InputError
from consensio.io.writers.files import write_table
from tests.io.diagnostics import assert_input_error, get_diagnostic_text

RATERS = ["ann", "bob", "cyd", "dee"]


@pytest.fixture(scope="module")
def labels():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=40)
    rows = [
        (item, rater, ["cat", "dog", "émeu"][truth[item] if random.random() < skill else guess])
        for item in range(40)
        for rater, skill in zip(RATERS, (0.9, 0.7, 0.5, 0.2), strict=True)
        for guess in [random.integers(3)]
        if random.random() < 0.8 or rater == "ann"
    ]
    return pl.DataFrame(rows, ["item", "rater", "label"], orient="row")


def pivot_wide(labels):
    return labels.pivot("rater", index="item", values="label", sort_columns=True)


def save_table(table, path):
    path.parent.mkdir(exist_ok=True)
    write_table(table, path)
    return path


def write_content(path, content):
    path.write_bytes(content)
    return path


def write_rater_files(labels, directory):
    for rater in RATERS:
        save_table(labels.filter(rater=rater).drop("rater"), directory / "people" / f"{rater}.csv")
    return directory / "people"


INPUT_BUILDERS = {
    "pandas": lambda table, directory: table.to_pandas(),
    "arrow": lambda table, directory: table.to_arrow(),
    "lazy": lambda table, directory: table.lazy(),
    **{
        f"{layout}{suffix}": lambda table, directory, reshape=layout_function, extension=suffix: (
            save_table(reshape(table), directory / f"labels{extension}")
        )
        for layout, layout_function in {"long": lambda table: table, "wide": pivot_wide}.items()
        for suffix in (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx")
    },
    "json": lambda table, directory: write_content(
        directory / "a.json", json.dumps(table.to_dicts()).encode()
    ),
    "gzip": lambda table, directory: write_content(
        directory / "a.csv.gz", gzip.compress(table.write_csv().encode())
    ),
    "gzip lines": lambda table, directory: write_content(
        directory / "a.jsonl.gz", gzip.compress(table.write_ndjson().encode())
    ),
    "joined": lambda table, directory: write_content(
        directory / "a.csv", (table[:50].write_csv() + table[50:].write_csv()).encode()
    ),
    "overlapping": lambda table, directory: [
        save_table(table[:90], directory / "a.csv"),
        save_table(table[50:], directory / "b.parquet"),
    ],
    "file per rater": write_rater_files,
    "wide polars": lambda table, directory: pivot_wide(table),
    "wide pandas": lambda table, directory: (
        pivot_wide(table).to_pandas().set_index("item").rename_axis(None)
    ),
    "wide arrow": lambda table, directory: pivot_wide(table).to_arrow(),
    "numpy": lambda table, directory: pivot_wide(table).drop("item").to_numpy(),
    **tables.WRITERS,
    **documents.WRITERS,
}


@pytest.mark.parametrize("input_name", INPUT_BUILDERS)
def test_result_is_equal_across_formats(input_name, labels, tmp_path):
    expected = consensio.aggregate(labels).table("items")
    actual = consensio.aggregate(INPUT_BUILDERS[input_name](labels, tmp_path)).table("items")
    actual = actual.with_columns(pl.col("item").cast(pl.Int64)).sort("item")
    assert_frame_equal(actual, expected, rel_tol=1e-9)


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
def test_standard_input_is_read(write, labels, cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(write(labels).encode())))
    run = cli("aggregate", "-")
    assert run.out == consensio.aggregate(labels).items.write_csv()
    assert "standard input" in run.err


def test_directory_skips_gold_results_and_hidden_files(labels, tmp_path):
    directory = write_rater_files(labels, tmp_path)
    gold = pl.DataFrame({"item": [0], "label": ["dog"]})
    for name in "gold.csv", "checked.csv", ".backup.csv":
        save_table(gold, directory / name)
    save_table(consensio.aggregate(labels).items, directory / "out.csv")
    result = consensio.aggregate(directory, gold=directory / "checked.csv")
    assert result.raters["rater"].to_list() == RATERS
    assert get_diagnostic_text(result, "files-skipped")
    with pytest.raises(InputError, match="also an input"):
        consensio.aggregate(directory, output=directory / "ann.csv")


def test_files_are_not_reported_as_skipped_if_all_are_read(write):
    paths = [write(f"item,rater,label,n_labels\n1,{name},x,2\n", f"{name}.csv") for name in "ab"]
    result = consensio.aggregate(paths, method="majority")
    assert result.items["n_labels"].to_list() == [2]
    assert not get_diagnostic_text(result, "files-skipped")


@pytest.mark.parametrize(
    "content", ["item,rater,1,2\n7,a,x,y\n", "item,rater,target,label\n7,a,1,x\n7,a,2,y\n"]
)
def test_question_accepts_integers(write, content):
    result = consensio.aggregate(write(content), method="majority", question=[1])
    assert result.items["label"].to_list() == ["x"]


def test_equal_file_names_use_relative_paths_as_rater_ids(labels, tmp_path):
    for rater in RATERS:
        save_table(labels.filter(rater=rater).drop("rater"), tmp_path / rater / "x.csv")
    assert consensio.aggregate(tmp_path).raters["rater"].to_list() == [f"{r}/x" for r in RATERS]


def test_per_rater_files_with_several_questions_require_option(write):
    files = [write("item,style,sense\n1,2,3\n2,3,2\n", name) for name in ("a.csv", "b.csv")]
    with assert_input_error(question=None, format="wide"):
        consensio.aggregate(files)
    result = consensio.aggregate(files, question="style,sense")
    assert result.items.select("target", "label").rows()[:2] == [("sense", 3), ("style", 2)]
    assert result.raters["rater"].to_list() == ["a", "b"]


def test_overcompressed_or_truncated_gzip_raises(write, monkeypatch):
    monkeypatch.setattr("consensio.io.limits.MAX_UNCHECKED_BYTES", 1000)
    with pytest.raises(InputError, match="decompresses to over"):
        consensio.aggregate(write(gzip.compress(b"1,1,1\n" * 10**6), "a.csv.gz"))
    with pytest.raises(InputError, match="Cannot read"):
        consensio.aggregate(write(gzip.compress(b"item,rater,label\n1,1,1\n")[:-9], "a.csv.gz"))


SHEET = """Pet survey,,,,,,
,,,,,,
id,text,ann,text-davinci,Gold label,bob,comments
a1,a long line about some small cat,cat,cat,dog,Cat ,
a2,another line that is about a dog,dog,,dog,dog,not sure
a3,and one more line about a pet,dog,cat,cat,cat,
Total,,3,2,3,3,
"""


def test_text_gold_and_comment_columns_are_not_raters(write):
    result = consensio.aggregate(write(SHEET), method="majority", keep="text")
    assert result.raters["rater"].to_list() == ["ann", "bob", "text-davinci"]
    assert result.raters["n_missing"].to_list() == [0, 0, 1]
    assert result.items["label"].to_list() == ["cat", "dog", "cat"]
    assert result.items["text"][2] == "and one more line about a pet"
    assert "'Gold label', 'comments'" in get_diagnostic_text(result, "non-rater-columns")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,a,b,label\n1,x,y,x\n2,y,y,y\n", "raters: 'label'.*`columns`"),
        ("item,a,b,c\n1,yes,no,Y\n2,no,yes,N\n3,no,no,N\n", "raters: 'c'"),
        ("item,a,b,c,words\n1,1,2,1,310\n2,2,2,3,95\n", "raters: 'words'"),
        ("item,a,b\n1,0,-1\n2,1,1\n", r"missing=\[-1\]"),
        ("item,a,a\n1,x,y\n2,y,x\n", "several columns named 'a'"),
        ("0,1,1\n1,1,0\n0,0,1\n", "no header"),
        ("doc,who,verdict\nd1,a,x\nd1,b,y\nd2,a,x\n", "no item column"),
        ("item,who,verdict\n1,1,1\n1,2,2\n2,1,1\n2,2,2\n", "no rater column"),
    ],
)
def test_ambiguous_wide_table_raises(text, message, write):
    with pytest.raises(InputError, match=message):
        consensio.aggregate(write(text))


def test_wide_table_accepts_thousands_separators(write):
    path = write("item;a;b\nx;1.200,5;1.300,5\ny;900,5;1.100,5\n")
    assert consensio.aggregate(path, method="mean").items["label"].to_list() == [1250.5, 1000.5]


def test_options_resolve_ambiguous_wide_table(write):
    path = write("item,a,b,label\n1,0,-1,0\n2,1,1,1\n")
    abstained = consensio.aggregate(path, columns="a,b", missing=[-1])
    assert abstained.items["n_labels"].to_list() == [1, 2]
    assert consensio.aggregate(path, columns="a,b", missing="").items["n_labels"].sum() == 4


def test_row_index_becomes_item_id():
    array = np.array([[1, 1, np.nan], [np.nan] * 3, [2, 1, 2]])
    for data in array, np.ma.masked_invalid(array):
        result = consensio.aggregate(data, method="majority")
        assert result.items.select("item", "label").rows() == [(0, 1), (2, 2)]
        assert result.raters["rater"].to_list() == [0, 1, 2]
    items = consensio.aggregate(pd.DataFrame(array, ["p", "q", "r"], [*"abc"])).items
    assert items["item"].tolist() == ["p", "r"]


@given(st.integers(0, 99), st.booleans())
def test_slot_columns_are_exchangeable(seed, numbers):
    random = np.random.default_rng(seed)
    votes = random.normal(size=(12, 5)) if numbers else random.integers(3, size=(12, 5))
    original, permuted = (
        consensio.aggregate(data, format="slots")
        for data in (votes, random.permuted(votes, axis=1))
    )
    assert_frame_equal(original.items, permuted.items)
    assert original.raters.is_empty()
    assert original.items["n_labels"].to_list() == [5] * 12
    if not numbers:
        plurality = consensio.aggregate(votes, method="majority").items
        assert original.items["label"].equals(plurality["label"])
