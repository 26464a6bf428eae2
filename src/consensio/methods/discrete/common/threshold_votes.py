"""The basis of the spectral votes: a weighted binary vote at each ordinal threshold.

At one threshold, O is the (units, raters) matrix with 1 for a label above it, -1 for any other
label, and 0 for no label.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy

from consensio.core.arrays import Floats, Integers
from consensio.core.errors import InputError
from consensio.core.kinds import ORDINAL_KINDS
from consensio.core.messages import Option
from consensio.core.parameters import declare_float, declare_max_iter
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.boundaries import compute_signs
from consensio.methods.discrete.common.confusion import MAX_TABLE_SIZE, normalize_counts
from consensio.numerics.eigenvectors import create_start_vector, refine_eigenvector

Sparse = Any  # scipy.sparse.csr_array, which is imported on first use

# Smaller entries of a unit eigenvector are solver error.
_ZERO_THRESHOLD = 1e-9


@dataclass(frozen=True)
class ThresholdVotes(Model):
    """Predicts the first threshold that the weighted vote does not exceed.

    Class k requires "above" to win at every threshold below k and to lose at k. Its probability is
    proportional to the smallest weight share of those outcomes, which for two classes is the
    weighted vote share. The probabilities rank units but are not calibrated.
    """

    weights: Floats  # (raters, thresholds)

    def predict(self, block: Block) -> CategoricalPosterior:
        above = np.zeros((block.n_units, block.n_classes))
        for threshold, signs in enumerate(compute_signs(block.n_classes)):
            above[:, threshold] = (
                1 + _compute_mean_votes(block, signs, self.weights[:, threshold])
            ) / 2
        support = 1 - above
        min_support_below = np.minimum.accumulate(above[:, :-1], axis=1)
        support[:, 1:] = np.minimum(support[:, 1:], min_support_below)
        return CategoricalPosterior.from_table(normalize_counts(support))

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, weights=take_rows(self.weights, indices, self.weights.mean(axis=0)))

    def get_details(self) -> dict[str, Detail]:
        if not self.weights.size:
            return {"weight": Detail(("rater",), np.ones(len(self.weights)))}
        return {
            "weights": Detail(("rater", "above"), self.weights),
            "weight": Detail(("rater",), self.weights.mean(axis=1)),
        }


@dataclass(frozen=True, kw_only=True)
class SpectralVote(Method):
    """A method that takes each threshold's weights from eigenvectors."""

    supported_kinds = ORDINAL_KINDS

    max_iter: int = declare_max_iter(100)
    tol: float = declare_float(
        1e-11, "Stop when the eigenvector residual changes by less; 0 disables."
    )

    @abstractmethod
    def iter_weights(self, labels: Labels, loop: Loop) -> Iterator[Floats]:
        """Yield the (raters,) weights of each threshold, up to scale and sign."""

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        rows = max(labels.n_units // 8, labels.n_raters, labels.n_classes)
        if rows * labels.n_classes > MAX_TABLE_SIZE:
            raise InputError(
                f"{self.name} stores a vote per ordinal threshold, which is too large for "
                f"{labels.n_classes:,} classes. Set ",
                Option("method"),
                " to 'weighted-majority' or 'median'.",
            )
        weights = np.empty((labels.n_raters, labels.n_classes - 1))
        votes = zip(compute_signs(labels.n_classes), self.iter_weights(labels, loop), strict=True)
        for threshold, (signs, direction) in enumerate(votes):
            sign = -1 if labels.sum_blocks(_measure_agreement, signs, direction) < 0 else 1
            weights[:, threshold] = sign * direction / (np.abs(direction).mean() or 1)
        return Fit.from_model(ThresholdVotes(weights), labels)

    def compute_eigenvector(
        self, stage: str, multiply: Callable[[Floats], Floats], size: int, loop: Loop
    ) -> Floats:
        """Return the dominant eigenvector of the (size, size) operator `multiply`."""
        step = partial(refine_eigenvector, multiply)
        vector = loop.run(stage, step, create_start_vector(size), self.max_iter, self.tol)
        return np.where(np.abs(vector) > _ZERO_THRESHOLD, vector, 0)


def build_vote_matrix(block: Block, signs: Floats) -> Sparse:
    """Return the block's rows of O, given the (classes,) `signs` of one threshold."""
    parts = signs[block.value], block.rater.astype(np.int32), block.starts.astype(np.int32)
    return scipy.sparse.csr_array(parts, shape=(block.n_units, block.n_raters))


def _compute_mean_votes(block: Block, signs: Floats, weights: Floats) -> Floats:
    """Return the (units,) weighted votes in [-1, 1], unweighted where all weights are 0."""
    weight = weights[block.rater]
    weight = weight + block.repeat_per_label(block.sum_by_unit(np.abs(weight)) == 0)
    return block.sum_by_unit(weight * signs[block.value]) / block.sum_by_unit(np.abs(weight))


def _measure_agreement(block: Block, signs: Floats, weights: Floats) -> float:
    """Measure agreement with the unweighted vote, in which gold replaces a unit's labels."""
    votes = signs[block.value]
    unweighted = block.sum_by_unit(votes)
    unweighted[block.gold_units] = signs[block.gold_values] * block.sizes[block.gold_units]
    return float(np.sum(np.sign(block.sum_by_unit(weights[block.rater] * votes)) * unweighted))
