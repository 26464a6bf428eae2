"""The member for grades: a rater's errors are small, and may be shifted or pulled to the centre.

log P(label l | grade k) is linear in four features of (l, k): the absolute, the squared and the
signed distance, and the squared distance of l from the mean label. The raters' coefficients have
a multivariate normal prior that is learned. The last two features average 0 over the raters, which
fixes the origin and the scale of the grades.
"""

from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.discrete.common import confusion, slots
from consensio.methods.discrete.common.confusion import ConfusionCounts, normalize_counts
from consensio.methods.discrete.dawid_skene import ConfusionModel
from consensio.numerics.small_matrices import (
    compute_outer_products,
    invert_matrices,
    multiply_vectors,
)

_ITERATION_COUNT, _NEWTON_STEP_COUNT = 8, 2
_PRIOR_MEAN = np.array([0.5, 0.5, 0, 0])
_MEAN_PRECISION = np.array([0.25, 0.25, 1e6, 1e6])
_PRIOR_COVARIANCE, _COVARIANCE_PRIOR_COUNT = 0.09 * np.eye(4), 4  # raters
_CLASS_PRIOR_COUNT = 5  # units of each grade
_SMOOTHING_COUNT = 100  # units of each grade, at which the smoothing is halved
_UNIFORM_RATE = 1e-3  # of labels that are unrelated to the grade


class Coefficients(NamedTuple):
    by_rater: Floats  # (raters, features)
    mean: Floats  # (features,)
    covariance: Floats  # (features, features)


def fit_ordinal(
    labels: Labels, weights: Partitioned[Floats], offsets: Partitioned[Floats] | None, loop: Loop
) -> ConfusionModel:
    """Fit by EM from the vote shares. `offsets` add to the log class prior."""
    start = labels.sum_blocks(_count_votes, weights)
    features = _build_features(start.confusion.sum(axis=0))

    def maximize_posterior(
        state: Coefficients, counts: ConfusionCounts
    ) -> tuple[Coefficients, ConfusionModel]:
        for _ in range(_NEWTON_STEP_COUNT):
            state = _update_coefficients(state, counts.confusion, features)
        table = (1 - _UNIFORM_RATE) * _compute_confusion(state.by_rater, features)
        table = (table + _UNIFORM_RATE / labels.n_classes).transpose(0, 2, 1)
        log_prior = np.log(normalize_counts(_smooth_counts(counts.classes) + _CLASS_PRIOR_COUNT))
        return state, ConfusionModel(np.log(table, order="C"), log_prior)

    def step(
        current: tuple[Coefficients, ConfusionModel],
    ) -> tuple[tuple[Coefficients, ConfusionModel], float]:
        counts = labels.sum_blocks(_count_expected, weights, offsets, current[1])
        return maximize_posterior(current[0], counts), np.nan

    prior = Coefficients(np.tile(_PRIOR_MEAN, (labels.n_raters, 1)), _PRIOR_MEAN, _PRIOR_COVARIANCE)
    return loop.run("grades", step, maximize_posterior(prior, start), _ITERATION_COUNT - 1)[1]


def _build_features(counts: Floats) -> Floats:
    """Return (grade, label, features), scaled by the crowd's (label, grade) `counts`."""
    grades = np.arange(len(counts), dtype=float)
    distance, label_counts = grades - grades[:, None], counts.sum(axis=1)
    distance /= max(np.sqrt(np.average(distance**2, weights=counts.T)), 0.5)
    squares = (grades - np.average(grades, weights=label_counts)) ** 2
    squares /= max(np.average(squares, weights=label_counts), 0.25)
    columns = -np.abs(distance), -(distance**2) / 2, distance, -squares / 2
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _compute_confusion(coefficients: Floats, features: Floats) -> Floats:
    """Return P(label | grade) as (raters, grade, label)."""
    table = np.tensordot(coefficients, features, (1, 2))
    confusion.apply_softmax(table.reshape(-1, len(features)))
    return table


def _update_coefficients(state: Coefficients, counts: Floats, features: Floats) -> Coefficients:
    """Take a Newton step for the raters and the prior, given (raters, label, grade) `counts`."""
    table, totals = _compute_confusion(state.by_rater, features), counts.sum(axis=1)
    expected = table * totals[:, :, None]
    gradient = np.tensordot(counts.transpose(0, 2, 1) - expected, features)
    products = compute_outer_products(features.reshape(-1, 4)).reshape(*features.shape, 4)
    means = np.matmul(table.transpose(1, 0, 2), features).transpose(1, 0, 2)
    information = np.tensordot(expected, products)
    information -= np.matmul((means * totals[:, :, None]).transpose(0, 2, 1), means)
    precision = np.linalg.inv(state.covariance)
    covariance = invert_matrices(information + precision)[0]
    data_term = multiply_vectors(
        covariance, gradient + multiply_vectors(information, state.by_rater)
    )
    summed_covariance, rater_count = covariance.sum(axis=0), len(counts)
    # The raters' coefficients are integrated out of the mean's update.
    mean_precision = rater_count * precision - precision @ summed_covariance @ precision
    mean = np.linalg.solve(
        mean_precision + np.diag(_MEAN_PRECISION),
        precision @ data_term.sum(axis=0) + _MEAN_PRECISION * _PRIOR_MEAN,
    )
    change = data_term + covariance @ (precision @ mean) - state.by_rater
    by_rater = state.by_rater + change / np.maximum(np.abs(change).max(axis=1, keepdims=True), 1)
    scatter = (by_rater - mean).T @ (by_rater - mean) + summed_covariance
    scatter += _COVARIANCE_PRIOR_COUNT * _PRIOR_COVARIANCE
    return Coefficients(by_rater, mean, scatter / (rater_count + _COVARIANCE_PRIOR_COUNT))


def _smooth_counts(counts: Floats) -> Floats:
    """Pass part of each (targets, grades) count to its neighbours, as far as the counts are few.

    Grades are deconvolved from noisy labels, which makes adjacent shares oscillate.
    """
    padded = np.pad(counts, ((0, 0), (1, 1)), mode="edge")
    weight = 0.5 / (1 + counts.mean() / _SMOOTHING_COUNT)
    return np.asarray(counts + weight * ((padded[:, 2:] + padded[:, :-2]) / 2 - counts))


def _count_votes(block: Block, weight: Floats) -> ConfusionCounts:
    """Count against the vote shares, with half of each unit's mass moved to its mean grade."""
    shares = normalize_counts(slots.sum_by_slot(block, weight).reshape(block.n_units, -1))
    grades = np.arange(block.n_classes)
    at_mean = np.maximum(1 - np.abs(grades - np.einsum("uk,k->u", shares, grades)[:, None]), 0)
    return confusion.compute_counts(block, (shares + at_mean) / 2, weight)


def _count_expected(
    block: Block, weight: Floats, offsets: Floats | None, model: ConfusionModel
) -> ConfusionCounts:
    scores = model.compute_scores(block, weight)
    probability = slots.compute_probabilities(
        block, scores if offsets is None else scores + offsets
    )
    return confusion.compute_counts(block, probability.reshape(block.n_units, -1), weight)
