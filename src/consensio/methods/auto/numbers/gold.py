"""Correct the error that all raters share, and calibrate the intervals, from gold.

Gold is often chosen by the size of its error, by its uncertainty or by its value. A correction that
is fitted to such a sample would harm the other units, so it is scaled by the probability that the
sample is random, and by what the errors' signs support whatever their sizes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats
from consensio.engine.posterior import INTERVAL_COVERAGE, NORMAL_HALF_WIDTH
from consensio.methods.continuous.common.robust import NORMAL_MAD, compute_ranks

MIN_GOLD_COUNT = 5  # for the median to outvote one gross error in the gold
_EVIDENCE_FACTOR = 4.0  # A correction starts at two standard errors: this many times its variance.
_WINSOR_LIMIT = 4.0  # robust standard deviations
_MAX_LEVEL = 5.0  # A slope is not extrapolated further from the center of the units.
_INTERVAL_PRIOR_COUNT = 5  # gold units for which the intervals without gold count
_GROSS_ERROR_RATE = 0.003  # in the gold
_MAX_SELECTED_MASS = 0.9  # A threshold that admits more only shows light tails.
_FRACTIONS = np.linspace(0, 1, 11)  # of the fitted correction
_SCALE_FACTORS = 2 ** np.linspace(-2, 5, 29)  # of the errors' robust standard deviation


class RawEstimates(NamedTuple):
    """(units,) estimates before the gold's correction. Variances are in squares of `length`."""

    target: Codes
    mean: Floats
    variance: Floats  # from the raters' own noise
    shared_variance: Floats  # the prior's, of the error that all raters share
    length: Floats
    level: Floats  # the mean's distance from the center of its target, in spreads of the units

    def compute_std(self) -> Floats:
        return np.asarray(self.length * np.sqrt(self.variance + self.shared_variance))


@dataclass(frozen=True)
class GoldCorrection:
    offset: Floats  # (targets,) in standard units
    slope: float = 0.0
    extra_variance: float = 0.0
    widening: float = 1.0

    def correct_estimates(self, raw: RawEstimates) -> tuple[Floats, Floats]:
        """Return the means and standard deviations, on the scale of the labels."""
        std = self.widening * np.sqrt(raw.variance + raw.shared_variance + self.extra_variance)
        return raw.mean + raw.length * self.compute_shift(raw), raw.length * std

    def compute_shift(self, raw: RawEstimates) -> Floats:
        return np.asarray(self.offset[raw.target] + self.slope * _clip_levels(raw))

    def scale_shift(self, factor: float) -> Self:
        return replace(self, offset=factor * self.offset, slope=factor * self.slope)


class GoldFit(NamedTuple):
    correction: GoldCorrection
    random_probability: float  # that the gold is a random sample


def fit_gold(
    raw: RawEstimates, truth: Floats, reference: RawEstimates, target_count: int, unit_count: int
) -> GoldFit:
    """`raw` and `truth` are of the gold units, and `reference` of a sample of all units."""
    count = len(truth)
    errors = (truth - raw.mean) / raw.length
    correction, dof = _fit_shift(raw, errors, target_count)
    shift = correction.compute_shift(raw)
    log_odds = [0.0, *_compare_errors(raw, errors, shift)]
    for gold_values, reference_values in (
        (raw.level, reference.level),
        (raw.compute_std(), reference.compute_std()),
    ):
        log_odds.append(_compare_ranks(gold_values, reference_values, unit_count))
    odds = np.exp(np.array(log_odds) - max(log_odds))
    probability = float(odds[0] / odds.sum())
    # The harm of a selected sample exceeds the gain from a random one.
    weight = float(np.clip((probability - 0.2) / 0.6, 0, 1))
    fraction = weight * _find_supported_fraction(raw, errors, shift)
    # The errors of the fitted units are smaller than those of the other units will be.
    residuals = (errors - fraction * shift) / (1 - fraction * min(dof, count / 2) / count)
    scores = np.sort(np.abs(residuals) / np.sqrt(raw.variance + raw.shared_variance))
    rank = min(
        round(INTERVAL_COVERAGE * (count + 1)), count - 1
    )  # never the largest, which may be gross
    ratio = max(float(scores[rank - 1]) / NORMAL_HALF_WIDTH, 0.1)
    widening = ratio ** (weight * count / (count + _INTERVAL_PRIOR_COUNT * (ratio < 1)))
    return GoldFit(replace(correction.scale_shift(fraction), widening=widening), probability)


def _fit_shift(
    raw: RawEstimates, errors: Floats, target_count: int
) -> tuple[GoldCorrection, float]:
    """Return the offsets and the slope for a random sample, and the degrees of freedom used."""
    median = np.median(errors)
    limit = _WINSOR_LIMIT * max(_estimate_std(errors - median), np.sqrt(np.median(raw.variance)))
    residuals, level = np.clip(errors, median - limit, median + limit), _clip_levels(raw)
    one_group, ones = np.zeros(len(errors), np.uint32), np.ones(len(errors))
    overall, residuals, offset_dof = _fit_coefficients(residuals, ones, one_group, 1)
    by_target, residuals, target_dof = _fit_coefficients(residuals, ones, raw.target, target_count)
    slope, residuals, slope_dof = _fit_coefficients(residuals, level - level.mean(), one_group, 1)
    offset = overall + by_target - slope * level.mean()
    return GoldCorrection(offset, float(slope[0])), offset_dof + target_dof + slope_dof


