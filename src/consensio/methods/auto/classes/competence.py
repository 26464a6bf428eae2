"""The base member: MACE with a learned class prior and hierarchical priors on the raters.

Rater j knows the class with probability theta_j, and otherwise guesses. The competences theta_j
have a Beta prior whose mean and variance are learned. Guesses are uniform unless the rater's own
guesses are evidence of a habit, which keeps two or three raters identifiable and still gives a
constant rater no weight. The cost is linear in the labels for any number of classes.
"""

import math
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Codes, Floats, Mask
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.methods.discrete.common.log_votes import sum_votes
from consensio.methods.discrete.mace import GUESS_PRIOR_COUNT, MaceModel, index_pairs
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_groups, sum_segments

# Small jobs stop sooner: their likelihood is nearly flat, and its maximum may be degenerate.
_MIN_ITERATION_COUNT, _MAX_ITERATION_COUNT, _UNITS_PER_ITERATION = 12, 24, 20
_TOLERANCE = 0.002  # for the mean change of a label's competence
_STEP_SIZE = 0.7  # Raters who share units move together, so a full Newton step would overshoot.
# The hyperpriors, on the logit of competence. Each count is in raters.
_PRIOR_ACCURACY, _MEAN_PRECISION = 0.75, 0.5
_PRIOR_VARIANCE, _VARIANCE_PRIOR_COUNT = 0.36, 3
_PRIOR_HABIT_RATE, _HABIT_PRIOR_COUNT = 0.12, 4
_MIN_START_RATIO = 0.1  # of the crowd's competence, for a rater whose labels do not vary
_CLASS_PRIOR_COUNT = 2  # units, spread over the classes
# With fewer units that have two labels, class shares cannot be told from the raters' errors.
MIN_OVERLAP_COUNT = 15


class Competences(NamedTuple):
    """The state of the fit."""

    logit: Floats  # (raters,)
    mean: float  # of `logit` among the raters
    variance: float
    habit_rate: float  # the share of raters whose guesses are not uniform
    guess_floor: Floats  # (raters,) the probability of guessing a class that is not in their pairs
    guess_probability: Floats  # (pairs,)
    class_shares: Floats  # (targets, classes)

    def compute_prior_count(self) -> float:
        """Return the strength of the Beta prior on competence, in labels."""
        mean = float(_compute_sigmoid(np.array(self.mean)))
        return 1 / (self.variance * mean * (1 - mean))


class CompetenceFit(NamedTuple):
    model: MaceModel
    scores: Partitioned[Floats]  # (slots,) of each block, with the offsets
    prior_count: float
    overlap_count: int  # units with two votes or more


