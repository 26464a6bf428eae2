import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.accuracy import score_method
from consensio.engine.loop import Loop
from consensio.methods.discrete.dawid_skene import ConfusionModel, DawidSkene
from consensio.methods.discrete.spectral_dawid_skene import SpectralDawidSkene
from consensio.methods.discrete.spectral_moments import (
    Moments,
    estimate_confusion,
    estimate_group_means,
)
from tests.factories import encode_labels, get_probability_matrix, simulate_discrete_crowd

SHARES = np.array([0.5, 0.3, 0.2])


def draw_confusion(rng, n_raters):
    """Return (raters, label, truth) confusion matrices."""
    return 0.6 * np.eye(3) + 0.4 * rng.dirichlet(np.ones(3), (n_raters, 3)).transpose(0, 2, 1)


@pytest.mark.parametrize("group", range(3))
def test_exact_moments_give_exact_parameters(group):
    rng = np.random.default_rng(0)
    means = draw_confusion(rng, 3)
    pairs = np.einsum("k,aik,bjk->abij", SHARES, means, means)
    triples = np.einsum("k,ak,bk,ck->abc", SHARES, *means)
    shares, actual = estimate_group_means(Moments(pairs, triples), group, rng)
    np.testing.assert_allclose(shares, SHARES)
    np.testing.assert_allclose(actual, means[group])


def test_moments_alone_recover_the_confusion_matrices(small_blocks):
    rng = np.random.default_rng(0)
    confusion = draw_confusion(rng, 6)
    item, rater = np.divmod(np.arange(60_000), 6)
    truth = rng.choice(3, 10_000, p=SHARES)
    label = (confusion[rater, :, truth[item]].cumsum(1) < rng.random((60_000, 1))).sum(1)
    labels = encode_labels(pl.DataFrame({"item": item, "rater": rater, "label": label}), "nominal")
    actual, shares = estimate_confusion(labels, rng)
    np.testing.assert_allclose(actual, confusion, atol=0.05)
    np.testing.assert_allclose(shares, SHARES, atol=0.03)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"n_raters": 2, "per_item": 2}, "was singular"), ({"n_classes": 40}, "at most 32 classes")],
)
def test_fallback_to_vote_emits_diagnostic(options, reason):
    labels, _ = simulate_discrete_crowd(**options)
    result = consensio.aggregate(labels, "nominal", SpectralDawidSkene())
    (diagnostic,) = (d for d in result.diagnostics if d.code == "spectral-start-rejected")
    assert reason in str(diagnostic)
    baseline = consensio.aggregate(labels, "nominal", DawidSkene())
    np.testing.assert_array_equal(get_probability_matrix(result), get_probability_matrix(baseline))


@pytest.mark.parametrize(
    ("columns", "reason"),
    [([0, 1, 2], None), ([1, 2, 0], "permuted"), ([0, 0, 0], "lower objective")],
)
def test_worse_or_permuted_start_is_rejected(monkeypatch, columns, reason):
    def initialize_model(self, labels, loop):
        model = DawidSkene().initialize_model(labels, loop)
        return ConfusionModel(model.log_confusion[..., columns], model.log_prior[:, columns])

    monkeypatch.setattr(SpectralDawidSkene, "initialize_model", initialize_model)
    diagnostics = (
        SpectralDawidSkene()
        .fit(encode_labels(simulate_discrete_crowd()[0], "nominal"), Loop())
        .diagnostics
    )
    assert reason in str(diagnostics[0]) if reason else not diagnostics


@pytest.mark.parametrize(
    ("name", "max_error"), [("bird", 12.1), ("rte", 7.7), ("trec", 30.5), ("web", 18), ("age", 40)]
)
def test_error_matches_published_results(load_real_dataset, name, max_error):
    assert score_method(load_real_dataset(name), SpectralDawidSkene()) <= max_error
