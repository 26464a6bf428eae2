"""Find the groups of raters whose errors agree.

Independent raters agree only through the truth, so a pair's similarity is the product of the two
raters' reliabilities. Similarity above that product is shared error. A pair's reliabilities are
estimated from its similarity to other raters, and a rater whose labels do not vary with the item
has a reliability of 0 and so gives no information about them. Accurate raters among guessers are
therefore not taken for copies: their product is unknown, not low.
"""

from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.methods.near_copies.pairs import RaterPairs

_MAX_ITERATION_COUNT, _TOLERANCE = 12, 0.01
_PRIOR_RELIABILITY, _PRIOR_PRECISION = 0.5, 2.5
# The error correlation of a pair must exceed this at the lower end of its interval.
_MIN_CORRELATION_BOUND = 0.3
# Independent raters are rarely nearly identical, so within this of 1 the bound is lower.
_NEAR_IDENTITY_RANGE = 0.2
_MIN_EFFECTIVE_COUNT = 15  # for the normal approximation to hold in the tail
_REFERENCE_Z_SCORE = 3.0
# In kappa. An error correlation has little effect where all raters are nearly always right.
_MIN_KAPPA_EXCESS, _MIN_IDENTICAL_KAPPA = 0.08, 0.98
_MIN_GRADE_CORRELATION = 0.7  # Independent graders' errors correlate more than their classes' do.
# For numbers, whose model has factors for weaker correlations. The second applies to a group that
# is a majority, because the shared error may then be the other raters'.
_MIN_CORRELATION, _MIN_MAJORITY_CORRELATION = 0.8, 0.96


class Detection(NamedTuple):
    """Each axis runs over the raters of the `RaterPairs`."""

    group: Integers  # numbered from 1, or 0 for none
    reliability: Floats
    error_correlation: Floats  # within each group, and 0 elsewhere

    def get_groups(self, pairs: RaterPairs, rater_count: int) -> Integers:
        """Return the group of each of all `rater_count` raters."""
        group = np.zeros(rater_count, np.int64)
        group[pairs.raters] = self.group
        return group


def detect_near_copies(pairs: RaterPairs, label_counts: Integers) -> Detection:
    """Group the raters of `pairs`. `label_counts` has an entry for every rater."""
    reliability, expected_variance = _fit_reliabilities(pairs, label_counts[pairs.raters])
    expected = np.outer(reliability, reliability)
    excess, max_excess = pairs.similarity - expected, np.maximum(1 - expected, 1e-9)
    # The prior probability that a given pair copies falls with the number of pairs.
    pair_count = np.count_nonzero(pairs.shared_count) / 2
    standard_errors = np.sqrt(2 * np.log(max(pair_count, 10)))
    # The variance is evaluated between the estimate and the least similarity of near-copies.
    midpoint = np.minimum(
        expected + (excess + _MIN_CORRELATION_BOUND * max_excess) / 2, pairs.similarity
    )
    lower_bound = excess - standard_errors * np.sqrt(
        pairs.compute_variance(midpoint) + expected_variance
    )
    correlation = np.clip(excess / max_excess, 0, 1)
    required = _MIN_CORRELATION_BOUND * np.minimum((1 - correlation) / _NEAR_IDENTITY_RANGE, 1)
    is_linked = lower_bound > np.maximum(required, _MIN_CORRELATION_BOUND / 4) * max_excess
    is_linked &= pairs.effective_count >= _MIN_EFFECTIVE_COUNT
    if pairs.agreement_count is None:
        is_linked &= correlation >= _MIN_CORRELATION
        group = find_components(is_linked)
        is_majority = 2 * np.bincount(group)[group] >= np.count_nonzero(pairs.shared_count.any(0))
        is_linked &= ~is_majority | (correlation >= _MIN_MAJORITY_CORRELATION)
    elif pairs.is_correlation:
        is_linked &= correlation >= _MIN_GRADE_CORRELATION
    else:
        is_linked &= excess >= _MIN_KAPPA_EXCESS
        # Hardly any rater is perfect, so identity over many units needs less of the other evidence.
        error = np.sqrt(pairs.compute_variance(pairs.similarity))
        is_identical = pairs.similarity - 3 * error > _MIN_IDENTICAL_KAPPA
        is_linked |= is_identical & (
            excess > 1.5 * np.sqrt(expected_variance) + 1 - _MIN_IDENTICAL_KAPPA
        )
    is_linked &= _has_reference_pair(pairs, find_components(is_linked))
    group = find_components(is_linked)
    is_related = (group[:, None] == group) & (group > 0) & ((lower_bound > 0) | is_linked)
    return Detection(group, reliability, correlation * is_related)


