"""Outcome probabilities of new comparisons."""

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.method import take_rows
from consensio.methods.pairwise.fit import PairwiseModel
from consensio.methods.pairwise.raters import LEFT_RATES

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


def compute_difference_variance(model: PairwiseModel, left: Codes, right: Codes) -> Floats:
    """Return the posterior variance of the left score minus the right one."""
    covariance = model.covariance[left, right] if len(model.covariance) else 0
    return np.asarray(np.maximum(model.variance[left] + model.variance[right] - 2 * covariance, 0))


def predict_outcomes(
    model: PairwiseModel, left: Codes, right: Codes, rater: Integers, controls: Floats | None = None
) -> Floats:
    """Return the (3, comparisons) probabilities of a left win, a right win and a tie.

    A `rater` of -1 is a new rater from the population. Without `controls`, the sides have equal
    covariates.
    """
    effects, prior, counts = model.raters.effects, model.raters.prior, model.raters.counts
    defaults = (
        1,
        prior.discrimination_variance,
        0,
        prior.bias_variance,
        np.exp(prior.tie_mean) * counts[:, 1].any(),
        prior.type_shares[0],
    )
    discrimination, discrimination_variance, bias, bias_variance, tie_weight, attention = take_rows(
        np.column_stack(effects), rater, defaults
    ).T
    difference = model.scores[left] - model.scores[right]
    if controls is not None:
        difference += np.einsum("ij,j->i", controls, model.slopes)
    variance = (discrimination**2 + discrimination_variance) * compute_difference_variance(
        model, left, right
    )
    std = np.sqrt(variance + discrimination_variance * difference**2 + bias_variance)
    mean, attentive = (
        discrimination * difference + model.coefficients[-1] + bias,
        np.zeros((3, len(left))),
    )
    for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
        root = np.exp(np.clip(mean + node * std, -60, 60) / 2)
        attentive += (
            weight * np.array([root, 1 / root, tie_weight]) / (root + 1 / root + tie_weight)
        )
    overall_tie_rate = counts[:, 1].sum() / counts.sum()
    tie_rates = (counts[:, 1] + 2 * overall_tie_rate) / (counts.sum(axis=1) + 2)
    tie = take_rows(tie_rates, rater, overall_tie_rate)
    types = take_rows(model.raters.types, rater, prior.type_shares)[:, 1:]
    sides = np.einsum("nt,st->sn", types, np.array([LEFT_RATES, 1 - LEFT_RATES])) * (1 - tie)
    return np.asarray(attention * attentive + np.vstack([sides, (1 - attention) * tie]))
