"""Blend the model's estimate with the plain (unweighted, bias-corrected) mean.

On skewed labels, precision weights pull toward the mode and favour raters who stay near it. The
labels show this: a held-out label is then predicted better by the plain mean of the others.
"""

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.methods.auto.numbers.raters import REWEIGHTING_COUNT, RaterParameters, UnitPosterior
from consensio.methods.continuous.common.robust import compute_weighted_median

# Times the median label's variance, so that a long tail counts and a gross outlier does not.
VARIANCE_FACTOR = 20.0
_PRIOR_WEIGHT, _PRIOR_COUNT = 0.5, 5.0  # The count is in labels of the median variance.


def compute_plain_variance(standard: Labels, raters: RaterParameters) -> float:
    """Return the variance against which the plain mean detects outliers, for all raters."""
    return VARIANCE_FACTOR * compute_weighted_median(
        raters.compute_error_variances(), standard.rater_sizes
    )


def compute_plain_shift(posterior: UnitPosterior, variance: float) -> Floats:
    """Return each unit's plain mean, less the model's answer."""
    errors, robust_weight = _compute_errors(posterior, variance)
    weight = robust_weight * posterior.share
    return posterior.block.sum_by_unit(weight * errors) / posterior.block.sum_by_unit(weight)


def fit_plain_weight(
    standard: Labels, levels: Partitioned[Floats], raters: RaterParameters, variance: float
) -> float:
    products, squares = standard.sum_blocks(_sum_held_out, levels, raters, variance)
    prior = _PRIOR_COUNT * variance / VARIANCE_FACTOR
    return float(np.clip((products + prior * _PRIOR_WEIGHT) / (squares + prior), 0, 1))


def _compute_errors(posterior: UnitPosterior, variance: float) -> tuple[Floats, Floats]:
    block, raters = posterior.block, posterior.raters
    errors = posterior.value - block.repeat_per_label(posterior.mean[:, 0])
    variances = block.repeat_per_label(variance * raters.target_noise[block.target])
    return errors, raters.compute_robust_weights(errors, variances) ** 2


def _sum_held_out(
    block: Block, level: Floats, raters: RaterParameters, variance: float
) -> tuple[float, float]:
    """Return the least-squares sums for the weight, leaving out each label and its near-copies."""
    posterior = UnitPosterior.from_anchors(block, level, raters, REWEIGHTING_COUNT)
    errors, robust_weight = _compute_errors(posterior, variance)
    weight = robust_weight * posterior.share
    other_weight = block.repeat_per_label(block.sum_by_unit(weight)) - robust_weight
    plain = block.repeat_per_label(block.sum_by_unit(weight * errors)) - robust_weight * errors
    model = posterior.compute_held_out_truths() - block.repeat_per_label(posterior.mean[:, 0])
    step = plain / np.maximum(other_weight, 1) - model
    # With one other label, the two answers are the same.
    weight = weight * (other_weight > 1.5) * raters.compute_robust_weights(step, variance) ** 2
    return float((weight * step * (errors - model)).sum()), float((weight * step**2).sum())
