"""The part of `Result` that the report reads, split by kind of label."""

from typing import Literal, NamedTuple, Protocol

import polars as pl

from consensio.analysis.raters.table import build_rater_table
from consensio.data.dataset import FittedDataset
from consensio.engine.method import Method
from consensio.label_types.base import LabelType
from consensio.report.rater_section import RaterSection
from consensio.report.review_summary import ReviewSummary
from consensio.tables.items import build_item_table
from consensio.tables.kinds import split_fitted


class Reportable(Protocol):
    method: Method
    converged: bool

    @property
    def description(self) -> str: ...

    def table(self, name: Literal["items", "raters"]) -> pl.DataFrame: ...


class KindView(NamedTuple):
    """The targets of one kind. Their confidences, qualities and agreement are comparable."""

    label_type: LabelType
    fitted: FittedDataset
    summary: ReviewSummary
    raters: RaterSection


def split_result(result: Reportable, fitted: FittedDataset) -> list[KindView]:
    subsets, views = list(split_fitted(fitted)), []
    for label_type, subset in subsets:
        is_whole = len(subsets) == 1  # The result then has these tables cached.
        items = result.table("items") if is_whole else build_item_table(subset)
        raters = result.table("raters") if is_whole else build_rater_table(subset)
        summary = ReviewSummary(items, subset.dataset)
        views.append(
            KindView(label_type, subset, summary, RaterSection(raters, subset.dataset.codebook))
        )
    return views
