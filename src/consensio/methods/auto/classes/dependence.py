"""Estimate the dependence between the raters' errors.

Real raters nearly always share errors, and a model of independent raters is then overconfident. So
dependence is the prior, and only a large job whose labels fit such a model removes it. Two kinds of
misfit keep it: a held-out label repeats the other labels on its unit more often than the model
predicts, or pairs of raters agree more or less often than it predicts. Discounted near-copies count
toward neither.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Floats, Integers
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.methods.auto.classes.subtypes import Subtypes
from consensio.methods.discrete.common import confusion, slots
from consensio.methods.discrete.common.confusion import Float32s, normalize_counts
from consensio.methods.discrete.dawid_skene import ConfusionModel
from consensio.methods.discrete.mace import MaceModel
from consensio.methods.near_copies.pairs import RaterPairs
from consensio.numerics.segments import sum_segments

# The prior is this for a small job, and half of it at this number of units.
PRIOR_DEPENDENCE, PRIOR_UNIT_COUNT = 0.8, 700
# The probabilities, tried in turn, that a label repeats another label on its unit.
_REPEAT_RATES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7])
# The effect of each kind that means full dependence, and the z-score at which half of it counts.
_FULL_REPEAT_RATE, _REPEAT_Z_SCALE = 0.125, 2.5
_FULL_PAIR_MISFIT, _PAIR_Z_SCALE = 0.5, 6.0
_AGREEMENT_TOLERANCE = 0.005  # A smaller misfit is approximation error, at any sample size.
# With this many votes on a unit, the pooled members decide half of the answer without any misfit.
_IDENTIFIABLE_VOTE_COUNT = 10
# Raters who are nearly always right have few errors to share.
_MIN_STRENGTH, _STRENGTH_PER_ERROR = 0.1, 8.0
_NEGLIGIBLE_WEIGHT = 0.01
_EVIDENCE_TEMPERATURE = 25.0  # calibrated on samples of 150 and 300 items from real sets
_MAX_HELD_OUT_LABEL_COUNT = 50_000

Scores = NDArray[np.floating[Any]]


class Dependence(NamedTuple):
    misfit: float  # from 0 to 1: what the labels show
    answer_weight: float  # of the pooled average in the choice of the answer
    confidence_weight: float  # of the softened pooled average in the probabilities
    strength: float  # from 0 to 1: how much that average is softened


class HeldOutScores(NamedTuple):
    """Sums over labels, each predicted from the other labels on its unit."""

    log_likelihood: float
    gains: Floats  # (repeat rates,) in log likelihood
    squared_gains: Floats  # summed within a unit before they are squared
    error_sum: float  # of the posterior probability that a label is wrong
    weight_sum: float


def evaluate_held_out(
    labels: Labels,
    weights: Partitioned[Floats],
    group: Integers,
    model: object,
    scores: Partitioned[Scores],
    own_states: Partitioned[Float32s] | None,
) -> HeldOutScores:
    """Evaluate an independent member on a sample of the labels. `scores` are its fitted scores."""
    rate = _MAX_HELD_OUT_LABEL_COUNT / labels.n_labels
    return labels.sum_blocks(_sum_held_out, weights, scores, own_states, model, group, rate)


def estimate_dependence(
    labels: Labels,
    weights: Partitioned[Floats],
    scores: Partitioned[Scores],
    held_out: HeldOutScores,
    pairs: RaterPairs | None,
    group: Integers,
) -> Dependence:
    """Combine the prior with the misfit of the best independent member."""
    best = int(held_out.gains.argmax())
    z_score = held_out.gains[best] / np.sqrt(held_out.squared_gains[best] + 1e-9)
    misfit = _shrink_effect(_REPEAT_RATES[best] / _FULL_REPEAT_RATE, z_score / _REPEAT_Z_SCALE)
    if pairs is not None:
        counts = labels.sum_blocks(_count_expected, scores, weights, pairs.raters)
        misfit += (1 - misfit) * _measure_pair_misfit(pairs, group, counts)
    prior = PRIOR_DEPENDENCE / (1 + (labels.n_units / PRIOR_UNIT_COUNT) ** 2)
    # Evidence against a typical repeat rate lowers the prior for grades. It would not be safe for
    # categories: real crowds that show no repeats still share errors.
    if labels.is_ordered and labels.n_classes > 2:
        typical_gain = np.interp(_FULL_REPEAT_RATE, _REPEAT_RATES, held_out.gains)
        prior *= float(np.exp(min(typical_gain, 0) / _EVIDENCE_TEMPERATURE))
    probability = misfit + (1 - misfit) * prior
    votes_per_unit = labels.sum_blocks(lambda _, weight: weight.sum(), weights) / labels.n_units
    identifiable = np.clip(votes_per_unit / _IDENTIFIABLE_VOTE_COUNT - 0.5, 0, 1)
    answer_weight = min(2 * misfit + (1 - misfit) * float(identifiable), 1)
    error_rate = held_out.error_sum / max(held_out.weight_sum, 1)
    limit = min(_MIN_STRENGTH + _STRENGTH_PER_ERROR * error_rate, 1)
    return Dependence(
        misfit,
        answer_weight * (answer_weight > _NEGLIGIBLE_WEIGHT),
        min(2 * probability, 1) * (probability > _NEGLIGIBLE_WEIGHT),
        limit * (0.2 + 0.8 * probability),
    )


def _shrink_effect(effect: float, relative_z_score: float) -> float:
    """Return `effect`, limited to [0, 1] and shrunk to 0 as far as chance explains it."""
    odds = max(relative_z_score, 0) ** 4
    return float(np.clip(effect, 0, 1) * odds / (1 + odds))


def _measure_pair_misfit(
    pairs: RaterPairs, group: Integers, counts: confusion.ConfusionCounts
) -> float:
    """Return the shrunk share of the scatter in agreement that model and chance do not explain."""
    assert pairs.agreement_count is not None
    table, shares = normalize_counts(counts.confusion + 1e-3), counts.classes.sum(axis=0)
    expected = np.tensordot(table * shares / shares.sum(), table, ([1, 2], [1, 2]))
    variance, group = pairs.shared_count * expected * (1 - expected), group[pairs.raters]
    is_tested = (variance >= 1) & ~((group[:, None] == group) & (group > 0))
    if not is_tested.any():
        return 0.0
    # A group of near-copies counts as one rater.
    weight = 1 / np.where(group > 0, np.bincount(group)[group], 1)
    weight = np.outer(weight, weight)[is_tested]
    residuals = (pairs.agreement_count - pairs.shared_count * expected)[is_tested]
    allowed_variance = (variance + (_AGREEMENT_TOLERANCE * pairs.shared_count) ** 2)[is_tested]
    scatter = max(float(np.average(residuals**2 / allowed_variance, weights=weight)), 1)
    z_score = (scatter - 1) / np.sqrt(4 / weight.sum())  # Each pair is in the table twice.
    return _shrink_effect((1 - 1 / scatter) / _FULL_PAIR_MISFIT, z_score / _PAIR_Z_SCALE)


def _count_expected(
    block: Block, scores: Scores, weight: Floats, raters: Integers
) -> confusion.ConfusionCounts:
    probability = slots.compute_probabilities(block, np.asarray(scores, float)).reshape(
        block.n_units, -1
    )
    counts = confusion.compute_counts(block, probability, weight)
    return counts._replace(confusion=counts.confusion[raters])


def _sum_held_out(
    block: Block,
    weight: Floats,
    scores: Scores,
    own_states: Float32s | None,
    model: object,
    group: Integers,
    rate: float,
) -> HeldOutScores:
    """Evaluate the first `rate` of the items of each block."""
    if rate < 1:
        block = block.slice_items(0, max(int(rate * (len(block.item_starts) - 1)), 1))
        weight, scores = weight[: len(block.value)], scores[: len(block.candidates.classes)]
    probability = slots.compute_probabilities(block, np.asarray(scores, float))
    own_states = None if own_states is None else own_states[: block.n_units]
    predicted = _predict_held_out(block, weight, probability, own_states, model)
    # A label is not compared with its own rater's other labels, nor are near-copies tested.
    votes, own_vote = slots.sum_by_slot(block, weight), weight / block.get_shares()
    other_weight = block.repeat_per_label(block.sum_by_unit(weight)) - own_vote
    repeat_share = (votes[block.candidates.slot] - weight) / np.maximum(other_weight, 1e-9)
    tested_weight = weight * (other_weight > 1e-9) * (group[block.rater] == 0)
    ratio = np.maximum(repeat_share, 0) / predicted - 1
    gains = np.array(
        [sum_segments(block.starts, tested_weight * np.log1p(r * ratio)) for r in _REPEAT_RATES]
    )
    return HeldOutScores(
        float(np.sum(weight * np.log(predicted))),
        gains.sum(axis=1),
        np.sum(gains**2, axis=1),
        float(np.sum(weight * (1 - probability[block.candidates.slot]))),
        float(weight.sum()),
    )


def _predict_held_out(
    block: Block, weight: Floats, probability: Floats, own_states: Float32s | None, model: object
) -> Floats:
    """Return the probability of each label, given the other labels on its unit."""
    if isinstance(model, MaceModel):
        odds, correct = model.compute_label_odds(block), probability[block.candidates.slot]
        cavity = correct / (correct + (1 - correct) * (1 + odds) ** weight)
        return np.asarray(model.competence[block.rater] * (cavity + 1 / odds))
    assert block.n_classes <= MAX_DENSE_CLASS_COUNT
    if isinstance(model, Subtypes):
        likelihood = np.empty((len(block.value), block.n_classes), np.float32)
        model.infer_states(block, weight, own_states, None, likelihoods=likelihood)
    else:
        assert isinstance(model, ConfusionModel)
        likelihood = np.exp(model.log_confusion.reshape(-1, block.n_classes)[block.cell])
    cavity = block.repeat_per_label(probability.reshape(block.n_units, -1))
    cavity /= likelihood if (weight == 1).all() else likelihood ** weight[:, None]
    return np.asarray(np.einsum("nk,nk->n", cavity, likelihood) / np.einsum("nk->n", cavity))
