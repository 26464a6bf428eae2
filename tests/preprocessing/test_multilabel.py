"""Expansion of multiple-choice answers."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio.core.options import Options
from consensio.io.inputs import read_labels
from consensio.preprocessing import tag_units
from consensio.preprocessing.filtering import filter_labels
from tests.preprocessing.helpers import (
    HEADER,
    build_frame,
    get_diagnostic_counts,
    get_error_options,
)


def test_multiple_choice_expands_to_binary_targets(write):
    lists = build_frame([(1, "a", ["x", "y"]), (1, "b", ["X"]), (1, "c", []), (2, "a", ["y"])])
    text = write(HEADER + "1,a,x|y\n1,b,X\n1,c,|\n2,a, y\n")
    expected = [(1, "X", "yes"), (1, "y", "no"), (2, "X", "no"), (2, "y", "yes")]
    for data, options in (lists, {}), (lists.to_pandas(), {}), (text, {"tags": "|"}):
        result = consensio.aggregate(data, method="majority", **options)
        assert result.table("items").select("item", "target", "label").rows() == expected
        assert len(result.items) == 4


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("1,c,NA\n", {"missing": "NA"}),
        ("1,c,NaN\n", {}),
        ("1,c,skip | NA\n", {"missing": "NA,Skip"}),
        ("1,c,no\n", {"missing": "no"}),
        ("1,c,z|NA\n", {"exclude_rater": "c"}),
    ],
)
def test_missing_and_excluded_answers_add_no_tags(rows, options, write):
    clean = HEADER + "1,a,x|y\n1,b,x\n2,a,y\n2,b,|\n"
    expected = consensio.aggregate(write(clean), tags="|").items
    result = consensio.aggregate(write(clean + rows), tags="|", **options)
    assert_frame_equal(result.items, expected)
    code = "raters-excluded" if "exclude_rater" in options else "missing-labels"
    assert get_diagnostic_counts(result)[code] == 1


def test_na_tag_requires_missing_option(write):
    path = write(HEADER + "1,a,x|y\n1,b,x|NA\n")
    assert "missing" in get_error_options(path, r"'NA' \(.*row 3\)", tags="|")
    for missing, tags in ("", ["NA", "x", "y"]), ("NA", ["x", "y"]):
        result = consensio.aggregate(path, tags="|", missing=missing)
        assert result.items.select("target", "n_labels").rows() == [(tag, 2) for tag in tags]
    numbers = write(HEADER + "1,a,1|2\n1,b,NA\n")
    assert consensio.aggregate(numbers, tags="|").items["n_labels"].to_list() == [1, 1]


def test_large_expansion_samples_unticked_units(monkeypatch):
    random = np.random.default_rng(0)
    rows = [(0, "absent", None), (300, "a", [])]
    for item, tag in enumerate(random.integers(300, size=300)):
        for rater in "abc":
            chosen = [tag] * (random.random() < 0.8) + [
                *random.integers(300, size=random.poisson(0.2))
            ]
            rows.append((item, rater, [f"t{index}" for index in chosen]))
    frame = build_frame(rows)
    dense = consensio.aggregate(frame, method="majority").items
    monkeypatch.setattr(tag_units, "MAX_DENSE_LABEL_COUNT", 1_000)
    result = consensio.aggregate(frame, method="majority")
    assert len(result.items) < len(dense) / 8
    assert result.items["item"].n_unique() == 301
    assert_frame_equal(result.items.filter(label="yes"), dense.filter(label="yes"))
    assert_frame_equal(consensio.aggregate(frame.reverse(), method="majority").items, result.items)
    counts = get_diagnostic_counts(result)
    assert counts["missing-labels"] == 1
    assert counts["unticked-tags-omitted"] > 0
    table = filter_labels(read_labels(frame, Options()), Options(), None, [], dense_tags=True)
    assert len(table) == dense["n_labels"].sum()
