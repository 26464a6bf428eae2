"""The entries of the review and overturned lists: an answer with its votes and item metadata."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from consensio.label_types.categorical import Categorical
from consensio.report.filters import format_number, truncate_text
from consensio.report.overturned import describe_overturned_majority, describe_overturned_mean
from consensio.report.rater_section import RaterSample, RaterSection
from consensio.report.unit_index import Unit, UnitIndex

MAX_METADATA_COLUMN_COUNT, MAX_METADATA_LENGTH = 8, 300
_MAX_VALUE_COUNT, _MAX_VOTER_COUNT = 6, 4


class Case(NamedTuple):
    answer: dict[str, Any]  # a row of the item table
    metadata: list[tuple[str, str]]  # column name and text
    votes: list[RaterSample]
    omitted_vote_count: int
    baseline: str = ""  # the majority vote or the mean, if it was overturned
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CaseBuilder:
    items: pl.DataFrame
    item_metadata: pl.DataFrame
    units: UnitIndex
    raters: RaterSection

    def build_case(self, row: int) -> Case:
        unit = self.units[row]
        metadata = [
            (truncate_text(column.name), text)
            for column in self.item_metadata.get_columns()[:MAX_METADATA_COLUMN_COUNT]
            if (text := truncate_text(column[unit.item], MAX_METADATA_LENGTH))
        ]
        votes = self._summarize_votes(unit)
        omitted_count = len(unit.values) - sum(vote.size for vote in votes)
        return Case(self.items.row(row, named=True), metadata, votes, omitted_count)

    def build_overturned_case(self, row: int) -> Case:
        case, unit = self.build_case(row), self.units[row]
        answer = case.answer["label"]
        if isinstance(unit.label_type, Categorical):
            classes, majority = unit.label_type.classes, int(np.bincount(unit.values).argmax())
            baseline, is_majority = truncate_text(classes[majority]), unit.values == majority
            is_answer = np.array([label == answer for label in classes.gather(unit.values)])
            reasons = describe_overturned_majority(unit, is_majority, is_answer, self.raters)
        else:
            baseline = format_number(unit.values.mean())
            reasons = describe_overturned_mean(unit, answer, self.raters)
        if unit.is_gold:
            reasons = ["The known answer differs."]
        return case._replace(baseline=baseline, reasons=tuple(reasons))

    def _summarize_votes(self, unit: Unit) -> list[RaterSample]:
        """Return the most frequent classes, or distinct numbers at evenly spaced ranks."""
        values, counts = np.unique(unit.values, return_counts=True)
        if isinstance(unit.label_type, Categorical):
            indices = np.argsort(-counts, kind="stable")[:_MAX_VALUE_COUNT]
            texts = list(map(truncate_text, unit.label_type.classes.gather(values[indices])))
        else:
            ranks = np.linspace(0, len(values) - 1, _MAX_VALUE_COUNT)
            indices = np.unique(ranks.round().astype(int))
            texts = [f"{value:.10g}" for value in values[indices]]
        votes, limit = [], _MAX_VOTER_COUNT if self.raters.has_raters else 0
        for index, text in zip(indices, texts, strict=True):
            voters = self.raters.sort_codes(unit.raters[unit.values == values[index]])[:limit]
            names = [self.raters.get_name(code) for code in voters]
            votes.append(RaterSample(text, int(counts[index]), names))
        return votes
