"""The concatenated labels of all target groups, so that statistics vectorize over targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.data.dataset import Dataset
from consensio.engine.block import Block, Splits
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_groups, sum_segments
from consensio.tables.kinds import collect_targets


class Moments(NamedTuple):
    """The (units,) moments of the scores."""

    mean: Floats
    squares: Floats  # summed about the mean


@dataclass(frozen=True, eq=False)
class Ratings:
    """Labels of one kind. Targets are numbered within that kind; other codes are the dataset's."""

    n_targets: int
    item: Codes  # (units,)
    target: Codes  # (units,)
    size: Integers  # (units,)
    rater: Codes  # (labels,) sorted within a unit
    value: NDArray[Any]  # (labels,) class codes, or numbers
    mismatch: Floats  # (units,) the share of the pairs of votes that differ in class
    splits: Splits

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        targets = collect_targets(dataset)
        parts, splits, label_count = [], [(np.zeros(0, np.uint32),) * 2 + (np.zeros(0),)], 0
        for group in dataset.groups:
            target_index = np.searchsorted(targets, group.targets).astype(np.uint32)
            mismatches = group.labels.executor.collect_parts(
                group.labels.map_blocks(_compute_mismatch)
            )
            for (block, items), mismatch in zip(
                group.iter_blocks_with_items(), mismatches, strict=True
            ):
                value = group.classes[block.value] if block.n_classes else block.value
                target, rater = target_index[block.target], group.raters[block.rater]
                parts.append((items, target, block.sizes.astype(np.int64), rater, value, mismatch))
                if block.splits is not None:
                    label_index, classes, share = block.splits
                    splits.append((label_index + label_count, group.classes[classes], share))
                label_count += len(value)
        item, target, size, rater, value, mismatch = map(np.concatenate, zip(*parts, strict=True))
        all_splits = Splits(*map(np.concatenate, zip(*splits, strict=True)))
        return cls(len(targets), item, target, size, rater, value, mismatch, all_splits)

    @cached_property
    def starts(self) -> Codes:
        return np.append(0, np.cumsum(self.size)).astype(np.uint32)

    @cached_property
    def is_paired(self) -> Mask:
        """Whether each unit has at least two labels, as agreement requires."""
        return self.size > 1

    @cached_property
    def n_paired(self) -> Floats:
        return self.sum_by_target(self.is_paired)

    @cached_property
    def n_paired_labels(self) -> Floats:
        return self.sum_by_target(self.size * self.is_paired)

    def select_units(self, units: Mask) -> Self:
        if units.all():
            return self
        labels = self.repeat_per_label(units)
        per_unit = self.item[units], self.target[units], self.size[units]
        per_label = self.rater[labels], self.value[labels]
        splits = self.splits.select_labels(labels)
        return type(self)(self.n_targets, *per_unit, *per_label, self.mismatch[units], splits)

    def gather_pairs(self, labels: Codes, item: Codes, target: Codes, n_targets: int) -> Self:
        """Return units of two labels each, given their (2 * units,) indices `labels`."""
        value, splits = self.value[labels], self.splits
        mismatch = (value[::2] != value[1::2]).astype(np.float64)
        if len(splits.label_index):
            splits = _gather_splits(splits, labels)
            mismatch = _compute_split_mismatch(splits, value)
        size = np.full(len(item), 2)
        return type(self)(
            n_targets, item, target, size, self.rater[labels], value, mismatch, splits
        )

    def average_splits(self, per_label: Floats, per_entry: Floats) -> Floats:
        """Replace each split vote's value in `per_label` by the mean over its entries, in place."""
        label_index, _, share = self.splits
        per_label[label_index] = 0
        np.add.at(per_label, label_index, share * per_entry)
        return per_label

    def get_scores(self, class_scores: Floats) -> Floats:
        """Return each vote's mean score, given the (classes,) `class_scores`."""
        return self.average_splits(class_scores[self.value], class_scores[self.splits.value])

    def repeat_per_label(self, per_unit: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_unit, self.size)

    def sum_by_unit(self, per_label: Floats) -> Floats:
        return sum_segments(self.starts, per_label)

    def sum_by_target(self, per_unit: NDArray[Any]) -> Floats:
        return sum_groups(self.target, np.asarray(per_unit, np.float64), self.n_targets)

    def compute_moments(self, scores: Floats) -> Moments:
        moments = Moments(*np.empty((2, len(self.size))))
        _fill_moments(self.starts, scores, *moments)
        return moments

    def rescale_scores(self, scores: Floats) -> Floats:
        """Map each target to [0, 1], where squares neither overflow nor cancel."""
        low, high = np.full(self.n_targets, np.inf), np.full(self.n_targets, -np.inf)
        rescaled = np.empty(len(scores))
        _fill_rescaled(self.starts, self.target, scores, low, high, rescaled)
        return rescaled


