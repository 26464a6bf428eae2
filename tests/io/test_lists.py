"""List-valued cells: multiple-choice answers and kept columns."""

import pandas as pd
import polars as pl
import pytest

import consensio
from consensio.data.column import DictionaryColumn
from consensio.io.writers.files import write_table

LABELS = {"item": ["a", "a", "b", "c"], "rater": [1, 2, 1, 1], "label": ["x", "x", "y", "y"]}


@pytest.mark.parametrize(
    "build_frame", [pl.DataFrame, pd.DataFrame, lambda data: pl.DataFrame(data).to_arrow()]
)
@pytest.mark.parametrize("values", [["p", "q"], [2, 1]])
def test_kept_list_column_remains_a_list(build_frame, values):
    frame = build_frame(LABELS | {"topics": [values, values, [], None]})
    items = consensio.aggregate(frame, method="majority", keep="topics").items
    assert type(items) is type(frame)
    topics = items["topics"]
    actual = topics.to_pylist() if hasattr(topics, "to_pylist") else topics.to_list()
    assert actual == [values, [], None]


def test_kept_list_column_is_json_in_csv(tmp_path):
    frame = pl.DataFrame(LABELS | {"topics": [["p", "q"], ["p", "q"], [], None]})
    frame.write_ndjson(path := tmp_path / "labels.jsonl")
    items = consensio.aggregate(path, method="majority", keep="topics").items
    write_table(items, output_path := tmp_path / "items.csv")
    assert pl.read_csv(output_path)["topics"].to_list() == ['["p","q"]', "[]", None]


@pytest.mark.parametrize("label", ["x\x1fy", '["x","y"]'])
def test_text_label_is_not_split(label):
    frame = pl.DataFrame(LABELS | {"label": [label, label, "z", "z"]})
    items = consensio.aggregate(frame, method="majority").items
    assert items["label"].to_list() == [label, "z", "z"]


def test_list_differs_from_its_json_text():
    column = DictionaryColumn.from_lists(pl.Series([["x"], None]), pl.Series([None, '["x"]']))
    assert column.is_list().tolist() == [True, False]
