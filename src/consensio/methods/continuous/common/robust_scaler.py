"""Outlier-resistant standardization, with a separate origin and scale for each unit."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Mask
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.methods.continuous.common.robust import compute_middle_values, compute_target_medians

_OUTLIER_DISTANCE = 15.0  # times the spread of the units: no two valid labels are further apart
_MAX_STANDARD_VALUE = 1e30  # so that squares stay finite
_MAX_LEVEL = 5.0  # in spreads
_GROWTH_PRECISION = 2.0  # of a zero-mean prior on `growth`
_MAGNITUDE_DEVIATION = 1.0  # of the log sizes, from which the units span orders of magnitude
_MAX_FLOOR_SCATTER = 0.25  # relative to the typical scatter
_MIN_FENCE_UNIT_COUNT, _FENCE_GAP_COUNT = 8, 2


class UnitScaling(NamedTuple):
    """A label is `anchor + length * value` in standard units. Each array has shape (units,)."""

    anchor: Floats
    length: Floats
    error_factor: Floats  # the growth of the noise with size that `length` does not include

    def standardize_block(self, block: Block) -> Block:
        distance = block.value - block.repeat_per_label(self.anchor)
        value = distance / block.repeat_per_label(self.length)
        return replace(block, value=np.clip(value, -_MAX_STANDARD_VALUE, _MAX_STANDARD_VALUE))


@dataclass(frozen=True)
class RobustScaler:
    """Robust location and scale statistics. Each field has shape (targets,)."""

    center: Floats  # of the units
    spread: Floats  # of the units
    scale: Floats  # of the labels around their unit
    growth: Floats  # from 0 to 1: the power of a unit's size to which its noise is proportional
    length_growth: Floats  # the part of `growth` that the standard units follow
    mean_log_size: Floats
    lower_fence: Floats  # Labels beyond a fence are outside the range that the others support.
    upper_fence: Floats

    @classmethod
    def fit(cls, labels: Labels) -> Self:
        medians = labels.map_blocks(lambda block: compute_middle_values(block, block.value))
        # The middle label that is nearer to zero is valid even if half of all labels are huge.
        nearer = labels.map_blocks(
            lambda block, pair: (block.target, _choose_nearer(pair[0], pair[1], 0.0)), medians
        )
        center = compute_target_medians(labels, nearer)
        distances = labels.map_blocks(
            lambda block, pair: _select_positive(block, np.abs(pair[1] - center[block.target])),
            nearer,
        )
        spread = np.nan_to_num(compute_target_medians(labels, distances), nan=np.inf)
        zeros = np.zeros(labels.n_targets)
        supported = labels.sum_blocks(
            lambda block, pair: Range.from_units(block, *pair[::-1]), medians
        )
        scaler = cls(center, spread, zeros, zeros, zeros, zeros, *_fit_fences(labels, supported))
        anchors = labels.map_blocks(
            lambda block, pair: scaler._choose_anchors(block, *pair), medians
        )
        scatter = labels.map_blocks(scaler._compute_scatter, anchors)
        scale = compute_target_medians(labels, labels.map_blocks(_select_positive, scatter))
        scale = np.where(np.isnan(scale), np.where(np.isfinite(spread), spread, 1), scale)
        scaler = replace(scaler, scale=scale)
        count, x, y, xx, xy = labels.sum_blocks(scaler._sum_growth_moments, anchors, scatter)
        mean_log_size = x / np.maximum(count, 1)
        squares = xx - mean_log_size * x
        growth = np.clip((xy - mean_log_size * y) / (squares + _GROWTH_PRECISION), 0, 1)
        # On a rating scale, labels scatter even where most are at its minimum, and a short length
        # would turn them into outliers. Magnitudes are nearly exact there, or span a wide range.
        floor_count, floor_scatter = labels.sum_blocks(
            _sum_floor_scatter, anchors, scatter, supported
        )
        is_magnitude = floor_scatter <= _MAX_FLOOR_SCATTER * scale * floor_count
        length_growth = growth * (is_magnitude | (squares > count * _MAGNITUDE_DEVIATION**2))
        return replace(
            scaler, growth=growth, length_growth=length_growth, mean_log_size=mean_log_size
        )

    def compute_scaling(self, block: Block) -> UnitScaling:
        anchor = self._choose_anchors(block, *compute_middle_values(block, block.value))
        excess = self._compute_log_sizes(block, anchor) - self.mean_log_size[block.target]
        length = self.scale[block.target] * np.exp(self.length_growth[block.target] * excess)
        return UnitScaling(
            anchor, length, np.exp((self.growth - self.length_growth)[block.target] * excess)
        )

    def compute_levels(self, block: Block) -> Block:
        """Return the labels in spreads from the center, variance-stabilized and clipped."""
        center, spread = (
            block.repeat_per_label(array[block.target]) for array in (self.center, self.spread)
        )
        level = (block.value - center) / spread
        is_growing = block.repeat_per_label(self.growth[block.target] > 0.5)
        level = np.where(is_growing, np.arcsinh(level), level)
        return replace(block, value=np.clip(level, -_MAX_LEVEL, _MAX_LEVEL))

    def is_off_scale(self, block: Block) -> Mask:
        target = block.repeat_per_label(block.target)
        is_below = block.value < self.lower_fence[target]
        return np.asarray(is_below | (block.value > self.upper_fence[target]))

    def _choose_anchors(self, block: Block, lower: Floats, upper: Floats) -> Floats:
        """Return the median, unless it lies between a plausible label and an outlier."""
        plausible = _choose_nearer(lower, upper, self.center[block.target])
        is_split = upper - lower > _OUTLIER_DISTANCE * self._compute_radius(block, plausible)
        for fence in self.lower_fence[block.target], self.upper_fence[block.target]:
            is_split |= (lower < fence) & (fence < upper)
        return np.where(is_split, plausible, lower + (upper - lower) / 2)

    def _compute_radius(self, block: Block, anchor: Floats) -> Floats:
        return np.asarray(self.spread[block.target] + np.abs(anchor - self.center[block.target]))

    def _compute_scatter(self, block: Block, anchor: Floats) -> Floats:
        """Return each unit's mean distance of labels from the anchor, without outliers."""
        distance = np.abs(block.value - block.repeat_per_label(anchor))
        # The within-unit scatter can far exceed the spread of the units.
        radius = self._compute_radius(block, anchor) + compute_middle_values(block, distance)[0]
        distance[distance > _OUTLIER_DISTANCE * block.repeat_per_label(radius)] = 0
        return np.asarray(block.sum_by_unit(distance) / np.maximum(block.sizes - 1.0, 1))

    def _compute_log_sizes(self, block: Block, anchor: Floats) -> Floats:
        """Return the (units,) log magnitudes, which tend to 0 below the noise scale."""
        scale = self.scale[block.target]
        return np.asarray(np.log(np.abs(anchor) + scale) - np.log(scale))

    def _sum_growth_moments(
        self, block: Block, anchor: Floats, scatter: Floats
    ) -> tuple[Floats, ...]:
        is_positive, scale = scatter > 0, self.scale[block.target]
        x = self._compute_log_sizes(block, anchor) * is_positive
        y = np.log(np.where(is_positive, scatter, scale)) - np.log(scale)
        return tuple(map(block.sum_by_target, (is_positive.astype(float), x, y, x * x, x * y)))


