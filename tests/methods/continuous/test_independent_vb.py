import numpy as np
import polars as pl
import pytest

import consensio
from consensio.methods import IndependentVB
from tests.factories import get_objectives, simulate_continuous_crowd


def test_matches_naive_implementation(small_blocks):
    labels, _ = simulate_continuous_crowd()
    item, rater, x = (column.to_numpy() for column in labels)
    center = x.mean()
    x = x - center
    averages = np.bincount(item, x) / 5
    noise = np.full(12, np.sum((x - averages[item]) ** 2) / (len(x) - 200))
    signal = np.mean(averages**2)
    for _ in range(11):
        variance = 1 / (1 / signal + np.bincount(item, 1 / noise[rater]))
        y = variance * np.bincount(item, x / noise[rater])
        signal = np.mean(variance + y**2)
        noise = np.bincount(rater, variance[item] + (x - y[item]) ** 2) / np.bincount(rater)
    items = consensio.aggregate(labels, method=IndependentVB(max_iter=10, tol=0)).items
    np.testing.assert_allclose(items["label"], y + center)
    np.testing.assert_allclose(items["std"], np.sqrt(variance))


@pytest.mark.parametrize("seed", range(4))
def test_bound_is_nondecreasing(seed):
    labels, truth = simulate_continuous_crowd(per_item=3, seed=seed)
    gold = pl.DataFrame({"item": range(10), "label": truth[:10]}) if seed % 2 else None
    result = consensio.aggregate(labels, method=IndependentVB(max_iter=60, tol=0), gold=gold)
    assert (np.diff(get_objectives(result)) > -1e-12).all()


def test_recovers_rater_noise():
    labels, _ = simulate_continuous_crowd(n_items=4000)
    raters = consensio.aggregate(labels, method="independent-vb").raters
    np.testing.assert_allclose(raters["spread"], np.geomspace(2, 0.3, 12), rtol=0.1)


@pytest.mark.parametrize("method", ["independent-vb", "auto"])
def test_estimates_are_affine_equivariant_per_target(method):
    first, second = (simulate_continuous_crowd(seed=seed)[0] for seed in range(2))

    def compute_estimates(factor, offset):
        other = second.with_columns(pl.col("label") * factor + offset, target=pl.lit("b"))
        labels = pl.concat([first.with_columns(target=pl.lit("a")), other])
        return consensio.aggregate(labels, method=method).items["label"].to_numpy().reshape(-1, 2)

    np.testing.assert_allclose(
        compute_estimates(1000, 7), compute_estimates(1, 0) * [1, 1000] + [0, 7]
    )
