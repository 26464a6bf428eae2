"""Pseudonyms also cover the raters who are not in the fit."""

import polars as pl
import pytest

import consensio


@pytest.mark.parametrize("option", ["exclude_rater", "humans"])
def test_kept_text_names_no_removed_rater(option, tmp_path):
    removed = [f"person{letter}" for letter in "abcdefghijklmnop"]
    rows = [(0, rater, "x") for rater in removed]
    rows += [(item, rater, label) for item in range(4) for rater, label in ("ax", "by")]
    labels = pl.DataFrame(rows, ["item", "rater", "label"], orient="row")
    labels = labels.with_columns(text=pl.lit(f"Reviewed by {removed[-1]} today"))
    result = consensio.aggregate(labels, keep="text", **{option: removed})
    result.report(tmp_path / "report.html", pseudonyms=True)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Reviewed by" in page
    assert removed[-1] not in page
