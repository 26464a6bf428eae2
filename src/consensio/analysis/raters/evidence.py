"""Leave-one-out evidence about each categorical label, summed by rater."""

import math
from typing import NamedTuple

import numpy as np

from consensio.analysis.raters.assessment import PRIOR_COUNT, divide_or_zero
from consensio.analysis.raters.leave_one_out import LeaveOneOut
from consensio.analysis.raters.trend import sum_moments
from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.method import Fit
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.methods.discrete.common.weighted_votes import compute_class_scores
from consensio.numerics.segments import sum_groups, sum_segments
from consensio.tables.sparse_counts import SparseCounts

# A label's support is its leave-one-out probability over that of an average other class. It is
# binned on this grid, which spans certainly wrong to certainly correct with thousands of classes.
_LOG_STEP, _MIN_STEP, _MAX_STEP = 0.5, -14, 26
SUPPORT_GRID = np.exp(_LOG_STEP * np.arange(_MIN_STEP, _MAX_STEP + 1))
_SHIFT_PRIOR_COUNT = 10  # pseudo-units on which the raters' mean grade is unbiased
_MIN_VOTE = -100.0  # keeps the odds of the unchosen classes finite


class Evidence(NamedTuple):
    """The last axis is over raters. Only labels that another rater or gold checks are counted."""

    support_counts: Floats  # (grid steps, raters)
    # Log likelihood ratios against uniform guessing: the term for a careful rater that does not
    # depend on accuracy, and the ratio for a rater who guesses with non-uniform class shares.
    careful_offset: Floats
    guessing_log_ratio: Floats
    mode_count: Floats  # labels of the rater's most frequent class
    lift: Floats  # (2, raters) sum and squares of a label's probability less its class's share
    trend: Floats  # (6, raters) for grades
    # (3, raters): labels that another rater checks, and the sums over them of the probability,
    # without gold, that the label is correct, and of that probability for the most common class.
    agreement: Floats
    # (6, raters): labels on gold and the correct ones. Then, for those that another rater checks,
    # their count, and the sums of the error in that probability, of its square, and of the error
    # for the most common class.
    gold: Floats
    informedness: Floats  # (2, raters) the numerator and denominator of Youden's J


def compute_evidence(labels: Labels, fit: Fit, copy_group: Integers) -> Evidence:
    """Return the evidence from one target group, given the (raters,) `copy_group`."""
    n_classes, sizes = labels.n_classes, labels.rater_sizes
    correct, mass = labels.sum_blocks(_sum_posteriors, fit.posteriors)
    prior = (mass + 1) / (mass + 1).sum(axis=1, keepdims=True)
    consensus = labels.map_blocks(_find_consensus, fit.posteriors)
    shares = normalize_counts(labels.sum_blocks(_count_consensus, consensus) + 1e-9)
    informedness = labels.sum_blocks(_sum_informedness, consensus, shares)
    average = (correct.sum() + 1) / (sizes.sum() + 2)
    accuracy = (correct + PRIOR_COUNT * average) / (sizes + PRIOR_COUNT)
    # A rater who favours a common class is often correct, but is less informative than that.
    chance = 1 / max(n_classes, 2)
    skill = (accuracy - chance) / (1 - chance)
    shrunk = (informedness[0] + PRIOR_COUNT * skill) / (informedness[1] + PRIOR_COUNT)
    accuracy = chance + (1 - chance) * np.clip(shrunk, np.minimum(skill, 0), np.maximum(skill, 0))
    accuracy = np.minimum(accuracy, 1 - 1 / (sizes + PRIOR_COUNT))  # keeps weights finite
    weight = np.log(accuracy / (1 - accuracy) * max(n_classes - 1, 1))
    shift = None
    if labels.is_ordered:
        offset, count = labels.sum_blocks(_sum_gold_offsets, weight) if labels.n_gold else (0.0, 0)
        shift = offset / (count + _SHIFT_PRIOR_COUNT) * (not fit.has_selected_gold)
    arguments = prior, copy_group, shift, not fit.has_selected_gold
    sums = labels.sum_blocks(_sum_evidence, fit.posteriors, weight, *arguments)
    if copy_group.any():  # The consensus may follow the near-copies and inflate their accuracy.
        accuracy = _maximize_likelihood(sums[0])
        copy_weight = np.log(accuracy / (1 - accuracy) * (n_classes - 1))
        weight = np.where(copy_group > 0, copy_weight, weight)
        sums = labels.sum_blocks(_sum_evidence, fit.posteriors, weight, *arguments)
    support_counts, class_counts = sums[:2]
    label_offsets = np.log(n_classes / (SUPPORT_GRID + n_classes - 1))
    careful_offset = np.einsum("s,sr->r", label_offsets, support_counts)
    guessing = _score_guessing(class_counts, support_counts.sum(axis=0), n_classes)
    return Evidence._make([support_counts, careful_offset, *guessing, *sums[2:], informedness])


