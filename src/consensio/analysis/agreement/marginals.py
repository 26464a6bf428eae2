"""Each target's class distribution, and the spacing of grades."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.analysis.agreement.ratings import Ratings
from consensio.core.arrays import Codes, Floats, Integers
from consensio.data.dataset import Dataset
from consensio.numerics.segments import sum_groups
from consensio.tables.kinds import collect_classes, collect_targets


@dataclass(frozen=True, eq=False)
class Marginals:
    """An index of sorted (target, class) cells, which is sparse if there are many."""

    ratings: Ratings
    cell: Codes  # (labels,)
    split_cell: Codes  # (entries,) of `ratings.splits`
    target: Codes  # (cells,)

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> Self:
        label_index, split_value, _ = ratings.splits
        width = int(max(ratings.value.max(initial=0), split_value.max(initial=0))) + 1
        first = ratings.repeat_per_label(ratings.target.astype(np.int64) * width)
        key = np.append(first + ratings.value, first[label_index] + split_value)
        if ratings.n_targets * width <= len(key):
            keys, cell = np.arange(ratings.n_targets * width), key
        else:
            keys, cell = np.unique(key, return_inverse=True)
        label_cell, split_cell = np.split(cell.astype(np.uint32), [len(first)])
        return cls(ratings, label_cell, split_cell, (keys // width).astype(np.uint32))

    def compute_shares(self, weight: NDArray[Any]) -> Floats:
        """Return each cell's share of its target, given the weight of each label."""
        (label_index, _, share), weight = self.ratings.splits, weight.astype(np.float64)
        sums = sum_groups(self.split_cell, share * weight[label_index], len(self.target))
        weight[label_index] = 0
        sums += sum_groups(self.cell, weight, len(self.target))
        totals = sum_groups(self.target, sums, self.ratings.n_targets)[self.target]
        return sums / np.where(totals > 0, totals, 1)

    def gather_cells(self, per_cell: Floats) -> Floats:
        """Return each vote's entry in `per_cell`, averaged over the classes of a split vote."""
        return self.ratings.average_splits(per_cell[self.cell], per_cell[self.split_cell])

    def compute_midranks(self, shares: Floats) -> Floats:
        """Return each cell's midrank within its target, from 0 to 1."""
        below = np.cumsum(shares) - shares
        return np.asarray(below - below[np.searchsorted(self.target, self.target)] + shares / 2)


def compute_class_scores(dataset: Dataset) -> Floats:
    """Return a score by class code: the class's value if numeric and monotonic, else its code."""
    codebook, (codes, _) = dataset.codebook, collect_classes(dataset)
    scores = np.arange(codes[-1] + 1, dtype=np.float64)
    for (_, classes, _), offset in zip(codebook.scales, codebook.class_offsets, strict=True):
        if classes is not None and classes.values.dtype.is_numeric():
            used = codes[(offset <= codes) & (codes < offset + len(classes))]
            numbers = classes.values.gather(used - offset).cast(pl.Float64).to_numpy()
            if (np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all():
                scores[used] = numbers
    return scores


class ClassRanges(NamedTuple):
    """Statistics of the classes available on each target, as (targets,) arrays."""

    n_classes: Integers
    span: Floats  # from the lowest score to the highest
    variance: Floats  # of the scores

    @classmethod
    def from_dataset(cls, dataset: Dataset, class_scores: Floats) -> Self:
        targets = collect_targets(dataset)
        count = np.empty(len(targets), np.int64)
        span, variance = np.empty((2, len(targets)))
        for group in dataset.groups:
            scores, index = class_scores[group.classes], np.searchsorted(targets, group.targets)
            count[index], span[index], variance[index] = len(scores), np.ptp(scores), scores.var()
        return cls(count, span, variance)
