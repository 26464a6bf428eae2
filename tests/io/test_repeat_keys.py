"""A minority of repeats that are different items."""

import polars as pl
import pytest

import consensio
from consensio import InputError

AUTHORS = """author_id,post,annotator_0,annotator_1,annotator_2
9001,first post,1,1,1
9001,second post,0,0,0
9002,thanks,1,1,0
9003,thanks,0,0,0
9004,fifth post,0,1,1
9005,sixth post,0,0,0
9006,seventh post,1,1,1
9007,eighth post,0,0,1
"""


def build_arena():
    pairs = [(question, "s1", "s2") for question in range(20)]
    pairs += [(question, "s2", "s1") for question in range(6)]
    rows = [(*pair, judge, "model_a") for pair in pairs for judge in "xyz"]
    return pl.DataFrame(rows, ["question_id", "model_a", "model_b", "judge", "label"], orient="row")


def aggregate_with_advised_item(data, **options):
    with pytest.raises(InputError) as raised:
        consensio.aggregate(data, method="majority", **options)
    return consensio.aggregate(data, method="majority", item=raised.value.options["item"])


def test_repeats_that_differ_in_an_item_property_raise():
    assert len(aggregate_with_advised_item(build_arena(), item="question_id").items) == 26


def test_repeats_that_differ_in_a_rater_property_collapse():
    session = pl.col("judge") + pl.col("model_a")
    frame = build_arena().with_columns(session=session).drop("model_a", "model_b")
    assert len(consensio.aggregate(frame, method="majority", item="question_id").items) == 20


def test_duplicate_id_of_wide_table_advises_a_complete_key(write):
    with pytest.raises(InputError) as raised:
        consensio.aggregate(write(AUTHORS), method="majority", item="author_id")
    assert raised.value.options["item"] == "author_id,post"


def test_categorical_key_column_keeps_its_dtype():
    frame = build_arena().cast({"model_a": pl.Enum(["s2", "s1"])})
    for data in frame, frame.to_pandas():
        items = consensio.aggregate(data, method="majority", item="question_id,model_a").items
        assert items["model_a"].dtype == data["model_a"].dtype