def _has_reference_pair(pairs: RaterPairs, group: Integers) -> Mask:
    """Return for each rater whether any two raters outside their group are significantly similar.

    If none are, a chance similarity between two guessers could make the group look unreliable.
    """
    error = np.sqrt(pairs.compute_variance(np.zeros(pairs.similarity.shape)))
    first, second = np.nonzero(pairs.similarity > _REFERENCE_Z_SCORE * error)
    group_ids = np.arange(group.max() + 1)[:, None]
    return np.asarray(
        ((group[first] != group_ids) & (group[second] != group_ids)).any(axis=1)[group]
    )


def _fit_reliabilities(pairs: RaterPairs, label_counts: Integers) -> tuple[Floats, Floats]:
    """Return each rater's reliability, and the posterior variance of each pair's product.

    This is iteratively reweighted Gauss-Newton. A pair's squared excess adds to its variance, so
    that copies do not inflate each other's reliability. The closest pairs start in excess.
    """
    similarity, is_observed = pairs.similarity, pairs.effective_count > 0
    reliability = np.full(len(similarity), _PRIOR_RELIABILITY)
    if not is_observed.any():
        return reliability, np.ones(similarity.shape)
    variance = pairs.compute_variance(similarity)
    lower_bound = similarity - 2 * np.sqrt(variance)
    expected: Floats = np.full(
        similarity.shape, np.average(similarity, weights=pairs.effective_count)
    )
    distance = 1 - lower_bound + 1e-12
    excess = np.maximum(lower_bound - expected, 0) * distance.min() / distance
    for iteration in range(_MAX_ITERATION_COUNT):
        correlation = excess / np.maximum(1 - expected, 1e-9)
        copy_count = 1 + np.sum(correlation * pairs.shared_count, 1) / np.maximum(label_counts, 1)
        weight = is_observed / (np.outer(copy_count, copy_count) * variance + 2 * excess**2)
        precision = weight * np.outer(reliability, reliability)
        precision += np.diag(weight @ reliability**2 + _PRIOR_PRECISION)
        gradient = (weight * (similarity - np.outer(reliability, reliability))) @ reliability
        gradient += _PRIOR_PRECISION * (_PRIOR_RELIABILITY - reliability)
        covariance = np.linalg.inv(precision)
        previous, reliability = reliability, np.clip(reliability + covariance @ gradient, 0, 1)
        if (
            iteration > 3
            and (np.abs(reliability - previous) <= _TOLERANCE * (1 - reliability)).all()
        ):
            break
        if iteration >= 2:  # The first steps only move away from the prior.
            expected = np.outer(reliability, reliability)
            excess = np.maximum(lower_bound - expected, 0)
            variance = pairs.compute_variance(np.minimum(similarity, expected).clip(0))
    variance_term = np.outer(np.diag(covariance), reliability**2 + np.diag(covariance) / 2)
    return reliability, variance_term + variance_term.T + 2 * covariance * np.outer(
        reliability, reliability
    )


def find_components(is_linked: Mask) -> Integers:
    """Number the connected components of a symmetric graph from 1. An isolated node gets 0."""
    root = np.arange(len(is_linked))
    while True:
        reached = np.minimum(root, np.where(is_linked, root, len(root)).min(axis=1))
        if np.array_equal(reached, root):
            break
        root = reached
    is_isolated = ~is_linked.any(axis=1)
    return np.where(is_isolated, 0, np.searchsorted(np.unique(root[~is_isolated]), root) + 1)


def compute_vote_shares(block: Block, group: Integers) -> Floats | float:
    """Return each label's part of one vote, which the near-copies on a unit divide evenly."""
    if not group.any():
        return 1.0
    member = group[block.rater]
    cell = block.repeat_per_label(np.arange(block.n_units)) * (group.max() + 1) + member
    return np.where(member > 0, 1 / np.bincount(cell)[cell], 1)
