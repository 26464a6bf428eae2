"""Assess raters of nominal and ordinal labels.

A rater with accuracy a gives a label of support s with a likelihood that is
proportional to a s + 1 - a. A label on which the other raters are undecided is uninformative.
"""

import numpy as np

from consensio.analysis.raters.accuracy import Accuracy, estimate_accuracy
from consensio.analysis.raters.assessment import (
    MIN_CHECKED_COUNT,
    MIN_RELATIVE_SKILL,
    PRIOR_COUNT,
    Z_THRESHOLD,
    RaterAssessment,
    divide_or_zero,
    sum_over_groups,
)
from consensio.analysis.raters.evidence import (
    SUPPORT_GRID,
    Evidence,
    compute_evidence,
    score_confusion_pattern,
)
from consensio.analysis.raters.trend import Trend
from consensio.analysis.wilson import compute_wilson_interval
from consensio.core.arrays import Floats, Integers, Mask
from consensio.data.dataset import Dataset, FittedDataset
from consensio.engine.posterior import NORMAL_HALF_WIDTH
from consensio.methods.continuous.common.robust import compute_weighted_median

_ACCURACY_GRID = (np.arange(40) + 0.5) / 40
# The minimum likelihood ratio of guessing against careful labelling.
_GUESSING_ODDS = 6.0
_MIN_PATTERN_GAIN = 0.1  # in log likelihood per label, for errors to be systematic
_MAX_ADVERSARY_SKILL = 0.1  # relative to the median, for systematic errors to be adversarial
_WEAK_MARGIN = 0.25  # of a constant answer's errors, which a rater must avoid to be clearly better
_WEAK_INFORMEDNESS, _WEAK_ERROR_RATIO = 0.7, 1.6
_CONSTANT_SHARE = 0.95  # of a rater's labels, which allows for occasional slips


def evaluate_categorical(fitted: FittedDataset, copy_group: Integers) -> RaterAssessment:
    """Estimate each rater's accuracy over all groups, given the (raters,) `copy_group`."""
    dataset, is_ordinal = fitted.dataset, fitted.dataset.groups[0].label_type.is_ordinal
    parts = [
        compute_evidence(group.labels, fit, copy_group[group.raters])
        for group, fit in zip(dataset.groups, fitted.fits, strict=True)
    ]
    evidence = Evidence(*(sum_over_groups(dataset, field) for field in zip(*parts, strict=True)))
    checked_count = evidence.support_counts.sum(axis=0)
    gold_count = sum(group.labels.n_gold for group in dataset.groups)
    accuracy = estimate_accuracy(evidence, gold_count)
    quality = accuracy.estimate
    lower, upper = compute_wilson_interval(quality, NORMAL_HALF_WIDTH**2 / accuracy.effective_count)
    columns = {}
    if gold_count:
        n_gold, correct = evidence.gold[:2]
        columns = {"n_gold": n_gold, "gold_accuracy": divide_or_zero(correct, n_gold)}
    flags = _flag_careless_raters(evidence, checked_count, quality, is_ordinal)
    # A rater who merges or swaps classes is often wrong, but does not guess.
    is_suspect = flags["random"] & (checked_count >= MIN_CHECKED_COUNT)
    is_systematic = _has_systematic_errors(dataset, is_suspect, quality, checked_count)
    flags["random"] &= ~is_systematic
    skill = divide_or_zero(evidence.lift[0], checked_count)
    max_skill = _MAX_ADVERSARY_SKILL * compute_weighted_median(skill, checked_count)
    flags["adversarial"] |= is_systematic & (skill <= max_skill)
    # Guessing cannot be much more accurate than a constant answer.
    is_possible = lower <= accuracy.constant + _WEAK_MARGIN * (1 - accuracy.constant)
    for name in "random", "adversarial":
        flags[name] &= is_possible
    is_explained = flags["random"] | flags["constant"] | flags["adversarial"]
    flags["weak"] = _flag_weak_raters(evidence, accuracy, upper, checked_count) & ~is_explained
    return RaterAssessment(quality, lower, upper, checked_count, columns, flags)


