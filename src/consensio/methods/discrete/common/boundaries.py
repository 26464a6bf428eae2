"""The decision boundaries of the separating-width method, and their Gibbs update.

Boundary t scores a unit by f_t = sum over its labels of a[rater, t] * b[label, t], and should be
above 1 if the class is above t and below -1 otherwise. With the hinge loss written as a mixture
of normals with precisions w, both a and b are normal given the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.numerics.conjugate_gradients import solve_systems
from consensio.numerics.jit import kernel
from consensio.numerics.simd import LANES, add_lanes, fill_lanes, load_lanes, store_sequential

# The systems are normal posteriors, so the scaled residual is roughly in standard deviations.
# An error of 0.05 is below the sampling noise.
_SOLVER_TOLERANCE = 0.05


class Margins(NamedTuple):
    """The loss of each boundary and unit: precision * f^2 / 2 - linear * f."""

    precision: Floats  # (boundaries, units): lambda2^2 w
    linear: Floats  # (boundaries, units): (lambda2 + lambda2^2 w) * side


def compute_signs(n_classes: int) -> Floats:
    """Return (boundaries, classes) signs: 1 where the class is above the boundary, else -1."""
    return np.where(np.arange(n_classes) > np.arange(n_classes - 1)[:, None], 1.0, -1.0)


@dataclass(frozen=True)
class Boundaries:
    weights: Floats  # a, as (boundaries, raters)
    values: Floats  # b, as (boundaries, classes)

    @classmethod
    def from_labels(cls, labels: Labels) -> Self:
        """Give each label the sign of its side. From all ones, a boundary can become one-sided."""
        return cls(
            np.zeros((labels.n_classes - 1, labels.n_raters)), compute_signs(labels.n_classes)
        )

    def compute_scores(self, block: Block) -> Floats:
        """Return f, with shape (boundaries, units)."""
        return _transpose_array(
            _compute_scores(block, _transpose_array(self.weights), _transpose_array(self.values))
        )

    def normalize_scale(self) -> Self:
        """Rescale so that b has unit mean square and increases across its boundary."""
        norm = np.sqrt(np.mean(self.values**2, axis=1, keepdims=True))
        is_increasing = (
            np.sum(self.values * compute_signs(self.values.shape[1]), axis=1, keepdims=True) >= 0
        )
        scale = np.where(is_increasing, 1, -1) * np.where(norm > 0, norm, 1)
        return type(self)(self.weights * scale, self.values / scale)

    def sample_posterior(
        self,
        labels: Labels,
        margins: Partitioned[Margins],
        lambda1: float,
        rng: np.random.Generator | None,
    ) -> Self:
        """Draw a given b, then b given a. If `rng` is None, use the conditional means."""
        weights = update_weights(labels, margins, self, lambda1, rng)
        return type(self)(weights, _update_values(labels, margins, weights, lambda1, rng))


def _compute_ridge(other: Floats, lambda1: float) -> Floats:
    # The means of a and b can shrink each other to zero, which must not leave a singular system.
    return np.asarray(np.maximum(2 * lambda1 * np.sum(other**2, axis=1, keepdims=True), 1e-9))


def update_weights(
    labels: Labels,
    margins: Partitioned[Margins],
    previous: Boundaries,
    lambda1: float,
    rng: np.random.Generator | None,
) -> Floats:
    """Draw a, with shape (boundaries, raters), or return its mean if `rng` is None.

    Solves P a = h without forming the (raters, raters) precision P. Adding noise of covariance P to
    h makes the solution a draw with covariance P^-1.
    """
    ridge = _compute_ridge(previous.values, lambda1)
    seed = None if rng is None else int(rng.integers(2**63))
    linear, diagonal = labels.sum_blocks(_build_weight_system, margins, previous.values, seed)
    if rng is not None:
        linear += np.sqrt(ridge) * rng.standard_normal(linear.shape)

    precisions = labels.map_blocks(lambda _, part: _transpose_array(part.precision), margins)
    values = _transpose_array(previous.values)

    def multiply_by_precision(weights: Floats) -> Floats:
        product = labels.sum_blocks(
            _multiply_by_precision, precisions, _transpose_array(weights), values
        )
        return ridge * weights + product.T

    diagonal = diagonal + ridge
    return solve_systems(
        multiply_by_precision,
        linear,
        diagonal,
        previous.weights,
        max_iter=100,
        tol=_SOLVER_TOLERANCE,
    )


def _update_values(
    labels: Labels,
    margins: Partitioned[Margins],
    weights: Floats,
    lambda1: float,
    rng: np.random.Generator | None,
) -> Floats:
    linear, precision = labels.sum_blocks(_build_value_system, margins, weights)
    precision += _compute_ridge(weights, lambda1)[:, :, None] * np.eye(labels.n_classes)
    if rng is not None:
        linear += np.einsum(
            "tkl,tl->tk", np.linalg.cholesky(precision), rng.standard_normal(linear.shape)
        )
    return np.asarray(np.linalg.solve(precision, linear[:, :, None])[:, :, 0], np.float64)


def _build_weight_system(
    block: Block, margins: Margins, values: Floats, seed: int | None
) -> tuple[Floats, Floats]:
    """Return the block's terms of h and of the diagonal of P, each (boundaries, raters)."""
    linear = margins.linear
    if seed is not None:
        linear = linear + np.sqrt(margins.precision) * block.create_rng(seed).standard_normal(
            linear.shape
        )
    values = _transpose_array(values)
    diagonal = _compute_rater_sums(block, values**2, _transpose_array(margins.precision))
    return _transpose_array(
        _compute_rater_sums(block, values, _transpose_array(linear))
    ), _transpose_array(diagonal)


