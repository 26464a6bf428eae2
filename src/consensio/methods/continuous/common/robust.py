"""Outlier-resistant centers and scales, computed from statistics that add across blocks."""

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.methods.continuous.common.scaling import Scaling
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_groups

Bits = NDArray[np.uint64]

NORMAL_MAD = 0.6744897501960817
_SIGN_BIT = np.uint64(1 << 63)
_NARROW_RADIX_TARGET_COUNT = 256  # From here, wide histograms cost more than extra passes.


def fit_robust_scaling(labels: Labels) -> Scaling:
    """Center on the median unit, and scale by the median gap between the labels of a unit.

    Zero gaps are excluded: on a coarse scale, most labels can be equal.
    """
    medians = labels.map_blocks(
        lambda block: (block.target, compute_unit_medians(block, block.value))
    )
    center = compute_target_medians(labels, medians)
    scale = compute_target_medians(labels, labels.map_blocks(_compute_gaps)) / np.sqrt(2)
    if np.isnan(scale).any():
        overall = compute_target_medians(labels, labels.map_blocks(_compute_distances, center))
        scale = np.where(np.isnan(scale), overall, scale)
    sizes = labels.sum_blocks(lambda block: block.sum_by_target(block.sizes.astype(float)))
    scale = np.nan_to_num(scale / NORMAL_MAD, nan=1)
    return Scaling(center, scale, sizes > labels.target_sizes)


def compute_unit_medians(block: Block, per_label: Floats) -> Floats:
    lower, upper = compute_middle_values(block, per_label)
    return lower + (upper - lower) / 2


def compute_middle_values(block: Block, per_label: Floats) -> tuple[Floats, Floats]:
    """Return the (units,) lower and upper medians of `per_label`, equal for an odd count."""
    sorted_values = per_label.copy()
    _sort_segments(block.starts, sorted_values)
    first = block.starts[:-1]
    return sorted_values[first + (block.sizes - 1) // 2], sorted_values[first + block.sizes // 2]


def compute_target_medians(labels: Labels, samples: Partitioned[tuple[Codes, Floats]]) -> Floats:
    """Return the (targets,) exact lower medians of (target, value) `samples`; NaN if empty.

    This is radix selection: each pass counts the next digit of the keys that match the prefix.
    """
    keyed = labels.map_blocks(lambda _, sample: (sample[0], _to_sortable_bits(sample[1])), samples)
    prefix = np.zeros(labels.n_targets, np.uint64)
    sizes = labels.sum_blocks(
        lambda block, sample: np.bincount(sample[0], minlength=block.n_targets), samples
    )
    rank = (sizes - 1) // 2
    width = 8 if labels.n_targets < _NARROW_RADIX_TARGET_COUNT else 4
    for shift in range(64 - width, -1, -width):
        counts = labels.update_blocks(_count_digits, keyed, prefix, shift, width)
        is_below = counts.cumsum(axis=1) <= rank[:, None]
        rank = rank - (counts * is_below).sum(axis=1)
        prefix = prefix << np.uint64(width) | is_below.sum(axis=1).astype(np.uint64)
    bits = np.where(prefix & _SIGN_BIT, prefix ^ _SIGN_BIT, ~prefix)
    return np.where(sizes > 0, bits.view(np.float64), np.nan)


def _to_sortable_bits(values: Floats) -> Bits:
    bits = values.view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def _count_digits(
    block: Block, keyed: tuple[Codes, Bits], prefix: Bits, shift: int, width: int
) -> tuple[object, Floats]:
    target, keys = keyed
    head = keys >> np.uint64(shift)
    is_match = head >> np.uint64(width) == prefix[target]
    target, keys, n_digits = target[is_match], keys[is_match], 1 << width
    cells = target * np.uint32(n_digits) + (head[is_match] % n_digits).astype(np.uint32)
    counts = sum_groups(cells, np.ones(len(cells)), block.n_targets * n_digits)
    return (target, keys), counts.reshape(-1, n_digits)


def _compute_gaps(block: Block) -> tuple[Codes, Floats]:
    """Return the targets and nonzero distances of consecutive labels within a unit."""
    gaps = np.abs(np.diff(block.value, append=0))
    gaps[block.starts[1:] - 1] = 0
    return block.repeat_per_label(block.target)[gaps > 0], gaps[gaps > 0]


def _compute_distances(block: Block, center: Floats) -> tuple[Codes, Floats]:
    target = block.repeat_per_label(block.target)
    distances = np.abs(block.value - center[target])
    return target[distances > 0], distances[distances > 0]


@kernel
def _sort_segments(starts: Codes, values: Floats) -> None:
    """Sort each segment of `values` (n,) in place, split at `starts` (segments + 1,).

    Shell sort equals insertion sort on short segments, and is subquadratic on long ones.
    """
    for segment in range(len(starts) - 1):
        first, end = np.int64(starts[segment]), np.int64(starts[segment + 1])
        gap = 1
        while 9 * gap < end - first:
            gap = 3 * gap + 1
        while gap > 0:
            for index in range(first + gap, end):
                value, hole = values[index], index
                while hole - gap >= first and values[hole - gap] > value:
                    values[hole] = values[hole - gap]
                    hole -= gap
                values[hole] = value
            gap //= 3


def compute_ranks(values: Floats, reference: Floats) -> Floats:
    """Return the midrank of each of `values` among `reference`, from 0 to 1."""
    reference = np.sort(reference)
    below, at_or_below = (
        np.searchsorted(reference, values),
        np.searchsorted(reference, values, "right"),
    )
    return np.asarray((below + at_or_below) / (2 * len(reference)))


def compute_weighted_median(values: Floats, weights: Floats | Integers) -> float:
    """Return the lower weighted median. Both arrays have shape (n,)."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, cumulative[-1] / 2)]])
