"""Repeated labels by one rater, and their order in time."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import consensio
from tests.factories import build_table
from tests.preprocessing.helpers import (
    HEADER,
    build_frame,
    get_diagnostic_counts,
    get_error_options,
)


@given(
    st.lists(
        st.tuples(
            st.integers(-3, 3), st.sampled_from("abc"), st.integers(0, 3), st.sampled_from("xy")
        ),
        min_size=1,
    )
)
def test_continuous_repeats_collapse_to_mean(rows):
    answers = defaultdict(lambda: defaultdict(list))
    for item, rater, label, target in rows:
        answers[item, target][rater].append(label)
    expected = [np.mean([*map(np.mean, answers[unit].values())]) for unit in sorted(answers)]
    items = consensio.aggregate(build_table(*rows), method="mean", target="target").items
    assert items["label"].to_list() == pytest.approx(expected)


def test_categorical_repeats_share_one_vote():
    labels = build_table(*[(1, "a", "x")] * 4, (1, "a", "y"), (1, "b", "y"), (1, "c", "y"))
    result = consensio.aggregate(labels, method="majority")
    assert result.items.row(0) == (1, "y", pytest.approx(2.2 / 3), False, 3, "raters")
    assert get_diagnostic_counts(result)["repeats-collapsed"] == 4
    assert consensio.aggregate(labels, method="majority", repeats="count").items["label"][0] == "x"


@pytest.mark.parametrize(
    "times",
    [
        ("9", "10", "11"),
        ("2025-01-31T23:00:00+02:00", "2025-01-31T22:00:00Z", "2025-02-01 00:00"),
        ("12/31/2024 9:05", "1/2/2025 9:05", "1/2/2025 10:00"),
        ("31.12.2024", "02.01.2025", "01.02.2025"),
        ("31/12/24", "02/01/25", "01/02/25"),
        ("12/31/24 9:05", "1/2/25 9:05", "1/2/25 1:00 PM"),
        ("31.12.24", "02.01.25", "2025-02-01"),
        ("12-31-24", "01-02-25", "02-01-2025"),
        ("31/12/99", "01/01/00", "20/01/00"),
        ("99/12/30", "00/01/02", "00/02/01"),
    ],
)
def test_first_and_last_follow_time_column(times, write):
    rows = [f"1,a,{label},{time}\n" for label, time in zip("xyz", times, strict=True)]
    path = write("item,rater,label,Timestamp\n" + rows[1] + rows[2] + rows[0] + "2,a,y,\n")
    assert consensio.aggregate(path, repeats="first").items["label"].to_list() == ["x", "y"]
    assert consensio.aggregate(path, repeats="last").items["label"].to_list() == ["z", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,a,x\n", "time"),
        ("item,rater,label,date\n1,a,x,01/02/2025\n1,a,y,02/01/2025\n", "day or its month first"),
        ("item,rater,label,date\n1,a,x,01/02/25\n1,a,y,02/01/25\n", "day or its month first"),
        ("item,rater,label,date\n1,a,x,24-12-31\n1,a,y,25-01-02\n", "its year, its day"),
        ("item,rater,label,date\n1,a,x,Monday\n1,a,y,Friday\n", "Cannot parse the time"),
        ("item,rater,label,date\n1,a,x,3\n1,a,y,\n", "a time for every repeat"),
    ],
)
def test_missing_or_ambiguous_times_raise(text, message, write):
    with pytest.raises(consensio.InputError, match=message):
        consensio.aggregate(write(text), repeats="last")


def test_date_order_is_inferred_from_all_rows(write):
    rows = "item,rater,label,date\n1,a,x,01/02/25\n1,a,y,02/01/25\n"
    for other_date, expected in ("13/01/25", "x"), ("01/13/25", "y"):
        result = consensio.aggregate(write(f"{rows}2,a,x,{other_date}\n"), repeats="last")
        assert result.items["label"][0] == expected


def test_rows_duplicated_across_files_count_once(write):
    early, late = HEADER + "1,a,1.5\n1,a,1.5\n", HEADER + "1,a,1.5\n1,a,1.5\n1,a,4.5\n"
    files = [write(early, "early.csv"), write(late, "late.csv")]
    assert consensio.aggregate(files, method="mean").items["label"].to_list() == [2.5]
    result = consensio.aggregate(files, repeats="count")
    assert result.items["n_labels"].to_list() == [3]
    assert get_diagnostic_counts(result)["file-duplicates"] == 2


def test_repeats_distinguished_by_unused_column_raise(write):
    path = write("id,task,annotator,label\n1,s,a,x\n1,s,b,x\n2,s,a,y\n2,s,b,y\n3,t,a,x\n")
    expected = {"item": "id", "target": "id", "repeats": "collapse"}
    assert get_error_options(path, "column 'id'") == expected
    assert consensio.aggregate(path, item="id").items["label"].to_list() == ["x", "y", "x"]
    assert len(consensio.aggregate(path, repeats="collapse").items) == 2
    rows = [(item, rater, "x", question) for question in "pq" for item in (1, 2) for rater in "ab"]
    frame = build_frame(rows, "question")
    files = [write(frame[:4].write_csv(), "p.csv"), write(frame[4:].write_csv(), "q.csv")]
    for data in frame, frame.to_pandas(), files:
        assert get_error_options(data, "column 'question'")["target"] == "question"
        assert len(consensio.aggregate(data, target="question").items) == 4


def test_time_and_unique_columns_do_not_distinguish_repeats():
    votes = [(item, rater) for item in range(3) for rater in "ab"] * 2
    rows = [
        (item, rater, "x", row // 6, row * 1.5, f"text {item}")
        for row, (item, rater) in enumerate(votes)
    ]
    result = consensio.aggregate(build_frame(rows, "date", "seconds", "text"))
    assert get_diagnostic_counts(result)["repeats-collapsed"] == 6


@pytest.mark.parametrize("name", ["run", "Trial", "repeat_id"])
def test_counter_column_does_not_distinguish_repeats(write, name):
    rows = "".join(f"1,{rater},{'xxy'[run]},{run}\n" for rater in "ab" for run in range(3))
    items = consensio.aggregate(write(f"item,rater,label,{name}\n{rows}")).items
    assert items.select("label", "n_labels").rows() == [("x", 2)]
