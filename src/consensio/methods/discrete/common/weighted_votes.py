"""Votes with one weight per rater. Arrays are (slots,), so cost is independent of class count."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.engine.block import Block
from consensio.engine.method import Detail, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.slots import (
    compute_unit_maxima,
    count_unlisted_classes,
    repeat_per_slot,
    sum_by_slot,
)
from consensio.numerics.segments import sum_segments

# Rounding depends on summation order, and must not break a tie.
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class WeightedVotes(Model):
    """Probabilities are shares of the weight, which rank units but are not calibrated.

    A negative weight supports every class but the chosen one. If all weights are 0, all classes
    tie.
    """

    weights: Floats  # (raters,)
    unseen_rater_default: float

    @classmethod
    def from_weights(cls, weights: Floats) -> Self:
        return cls(weights, float(weights.mean()))

    def predict(self, block: Block) -> CategoricalPosterior:
        negative_weight = block.sum_by_unit(np.maximum(-self.weights, 0)[block.rater])
        support = np.maximum(
            compute_class_scores(block, self.weights) + repeat_per_slot(block, negative_weight), 0
        )
        top = compute_unit_maxima(block, support)
        has_no_support = top == 0
        support += repeat_per_slot(block, has_no_support)
        # The prediction must be a listed class, so no unlisted class may be more probable.
        unlisted = count_unlisted_classes(block) * (
            np.minimum(negative_weight, top) + has_no_support
        )
        total = sum_segments(block.candidates.starts, support) + unlisted
        return CategoricalPosterior.from_candidates(block, support / repeat_per_slot(block, total))

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, weights=take_rows(self.weights, indices, self.unseen_rater_default))

    def get_details(self) -> dict[str, Detail]:
        return {"weight": Detail(("rater",), self.weights)}


def compute_class_scores(block: Block, weights: Floats) -> Floats:
    """Return the (slots,) sums of the (raters,) `weights`."""
    return sum_by_slot(block, weights[block.rater])


def compute_assignments(block: Block, weights: Floats) -> Floats:
    """Return (slots,) indicators of each unit's best class, split evenly among ties.

    Gold overrides the vote, even if the gold class is not a candidate.
    """
    starts, classes, _ = block.candidates
    scores = compute_class_scores(block, weights)
    top = compute_unit_maxima(block, scores)
    is_best = (scores >= repeat_per_slot(block, top - _TIE_TOLERANCE * np.abs(top))).astype(
        np.float64
    )
    shares = is_best / repeat_per_slot(block, sum_segments(starts, is_best))
    gold = repeat_per_slot(block, block.gold_classes)
    return np.asarray(np.where(gold < 0, shares, gold == classes))
