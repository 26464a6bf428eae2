import numpy as np
import polars as pl
import pytest
from scipy import stats

import consensio
from consensio.engine.loop import Loop
from consensio.methods.continuous.bias_scale import BiasScale
from tests.factories import (
    draw_assignments,
    encode_labels,
    get_objectives,
    simulate_continuous_crowd,
)

SIGN = np.array([1, 1, -1, 1, 1, 1, -1, 1])
SCALE = np.array([0.6, 1.4, 1, 0.8, 1.2, 1, 1.1, 0.9])
BIAS = np.array([0.3, -0.3, 0, 0.2, -0.2, 0, 0, 0])


def simulate_biased_crowd(n_items=600, seed=0):
    rng = np.random.default_rng(seed)
    item, rater = draw_assignments(rng, n_items, 8, 6)
    truth = rng.uniform(-3, 3, n_items)
    label = (SIGN * SCALE)[rater] * rng.normal(truth[item] + BIAS[rater], 0.4)
    return pl.DataFrame({"item": item, "rater": rater, "label": label}), truth


def fit_bias_scale(labels, gold=None, **settings):
    return consensio.aggregate(labels, "continuous", BiasScale(**settings), gold=gold)


def test_recovers_signs_scales_and_biases():
    labels, truth = simulate_biased_crowd()
    result = fit_bias_scale(labels, bias_prior=1)
    np.testing.assert_array_equal(result.raters["sign"], SIGN)
    np.testing.assert_allclose(result.raters["scale"], SCALE, atol=0.06)
    np.testing.assert_allclose(result.raters["offset"], BIAS, atol=0.15)
    assert np.std(result.items["label"].to_numpy() - truth) < 0.22


def test_fit_is_stationary_point_of_posterior():
    labels = encode_labels(simulate_biased_crowd(40)[0], "continuous")
    model = BiasScale(max_iter=400, tol=0).fit(labels, Loop()).model
    block = model.scaling.standardize_block(labels.blocks.parts[0])
    truth, j = block.repeat_per_label(model.estimate_truths(block)), block.rater

    def compute_log_posterior(point):
        scale, bias, precision = point.reshape(3, -1)
        mean = (model.sign * scale)[j] * (truth + bias[j])
        return (
            stats.norm.logpdf(block.value, mean, (scale / precision**0.5)[j]).sum()
            + stats.gamma.logpdf(precision / scale**2, 1.2, scale=1 / 0.9).sum()
            + stats.gamma.logpdf(scale, 41, scale=1 / 40).sum()
            + stats.norm.logpdf(bias, 0, 0.05).sum()
        )

    optimum = np.concatenate([model.scale, model.bias, model.precision])
    for step in 1e-5 * np.eye(len(optimum)):
        difference = compute_log_posterior(optimum + step) - compute_log_posterior(optimum - step)
        assert abs(difference) / 2e-5 < 0.01


@pytest.mark.parametrize("n_gold", [0, 10])
def test_objective_is_nondecreasing(n_gold):
    labels, truth = simulate_biased_crowd(80)
    gold = pl.DataFrame({"item": range(n_gold), "label": truth[:n_gold]}) if n_gold else None
    assert (
        np.diff(get_objectives(fit_bias_scale(labels, gold, max_iter=60, tol=0))) > -1e-12
    ).all()


def test_slope_and_coverage_hold_with_many_labels_per_rater():
    labels, truth = simulate_continuous_crowd(n_items=3000)
    items = fit_bias_scale(labels).items
    assert np.polyfit(truth, items["label"], 1)[0] == pytest.approx(1, abs=0.02)
    is_covered = (items["lower"].to_numpy() <= truth) & (truth <= items["upper"].to_numpy())
    assert 0.85 < is_covered.mean() < 0.95


def test_estimates_are_affine_equivariant_per_target():
    labels = simulate_biased_crowd(80)[0].with_columns(target=pl.lit("a"))
    other = labels.with_columns(pl.col("label") * 100 + 7, target=pl.lit("b"))
    items = fit_bias_scale(pl.concat([labels, other])).items
    a, b = (items.filter(pl.col("target") == name) for name in "ab")
    np.testing.assert_allclose(b["label"], a["label"] * 100 + 7)
    np.testing.assert_allclose(b["std"], a["std"] * 100)