@kernel
def _fill_moments(starts: Codes, scores: Floats, mean: Floats, squares: Floats) -> None:
    """Fill `mean` and `squares` (units,) from `scores` (labels,)."""
    for unit in range(len(mean)):
        start, stop = starts[unit], starts[unit + 1]
        origin, shift, total = scores[start], 0.0, 0.0  # Equal scores then give exactly 0.
        for label in range(start, stop):
            shift += scores[label] - origin
        shift /= stop - start
        for label in range(start, stop):
            total += (scores[label] - origin - shift) ** 2
        mean[unit], squares[unit] = origin + shift, total


@kernel
def _fill_rescaled(
    starts: Codes, target: Codes, scores: Floats, low: Floats, high: Floats, rescaled: Floats
) -> None:
    """Widen `low` and `high` (targets,) to the range of `scores`, then fill `rescaled`."""
    for unit, index in enumerate(target):
        minimum, maximum = low[index], high[index]
        for label in range(starts[unit], starts[unit + 1]):
            minimum, maximum = min(minimum, scores[label]), max(maximum, scores[label])
        low[index], high[index] = minimum, maximum
    for unit, index in enumerate(target):
        minimum = low[index]
        span = high[index] - minimum if high[index] > minimum else 1.0
        for label in range(starts[unit], starts[unit + 1]):
            rescaled[label] = (scores[label] - minimum) / span


def _gather_splits(splits: Splits, labels: Codes) -> Splits:
    """Return the entries of the indices `labels`, which may repeat, indexed among those."""
    start = np.searchsorted(splits.label_index, labels)
    count = np.searchsorted(splits.label_index, labels, "right") - start
    entry = np.repeat(start + count - np.cumsum(count), count) + np.arange(count.sum())
    label_index = np.repeat(np.arange(len(labels), dtype=np.uint32), count)
    return Splits(label_index, splits.value[entry], splits.share[entry])


def _compute_split_mismatch(splits: Splits, value: Codes) -> Floats:
    """Return the probability that the votes 2i and 2i + 1 differ in class, for each i."""
    label_index, classes, share = splits.expand_labels(value)
    unit = label_index // 2
    key = unit * (int(classes.max()) + 1) + classes
    order = np.argsort(key, kind="stable")
    matching = np.where(np.diff(key[order]) == 0, share[order[:-1]] * share[order[1:]], 0)
    return 1 - sum_groups(unit[order[1:]].astype(np.uint32), matching, len(value) // 2)


def _compute_mismatch(block: Block) -> Floats:
    """Return the share of each unit's pairs of votes that differ in class, or 0 if continuous."""
    if not block.n_classes:
        return np.zeros(block.n_units)
    size, block = block.sizes.astype(np.float64), block.expand_splits()
    (starts, classes, slot), shares = block.candidates, block.get_shares()
    counts = sum_groups(slot, shares, len(classes))
    matching = sum_segments(starts, counts * counts) - block.sum_by_unit(shares * shares)
    return np.where(size > 1, 1 - matching / np.maximum(size * (size - 1), 1), 0)
