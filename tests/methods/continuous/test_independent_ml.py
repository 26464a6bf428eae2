import numpy as np
import pytest

import consensio
from consensio.methods.continuous.independent_ml import IndependentML
from tests.factories import get_objectives, simulate_continuous_crowd


@pytest.fixture(scope="module")
def crowd():
    """The simulation of Cai et al., with independent errors."""
    return consensio.simulate("continuous", items=1000, raters=500, per_item=10, alpha=1, seed=0)


def compute_mse(crowd, method):
    estimates = consensio.aggregate(crowd.labels, "continuous", method).items["label"]
    return ((estimates - crowd.truth["label"]) ** 2).mean()


def test_matches_naive_implementation(small_blocks):
    labels, _ = simulate_continuous_crowd()
    item, rater, x = (column.to_numpy() for column in labels)
    noise = np.ones(12)
    for _ in range(4):
        y = np.bincount(item, x / noise[rater]) / np.bincount(item, 1 / noise[rater])
        noise = np.bincount(rater, (x - y[item]) ** 2) / np.bincount(rater)
    items = consensio.aggregate(labels, method=IndependentML(max_iter=3, tol=0)).items
    np.testing.assert_allclose(items["label"], y)


def test_mse_is_between_vb_and_mean_on_independent_noise(crowd):
    vb, ml, mean = (compute_mse(crowd, m) for m in ("independent-vb", IndependentML(), "mean"))
    assert vb < ml < mean


def test_overfits_while_likelihood_increases(crowd):
    early, late = (IndependentML(max_iter=count, tol=0) for count in (3, 100))
    assert compute_mse(crowd, early) < compute_mse(crowd, late)
    assert (np.diff(get_objectives(consensio.aggregate(crowd.labels, method=late))) > -1e-12).all()
