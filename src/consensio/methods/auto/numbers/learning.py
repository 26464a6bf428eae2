"""Variational updates of the raters' parameters, under priors that are learned from the raters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.auto.numbers.raters import MAX_NOISE, RaterParameters, UnitPosterior
from consensio.methods.continuous.common.products import compute_label_dots, sum_by_rater
from consensio.methods.continuous.common.scaling import MIN_VARIANCE
from consensio.numerics.segments import sum_groups
from consensio.numerics.small_matrices import (
    compute_outer_products,
    invert_matrices,
    multiply_vectors,
)

OUTLIER_THRESHOLD = 3.0  # standard deviations. Normal noise hardly ever loses weight.
HEAVY_TAIL_THRESHOLD = 1.345  # Huber's limit, which comes close to a median
_TAIL_RANGE, _HEAVY_TAIL_RATE = (6, 100), 0.005  # standard deviations; share of the labels
_TARGET_PRIOR_COUNT = 20.0  # labels at the typical noise, since a target's scale is about right
_TYPICAL_BIAS_RANGE = 3.0  # prior deviations. A rater further off hardly moves the origin.
_MAX_BIAS, _MAX_LOG_SLOPE = 100.0, np.log(4)
_MAX_CELL_COUNT = 1 << 15  # Up to here, a bias for each rater on each target costs little.
# The hyperpriors: variances among the raters, and their strength in raters.
LOG_NOISE_VARIANCE, BIAS_VARIANCE, LOG_SLOPE_VARIANCE, HYPERPRIOR_COUNT = 0.03, 0.01, 1e-4, 2.0
_NEGLIGIBLE_LOG_SLOPE, _MAX_SLOPE_NOISE = 0.003, 2.0  # the latter relative to the typical noise
_TOLERANCE = 0.01  # for the mean relative change of a label's noise and bias
_MIN_NOISE_PRIOR_COUNT = 2.0  # labels


class Priors(NamedTuple):
    """The variances among raters that only the fit needs."""

    log_noise_variance: float = 1.0
    log_slope_variance: float = 0.1


class State(NamedTuple):
    raters: RaterParameters
    priors: Priors


class _Sums(NamedTuple):
    """Each has shape (raters,), unless noted."""

    weight: Floats  # (raters, targets)
    residual: Floats  # (raters, targets)
    squares: Floats
    degrees_of_freedom: Floats
    noise_information: Floats  # the degrees of freedom, less what the other raters' noise hides
    slope_gradient: Floats
    slope_information: Floats
    target_squares: Floats  # (targets,)
    target_degrees_of_freedom: Floats  # (targets,)
    factor_squares: Floats  # (raters, rank, rank)
    factor_errors: Floats  # (raters, rank)


def initialize_state(labels: Labels, group: Integers, is_uninformative: Mask) -> State:
    rater_count, target_count = labels.n_raters, labels.n_targets
    has_target_biases = rater_count * target_count <= max(_MAX_CELL_COUNT, labels.n_labels // 20)
    width = target_count if has_target_biases else 1
    raters = RaterParameters(
        bias=np.zeros(rater_count),
        target_bias=np.zeros((rater_count, width)),
        bias_posterior_variance=np.zeros(rater_count),
        slope=np.ones(rater_count),
        noise=np.ones(rater_count),
        target_noise=np.ones(target_count),
        loadings=np.zeros((rater_count, 0)),
        loading_covariance=np.zeros((rater_count, 0, 0)),
        group=group,
        is_uninformative=is_uninformative,
        outlier_threshold=OUTLIER_THRESHOLD,
        typical_noise=1.0,
        bias_variance=0.1,
        target_bias_variance=0.1 * (width > 1),
    )
    return State(raters, Priors())


def fit_raters(
    standard: Labels,
    levels: Partitioned[Floats],
    loop: Loop,
    stage: str,
    start: State,
    iteration_count: int,
    *,
    noise_only: bool = False,
) -> State:
    """Iterate from `start`. `levels` holds the (units,) anchors about which the slopes apply."""
    robust_weights = standard.map_blocks(_initialize_robust_weights, levels, start.raters)

    def step(state: State) -> tuple[State, float]:
        should_fit_slopes = (
            not (noise_only or state.raters.rank) and state.priors.log_slope_variance > 0
        )
        sums = standard.update_blocks(
            _sum_statistics, robust_weights, levels, state.raters, should_fit_slopes
        )
        previous = state.raters
        if not noise_only:
            state = _update_slopes(state._replace(raters=_update_biases(state.raters, sums)), sums)
        raters, priors = _update_noise(state, sums)
        change = np.abs(np.log(raters.noise / previous.noise))
        change += np.abs(raters.bias - previous.bias) / np.sqrt(raters.noise)
        raters = _update_loadings(raters, sums, standard.rater_sizes)
        return State(raters, priors), float(np.average(change, weights=standard.rater_sizes))

    return loop.run_schedule(stage, step, start, iteration_count, _TOLERANCE)


def has_heavy_tails(standard: Labels, levels: Partitioned[Floats], raters: RaterParameters) -> bool:
    """Outlier raters and labels beyond the tail do not count: any threshold removes them."""
    is_outlier_rater = (raters.noise >= MAX_NOISE) & (standard.rater_sizes >= _TARGET_PRIOR_COUNT)

    def count_tail_labels(block: Block, level: Floats) -> int:
        posterior = UnitPosterior.from_anchors(block, level, raters)
        deviations = np.abs(posterior.residual) / np.sqrt(posterior.noise)
        deviations *= ~is_outlier_rater[block.rater]
        return int(((deviations > _TAIL_RANGE[0]) & (deviations < _TAIL_RANGE[1])).sum())

    return standard.sum_blocks(count_tail_labels, levels) > _HEAVY_TAIL_RATE * standard.n_labels + 3


def _initialize_robust_weights(block: Block, level: Floats, raters: RaterParameters) -> Floats:
    return UnitPosterior.from_anchors(block, level, raters).compute_robust_weights()


def _sum_statistics(
    block: Block,
    robust_weight: Floats,
    level: Floats,
    raters: RaterParameters,
    should_fit_slopes: bool,
) -> tuple[Floats, _Sums]:
    posterior = UnitPosterior(block, level, raters).solve_units(robust_weight)
    robust_weight, residual = posterior.compute_robust_weights(), posterior.residual
    weight, residual_dof = robust_weight / posterior.noise, posterior.degrees_of_freedom
    if raters.is_uninformative.any():
        weight, residual_dof = (
            values * ~raters.is_uninformative[block.rater] for values in (weight, residual_dof)
        )
    weighted_residual, shape = weight * residual, raters.target_bias.shape
    squares = weighted_residual * residual
    if shape[1] > 1:
        cells, count = raters.compute_cells(block), raters.target_bias.size
        weight_sums, residual_sums = (
            sum_groups(cells, weight, count),
            sum_groups(cells, weighted_residual, count),
        )
    else:
        weight_sums, residual_sums = (
            block.sum_by_rater(weight),
            block.sum_by_rater(weighted_residual),
        )
    slope_gradient = slope_information = np.zeros(block.n_raters)
    if should_fit_slopes and level.any():
        # The truth without the label is an instrument: the label's own noise is not in it.
        levels = block.repeat_per_label(level)
        instrument = (levels + posterior.compute_held_out_truths()) * (levels != 0)
        slope_gradient = block.sum_by_rater(weighted_residual * instrument)
        slope_information = block.sum_by_rater(weight * residual_dof * instrument**2)
    factor_squares, factor_errors = raters.loading_covariance, raters.loadings  # empty at rank 0
    if raters.rank:
        mean, covariance = posterior.mean, posterior.covariance
        second_moments = covariance[:, 1:, 1:] + compute_outer_products(mean[:, 1:])
        errors = posterior.value - block.repeat_per_label(mean[:, 0])
        factor_squares = sum_by_rater(block, weight, second_moments)
        factor_errors = sum_by_rater(block, weight * errors, mean[:, 1:])
        factor_errors -= sum_by_rater(block, weight, covariance[:, 0, 1:])
        squares = squares + weight * compute_label_dots(
            block, second_moments, raters.loading_covariance
        )
    return robust_weight, _Sums(
        weight_sums.reshape(shape),
        residual_sums.reshape(shape),
        block.sum_by_rater(squares),
        block.sum_by_rater(residual_dof),
        block.sum_by_rater(residual_dof * residual_dof),
        slope_gradient,
        slope_information,
        _sum_targets(block, squares),
        _sum_targets(block, residual_dof),
        factor_squares,
        factor_errors,
    )


def _sum_targets(block: Block, per_label: Floats) -> Floats:
    if block.n_targets == 1:
        return np.array([per_label.sum()])
    return block.sum_by_target(block.sum_by_unit(per_label))


def _update_biases(raters: RaterParameters, sums: _Sums) -> RaterParameters:
    """Update a rater's overall bias first, with the parts for each target integrated out."""
    slope = raters.slope[:, None]  # Biases are on the rater's own scale, and residuals are not.
    weight = sums.weight / slope**2
    errors = sums.residual / slope + weight * (raters.bias[:, None] + raters.target_bias)
    prior_scale = _compute_prior_scale(
        raters.bias, raters.bias_variance, _compute_bias_prior_scale(raters, errors, weight)
    )
    # A bias on a single target is a form of noise, and proportionally larger in a noisy rater.
    relative_noise = np.clip(raters.noise / raters.typical_noise, 0.01, 100)[:, None]
    variance = raters.target_bias_variance
    target_scale = _compute_prior_scale(raters.target_bias, variance, relative_noise)
    shrinkage = 1 / (1 + weight * target_scale * variance)
    bias, posterior_variance, bias_variance = _shrink_effects(
        (shrinkage * errors).sum(axis=1),
        (shrinkage * weight).sum(axis=1),
        prior_scale,
        raters.bias_variance,
        BIAS_VARIANCE * raters.typical_noise,
    )
    # A huge constant must not pass for a bias, or its rater would seem to have a small slope.
    bias = np.clip(bias, -_MAX_BIAS, _MAX_BIAS)
    raters = replace(
        raters, bias=bias, bias_posterior_variance=posterior_variance, bias_variance=bias_variance
    )
    if raters.target_bias.shape[1] == 1:
        return raters
    target_bias, _, variance = _shrink_effects(
        errors - weight * bias[:, None], weight, target_scale, variance, 0
    )
    target_bias = np.clip(target_bias, -_MAX_BIAS, _MAX_BIAS)
    return replace(raters, target_bias=target_bias, target_bias_variance=variance)


