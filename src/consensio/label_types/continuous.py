"""Continuous labels."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.kinds import Kind
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.posterior import ContinuousPosterior
from consensio.label_types.base import Columns, ItemMapper, LabelType, format_uncertain_count

MARGIN = (pl.col("upper") - pl.col("lower")) / 2
# Gold units have a margin of 0, which would make every other margin look wide.
MEDIAN_MARGIN = MARGIN.filter(MARGIN > 0).median()


class Continuous(LabelType):
    """Uncertainty is the margin over its target's median margin, since units may differ."""

    kind = Kind.CONTINUOUS
    classes = pl.Series()
    uncertainty_column = "std"
    uncertainty_threshold = 2

    def count_votes(self, labels: Labels) -> Integers:
        return np.zeros(0, np.int64)

    def build_item_columns(
        self, block: Block, posterior: ContinuousPosterior, vote_counts: Integers
    ) -> Columns:
        columns: Columns = {
            "label": posterior.mean.copy(),
            "std": posterior.std.copy(),
            "lower": posterior.lower.copy(),
            "upper": posterior.upper.copy(),
        }
        for name, column in columns.items():
            column[block.gold_units] = 0 if name == "std" else block.gold_values
        return columns

    def decode_labels(self, labels: NDArray[Any]) -> pl.Series:
        return pl.Series(labels)

    def compute_uncertainty(self, items: pl.DataFrame) -> pl.Series:
        median = MEDIAN_MARGIN.over("target") if "target" in items.columns else MEDIAN_MARGIN
        return _scale_margins(items, median)

    def describe_uncertainty(self, map_items: ItemMapper) -> str:
        # A target's median is approximated by the median of its partitions' medians.
        parts = map_items(
            lambda items: _select_intervals(items).group_by("target").agg(median=MEDIAN_MARGIN)
        )
        medians = pl.concat(parts).group_by("target").agg(pl.median("median").fill_null(0))

        def count_uncertain(items: pl.DataFrame) -> int:
            intervals = _select_intervals(items).join(medians, "target")
            uncertainty = _scale_margins(intervals, pl.col("median"))
            return int((uncertainty > self.uncertainty_threshold).sum())

        count = format_uncertain_count(sum(map_items(count_uncertain)))
        median = f"the median ±{medians['median'][0]:.3g}"
        reference = median if len(medians) == 1 else "their target's median"
        return f"{count}, with a 90% interval over twice {reference}"

    def compute_loss(self, truth: pl.Expr) -> pl.Expr:
        return (pl.col("label") - truth) ** 2


def _select_intervals(items: pl.DataFrame) -> pl.DataFrame:
    return items.select("lower", "upper", target="target" if "target" in items.columns else 0)


def _scale_margins(items: pl.DataFrame, median: pl.Expr) -> pl.Series:
    return items.select((MARGIN / median.fill_null(0)).fill_nan(0)).to_series()