def _maximize_likelihood(support_counts: Floats) -> Floats:
    """Return each rater's most likely accuracy, by EM, given the (steps, raters) counts."""
    accuracy, counts = np.full(support_counts.shape[1], 0.5), support_counts.sum(axis=0)
    for _ in range(30):
        odds = np.outer(SUPPORT_GRID, accuracy / (1 - accuracy))
        accuracy = (np.sum(support_counts * odds / (1 + odds), axis=0) + 1) / (counts + 2)
    return accuracy


def score_confusion_pattern(labels: Labels, is_suspect: Mask, quality: Floats) -> Floats:
    """Return each suspect's log likelihood ratio of a full confusion matrix against guessing."""
    size = labels.n_classes
    cells = labels.sum_blocks(_count_suspect_cells, is_suspect, quality * ~is_suspect)
    row, label = np.divmod(cells.keys, size)
    rater = row // size
    rows, row = np.unique(row, return_inverse=True)
    cells_by_row = SparseCounts(row * size + label, cells.counts)
    by_class, _ = _score_guessing(cells_by_row, np.bincount(row, cells.counts).astype(float), size)
    sizes = np.bincount(rater, cells.counts, labels.n_raters).astype(float)
    cells_by_rater = SparseCounts.from_keys(rater * size + label, cells.counts)
    overall, _ = _score_guessing(cells_by_rater, sizes, size)
    return np.asarray(np.bincount(rows // size, by_class, labels.n_raters) - np.maximum(overall, 0))


def _count_suspect_cells(block: Block, is_suspect: Mask, weight: Floats) -> SparseCounts:
    """Count the suspects' labels by rater, truth and label. Gold or a vote gives the truth."""
    starts, classes, _ = block.candidates
    selected = np.flatnonzero(is_suspect.take(block.rater))
    unit = np.searchsorted(block.starts, selected, side="right") - 1
    scores = compute_class_scores(block, weight)
    top, gold_class = slots.find_top_slots(starts, scores)[unit], block.gold_classes[unit]
    truth = np.where(gold_class < 0, classes[top], gold_class)
    row = block.rater[selected].astype(np.int64) * block.n_classes + truth
    has_truth = (gold_class >= 0) | (scores[top] > 0)
    return SparseCounts.from_keys((row * block.n_classes + block.value[selected])[has_truth])


def _score_guessing(cells: SparseCounts, sizes: Floats, n_classes: int) -> tuple[Floats, Floats]:
    """Return `guessing_log_ratio` and `mode_count`, under a Dirichlet prior of one label."""
    rater, mode_count = cells.keys // n_classes, np.zeros(len(sizes))
    np.maximum.at(mode_count, rater, cells.counts)
    per_cell = _compute_log_rising_factorial(1 / n_classes, cells.counts)
    repeats = np.bincount(rater, per_cell, len(sizes))
    return repeats - _compute_log_rising_factorial(1, sizes) + sizes * np.log(n_classes), mode_count


def _compute_log_rising_factorial(start: float, counts: Floats) -> Floats:
    distinct, inverse = np.unique(counts, return_inverse=True)
    return np.array([math.lgamma(start + n) - math.lgamma(start) for n in distinct])[inverse]


def _sum_posteriors(block: Block, posterior: CategoricalPosterior) -> tuple[Floats, Floats]:
    """Return the expected (raters,) correct labels and (targets, classes) unit counts."""
    cell = np.repeat(block.target * np.uint32(block.n_classes), np.diff(posterior.starts))
    mass = sum_groups(cell + posterior.classes, posterior.mass, block.n_targets * block.n_classes)
    correct = block.sum_by_rater(posterior.compute_label_probabilities(block))
    return correct, mass.reshape(block.n_targets, -1)


def _find_consensus(block: Block, posterior: CategoricalPosterior) -> Codes:
    consensus = posterior.classes[slots.find_top_slots(posterior.starts, posterior.mass)]
    consensus[block.gold_units] = block.gold_values
    return consensus


def _count_consensus(block: Block, consensus: Codes) -> Floats:
    """Return the (targets, classes) number of labels on the units with each consensus."""
    cell = block.target * np.uint32(block.n_classes) + consensus
    size = block.n_targets * block.n_classes
    return sum_groups(cell, block.sizes.astype(float), size).reshape(block.n_targets, -1)


def _sum_informedness(block: Block, consensus: Codes, shares: Floats) -> Floats:
    """Return each rater's covariance of labels and consensus, and the consensus's variance."""
    squares = (shares**2).sum(axis=1)[block.target]
    consensus_share = shares[block.target, consensus]
    is_match = block.value == block.repeat_per_label(consensus)
    covariance = is_match + block.repeat_per_label(squares - consensus_share)
    covariance -= shares[block.repeat_per_label(block.target), block.value]
    variance = block.repeat_per_label(1 - 2 * consensus_share + squares)
    return np.array([block.sum_by_rater(covariance), block.sum_by_rater(variance)])


def _sum_gold_offsets(block: Block, weight: Floats) -> tuple[float, int]:
    """Return the sum over the gold units of the true minus the mean grade, and their count."""
    weight = _compute_grade_weights(weight.take(block.rater))
    crowd = block.sum_by_unit(weight * block.value) / block.sum_by_unit(weight)
    return float(np.sum(block.gold_values - crowd[block.gold_units])), len(block.gold_units)


def _compute_grade_weights(weight: Floats) -> Floats:
    return np.maximum(weight, 0) + 0.1  # With only poor raters, this gives the plain mean.


def _sum_evidence(
    block: Block,
    posterior: CategoricalPosterior,
    weight: Floats,
    prior: Floats,
    copy_group: Integers,
    grade_shift: float | None,
    is_random_gold: bool,
) -> tuple[Floats, SparseCounts, Floats, Floats, Floats, Floats]:
    """Return support counts, (rater, class) counts, and the lift, trend, agreement and gold."""
    others, gold_class = LeaveOneOut(block, copy_group), block.repeat_per_label(block.gold_classes)
    is_gold, is_correct = gold_class >= 0, (block.value == gold_class).astype(float)
    has_others = others.evaluate_leave_group_out(others.sum_other_raters) > 0
    is_checked = is_gold | has_others
    weight = weight.take(block.rater)
    probability, share = _compute_probabilities(others, weight, prior)
    odds = probability * np.exp(weight)
    correct = odds / (odds + 1 - probability)
    common = prior.argmax(axis=1)[block.target]
    is_common = posterior.classes == np.repeat(common, np.diff(posterior.starts))
    # Calibrated probabilities understate the most common class, and the consensus overstates it.
    is_consensus = is_common[slots.find_top_slots(posterior.starts, posterior.mass)]
    common_mass = sum_segments(posterior.starts, posterior.mass * is_common)
    constant = block.repeat_per_label(common_mass + is_consensus) / 2
    gold_sums = np.zeros((6, block.n_raters))
    if len(block.gold_units):
        is_compared = is_gold & has_others & is_random_gold
        error = (is_correct - correct) * is_compared
        constant_error = ((gold_class == block.repeat_per_label(common)) - constant) * is_compared
        gold_terms = is_gold * 1.0, is_correct, is_compared * 1.0, error, error**2, constant_error
        gold_sums = np.array([block.sum_by_rater(np.asarray(term, float)) for term in gold_terms])
    if not is_random_gold:  # Selected gold still determines its own units.
        correct = np.where(is_gold, is_correct, correct)
    agreement = [
        block.sum_by_rater(np.where(has_others, term, 0.0))
        for term in (block.get_ones(), correct, constant)
    ]
    probability = np.where(is_gold, is_correct, probability)
    with np.errstate(divide="ignore"):
        support = np.log(probability * max(block.n_classes - 1, 1) / (1 - probability))
    step = np.clip(np.rint(support / _LOG_STEP), _MIN_STEP, _MAX_STEP) - _MIN_STEP
    lift = (probability - share) * is_checked
    trend = np.zeros((6, block.n_raters))
    if grade_shift is not None:
        trend = _sum_grade_moments(others, weight, gold_class, is_checked, grade_shift)
    cell = step.astype(np.uint32) * np.uint32(block.n_raters) + block.rater
    support_counts = sum_groups(cell, is_checked.astype(float), len(SUPPORT_GRID) * block.n_raters)
    class_keys = block.rater.astype(np.int64) * block.n_classes + block.value
    return (
        support_counts.reshape(len(SUPPORT_GRID), -1),
        SparseCounts.from_keys(class_keys[is_checked]),
        np.array([block.sum_by_rater(lift), block.sum_by_rater(lift**2)]),
        trend,
        np.array(agreement),
        gold_sums,
    )


def _compute_probabilities(
    others: LeaveOneOut, weight: Floats, prior: Floats
) -> tuple[Floats, Floats]:
    """Return each label's probability by the other raters' weighted vote, and its prior."""
    block = others.block
    starts, _, slot = block.candidates
    share = slots.gather_by_class(block, prior)
    unlisted = np.maximum(1 - sum_segments(starts, share), 0) * (
        slots.count_unlisted_classes(block) > 0
    )

    def compute_statistic(label_weight: Floats) -> Floats:
        votes = slots.sum_by_slot(block, weight * label_weight)
        top = np.maximum(slots.compute_unit_maxima(block, votes), _MIN_VOTE)
        mass = share * np.exp(votes - slots.repeat_per_slot(block, top))
        total = sum_segments(starts, mass) + unlisted * np.exp(-top)
        label_mass = mass.take(slot)
        rest = block.repeat_per_label(total) - label_mass
        label_mass *= np.exp(-others.sum_same_rater(weight * label_weight, same_value=True))
        return np.asarray(label_mass / (label_mass + rest))

    return others.evaluate_leave_group_out(compute_statistic), share.take(slot)


def _sum_grade_moments(
    others: LeaveOneOut, weight: Floats, gold_class: Integers, is_checked: Mask, shift: float
) -> Floats:
    """`shift` is the offset of the gold from the raters' mean grade."""
    grade = others.block.value.astype(float)
    grade_weight = _compute_grade_weights(weight)

    def compute_statistic(label_weight: Floats) -> Floats:
        weights = label_weight * grade_weight
        total = others.sum_other_raters(weights)
        return divide_or_zero(others.sum_other_raters(weights * grade), total)

    others_grade = others.evaluate_leave_group_out(compute_statistic) + shift
    reference = np.where(gold_class >= 0, gold_class, others_grade)
    return sum_moments(others.block, grade, reference, is_checked)
