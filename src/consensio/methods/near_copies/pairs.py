"""The similarity of each pair of the most active raters, on the units that they share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.labels import Labels
from consensio.numerics.jit import kernel

# The tables are quadratic in this. Less active raters rarely share enough units to be compared.
MAX_RATER_COUNT = 128
_COUNT, _SUM, _SQUARES, _PRODUCTS, _FOURTH_POWERS = range(5)


@dataclass(frozen=True)
class RaterPairs:
    """Symmetric (compared raters, compared raters) tables, with zeros on the diagonal."""

    raters: Integers  # (compared raters,) codes
    shared_count: Floats  # units that both raters labelled
    similarity: Floats  # Cohen's kappa for categories, otherwise Pearson's correlation
    effective_count: Floats  # the sample size of `similarity`
    agreement_count: Floats | None  # for categories and grades
    is_correlation: bool

    @classmethod
    def from_classes(cls, labels: Labels) -> Self:
        raters, rank = _select_raters(labels)
        agreement_count, usage = labels.sum_blocks(_count_classes, rank, len(raters))
        shared_count = usage.sum(axis=2)
        if labels.is_ordered and labels.n_classes > 2:  # Kappa would link raters of equal bias.
            grades = labels.transform_blocks(lambda block: replace(block, value=block.value * 1.0))
            return replace(cls.from_numbers(grades), agreement_count=agreement_count)
        denominator = np.maximum(shared_count, 1)
        chance = np.einsum("abk,bak->ab", usage, usage) / denominator**2
        kappa = (agreement_count / denominator - chance) / np.maximum(1 - chance, 1e-3)
        effective_count = shared_count * (1 - chance)
        kappa = np.clip(kappa, -1, 1)
        return cls(raters, shared_count, kappa, effective_count, agreement_count, False)

    @classmethod
    def from_numbers(cls, levels: Labels) -> Self:
        """The values of `levels` must be bounded, and on one scale for all targets."""
        raters, rank = _select_raters(levels)
        sums = levels.sum_blocks(_sum_moments, rank, len(raters)).transpose(2, 0, 1)
        count = sums[_COUNT]
        mean, squares, products, fourth_powers = sums[1:] / np.maximum(count, 1)
        variance = np.maximum(squares - mean**2 - 1e-12 * squares, 0)
        deviations = np.sqrt(variance * variance.T)
        correlation = (products - mean * mean.T) / np.maximum(deviations, 1e-300) * (deviations > 0)
        # Rare large errors leave less information in a sample than normal errors do.
        distance = squares + squares.T - 2 * products
        kurtosis = np.sum(count * fourth_powers) / max(3 * np.sum(count * distance**2), 1e-300)
        effective_count = count / max(kurtosis, 1)
        return cls(raters, count, np.clip(correlation, -1, 1), effective_count, None, True)

    def compute_variance(self, similarity: Floats) -> Floats:
        """Return the sampling variance of each pair's estimate, if `similarity` is its mean."""
        count, unexplained = np.maximum(self.effective_count, 1e-9), 1 - similarity**2
        if self.is_correlation:
            return np.asarray(
                (unexplained**2 + 1e-12) * (1 + 3 / count) / count + (count < 4) * 1e9
            )
        return np.asarray((unexplained + 3 / count) / count)


def _select_raters(labels: Labels) -> tuple[Integers, Integers]:
    """Return the codes of the compared raters, and each rater's index among them or -1."""
    raters = np.sort(np.argsort(-labels.rater_sizes, kind="stable")[:MAX_RATER_COUNT])
    rank = np.full(labels.n_raters, -1)
    rank[raters] = np.arange(len(raters))
    return raters, rank


def _count_classes(block: Block, rank: Integers, size: int) -> tuple[Floats, Floats]:
    # Many classes are folded into a few, which slightly overestimates chance agreement.
    usage = np.zeros((size, size, min(block.n_classes, MAX_DENSE_CLASS_COUNT)))
    agreement_count, present = np.zeros((size, size)), np.empty((2, size), np.int64)
    _count_class_pairs(
        block.starts, block.rater, block.value, rank, present, agreement_count, usage
    )
    return agreement_count + agreement_count.T, usage


def _sum_moments(block: Block, rank: Integers, size: int) -> Floats:
    sums, present = np.zeros((size, size, 5)), np.empty(size, np.int64)
    _sum_pair_moments(block.starts, block.rater, block.value, rank, present, sums)
    return sums


@kernel
def _count_class_pairs(
    starts: Codes,
    rater: Codes,
    value: Codes,
    rank: Integers,
    present: Integers,
    agreement_count: Floats,
    usage: Floats,
) -> None:
    """Add to `usage[a, b, k]` the units shared with rater b on which rater a chose class k.

    `rank` maps a rater to its index in the tables, or -1. `present` is (2, raters) scratch space.
    """
    width = usage.shape[2]
    for unit in range(len(starts) - 1):
        present_count = 0
        for label in range(starts[unit], starts[unit + 1]):
            a, own = rank[rater[label]], value[label]
            if a < 0 or (present_count and present[0, present_count - 1] == a):  # a repeat
                continue
            for index in range(present_count):
                b, other = present[0, index], present[1, index]
                agreement_count[a, b] += own == other
                usage[a, b, own if own < width else own % width] += 1
                usage[b, a, other if other < width else other % width] += 1
            present[0, present_count], present[1, present_count] = a, own
            present_count += 1


@kernel
def _sum_pair_moments(
    starts: Codes, rater: Codes, value: Floats, rank: Integers, present: Integers, sums: Floats
) -> None:
    """Add to `sums[a, b]` the moments of rater a's values on the units shared with rater b.

    `sums` is (raters, raters, 5), indexed by `rank`. `present` is (raters,) scratch space.
    """
    for unit in range(len(starts) - 1):
        present_count = 0
        for label in range(starts[unit], starts[unit + 1]):
            is_repeat = label > starts[unit] and rater[label] == rater[label - 1]
            if rank[rater[label]] >= 0 and not is_repeat:
                present[present_count] = label
                present_count += 1
        for first in present[:present_count]:
            for second in present[:present_count]:
                if first != second:
                    a, b = rank[rater[first]], rank[rater[second]]
                    x, y = value[first], value[second]
                    sums[a, b, _COUNT] += 1
                    sums[a, b, _SUM] += x
                    sums[a, b, _SQUARES] += x * x
                    sums[a, b, _PRODUCTS] += x * y
                    sums[a, b, _FOURTH_POWERS] += (x - y) ** 4
