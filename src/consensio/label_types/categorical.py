"""Nominal and ordinal labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.core.kinds import Kind
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.posterior import CategoricalPosterior
from consensio.label_types.base import Columns, ItemMapper, LabelType, format_uncertain_count
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_groups

MIN_CONFIDENCE = 0.8
# The order of summation changes the last digits, which must not decide a tie.
TIE_RATIO = 1 - 1e-9
# Within one unit's probability rows.
IS_MOST_PROBABLE = pl.col("probability") >= pl.col("probability").max() * TIE_RATIO


@dataclass(frozen=True, eq=False)
class Categorical(LabelType):
    """Uncertainty is 1 - confidence."""

    kind: Kind
    classes: pl.Series
    uncertainty_column = "confidence"
    uncertainty_threshold = 1 - MIN_CONFIDENCE

    def count_votes(self, labels: Labels) -> Integers:
        counts = labels.sum_blocks(
            lambda block: sum_groups(block.value, block.get_ones(), block.n_classes)
        )
        return counts.astype(np.int64)

    def build_item_columns(
        self, block: Block, posterior: CategoricalPosterior, vote_counts: Integers
    ) -> Columns:
        label, is_tied = np.empty(block.n_units, np.uint32), np.empty(block.n_units, bool)
        confidence = np.empty(block.n_units)
        slots = posterior.starts, posterior.classes, posterior.mass
        _choose_classes(*slots, vote_counts, label, confidence, is_tied)
        gold = block.gold_units
        label[gold], confidence[gold], is_tied[gold] = block.gold_values, 1, False
        return {"label": label, "confidence": confidence, "tied": is_tied}

    def decode_labels(self, labels: NDArray[Any]) -> pl.Series:
        return self.classes.gather(labels)

    def compute_uncertainty(self, items: pl.DataFrame) -> pl.Series:
        return 1 - items["confidence"]

    def describe_uncertainty(self, map_items: ItemMapper) -> str:
        counts = map_items(lambda items: (self.is_uncertain(items).sum(), items["tied"].sum()))
        uncertain_count, tied_count = np.sum(counts, axis=0)
        return (
            f"{format_uncertain_count(uncertain_count)} (confidence under {MIN_CONFIDENCE:.0%}) "
            f"and {tied_count:,} tied"
        )

    def compute_loss(self, truth: pl.Expr) -> pl.Expr:
        """Return the zero-one loss, averaged over tied classes."""
        return pl.col("label").ne_missing(truth).filter(IS_MOST_PROBABLE).mean()


@kernel
def _choose_classes(
    starts: Codes,
    classes: Codes,
    mass: Floats,
    vote_counts: Integers,
    label: Codes,
    confidence: Floats,
    is_tied: Mask,
) -> None:
    """Fill the (units,) `label`, `confidence` and `is_tied` from a `CategoricalPosterior`'s arrays.

    A tie goes to the class with the largest of the (classes,) `vote_counts`, then to the first.
    """
    for unit in range(len(label)):
        max_mass = 0.0
        for slot in range(starts[unit], starts[unit + 1]):
            max_mass = max(max_mass, mass[slot])
        tied_count, max_vote_count = 0, -1
        for slot in range(starts[unit], starts[unit + 1]):
            if mass[slot] >= max_mass * TIE_RATIO:
                tied_count += 1
                if vote_counts[classes[slot]] > max_vote_count:
                    max_vote_count = vote_counts[classes[slot]]
                    label[unit] = classes[slot]
        confidence[unit], is_tied[unit] = min(max_mass, 1.0), tied_count > 1
