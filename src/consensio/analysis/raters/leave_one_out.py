"""Leave-one-rater-out sums per label, excluding the rater's near-copy group."""

from collections.abc import Callable

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.data.dataset import FittedDataset
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.methods.continuous.common.robust_scaler import RobustScaler
from consensio.methods.near_copies.detection import (
    compute_vote_shares,
    detect_near_copies,
    find_components,
)
from consensio.methods.near_copies.pairs import RaterPairs
from consensio.numerics.segments import sum_segments


def find_copy_groups(fitted: FittedDataset) -> Integers:
    """Return each rater's near-copy group, numbered from 1, or 0 for none.

    Near-copy groups from different target groups are merged if they share a rater.
    """
    members = []
    for group, fit in zip(fitted.dataset.groups, fitted.fits, strict=True):
        detail = fit.model.get_details().get("group")
        numbers = _detect_copy_groups(group.labels) if detail is None else detail.values
        members += [group.raters[numbers == number] for number in np.unique(numbers[numbers > 0])]
    copy_group = np.zeros(len(fitted.dataset.codebook.raters), np.int64)
    if members:
        raters = np.unique(np.concatenate(members))
        is_member = np.array([np.isin(raters, codes) for codes in members])
        copy_group[raters] = find_components(is_member @ is_member.T)[is_member.argmax(axis=0)]
    return copy_group


class LeaveOneOut:
    """Statistics of the other raters' labels on each label's unit, within one block."""

    def __init__(self, block: Block, copy_group: Integers) -> None:
        self.block = block
        self._is_first = np.diff(block.rater, prepend=np.uint32(0)) != 0
        self._is_first[block.starts[:-1]] = True
        self._has_repeats = not self._is_first.all()
        self._label_weight = 1 / self.sum_same_rater(np.ones(len(block.value)))
        self._copy_group = copy_group[:0]
        if copy_group.any():
            self._copy_group = copy_group.take(block.rater)
            shares = compute_vote_shares(block, copy_group)
            self._label_weight = np.where(self._copy_group > 0, shares, self._label_weight)

    def evaluate_leave_group_out(self, statistic: Callable[[Floats], Floats]) -> Floats:
        """Evaluate a leave-one-rater-out `statistic`, also leaving out each label's near-copies.

        `statistic` maps (labels,) weights to a (..., labels) array. A rater's repeats share a
        weight of 1, and so do the labels of a near-copy group.
        """
        result = statistic(self._label_weight)
        for number in np.unique(self._copy_group[self._copy_group > 0]):
            is_member = self._copy_group == number
            result[..., is_member] = statistic(self._label_weight * ~is_member)[..., is_member]
        return result

    def sum_same_rater(self, per_label: Floats, *, same_value: bool = False) -> Floats:
        """Return for each label the sum over its rater's labels on its unit."""
        if not self._has_repeats:
            return per_label
        is_first = self._is_first
        if same_value:
            is_first = is_first | (np.diff(self.block.value, prepend=0) != 0)
        starts = np.append(np.flatnonzero(is_first), len(is_first)).astype(np.uint32)
        return np.repeat(sum_segments(starts, per_label), np.diff(starts))

    def sum_other_raters(self, per_label: Floats) -> Floats:
        """Return for each label the sum over the other raters' labels on its unit."""
        total: Floats = self.block.repeat_per_label(self.block.sum_by_unit(per_label))
        return total - self.sum_same_rater(per_label)


def _detect_copy_groups(labels: Labels) -> Integers:
    if labels.n_classes:
        pairs = RaterPairs.from_classes(labels)
    else:
        pairs = RaterPairs.from_numbers(
            labels.transform_blocks(RobustScaler.fit(labels).compute_levels)
        )
    return detect_near_copies(pairs, labels.rater_sizes).get_groups(pairs, labels.n_raters)