def _update_slopes(state: State, sums: _Sums) -> State:
    """Raters who share units move together, so the step is half of Newton's."""
    if not sums.slope_information.any():
        return state
    # A very noisy rater has little weight anyway, but a slope near 0 would rescale all the others.
    weight = np.minimum(_MAX_SLOPE_NOISE * state.raters.typical_noise / state.raters.noise, 1) ** 4
    log_slope, information = np.log(state.raters.slope), weight * sums.slope_information
    effect, _, variance = _shrink_effects(
        weight * sums.slope_gradient + information * log_slope,
        information,
        _compute_prior_scale(log_slope, float(np.median(log_slope**2)) + 1e-3, 1) ** 2,
        state.priors.log_slope_variance,
        LOG_SLOPE_VARIANCE,
    )
    effect = np.clip(
        log_slope + 0.5 * np.clip(effect - log_slope, -1, 1), -_MAX_LOG_SLOPE, _MAX_LOG_SLOPE
    )
    if np.abs(effect).max() < _NEGLIGIBLE_LOG_SLOPE:
        effect, variance = np.zeros(len(effect)), 0.0
    raters = replace(state.raters, slope=np.exp(effect))
    return State(raters, state.priors._replace(log_slope_variance=variance))


def _compute_bias_prior_scale(
    raters: RaterParameters, errors: Floats, weight_sums: Floats
) -> Floats:
    """Return a prior scale for an evident bias, before it can shift a small panel's origin."""
    weight = weight_sums.sum(axis=1) + 1e-100
    lower_bound = np.abs(errors.sum(axis=1)) / weight - _TYPICAL_BIAS_RANGE / np.sqrt(weight)
    plausible = max(raters.typical_noise, _TYPICAL_BIAS_RANGE**2 * float(np.median(raters.bias**2)))
    return _compute_prior_scale(np.clip(lower_bound, 0, _MAX_BIAS**2), plausible, 1) ** 2