def _compare_ranks(gold_values: Floats, reference_values: Floats, unit_count: int) -> float:
    """Return the log odds that the gold was selected by these values, from their ranks' moments."""
    gold, reference = (
        2 * compute_ranks(values, reference_values) - 1
        for values in (gold_values, reference_values)
    )
    count, log_factors = len(gold), []
    relative_variance = max(1 / count + 1 / len(reference_values) - 2 / unit_count, 0.1 / count)
    for power in 1, 2:
        variance = np.var(reference**power) * relative_variance + 1e-12
        z_square = (np.mean(gold**power) - np.mean(reference**power)) ** 2 / variance
        log_factors.append((z_square * count / (count + 1) - np.log(count + 1)) / 2)
    return float(np.logaddexp(*log_factors) - 2)


def _compare_errors(raw: RawEstimates, errors: Floats, shift: Floats) -> tuple[float, float]:
    """Return the log odds that the gold has only errors above some size, and only below one.

    The errors are logistic about a fraction of `shift`, with a scale of at least the raters' noise.
    That fraction has a heavy-tailed prior on the scale of the usual shared error.
    """
    noise = np.sqrt(raw.variance)
    scales = _SCALE_FACTORS * max(_estimate_std((errors - shift) / noise), 1e-9)
    # The raters' noise sets a soft floor: a third below it costs about one nat.
    log_prior = -((np.minimum(np.log(scales), 0) / 0.3) ** 2) / 2
    scale = scales[:, None, None] * noise * np.sqrt(3) / np.pi
    center = _FRACTIONS[:, None] * shift
    z = np.minimum(np.abs(errors - center) / scale, 30)
    log_density = np.sum(-z - 2 * np.log1p(np.exp(-z)) - np.log(scale), axis=2) + log_prior[:, None]
    log_density -= 2 * np.log1p(np.mean(center**2 / (raw.variance + raw.shared_variance), axis=1))

    def compute_inner_mass(size: float) -> Floats:
        limit = size / raw.length
        mass = np.tanh((limit - center) / scale / 2) + np.tanh((limit + center) / scale / 2)
        return np.asarray(np.clip(mass / 2, 1e-9, 1 - 1e-9))

    sizes = np.abs(errors) * raw.length
    above = log_density - np.log1p(-compute_inner_mass(sizes.min())).sum(axis=2)
    inner_mass = compute_inner_mass(sizes.max())
    below = log_density - np.log(inner_mass).sum(axis=2)
    below[inner_mass.mean(axis=2) > _MAX_SELECTED_MASS] = -np.inf
    penalty = log_density[:, -1].max() + np.log(len(errors))  # for the fitted threshold
    return float(above.max() - penalty), float(below.max() - penalty)


def _find_supported_fraction(raw: RawEstimates, errors: Floats, shift: Floats) -> float:
    """Return the fraction of `shift` that both the errors' signs and their mode support.

    The likelihood of the signs given the sizes holds under any selection by size. A Student t
    likelihood follows the mode where gross errors are mixed in. Selection inflates the errors' own
    variance, so the variance is at most the model's.
    """
    variance = np.minimum(raw.variance + raw.shared_variance, np.var(errors - shift) + raw.variance)
    logit = np.clip(2 * shift * errors / variance, -1e3, 1e3) * _FRACTIONS[:, None]
    sign_likelihood = np.log(_GROSS_ERROR_RATE + np.exp(-np.logaddexp(0, -logit))).sum(axis=1)
    mode_likelihood = -1.5 * np.log1p(
        (errors - _FRACTIONS[:, None] * shift) ** 2 / variance / 2
    ).sum(axis=1)
    curves = sign_likelihood, mode_likelihood
    return float(min(_FRACTIONS[curve >= curve.max() - 0.5].max() for curve in curves))


def _clip_levels(raw: RawEstimates) -> Floats:
    return np.clip(raw.level, -_MAX_LEVEL, _MAX_LEVEL)


def _estimate_std(errors: Floats) -> float:
    return float(np.median(np.abs(errors)) / NORMAL_MAD)


def _fit_coefficients(
    errors: Floats, feature: Floats, group: Codes, group_count: int
) -> tuple[Floats, Floats, float]:
    """Return a shrunk coefficient for each group, the residuals and the degrees of freedom used."""
    squares = np.bincount(group, feature**2, group_count)
    products = np.bincount(group, feature * errors, group_count)
    is_present = squares > 1e-9
    explained, count = (
        (products[is_present] ** 2 / squares[is_present]).sum(),
        int(is_present.sum()),
    )
    if not count or len(errors) - count < MIN_GOLD_COUNT - 1:
        return np.zeros(group_count), errors, 0.0
    # Two fewer degrees of freedom, because few units may show far too small a noise.
    noise = max(((errors**2).sum() - explained) / (len(errors) - count - 2), 1e-12)
    prior = max(explained - _EVIDENCE_FACTOR * count * noise, 0) / squares.sum()
    gain = prior / (prior * squares + noise)
    coefficients = gain * products
    return coefficients, errors - coefficients[group] * feature, float((gain * squares).sum())
