"""The uncertainty of each answer, and which answers need review."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.core.arrays import Floats, Integers, Mask
from consensio.core.kinds import Kind
from consensio.data.dataset import Dataset
from consensio.label_types.categorical import MIN_CONFIDENCE
from consensio.label_types.continuous import MEDIAN_MARGIN, Continuous

_MEDIAN_MARGIN = MEDIAN_MARGIN.fill_null(0)
_CONFIDENCE_BIN_EDGES = (0.5, 0.6, 0.7, MIN_CONFIDENCE, 0.9, 0.95, 0.99)
_MARGIN_BIN_EDGES: tuple[float, ...] = (
    0.5,
    0.75,
    1,
    1.25,
    1.5,
    Continuous.uncertainty_threshold,
    3,
)


class HistogramBin(NamedTuple):
    name: str
    size: int
    needs_review: bool


class ReviewSummary:
    """Statistics of the item table.

    Attributes:
        items: The item table without metadata columns, whose names are arbitrary.
        uncertainty: (rows,) 1 - confidence, or the margin of error over its target's median.
        needs_review: (rows,) whether the uncertainty exceeds the review threshold.
    """

    def __init__(self, items: pl.DataFrame, dataset: Dataset) -> None:
        self.is_continuous = all(g.label_type.kind is Kind.CONTINUOUS for g in dataset.groups)
        self.has_targets = dataset.codebook.targets is not None
        self.unit_noun = "answer" if self.has_targets else "item"
        id_columns = ["item", "target"] if self.has_targets else ["item"]
        score_columns = ["lower", "upper"] if self.is_continuous else ["confidence", "tied"]
        self.items = items.select(*id_columns, "label", "n_labels", *score_columns)
        label_type = dataset.groups[0].label_type
        self.uncertainty = label_type.compute_uncertainty(self.items).to_numpy()
        self.needs_review = label_type.is_uncertain(self.items).to_numpy()
        self.total_count, self.review_count = len(items), int(self.needs_review.sum())
        self.settled_count = self.total_count - self.review_count

    @property
    def single_label_count(self) -> int:
        return int((self.items["n_labels"] == 1).sum())

    @property
    def expected_error_count(self) -> int:
        """The expected number of wrong categorical answers among the settled ones."""
        return round(float(self.uncertainty[~self.needs_review].sum()))

    @property
    def median_margin(self) -> float:
        return float(self.items.select(_MEDIAN_MARGIN).item())

    @property
    def review_item_count(self) -> int:
        return self.items["item"].filter(self.needs_review).n_unique()

    def select_review_rows(self, limit: int) -> Integers:
        return select_top_rows(self.uncertainty, self.needs_review, limit)

    def compute_histogram(self) -> list[HistogramBin]:
        """Return the bins in order of increasing uncertainty."""
        if self.is_continuous:
            edges, indices = _MARGIN_BIN_EDGES, np.searchsorted(_MARGIN_BIN_EDGES, self.uncertainty)
            ranges = [f"{low} to {high}" for low, high in pairwise(edges)]
            names = [f"up to {edges[0]}", *ranges, f"over {edges[-1]}"]
            needs_review = [edge >= Continuous.uncertainty_threshold for edge in (0, *edges)]
        else:
            edges = _CONFIDENCE_BIN_EDGES
            indices = len(edges) - np.searchsorted(edges, self.items["confidence"], side="right")
            ranges = [f"{100 * low:.0f} to {high:.0%}" for low, high in pairwise((*edges, 1))]
            names = [*ranges[::-1], f"under {edges[0]:.0%}"]
            needs_review = [edge < MIN_CONFIDENCE for edge in (*edges[::-1], 0)]
        sizes = np.bincount(indices, minlength=len(names)).tolist()
        return list(map(HistogramBin, names, sizes, needs_review))

    def summarize_targets(self) -> pl.DataFrame:
        """Return target, total_count, review_count and [margin], by descending review rate."""
        margin = {"margin": _MEDIAN_MARGIN} if self.is_continuous else {}
        review_rate = pl.col("review_count") / pl.col("total_count")
        return (
            self.items.with_columns(needs_review=pl.Series(self.needs_review))
            .group_by("target", maintain_order=True)
            .agg(total_count=pl.len(), review_count=pl.col("needs_review").sum(), **margin)
            .sort(review_rate, descending=True, maintain_order=True)
        )


def select_top_rows(scores: Floats, mask: Mask, limit: int) -> Integers:
    """Return the indices of at most `limit` rows of `mask`, by descending score."""
    rows = np.flatnonzero(mask)
    return rows[np.argsort(-scores[rows], kind="stable")[:limit]]