def _compute_prior_scale(effect: Floats, variance: float, minimum: Floats | float) -> Floats:
    """Return the multiple of the prior `variance` that an effect of this size is allowed."""
    return np.asarray(np.maximum(effect**2 / (_TYPICAL_BIAS_RANGE**2 * variance + 1e-12), minimum))


def _shrink_effects(
    errors: Floats, weight: Floats, prior_scale: Floats, variance: float, hyperprior_variance: float
) -> tuple[Floats, Floats, float]:
    """Return the effects' posterior means and variances, and MacKay's update of `variance`."""
    posterior_variance = prior_scale * variance / (1 + weight * prior_scale * variance)
    effect, determined = errors * posterior_variance, weight * posterior_variance
    # Labels cannot tell a shift of all effects from a shift of all truths, but the prior can.
    total = np.maximum((determined / prior_scale).sum(axis=0), 1e-9)
    effect -= determined * (effect / prior_scale).sum(axis=0) / total
    squares = (effect**2 / prior_scale).sum() + HYPERPRIOR_COUNT * hyperprior_variance
    return effect, posterior_variance, float(squares / (determined.sum() + HYPERPRIOR_COUNT))


def _update_noise(state: State, sums: _Sums) -> State:
    """The less the raters' noise differs beyond chance, the stronger the prior."""
    raters, residual_dof = state.raters, sums.degrees_of_freedom
    prior_count = max(2 / state.priors.log_noise_variance, _MIN_NOISE_PRIOR_COUNT)
    squares = sums.squares * (raters.noise + raters.bias_posterior_variance)
    noise = (squares + prior_count * raters.typical_noise) / (residual_dof + prior_count)
    noise = np.clip(noise, MIN_VARIANCE, MAX_NOISE)
    # A harmonic mean, as the prior implies, in which the noisiest raters hardly count.
    data_fraction = residual_dof / (residual_dof + prior_count)
    typical = float((data_fraction.sum() + 0.1) / ((data_fraction / noise).sum() + 0.1))
    determined = np.sum(sums.noise_information / (sums.noise_information + prior_count))
    deviations = np.minimum(np.log(noise / typical) ** 2, 9).sum()
    variance = (deviations + HYPERPRIOR_COUNT * LOG_NOISE_VARIANCE) / (
        determined + HYPERPRIOR_COUNT
    )
    overall = (sums.target_squares.sum() + 1) / (sums.target_degrees_of_freedom.sum() + 1)
    by_target = (sums.target_squares / overall * raters.target_noise + _TARGET_PRIOR_COUNT) / (
        sums.target_degrees_of_freedom + _TARGET_PRIOR_COUNT
    )
    by_target /= np.exp(np.log(by_target).mean())
    raters = replace(raters, noise=noise, typical_noise=typical, target_noise=by_target)
    return State(raters, state.priors._replace(log_noise_variance=float(variance)))


def _update_loadings(raters: RaterParameters, sums: _Sums, sizes: Integers) -> RaterParameters:
    """Each factor has its own prior variance, so one that explains nothing shrinks to 0."""
    if not raters.rank:
        return raters
    variance = (raters.loadings**2 + np.einsum("ndd->nd", raters.loading_covariance)).mean(axis=0)
    covariance = invert_matrices(sums.factor_squares + np.diag(1 / (variance + MIN_VARIANCE)))[0]
    loadings = multiply_vectors(covariance, sums.factor_errors)
    # A loading that all labels share is part of the truth. Near-copies are already discounted.
    is_free = (raters.group == 0) & ~raters.is_uninformative
    loadings -= np.average(loadings, axis=0, weights=sizes * is_free)
    return replace(
        raters,
        loadings=loadings * is_free[:, None],
        loading_covariance=covariance * is_free[:, None, None],
    )
