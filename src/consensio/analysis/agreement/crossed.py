"""Fully crossed targets: the same named raters labelled every item that has several labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.analysis.agreement.ratings import Ratings
from consensio.core.arrays import Codes, Floats, Mask
from consensio.numerics.segments import sum_groups


@dataclass(frozen=True, eq=False)
class CrossedRatings:
    ratings: Ratings  # of those targets alone
    rater_index: Codes  # (labels,) distinct for each pair of rater and target

    @classmethod
    def from_ratings(cls, paired: Ratings, is_named: Mask) -> Self:
        # Any unit can be its target's reference, since all units must match.
        reference = np.zeros(paired.n_targets, np.int64)
        reference[paired.target] = np.arange(len(paired.target))
        has_same_size = paired.size == paired.size[reference[paired.target]]
        is_balanced = _require_whole_targets(paired, has_same_size)
        if not is_balanced.any():
            return cls(paired.select_units(is_balanced), np.zeros(0, np.uint32))
        shift = paired.starts[reference[paired.target]].astype(np.int64) - paired.starts[:-1]
        counterpart = np.arange(len(paired.rater)) + paired.repeat_per_label(shift * is_balanced)
        is_new_rater = np.append(True, paired.rater[1:] != paired.rater[:-1])
        is_new_rater[paired.starts[:-1]] = True
        is_valid = is_new_rater & is_named[paired.rater]
        is_valid &= paired.rater == paired.rater[counterpart]
        is_matching = np.logical_and.reduceat(is_valid, paired.starts[:-1])
        is_crossed = _require_whole_targets(paired, is_balanced & is_matching)
        rater_index = counterpart[paired.repeat_per_label(is_crossed)].astype(np.uint32)
        return cls(paired.select_units(is_crossed), rater_index)

    def compute_rater_means(self, scores: Floats) -> Floats:
        """Return for each label the mean score of its rater on its target."""
        ratings = self.ratings
        sums = sum_groups(self.rater_index, scores, int(self.rater_index.max(initial=0)) + 1)
        counts = ratings.repeat_per_label(ratings.n_paired[ratings.target])
        return np.asarray(sums[self.rater_index] / counts)


def _require_whole_targets(ratings: Ratings, is_passing: Mask) -> Mask:
    """Return for each unit whether all units of its target pass."""
    return np.asarray((ratings.sum_by_target(~is_passing) == 0)[ratings.target])
