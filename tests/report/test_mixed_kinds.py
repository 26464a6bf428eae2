"""A report has one chapter for each kind of question."""

import re

import numpy as np
import polars as pl

import consensio


def test_rubric_has_one_chapter_for_each_kind(tmp_path):
    rng = np.random.default_rng(0)
    item, rater = np.indices((60, 4)).reshape(2, -1)
    level = rng.random(60)[item] + rng.normal(0, 0.15, 240)
    labels = pl.DataFrame(
        {"item": item, "rater": rater, "safe": np.where(level > 0.5, "pass", "fail")}
    )
    labels = labels.with_columns(
        helpful=pl.Series((1 + 4 * level).round().clip(1, 5), dtype=pl.Int64),
        recall=pl.when(pl.col("rater") > 0).then(pl.Series(level)),
    )
    result = consensio.aggregate(
        labels, question="safe,helpful,recall", kind={"helpful": "ordinal"}
    )
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert {"raters-nominal", "raters-ordinal", "raters-continuous"} <= set(ids)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(ids)
    assert page.count(" of 60 answers ") == result._repr_html_().count(" of 60 answers ") == 3