def _transpose_array(table: Floats) -> Floats:
    """Return a contiguous transpose: the SIMD kernels need boundaries on the last axis."""
    return np.ascontiguousarray(table.T)


def _compute_scores(block: Block, weights: Floats, values: Floats) -> Floats:
    scores = np.empty((block.n_units, values.shape[1]))
    _fill_scores(block.starts, block.rater, block.value, weights, values, scores)
    return scores


def _compute_rater_sums(block: Block, values: Floats, per_unit: Floats) -> Floats:
    sums = np.zeros((block.n_raters, values.shape[1]))
    _sum_by_rater(block.starts, block.rater, block.value, values, per_unit, sums)
    return sums


def _multiply_by_precision(
    block: Block, precision: Floats, weights: Floats, values: Floats
) -> Floats:
    weighted_scores = _compute_scores(block, weights, values)
    weighted_scores *= precision
    return _compute_rater_sums(block, values, weighted_scores)


def _build_value_system(block: Block, margins: Margins, weights: Floats) -> tuple[Floats, Floats]:
    """Return b's linear term (boundaries, classes) and precision (boundaries, classes, classes)."""
    starts, classes, slot = block.candidates
    linear = np.zeros((len(weights), block.n_classes))
    precision = np.zeros((*linear.shape, block.n_classes))
    votes = np.empty(len(classes))
    _sum_by_class(starts, classes, slot, block.rater, weights, *margins, votes, precision, linear)
    return linear, precision + np.tril(precision, -1).transpose(0, 2, 1)


@kernel
def _fill_scores(
    starts: Codes, rater: Codes, value: Codes, weights: Floats, values: Floats, scores: Floats
) -> None:
    """Set `scores[unit]` to the sum of `weights[rater] * values[value]` over the unit's labels.

    The three arrays have a column per boundary, and a row per unit, rater and class respectively.
    """
    for unit in range(len(scores)):
        for t in range(0, scores.shape[1], LANES):
            score = fill_lanes(0.0)
            for label in range(starts[unit], starts[unit + 1]):
                score += load_lanes(weights, rater[label], t) * load_lanes(values, value[label], t)
            store_sequential(scores, unit, t, score)


@kernel
def _sum_by_rater(
    starts: Codes, rater: Codes, value: Codes, values: Floats, per_unit: Floats, sums: Floats
) -> None:
    """Add `per_unit[unit] * values[value]` to `sums[rater]` for each label.

    The three arrays have a column per boundary, and a row per unit, class and rater respectively.
    """
    # With one column, the SIMD stores of adjacent raters would overlap and stall.
    if sums.shape[1] == 1:
        for unit in range(len(per_unit)):
            for label in range(starts[unit], starts[unit + 1]):
                sums[rater[label], 0] += per_unit[unit, 0] * values[value[label], 0]
        return
    for t in range(0, sums.shape[1], LANES):
        for unit in range(len(per_unit)):
            factor = load_lanes(per_unit, unit, t)
            for label in range(starts[unit], starts[unit + 1]):
                row = rater[label]
                add_lanes(sums, row, t, factor * load_lanes(values, value[label], t))


@kernel
def _sum_by_class(
    starts: Codes,
    classes: Codes,
    slot: Codes,
    rater: Codes,
    weights: Floats,
    unit_precision: Floats,
    unit_linear: Floats,
    votes: Floats,
    precision: Floats,
    linear: Floats,
) -> None:
    """Accumulate `linear` and the lower triangle of `precision` for `_build_value_system`.

    `weights` is (boundaries, raters), `unit_precision` and `unit_linear` are (boundaries, units),
    and `votes` is a (slots,) work array.
    """
    for t in range(len(weights)):
        for position in range(len(votes)):
            votes[position] = 0
        for label in range(len(slot)):
            votes[slot[label]] += weights[t, rater[label]]
        for unit in range(len(starts) - 1):
            for first in range(starts[unit], starts[unit + 1]):
                linear[t, classes[first]] += unit_linear[t, unit] * votes[first]
                factor = unit_precision[t, unit] * votes[first]
                for second in range(starts[unit], np.uint32(first + 1)):
                    precision[t, classes[first], classes[second]] += factor * votes[second]