def _has_systematic_errors(
    dataset: Dataset, is_suspect: Mask, quality: Floats, checked_count: Floats
) -> Mask:
    gain = np.zeros(len(is_suspect))
    for group in dataset.groups:
        if is_suspect[group.raters].any():
            gain[group.raters] += score_confusion_pattern(
                group.labels, is_suspect[group.raters], quality[group.raters]
            )
    return np.asarray(gain > np.log(_GUESSING_ODDS) + _MIN_PATTERN_GAIN * checked_count)


def _flag_weak_raters(
    evidence: Evidence, accuracy: Accuracy, upper: Floats, checked_count: Floats
) -> Mask:
    """Flag raters who are little better than a constant answer, and poor by a second measure.

    Where one class is very common, even good raters are less accurate than a constant. So a weak
    rater must also barely follow the rare classes, or err far more often than the median rater.
    """
    if not (has_enough := checked_count >= MIN_CHECKED_COUNT).any():
        return has_enough
    threshold = accuracy.constant + _WEAK_MARGIN * (1 - accuracy.constant)
    is_near_constant = (accuracy.estimate + upper) / 2 < threshold
    covariance, variance = evidence.informedness
    variance = variance + PRIOR_COUNT
    error = np.sqrt(2 * accuracy.estimate * (1 - accuracy.estimate) / variance)
    informedness = (covariance + PRIOR_COUNT) / variance + Z_THRESHOLD * error  # an upper bound
    median_error = np.median(1 - accuracy.estimate[has_enough])
    is_poor = (informedness < _WEAK_INFORMEDNESS) | (1 - upper > _WEAK_ERROR_RATIO * median_error)
    return np.asarray(is_near_constant & is_poor)


def _flag_careless_raters(
    evidence: Evidence, checked_count: Floats, quality: Floats, is_ordinal: bool
) -> dict[str, Mask]:
    lift, squares = evidence.lift
    margin = Z_THRESHOLD * np.sqrt(squares)
    skill = divide_or_zero(lift, checked_count)
    min_lift = MIN_RELATIVE_SKILL * (compute_weighted_median(skill, checked_count) * checked_count)
    is_positive, is_negative = lift > np.maximum(margin, min_lift), lift < -margin
    is_guessing = _is_guessing(evidence, quality[is_positive | (lift > np.abs(min_lift))])
    trend = Trend.from_moments(evidence.trend)
    if is_ordinal:  # A grade that is always one too low is never correct, but correlates.
        is_positive, is_negative = is_positive | trend.is_positive, trend.is_negative
        is_guessing |= trend.is_flat
    is_careless = ~is_positive & (is_negative | is_guessing)
    is_constant = is_careless & (evidence.mode_count >= _CONSTANT_SHARE * checked_count)
    flags = {"constant": is_constant, "adversarial": is_careless & is_negative & ~is_constant}
    flags["random"] = is_careless & ~is_negative & ~is_constant
    return flags | (trend.flag_bias(~is_careless) if is_ordinal else {})


def _is_guessing(evidence: Evidence, accuracies: Floats) -> Mask:
    """Whether guessing explains the labels better than one of the careful raters' accuracies."""
    if not len(accuracies):
        return np.zeros(len(evidence.careful_offset), bool)
    cell = (accuracies * len(_ACCURACY_GRID)).astype(np.int64)
    counts = np.bincount(cell, minlength=len(_ACCURACY_GRID))
    histogram = np.convolve(counts, [1, 2, 3, 2, 1], "same")
    per_label = np.log1p(np.outer(_ACCURACY_GRID, SUPPORT_GRID - 1))
    log_likelihoods = np.einsum("as,sr->ar", per_label, evidence.support_counts)
    with np.errstate(divide="ignore"):
        joint = log_likelihoods + np.log(histogram / histogram.sum())[:, None]
    maximum = joint.max(axis=0)
    careful = evidence.careful_offset + maximum + np.log(np.exp(joint - maximum).sum(axis=0))
    guessing = np.logaddexp(0, evidence.guessing_log_ratio) - np.log(2)
    return np.asarray(guessing - careful > np.log(_GUESSING_ODDS))
