"""Agreement of each pair of raters."""

import io
import sys
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio.analysis.agreement import pairs
from tests.analysis.test_agreement import KINDS, ORDER, simulate_matrix, to_long_table
from tests.factories import EXAMPLE

COLUMNS = ["statistic", "value", "lower", "upper", "note"]


@pytest.mark.parametrize("has_repeats", [False, True])
@pytest.mark.parametrize(("kind", "statistic_count"), [*zip(KINDS, (3, 5, 4), strict=True)])
def test_pair_rows_equal_run_on_shared_items(kind, statistic_count, has_repeats, monkeypatch):
    monkeypatch.setattr(pairs, "_BATCH_COMPARISON_COUNT", 50)
    labels = np.abs(simulate_matrix(kind, (2, 40, 3), missing_rate=0.3))
    data = to_long_table(labels)
    if has_repeats:
        data = pl.concat([data, data[::3].with_columns(pl.col("label").reverse())])
    table = consensio.agreement(data, kind, pairs=True)
    assert table.columns == ["rater_a", "rater_b", "target", "n_items", *COLUMNS]
    assert len(table) == 6 * statistic_count
    for first, second in combinations(range(3), 2):
        shared = data.filter(pl.col("rater").is_in([first, second])).filter(
            pl.col("rater").n_unique().over("item", "target") == 2
        )
        actual = table.filter(rater_a=first, rater_b=second)
        expected = consensio.agreement(shared, kind).join(
            actual, on=["target", "statistic"], how="semi", maintain_order="left"
        )
        assert_frame_equal(actual.select("target", *COLUMNS), expected)
        counts = np.isfinite(labels[..., first] + labels[..., second]).sum(axis=1)
        assert actual["n_items"].to_list() == counts.repeat(statistic_count).tolist()


def test_pairs_omit_anonymous_and_disjoint_raters():
    data = pl.DataFrame(
        {"item": [1, 1, 1, 2, 2, 3], "rater": ["b", "a", None, "c", "b", "d"], "label": [*"xyxxxy"]}
    )
    table = consensio.agreement(data, pairs=True).filter(statistic="raw_agreement")
    assert table.select("rater_a", "rater_b", "n_items", "value").rows() == [
        ("a", "b", 1, 0),
        ("b", "c", 1, 1),
    ]
    with pytest.raises(consensio.InputError, match="two named raters"):
        consensio.agreement(data.filter(rater="b"), pairs=True)


@pytest.mark.parametrize("has_shared_numbers", [True, False])
def test_pairs_support_mixed_kinds_and_pandas(has_shared_numbers):
    labels = np.stack([simulate_matrix(kind, (30, 2)) for kind in KINDS[1:]])
    if not has_shared_numbers:
        labels[1, :, 0] = np.nan
    data = to_long_table(labels).with_columns(pl.col("target").replace_strict([0, 1], ["a", "b"]))
    kinds = {"a": "ordinal", "b": "continuous"}
    table = consensio.agreement(data.to_pandas(), kinds, pairs=True)
    assert table["rater_a"].dtype == np.int64
    expected = dict(list(kinds.items())[: 1 + has_shared_numbers])
    assert dict(zip(table["target"], table["kind"], strict=True)) == expected


def test_pairs_reject_input_past_limits(monkeypatch):
    data = pl.DataFrame({"item": 0, "rater": np.arange(100_000), "label": np.arange(100_000) % 2})
    with pytest.raises(consensio.InputError, match=r"10,000,000 comparisons.*4,999,950,000"):
        consensio.agreement(data, "nominal", pairs=True)
    monkeypatch.setattr(pairs, "MAX_PAIR_COUNT", 5)
    with pytest.raises(consensio.InputError, match=r"5 combinations.*have 6\."):
        consensio.agreement(data[:4], "nominal", pairs=True)


def test_pairs_reject_counted_repeats_and_non_boolean():
    data = to_long_table(simulate_matrix("nominal", (10, 2)))
    with pytest.raises(consensio.InputError, match="repeats='count'"):
        consensio.agreement(pl.concat([data, data]), "nominal", pairs=True, repeats="count")
    with pytest.raises(consensio.InputError, match="True or False"):
        consensio.agreement(data, pairs="no")


def test_pairs_command_matches_library(cli, monkeypatch):
    arguments = "agreement", EXAMPLE, "--order", ORDER, "--pairs"
    expected = consensio.agreement(EXAMPLE, order=ORDER, pairs=True)
    assert_frame_equal(pl.read_csv(io.StringIO(cli(*arguments).out)), expected, check_dtypes=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "rater_a" in cli(*arguments).out