def fit_competence(
    labels: Labels,
    weights: Partitioned[Floats],
    offsets: Partitioned[Floats] | None,
    is_one_sided: Mask | bool,
    loop: Loop,
) -> CompetenceFit:
    """Fit by EM, with a Newton step for the competences.

    `offsets` add to the log class prior. They already count the raters where `is_one_sided` holds.
    """
    # Without raters to tell apart, there are no habits and no prior, so the plurality vote wins.
    class_count, has_raters = labels.n_classes, labels.n_raters > 1
    pairs, pair_indices = index_pairs(labels)
    rater = (pairs // class_count).astype(np.uint32)
    # A label that is alone on its unit says nothing about its rater.
    checked_weights = labels.map_blocks(_select_checked_weights, weights)
    counts, agreement, overlap_count = labels.sum_blocks(
        _count_votes, pair_indices, checked_weights, len(pairs)
    )

    def compute_odds(state: Competences) -> Floats:
        return np.asarray(np.exp(state.logit)[rater] / state.guess_probability)

    def compute_sums(state: Competences) -> tuple[Floats, ...]:
        votes, log_prior = np.log1p(compute_odds(state)), np.log(state.class_shares)
        return labels.sum_blocks(
            _sum_posteriors, pair_indices, weights, checked_weights, offsets, votes, log_prior
        )

    def step(state: Competences) -> tuple[Competences, float]:
        correct, squares, posterior, prior = compute_sums(state)
        odds = compute_odds(state)
        known, known_squares = correct * odds / (1 + odds), squares * (odds / (1 + odds)) ** 2
        if has_raters:
            state = _update_habits(state, rater, counts - known)
        sums = (
            sum_groups(rater, terms, labels.n_raters) for terms in (counts, known, known_squares)
        )
        shares = state.class_shares * (posterior + _CLASS_PRIOR_COUNT / class_count) / prior
        updated = _update_competences(state, *sums)._replace(class_shares=normalize_counts(shares))
        change = np.average(
            np.abs(_compute_sigmoid(updated.logit) - _compute_sigmoid(state.logit)),
            weights=labels.rater_sizes,
        )
        return updated, float(change + np.abs(updated.class_shares - state.class_shares).max())

    start = _initialize_state(labels, rater, counts, agreement, is_one_sided)
    votes = labels.sum_blocks(
        _sum_vote_shares, pair_indices, weights, np.log1p(compute_odds(start))
    )
    shares = normalize_counts(votes + _CLASS_PRIOR_COUNT / class_count)
    limit = int(
        np.clip(overlap_count / _UNITS_PER_ITERATION, _MIN_ITERATION_COUNT, _MAX_ITERATION_COUNT)
    )
    start = start._replace(class_shares=shares)
    state = loop.run_schedule("competence", step, start, limit, _TOLERANCE)
    log_prior = (
        -np.expm1(-overlap_count / MIN_OVERLAP_COUNT) * np.log(state.class_shares) * has_raters
    )
    if class_count > MAX_DENSE_CLASS_COUNT:
        log_prior -= _compute_log_unlisted_share(np.exp(log_prior))
    guesses = GUESS_PRIOR_COUNT * (state.guess_probability / state.guess_floor[rater] - 1)
    mean_competence = float(_compute_sigmoid(np.array(state.mean)))
    model = MaceModel(_compute_sigmoid(state.logit), pairs, guesses, log_prior, mean_competence)
    votes = np.log1p(compute_odds(state))
    scores = labels.map_blocks(_compute_scores, pair_indices, weights, offsets, votes, log_prior)
    return CompetenceFit(model, scores, state.compute_prior_count(), overlap_count)


def _initialize_state(
    labels: Labels, rater: Codes, counts: Floats, agreement: Floats, is_one_sided: Mask | bool
) -> Competences:
    """Start from the competence that explains the agreement rate, less for invariant raters."""
    class_count, rater_count = labels.n_classes, labels.n_raters
    prior_competence = _get_prior_competence(class_count)
    prior_agreement = 1 / class_count + (1 - 1 / class_count) * prior_competence**2
    rate = (agreement[0] + 3 * prior_agreement) / (agreement[1] + 3)
    competence = np.sqrt(np.clip((class_count * rate - 1) / (class_count - 1), 0.04, 0.96))
    sizes = sum_groups(rater, counts, rater_count)
    diversity = (sizes**2 - sum_groups(rater, counts**2, rater_count)).clip(0) / np.maximum(
        sizes - 1, 1
    )
    mean_diversity = diversity.sum() / max(sizes[sizes > 1].sum(), 1)
    ratio = np.clip((diversity + 0.5) / (sizes * mean_diversity + 0.5), _MIN_START_RATIO, 1)
    return Competences(
        _compute_logit(competence * np.where(is_one_sided, _MIN_START_RATIO**2, ratio)),
        float(_compute_logit(competence)),
        _PRIOR_VARIANCE,
        _PRIOR_HABIT_RATE,
        np.full(rater_count, 1 / class_count),
        np.full(len(rater), 1 / class_count),
        np.full((labels.n_targets, class_count), 1 / class_count),
    )


def _update_habits(state: Competences, rater: Codes, guesses: Floats) -> Competences:
    """Average uniform guessing and a Dirichlet habit of strength 1 by their evidence."""
    class_count, rater_count = state.class_shares.shape[1], len(state.logit)
    totals, log_factor = sum_groups(rater, guesses, rater_count), np.zeros(rater_count)
    _add_habit_evidence(rater, guesses, totals, class_count, log_factor)
    has_habit = _compute_sigmoid(log_factor + _compute_logit(np.array(state.habit_rate)))
    rate = (has_habit.sum() + _HABIT_PRIOR_COUNT * _PRIOR_HABIT_RATE) / (
        rater_count + _HABIT_PRIOR_COUNT
    )
    per_guess = has_habit / (totals + 1)
    floor = (per_guess + 1 - has_habit) / class_count
    probability = floor[rater] + per_guess[rater] * guesses
    return state._replace(habit_rate=float(rate), guess_floor=floor, guess_probability=probability)


def _update_competences(
    state: Competences, sizes: Floats, known: Floats, known_squares: Floats
) -> Competences:
    """Take a Fisher scoring step for each rater, and MacKay's step for the prior.

    `known` and `known_squares` are each rater's sums of the probability that a label was known.
    """
    competence, mean = _compute_sigmoid(state.logit), float(_compute_sigmoid(np.array(state.mean)))
    prior_count = state.compute_prior_count()
    gradient = known - sizes * competence + prior_count * (mean - competence)
    information = np.maximum(known_squares - 2 * competence * known + sizes * competence**2, 0)
    precision = information + prior_count * np.sqrt(
        competence * (1 - competence) * mean * (1 - mean)
    )
    logit = np.clip(state.logit + _STEP_SIZE * np.clip(gradient / precision, -1.5, 1.5), -20, 20)
    determined = float(np.sum(information / precision))
    prior_mean = float(_compute_logit(np.array(_get_prior_competence(state.class_shares.shape[1]))))
    hyperprior = _MEAN_PRECISION * state.variance
    shift = (np.sum(logit - state.mean) + hyperprior * (prior_mean - state.mean)) / (
        determined + hyperprior
    )
    new_mean = state.mean + _STEP_SIZE * float(np.clip(shift, -1, 1))
    squares = np.sum((logit - new_mean) ** 2) + _VARIANCE_PRIOR_COUNT * _PRIOR_VARIANCE
    variance = float(squares) / (determined + _VARIANCE_PRIOR_COUNT)
    return state._replace(logit=logit, mean=new_mean, variance=variance)


def _get_prior_competence(class_count: int) -> float:
    return (_PRIOR_ACCURACY * class_count - 1) / (class_count - 1)


def _compute_log_unlisted_share(shares: Floats) -> Floats:
    """Return the (targets, 1) typical share of a class that a unit does not list, in logs.

    Such classes must score 0. They are mostly not the true class, hence the weights.
    """
    weight = 1 - normalize_counts(shares)
    return np.asarray(np.log(np.average(shares, axis=1, weights=weight, keepdims=True)))


def _select_checked_weights(block: Block, weight: Floats) -> Floats:
    is_checked = block.sum_by_unit(block.get_shares()) > 1.5
    return weight if is_checked.all() else weight * block.repeat_per_label(is_checked)


def _count_votes(
    block: Block, pair_index: Codes, weight: Floats, pair_count: int
) -> tuple[Floats, Floats, int]:
    """Return the weight of each pair, the agreeing and all pairs of votes, and checked units."""
    totals = block.sum_by_unit(weight)
    agreeing = np.sum(slots.sum_by_slot(block, weight) ** 2) - np.sum(weight**2)
    agreement = np.array([agreeing, np.sum(totals**2) - np.sum(weight**2 / block.get_shares())])
    return sum_groups(pair_index, weight, pair_count), agreement, int(np.count_nonzero(totals))


def _sum_vote_shares(block: Block, pair_index: Codes, weight: Floats, votes: Floats) -> Floats:
    """Return the (targets, classes) sums of each unit's shares of the weighted `votes`."""
    weight = weight * votes[pair_index]
    return slots.sum_by_class(
        block, slots.sum_by_slot(block, weight / block.repeat_per_label(block.sum_by_unit(weight)))
    )


def _compute_scores(
    block: Block,
    pair_index: Codes,
    weight: Floats,
    offsets: Floats | None,
    votes: Floats,
    log_prior: Floats,
) -> Floats:
    scores = sum_votes(block, votes, weight, log_prior, pair_index)
    return scores if offsets is None else np.add(scores, offsets, out=scores)


def _sum_posteriors(
    block: Block,
    pair_index: Codes,
    weight: Floats,
    checked_weight: Floats,
    offsets: Floats | None,
    votes: Floats,
    log_prior: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the statistics of the E-step.

    They are each pair's sums of the probability that a label is correct and of its square, and the
    (targets, classes) sums of the units' posteriors and priors.
    """
    shares, unit_counts = np.exp(log_prior), block.sum_by_target(np.ones(block.n_units))[:, None]
    is_sparse = block.n_classes > MAX_DENSE_CLASS_COUNT
    if is_sparse:
        log_prior = log_prior - _compute_log_unlisted_share(shares)
    scores = _compute_scores(block, pair_index, weight, offsets, votes, log_prior)
    probability, sums = slots.compute_probabilities(block, scores), np.zeros((len(votes), 2))
    _add_label_probabilities(block.candidates.slot, pair_index, checked_weight, probability, sums)
    posterior, prior = slots.sum_by_class(block, probability), unit_counts * shares
    if is_sparse:
        unlisted = np.maximum(1 - sum_segments(block.candidates.starts, probability), 0)
        posterior += block.sum_by_target(unlisted)[:, None] * shares
    elif offsets is not None:
        scores = slots.gather_by_class(block, log_prior) + offsets
        prior = slots.sum_by_class(block, slots.compute_probabilities(block, scores))
    return sums[:, 0], sums[:, 1], posterior, prior


def _compute_sigmoid(logit: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(logit, -700, 700))))


def _compute_logit(probability: Floats) -> Floats:
    return np.asarray(np.log(probability / (1 - probability)))


@kernel
def _add_label_probabilities(
    slot: Codes, pair_index: Codes, weight: Floats, probability: Floats, sums: Floats
) -> None:
    """Add each label's weighted probability, and its square, to the (pairs, 2) `sums`."""
    for label in range(len(slot)):
        correct = probability[slot[label]]
        sums[pair_index[label], 0] += weight[label] * correct
        sums[pair_index[label], 1] += weight[label] * correct * correct


@kernel
def _add_habit_evidence(
    rater: Codes, guesses: Floats, totals: Floats, class_count: int, log_factor: Floats
) -> None:
    """Add each rater's log Bayes factor of a Dirichlet habit over uniform guessing."""
    empty = math.lgamma(1 / class_count)
    for pair in range(len(rater)):
        if guesses[pair] > 0:
            log_factor[rater[pair]] += math.lgamma(guesses[pair] + 1 / class_count) - empty
    for j in range(len(totals)):
        log_factor[j] += totals[j] * math.log(class_count) - math.lgamma(totals[j] + 1)
