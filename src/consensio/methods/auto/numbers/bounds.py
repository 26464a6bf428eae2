"""The range of the labels, and the bounds of the scale that they show."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common.robust_scaler import Range, RobustScaler

_CONVENTIONAL_BOUNDS = 1.0, 10.0, 100.0  # each a bound if the largest magnitude is over half of it
_MIN_REPEAT_COUNT = 3  # units on which an extreme label occurs, for it to be the end of the scale


@dataclass(frozen=True)
class Bounds:
    """Each field has shape (targets,)."""

    minimum: Floats  # of the answers
    maximum: Floats
    lower: Floats  # of the scale, and so of the intervals; infinite if it shows none
    upper: Floats

    @classmethod
    def fit(cls, labels: Labels, scaler: RobustScaler) -> Self:
        extremes = labels.sum_blocks(_find_extremes, scaler)
        minimum, maximum = extremes.minimum, extremes.maximum
        counts = labels.sum_blocks(_count_extremes, extremes)
        lower = 0 - _find_bound(-minimum, -maximum, counts[0])  # Negation would give -0.0.
        upper = _find_bound(maximum, minimum, counts[1])
        is_constant = minimum == maximum
        lower, upper = np.where(is_constant, -np.inf, lower), np.where(is_constant, np.inf, upper)
        if labels.n_gold:  # Gold may move the answers beyond the labels, and widen the scale.
            gold = labels.sum_blocks(_find_gold_extremes)
            lower = np.where(gold.minimum < lower, -np.inf, lower)
            upper = np.where(gold.maximum > upper, np.inf, upper)
            return cls(lower, upper, lower, upper)
        return cls(minimum, maximum, lower, upper)

    def clip_estimates(
        self, block: Block, anchor: Floats, mean: Floats, std: Floats
    ) -> ContinuousPosterior:
        """A bound does not apply to a new unit whose median, `anchor`, lies beyond it."""
        target, starts = block.target, block.starts[:-1]
        lower = np.where(anchor < self.lower[target], -np.inf, self.lower[target])
        upper = np.where(anchor > self.upper[target], np.inf, self.upper[target])
        smallest, largest = (f.reduceat(block.value, starts) for f in (np.minimum, np.maximum))
        minimum = np.where(anchor < self.minimum[target], smallest, self.minimum[target])
        maximum = np.where(anchor > self.maximum[target], largest, self.maximum[target])
        # A label at a conventional bound is censored, so a rater's bias says nothing about it.
        is_censored = (largest == lower) | (smallest == upper)
        is_censored &= np.isin(np.abs(anchor), (0, *_CONVENTIONAL_BOUNDS))
        mean = np.where(is_censored, anchor, np.clip(mean, minimum, maximum))
        interval = ContinuousPosterior.from_normal(mean, std)
        return ContinuousPosterior(
            mean, std, np.maximum(interval.lower, lower), np.minimum(interval.upper, upper)
        )


def _find_bound(maximum: Floats, minimum: Floats, repeat_count: Floats) -> Floats:
    """Return the upper bound of each target's scale, or infinity."""
    bound = np.where(maximum <= 0, 0, np.inf)
    for candidate in _CONVENTIONAL_BOUNDS:
        is_reached = (maximum > candidate / 2) & (maximum <= candidate) & (minimum >= -candidate)
        bound = np.where(is_reached, candidate, bound)
    return np.where(repeat_count >= _MIN_REPEAT_COUNT, maximum, bound)


def _find_extremes(block: Block, scaler: RobustScaler) -> Range:
    is_off_scale, starts = scaler.is_off_scale(block), block.starts[:-1]
    smallest = np.minimum.reduceat(np.where(is_off_scale, np.inf, block.value), starts)
    largest = np.maximum.reduceat(np.where(is_off_scale, -np.inf, block.value), starts)
    return Range.from_units(block, smallest, largest)


def _find_gold_extremes(block: Block) -> Range:
    lower, upper = np.full(block.n_units, np.inf), np.full(block.n_units, -np.inf)
    lower[block.gold_units] = upper[block.gold_units] = block.gold_values
    return Range.from_units(block, lower, upper)


def _count_extremes(block: Block, extremes: Range) -> Floats:
    """Return the (2, targets) numbers of units that have the minimum and the maximum."""
    counts = []
    for extreme in extremes.minimum, extremes.maximum:
        is_extreme = block.value == block.repeat_per_label(extreme[block.target])
        counts.append(block.sum_by_target(np.minimum(block.sum_by_unit(is_extreme * 1.0), 1)))
    return np.array(counts)
