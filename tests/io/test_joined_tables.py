"""The tables that are joined to the labels by id: items, gold and truth."""

from dataclasses import replace

import polars as pl
import pytest

import consensio
from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.io.gold import read_gold
from consensio.io.inputs import read_labels
from consensio.io.item_table import open_item_table, read_item_table
from consensio.preprocessing.item_metadata import join_item_table

LABELS = "item,rater,label,topic\n1,x,a,s\n1,y,a,s\n2,x,b,t\n2,y,b,t\n3,x,a,u\n3,y,a,u\n"


def aggregate_votes(data, **options):
    return consensio.aggregate(data, method="majority", **options)


def test_item_table_serves_keep_and_counts_unmatched_rows(write, tmp_path):
    write(LABELS)
    items = write("id,text\n2,two\n1,one\n1,one\n9,nine\n", "about.csv")
    result = aggregate_votes(tmp_path, items=items, keep="topic,text")
    assert result.items.select("topic", "text").rows() == [("s", "one"), ("t", "two"), ("u", None)]
    codes = {diagnostic.code for diagnostic in result.diagnostics}
    assert codes >= {"item-rows-missing", "item-rows-ignored", "item-rows-duplicated"}
    with pytest.raises(InputError):
        result.write("items", items)


@pytest.mark.parametrize(
    "columns",
    [
        {"item": [1, 1], "text": ["a", "b"]},
        {"item": [8, 9], "text": ["a", "b"]},
        {"size": [1, 2], "text": ["a", "b"]},
    ],
)
def test_item_table_without_usable_ids_is_an_error(write, columns):
    with pytest.raises(InputError) as error:
        aggregate_votes(write(LABELS), items=pl.DataFrame(columns), keep="text")
    assert "items" in error.value.options


def test_cluster_rejects_item_table():
    with pytest.raises(InputError) as error:
        aggregate_votes("absent.csv", items="items.csv", cluster="local")
    assert "items" in error.value.options


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"model": ["b", "a"], "question": [1, 1]}, ["y", "x"]),
        ({"item": ["1/b", "1/a"]}, ["y", "x"]),
        ({"question": [1, 2]}, ["x", "x"]),
    ],
)
def test_item_table_joins_by_key_columns(write, columns, expected):
    path = write("item,rater,label,question,model\n1/a,x,a,1,a\n1/b,x,b,1,b\n")
    labels = replace(read_labels(path, Options()), key_names={"item": ["question", "model"]})
    source = open_item_table(Options(items=pl.DataFrame({"text": ["x", "y"], **columns})))
    dataset = aggregate_votes(path, keep="question,model").fitted.dataset
    dataset = join_item_table(dataset, *read_item_table(source, {"text": 0}, labels))
    assert dataset.metadata.item_metadata["text"].to_list() == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("model,id,label\nm,7,a\n", {"item": "id,model"}, "7/m"),
        ("item,label\n7/m,a\n", {"item": "id,model"}, "7/m"),
        ("item,item_kept,model,label\n7/m,7,m,a\n", {"item": "item,model"}, "7/m"),
        ("item,label,n_labels,source\n7,a,2,raters\n", {"item": "source"}, "7"),
        ("item,label\n7,a\n", {"item": "@row", "rater": "@file", "format": "counts"}, "7"),
        ("id,truth\n7,a\n", {"rater": "@sheet", "format": "rater-rows"}, "7"),
        ("label\na\n", {"item": "@row"}, "1"),
        ("id,x,y,gold\n7,a,,a\n", {"item": "@row"}, "1"),
    ],
)
def test_gold_ids_follow_the_item_option(write, text, options, expected):
    table = read_gold(write(text), Options(**options), None)
    assert (str(table["item"][0]), table["label"][0]) == (expected, "a")


def test_gold_with_part_of_the_key_is_an_error(write):
    with pytest.raises(InputError) as error:
        read_gold(write("id,label\n7,a\n"), Options(item="id,model"), None)
    assert "item" in error.value.options


def test_gold_files_may_have_target_keys_or_question_columns(write):
    files = [write("item,p,q,label\n1,a,b,x\n", "a.csv"), write("item,a/b,a/c\n2,,y\n", "b.csv")]
    table = read_gold(files, Options(target="p,q"), pl.Series(["a/b", "a/c"]))
    assert table["target"].to_series().to_list() == ["a/b", "a/c"]
    assert table["label"].to_series().to_list() == ["x", "y"]


def test_partly_filled_column_of_labels_in_gold_is_ambiguous(write):
    text = "item,label,n_labels,note,korrigiert\n1,a,2,unclear,\n3,a,2,,B\n"
    with pytest.raises(InputError, match="korrigiert"):
        aggregate_votes(write(LABELS), gold=write(text, "reviewed.csv"))
    gold = write(text.replace("korrigiert", "gold"), "reviewed.csv")
    items = aggregate_votes(write(LABELS), gold=gold).items
    assert items.filter(source="gold").select("item", "label").rows() == [(3, "b")]
    gold = write(text.replace(",B", ","), "reviewed.csv")
    assert len(aggregate_votes(write(LABELS), gold=gold).items.filter(source="gold")) == 2
