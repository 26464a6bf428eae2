"""A dataset with several kinds must give the same results as a separate run for each kind."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio.analysis.acquisition import plan_labels
from consensio.analysis.agreement.table import build_agreement_table
from consensio.analysis.raters.table import build_rater_table
from consensio.data.dataset import FittedDataset
from consensio.engine.loop import Loop
from consensio.evaluation.metrics import compute_scores
from consensio.evaluation.truth import Truth
from consensio.tables.details import Details
from consensio.tables.items import build_item_table, build_probability_table
from consensio.tables.kinds import split_fitted
from consensio.tables.summary import build_summary
from tests.factories import simulate_continuous_crowd, simulate_discrete_crowd

CROWDS = {
    "a": ("nominal", "majority", simulate_discrete_crowd(60, n_classes=2)),
    "b": ("continuous", "mean", simulate_continuous_crowd(60)),
    "c": ("ordinal", "majority", simulate_discrete_crowd(60, n_classes=5, seed=1)),
    "d": ("continuous", "mean", simulate_continuous_crowd(60, seed=2)),
}
TARGETS = {"nominal": ["a"], "continuous": ["b", "d"], "ordinal": ["c"]}


def build_labels(targets):
    return pl.concat(CROWDS[name][2][0].with_columns(target=pl.lit(name)) for name in targets)


def aggregate_targets(targets):
    return consensio.aggregate(build_labels(targets), *CROWDS[targets[0]][:2], target="target")


@pytest.fixture(scope="module")
def mixed():
    """One target group for each of `CROWDS`, which all have the same items and raters."""
    parts = [aggregate_targets([name]).fitted for name in CROWDS]
    groups = [
        replace(part.dataset.groups[0], targets=np.array([code], np.uint32))
        for code, part in enumerate(parts)
    ]
    codebook = replace(parts[0].dataset.codebook, targets=pl.Series(list(CROWDS)))
    dataset = replace(parts[0].dataset, codebook=codebook, groups=groups)
    return FittedDataset(dataset, [part.fits[0] for part in parts])


def assert_contains_table(actual, expected):
    assert_frame_equal(actual.select(expected.columns), expected, check_dtypes=False)


@pytest.mark.parametrize("kind", TARGETS)
def test_tables_match_separate_runs(mixed, kind):
    result, is_selected = aggregate_targets(TARGETS[kind]), pl.col("target").is_in(TARGETS[kind])
    assert_contains_table(build_item_table(mixed).filter(is_selected), result.items)
    assert_contains_table(build_rater_table(mixed).filter(kind=kind), result.raters)
    agreement = consensio.agreement(build_labels(TARGETS[kind]), kind, target="target")
    assert_contains_table(build_agreement_table(mixed.dataset).filter(kind=kind), agreement)
    probabilities = build_probability_table(mixed).filter(is_selected)
    counts = Details(mixed, lambda table: table)["confusion_counts"].filter(is_selected)
    if kind == "continuous":
        assert probabilities.is_empty()
        assert counts.is_empty()
    else:
        assert_contains_table(probabilities, result.probabilities)
        assert_contains_table(counts, result.details["confusion_counts"])


def test_summary_counts_uncertain_units_by_kind(mixed):
    items, method = build_item_table(mixed), aggregate_targets(["a"]).method
    summary = build_summary(mixed.dataset, method, mixed.fits, Loop(), lambda apply: [apply(items)])
    for kind, targets in TARGETS.items():
        expected = aggregate_targets(targets).summary.splitlines()[-1]
        assert expected.replace("answers", f"{kind} answers") in summary


def test_plan_allocates_budget_across_kinds(mixed):
    plan = plan_labels(mixed, build_rater_table(mixed), 400)
    assert plan["n_more"].sum() == 400
    assert set(plan["target"]) == set(CROWDS)
    is_continuous = plan["target"].is_in(TARGETS["continuous"])
    assert plan["std"].is_not_null().equals(is_continuous)
    assert plan["reason"].str.contains("interval").equals(is_continuous)
    assert all(len(set(names)) == len(names) for names in plan["raters"].str.split(", "))


def test_scores_match_separate_runs(mixed):
    for label_type, subset in split_fitted(mixed):
        targets = TARGETS[label_type.kind]
        truth = pl.concat(
            pl.DataFrame({"item": range(60), "target": name, "label": CROWDS[name][2][1]})
            for name in targets
        )
        kind, method, _ = CROWDS[targets[0]]
        expected = consensio.evaluate(build_labels(targets), truth, method, kind=kind)
        scores = compute_scores(subset, Truth(truth.rename({"label": "truth"}))).overall
        assert scores == pytest.approx(expected.select(*scores).row(0, named=True))
