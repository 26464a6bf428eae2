"""Cai et al., section III-C: treat each (rater, target) pair as a separate rater, or source."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.diagnostics import Diagnostic
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.method import Detail
from consensio.methods.continuous.common.scaling import Scaling

# Beyond both limits, per-source arrays would be mostly empty and cost more than the labels.
_BASE_SOURCE_LIMIT = 1 << 15
_MIN_LABELS_PER_SOURCE = 20


@dataclass(frozen=True)
class Stacking:
    """Maps rater j on target k to source `j * width + k`.

    With a `width` of 1, sources are raters and each unit is treated as a separate item.
    """

    scaling: Scaling
    width: int

    @classmethod
    def fit(cls, labels: Labels) -> Self:
        max_source_count = max(_BASE_SOURCE_LIMIT, labels.n_labels // _MIN_LABELS_PER_SOURCE)
        can_link = labels.n_raters * labels.n_targets <= max_source_count
        return cls(Scaling.fit(labels), labels.n_targets if can_link else 1)

    def stack_block(self, block: Block) -> Block:
        """Return `block` in standard units, with source indices as its raters."""
        block = self.scaling.standardize_block(block)
        if self.width == 1:
            return replace(block, item_starts=np.arange(block.n_units + 1, dtype=np.uint32))
        source = block.rater * np.uint32(self.width) + block.repeat_per_label(block.target)
        return replace(block, rater=source, n_raters=block.n_raters * self.width)

    def stack_labels(self, labels: Labels) -> Labels:
        """Apply `stack_block` to every block. Unlike a rater, a source may have no labels."""
        labels = labels.transform_blocks(self.stack_block)
        sizes = labels.sum_blocks(lambda block: np.bincount(block.rater, minlength=block.n_raters))
        return replace(labels, rater_sizes=sizes)

    def get_source_indices(self, rater_indices: Integers) -> Integers:
        """Return the (raters * width,) sources of `rater_indices`, with -1 for unseen raters."""
        source = rater_indices[:, None] * self.width + np.arange(self.width)
        return np.asarray(np.maximum(source, -1).ravel())

    def to_detail(self, axis: str, table: Floats) -> Detail:
        """Wrap a (sources, n) `table` whose second axis is named `axis`."""
        if self.width == 1:
            return Detail(("rater", axis), table)
        return Detail(("rater", "target", axis), table.reshape(-1, self.width, table.shape[1]))

    def get_diagnostics(self) -> tuple[Diagnostic, ...]:
        if self.width == len(self.scaling.scale):
            return ()
        message = "Too many (rater, target) pairs: an item's targets are treated as independent."
        return (Diagnostic("targets-unlinked", message),)


def get_item_label_starts(block: Block) -> Codes:
    """Return the (items + 1,) offsets into the labels."""
    return block.starts[block.item_starts]


def compute_residuals(block: Block, centers: Floats) -> Floats:
    """Return the (labels,) differences between the labels and `centers` (units,)."""
    return np.asarray(block.value - block.repeat_per_label(centers))


def fill_gold(block: Block, estimates: Floats) -> Floats:
    """Return a copy of `estimates` (units,) with the gold values on gold units."""
    filled = estimates.copy()
    filled[block.gold_units] = block.gold_values
    return filled