@dataclass(frozen=True)
class Range:
    """The (targets,) extremes of some values, as a statistic whose sum is the union."""

    minimum: Floats
    maximum: Floats

    @classmethod
    def from_units(cls, block: Block, lower: Floats, upper: Floats) -> Self:
        minimum, maximum = np.full(block.n_targets, np.inf), np.full(block.n_targets, -np.inf)
        np.minimum.at(minimum, block.target, lower)
        np.maximum.at(maximum, block.target, upper)
        return cls(minimum, maximum)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        )


def _fit_fences(labels: Labels, supported: Range) -> tuple[Floats, Floats]:
    """Extend the range that the units' middle labels span by its own width and by the noise."""
    width = supported.maximum - supported.minimum
    # The range is not identifiable from few units or from constant ones.
    gaps = compute_target_medians(labels, labels.map_blocks(_compute_label_ranges))
    has_scale = (labels.target_sizes >= _MIN_FENCE_UNIT_COUNT) & (width > 0)
    width = np.where(has_scale, width + _FENCE_GAP_COUNT * np.nan_to_num(gaps), np.inf)
    return supported.minimum - width, supported.maximum + width


def _sum_floor_scatter(block: Block, anchor: Floats, scatter: Floats, supported: Range) -> Floats:
    """Return the (2, targets) count and summed scatter of the units with the lowest anchor."""
    is_floor = (anchor <= supported.minimum[block.target]).astype(float)
    return np.array([block.sum_by_target(is_floor), block.sum_by_target(is_floor * scatter)])


def _compute_label_ranges(block: Block) -> tuple[Codes, Floats]:
    first = block.starts[:-1]
    ranges = np.maximum.reduceat(block.value, first) - np.minimum.reduceat(block.value, first)
    return _select_positive(block, ranges)


def _choose_nearer(lower: Floats, upper: Floats, point: Floats | float) -> Floats:
    return np.where(np.abs(lower - point) <= np.abs(upper - point), lower, upper)


def _select_positive(block: Block, per_unit: Floats) -> tuple[Codes, Floats]:
    """Return the targets and values of positive entries. Coarse scales give many zeros."""
    return block.target[per_unit > 0], per_unit[per_unit > 0]
