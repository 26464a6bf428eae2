"""Per-target standardization, which makes raters comparable across targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Mask
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.posterior import ContinuousPosterior

# In standard units. Likelihoods are unbounded as a variance goes to zero.
MIN_VARIANCE = 1e-8


@dataclass(frozen=True)
class Scaling:
    """In standard units, labels have mean 0 and a within-unit variance of 1."""

    center: Floats  # (targets,)
    scale: Floats  # (targets,)
    is_replicated: Mask  # (targets,) whether any unit has two labels

    @classmethod
    def fit(cls, labels: Labels) -> Self:
        sums, sizes = labels.sum_blocks(_sum_labels)
        center = sums / sizes
        within, overall = labels.sum_blocks(_sum_squares, center)
        degrees_of_freedom = sizes - labels.target_sizes
        # Where labels never differ within a unit, the overall variance sets the scale.
        has_variation = within > np.finfo(float).eps * overall
        variance = np.where(
            has_variation, within / np.maximum(degrees_of_freedom, 1), overall / sizes
        )
        return cls(center, np.sqrt(np.where(variance > 0, variance, 1)), degrees_of_freedom > 0)

    def standardize_block(self, block: Block) -> Block:
        center, scale = self.center[block.target], self.scale[block.target]
        gold = (block.gold_values - center[block.gold_units]) / scale[block.gold_units]
        value = (block.value - block.repeat_per_label(center)) / block.repeat_per_label(scale)
        return replace(block, value=value, gold_values=gold)

    def to_posterior(self, block: Block, mean: Floats, variance: Floats) -> ContinuousPosterior:
        """Convert the (units,) standardized `mean` and `variance` to the units of `block`.

        On a target without replicated units, noise is not identifiable. The estimate is then the
        label itself, and all variance is attributed to noise.
        """
        scale, is_replicated = self.scale[block.target], self.is_replicated[block.target]
        mean = np.where(
            is_replicated, self.center[block.target] + scale * mean, compute_unit_means(block)
        )
        return ContinuousPosterior.from_normal(
            mean, scale * np.sqrt(np.where(is_replicated, variance, 1))
        )


def compute_unit_means(block: Block) -> Floats:
    """Return the (units,) means. Offsets from the first label keep unanimous units exact."""
    first = block.value[block.starts[:-1]]
    return np.asarray(
        first + block.sum_by_unit(block.value - block.repeat_per_label(first)) / block.sizes
    )


def compute_squared_residuals(block: Block, centers: Floats) -> Floats:
    """Return the (labels,) squared differences between the labels and `centers` (units,)."""
    return np.asarray((block.value - block.repeat_per_label(centers)) ** 2)


def _sum_labels(block: Block) -> tuple[Floats, Floats]:
    sizes = block.sizes.astype(float)
    return block.sum_by_target(block.sum_by_unit(block.value)), block.sum_by_target(sizes)


def _sum_squares(block: Block, center: Floats) -> tuple[Floats, Floats]:
    def sum_around(centers: Floats) -> Floats:
        return block.sum_by_target(block.sum_by_unit(compute_squared_residuals(block, centers)))

    return sum_around(compute_unit_means(block)), sum_around(center[block.target])
