"""Linear-weighted kappa and ratio alpha."""

import numpy as np
import polars as pl
import pytest

import consensio
from tests.analysis.test_agreement import (
    RELIABILITY,
    compute_values,
    simulate_matrix,
    to_long_table,
)

RATIO_ALPHA, LINEAR_KAPPA = "krippendorff_alpha_ratio", "cohen_kappa_linear"


def sum_reference_distances(values):
    total = np.add.outer(values, values)
    return np.sum((np.subtract.outer(values, values) / np.where(total > 0, total, 1)) ** 2)


def compute_reference_ratio_alpha(labels):
    units = [unit for row in labels if len(unit := row[~np.isnan(row)]) > 1]
    values = np.concatenate(units)
    observed = sum(sum_reference_distances(unit) / (len(unit) - 1) for unit in units)
    return 1 - (len(values) - 1) * observed / sum_reference_distances(values)


def compute_reference_linear_kappa(first, second):
    return 1 - np.abs(first - second).mean() / np.abs(np.subtract.outer(first, second)).mean()


def test_ratio_alpha_matches_krippendorff_example():
    assert compute_values(RELIABILITY, "continuous")[RATIO_ALPHA] == pytest.approx(0.797, abs=5e-4)


@pytest.mark.parametrize("shape", [(300, 4), (4, 300)])
@pytest.mark.parametrize(
    ("transform", "tolerance"),
    [
        (lambda scores: np.round(np.abs(scores) * 10), 1e-12),
        (np.exp, 1e-6),
        (lambda scores: np.maximum(scores, 0), 1e-6),
        (lambda scores: np.exp(scores * 30), 1e-6),
        (lambda scores: 1e12 + scores, 1e-6),
        (lambda scores: np.where(scores == np.nanmax(scores), 1e9, 1000 + scores), 1e-4),
    ],
    ids=["few values", "lognormal", "zeros", "wide range", "narrow range", "outlier"],
)
def test_ratio_alpha_matches_reference(shape, transform, tolerance):
    labels = transform(simulate_matrix("continuous", shape, missing_rate=0.2))
    assert compute_values(labels, "continuous")[RATIO_ALPHA] == pytest.approx(
        compute_reference_ratio_alpha(labels), abs=tolerance
    )


def test_ratio_alpha_excludes_targets_with_negative_labels():
    labels = simulate_matrix("continuous", (3, 60, 3))
    labels[1:] = np.exp(labels[1:])
    table = consensio.agreement(to_long_table(labels), "continuous").filter(statistic=RATIO_ALPHA)
    expected = [compute_reference_ratio_alpha(target_labels) for target_labels in labels[1:]]
    assert table["target"].to_list() == [None, 1, 2]
    assert table["value"].to_list() == pytest.approx([np.mean(expected), *expected])
    assert RATIO_ALPHA not in compute_values(labels[0], "continuous")


def test_ratio_alpha_interval_reaches_nominal_coverage():
    population = np.exp(simulate_matrix("continuous", (100_000, 3), seed=1))
    truth = compute_values(population, "continuous")[RATIO_ALPHA]
    samples = to_long_table(np.exp(simulate_matrix("continuous", (1000, 100, 3))))
    table = consensio.agreement(samples, "continuous").filter(statistic=RATIO_ALPHA)[1:]
    assert 0.92 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.98


@pytest.mark.parametrize("order", [[0, 1, 2, 4, 5, 9, 10], [10, 9, 5, 4, 2, 1, 0]])
def test_linear_kappa_matches_definition(order):
    labels = simulate_matrix("ordinal", (50, 2)) ** 2 + [0, 1]
    assert compute_values(labels, order=order)[LINEAR_KAPPA] == pytest.approx(
        compute_reference_linear_kappa(*labels.T)
    )


def test_linear_kappa_uses_mean_score_of_repeats():
    labels = np.stack([simulate_matrix("ordinal", (50, 2), seed) for seed in range(2)])
    actual = compute_values(pl.concat(map(to_long_table, labels)), "ordinal")[LINEAR_KAPPA]
    assert actual == pytest.approx(compute_reference_linear_kappa(*labels.mean(axis=0).T))
