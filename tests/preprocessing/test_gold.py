"""Alignment of gold with the labels."""

import polars as pl
import pytest

import consensio
from tests.factories import build_table
from tests.preprocessing.helpers import get_diagnostic_counts


def test_gold_may_have_new_class_or_unknown_item(write):
    labels = build_table((1, "a", "cat"), (2, "a", "dog"), (3, "a", "dog"))
    result = consensio.aggregate(labels, gold=write("Item,Truth\n1,ant\n2,DOG\n9,cat\n3,\n"))
    assert result.items["label"].to_list() == ["ant", "dog", "dog"]
    expected = {"gold-used": 2, "gold-ignored": 1, "gold-classes-added": None}
    assert get_diagnostic_counts(result).items() >= expected.items()


def test_gold_is_matched_by_target():
    labels = build_table((1, "a", 1.5, "x"), (1, "a", 2.5, "y"), (2, "a", 3.5, "x"))
    gold = pl.DataFrame({"item": [1, 2], "target": ["y", "y"], "label": [9, 8]})
    items = consensio.aggregate(labels, method="mean", gold=gold).items
    assert items["label"].to_list() == [1.5, 9, 3.5]


COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.mark.parametrize("gold_id", [COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("ids", [(COMPOSED, DECOMPOSED), (COMPOSED,) * 2, (DECOMPOSED,) * 2])
def test_gold_ids_match_in_any_unicode_form(ids, gold_id):
    labels = build_table((ids[0], "a", "x"), (ids[1], "b", "x"), ("tea", "a", "y"))
    gold = pl.DataFrame({"item": [gold_id], "label": ["y"]})
    result = consensio.aggregate(labels, method="majority", gold=gold)
    assert result.items.select("item", "label").rows() == [(ids[0], "y"), ("tea", "y")]
    assert get_diagnostic_counts(result)["gold-used"] == 1


def test_datetime_ids_match_after_a_csv_round_trip(tmp_path):
    items = pl.Series(["2024-01-01 10:00:00", "2024-01-01 11:00:00"]).str.to_datetime()
    labels = pl.DataFrame({"item": items, "rater": "a", "label": ["x", "y"]})
    consensio.aggregate(labels, output=tmp_path / "items.csv")
    result = consensio.aggregate(labels, gold=tmp_path / "items.csv")
    assert result.items["source"].to_list() == ["gold", "gold"]
