"""Assess raters of continuous labels. Errors are in units of each target's typical error."""

from typing import NamedTuple

import numpy as np

from consensio.analysis.raters.assessment import (
    PRIOR_COUNT,
    RaterAssessment,
    count_rater_labels,
    divide_or_zero,
    sum_over_groups,
)
from consensio.analysis.raters.leave_one_out import LeaveOneOut
from consensio.analysis.raters.trend import Trend, sum_moments
from consensio.core.arrays import Floats, Integers
from consensio.data.dataset import FittedDataset
from consensio.engine.block import Block
from consensio.engine.posterior import NORMAL_HALF_WIDTH, ContinuousPosterior
from consensio.methods.continuous.common import robust
from consensio.methods.continuous.common.scaling import Scaling

# The initial estimates use the consensus, which includes the rater's own labels.
_ITERATION_COUNT = 2
# Other raters' errors are clipped here, so that one outlier does not penalize the rest of its unit.
_OUTLIER_THRESHOLD = 4.0
# Subtracting the other raters' noise can leave 0, so an iteration keeps this share of a variance.
_MIN_VARIANCE_RATIO = 0.25


class _Noise(NamedTuple):
    bias: Floats
    variance: Floats


def evaluate_continuous(fitted: FittedDataset, copy_group: Integers) -> RaterAssessment:
    """Estimate each rater's bias and variance over all groups, given the (raters,) `copy_group`."""
    dataset, groups = fitted.dataset, fitted.dataset.groups
    scalings = [robust.fit_robust_scaling(group.labels) for group in groups]
    inputs = list(zip(groups, fitted.fits, scalings, strict=True))
    parts = [
        group.labels.sum_blocks(_sum_errors, fit.posteriors, scaling)
        for group, fit, scaling in inputs
    ]
    errors, squares, n_gold, gold_squares = sum_over_groups(dataset, parts)
    counts = count_rater_labels(dataset)
    scatter = np.maximum(squares - divide_or_zero(errors**2, counts), 0)
    noise = _Noise(errors / (counts + PRIOR_COUNT), _shrink_variance(scatter, counts))
    for _ in range(_ITERATION_COUNT):
        parts = []
        for group, fit, scaling in inputs:
            group_noise = _Noise(noise.bias[group.raters], noise.variance[group.raters])
            arguments = fit.posteriors, scaling, group_noise, copy_group[group.raters]
            parts.append(group.labels.sum_blocks(_sum_residuals, *arguments))
        sums = sum_over_groups(dataset, parts)
        effective_count, residuals, excess = sums[:3]
        bias = residuals / (effective_count + PRIOR_COUNT)
        variance = _shrink_variance(np.maximum(excess - residuals * bias, 0), effective_count)
        noise = _Noise(bias, np.maximum(variance, _MIN_VARIANCE_RATIO * noise.variance))
    mean_square = noise.variance + noise.bias**2
    # A log mean square is nearly normal. The bias is estimated more precisely than the variance.
    log_variance = 2 * (1 - (noise.bias**2 / mean_square) ** 2) / (effective_count + PRIOR_COUNT)
    factor = np.exp(NORMAL_HALF_WIDTH * np.sqrt(log_variance))
    quality, lower, upper = (1 / (1 + mean_square * ratio) for ratio in (1, factor, 1 / factor))
    unit = scalings[0].scale[0] if sum(group.labels.n_targets for group in groups) == 1 else 1
    columns = {
        "bias": unit * divide_or_zero(residuals, effective_count),
        "spread": unit * np.sqrt(noise.variance),
    }
    if n_gold.any():
        gold_rmse = unit * np.sqrt(divide_or_zero(gold_squares, n_gold))
        columns |= {"n_gold": n_gold, "gold_rmse": gold_rmse}
    trend = Trend.from_moments(sums[3:])
    is_constant = trend.is_flat & (trend.variance == 0)
    is_adversarial = trend.is_flat & trend.is_negative
    is_random = trend.is_flat & ~(trend.is_positive | is_constant | is_adversarial)
    flags = {"random": is_random, "constant": is_constant, "adversarial": is_adversarial}
    flags |= trend.flag_bias(~(is_random | is_constant | is_adversarial))
    return RaterAssessment(quality, lower, upper, trend.size, columns, flags)


def _shrink_variance(squares: Floats, count: Floats) -> Floats:
    return (squares + PRIOR_COUNT) / (count + PRIOR_COUNT)


def _compute_errors(
    block: Block, posterior: ContinuousPosterior, scaling: Scaling
) -> tuple[Floats, Floats]:
    """Return each label's scaled difference from the consensus, and 1 where that is gold."""
    consensus, is_gold = posterior.mean.copy(), np.zeros(block.n_units)
    consensus[block.gold_units], is_gold[block.gold_units] = block.gold_values, 1
    scale = block.repeat_per_label(scaling.scale[block.target])
    errors = (block.value - block.repeat_per_label(consensus)) / scale
    return errors, block.repeat_per_label(is_gold)


def _sum_errors(block: Block, posterior: ContinuousPosterior, scaling: Scaling) -> Floats:
    """Return (4, raters) sums: errors, their expected squares, gold labels and their squares."""
    errors, is_gold = _compute_errors(block, posterior, scaling)
    variance = block.repeat_per_label((posterior.std / scaling.scale[block.target]) ** 2)
    squares = errors**2 + np.minimum(variance * (1 - is_gold), 1)
    terms = errors, squares, is_gold, is_gold * errors**2
    return np.array([block.sum_by_rater(term) for term in terms])


def _sum_residuals(
    block: Block,
    posterior: ContinuousPosterior,
    scaling: Scaling,
    noise: _Noise,
    copy_group: Integers,
) -> Floats:
    """Compare each label with the weighted mean of the other raters' debiased labels.

    Returns (9, raters) sums: weights, residuals, their excess squares, then `sum_moments`.
    """
    errors, is_gold = _compute_errors(block, posterior, scaling)
    others, variance = LeaveOneOut(block, copy_group), noise.variance[block.rater]
    debiased = np.clip(errors - noise.bias[block.rater], -_OUTLIER_THRESHOLD, _OUTLIER_THRESHOLD)

    def sum_others(label_weight: Floats) -> Floats:
        weight = label_weight / np.minimum(variance, _OUTLIER_THRESHOLD**2)
        return np.array([others.sum_other_raters(term) for term in (weight, weight * debiased)])

    precision, weighted_sum = others.evaluate_leave_group_out(sum_others)
    residual = errors - (1 - is_gold) * divide_or_zero(weighted_sum, precision)
    others_variance = (1 - is_gold) * divide_or_zero(np.ones(len(residual)), precision)
    is_checked = (precision > 0) | (is_gold > 0)
    # Fisher scoring: the weight falls with the other raters' share of the residual's variance.
    weight = is_checked * (variance / (variance + others_variance)) ** 2
    terms = weight, weight * residual, weight * (residual**2 - others_variance)
    values = scaling.standardize_block(block).value
    moments = sum_moments(block, values, values - residual, is_checked)
    return np.array([*(block.sum_by_rater(term) for term in terms), *moments])
