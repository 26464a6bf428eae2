"""Inference of the rater columns of a wide table, from the values that columns share."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.io.inference import name_hints

_SAMPLE_SIZE = 2_000  # non-null cells per column


class RaterColumns(NamedTuple):
    raters: list[int]
    others: list[int]
    ambiguous: list[int]
    may_be_ids: bool  # the labels are many distinct integers


@dataclass(frozen=True)
class _ColumnSample:
    counts: Counter[str]
    numbers: np.ndarray  # empty unless most cells are numbers
    n_numbers: int

    @classmethod
    def from_column(cls, column: DictionaryColumn, missing: pl.Series) -> Self:
        rows = np.flatnonzero(~column.is_null())
        text = cast_to_text(column.gather_rows(rows[:: len(rows) // _SAMPLE_SIZE + 1]).to_series())
        text = text.str.strip_chars().str.to_lowercase()
        text = text.filter(~text.is_in(missing.implode()))
        point, comma = (parse_decimals(text, mark).drop_nulls() for mark in ("point", "comma"))
        numbers = max(point, comma, key=len)
        if 2 * len(numbers) <= len(text):
            return cls(Counter(text), np.zeros(0), len(numbers))
        return cls(Counter(map(str, numbers)), numbers.to_numpy(), len(numbers))

    @property
    def is_free_text(self) -> bool:
        size = self.counts.total()
        n_words = sum(len(cell.split()) * count for cell, count in self.counts.items())
        return 2 * len(self.counts) > size and n_words > 4 * size


def find_rater_columns(
    header: Mapping[int, str],
    columns: Mapping[int, DictionaryColumn],
    missing: Sequence[object],
    *,
    is_declared_wide: bool,
) -> RaterColumns:
    """Classify the columns. If `is_declared_wide`, every numeric column may be a rater."""
    missing_values = pl.Series(
        ["", "nan", *MISSING_WORDS, *(str(value).lower() for value in missing)]
    )
    all_samples = {
        i: _ColumnSample.from_column(columns[i], missing_values)
        for i, name in header.items()
        if not name_hints.is_non_rater(name)
    }
    samples = {i: sample for i, sample in all_samples.items() if not sample.is_free_text}
    column_counts = Counter(value for sample in samples.values() for value in sample.counts)
    shared_fraction = {
        i: sum(count for value, count in sample.counts.items() if column_counts[value] > 1)
        / max(sample.counts.total(), 1)
        for i, sample in samples.items()
    }
    numeric = {i: sample.numbers for i, sample in samples.items() if len(sample.numbers)}
    numeric_raters = list(numeric) if is_declared_wide else _find_similar_columns(numeric)
    text_raters = [i for i in samples if i not in numeric and shared_fraction[i] >= 0.5]
    raters = max(numeric_raters, text_raters, key=len)
    classes = {value for i in raters for value in samples[i].counts}
    has_numeric_labels = bool(raters) and raters[0] in numeric
    ambiguous = []
    for index, sample in all_samples.items():
        name, is_rater = header[index], index in raters
        n_answers = (
            sample.n_numbers
            if has_numeric_labels
            else sum(sample.counts[value] for value in classes & sample.counts.keys())
        )
        if name_hints.is_ambiguous(name):
            if is_rater:
                ambiguous.append(index)
        elif is_rater:
            continue
        elif (
            n_answers
            and index not in numeric
            and (10 * n_answers >= sample.counts.total() or not name_hints.has_text_word(name))
        ):
            ambiguous.append(index)  # Possibly a rater with many failed responses.
        elif index in samples and not name_hints.has_text_word(name):
            if not sample.counts:
                raters = [*raters, index]  # A rater without labels yet.
            elif index in numeric or shared_fraction[index] or not _is_varied(sample):
                ambiguous.append(index)
            elif min(raters, default=index) < index < max(raters, default=index):
                ambiguous.append(index)  # With many classes, a rater may share no value.
    raters = sorted(set(raters) - set(ambiguous))
    pooled = np.concatenate([numeric.get(i, []) for i in raters] or [[]])
    may_be_ids = len(np.unique(pooled)) > 20 and not (pooled % 1).any()
    return RaterColumns(
        raters, [i for i in header if i not in {*raters, *ambiguous}], ambiguous, may_be_ids
    )


def _find_similar_columns(numbers: Mapping[int, np.ndarray]) -> list[int]:
    """Return the columns whose median is near the median range of all columns."""
    if len(numbers) < 2:
        return []
    low, high = np.median([(values.min(), values.max()) for values in numbers.values()], axis=0)
    margin = max(high - low, 1)
    return [
        i for i, values in numbers.items() if low - margin <= np.median(values) <= high + margin
    ]


def _is_varied(sample: _ColumnSample) -> bool:
    return len(sample.counts) >= 0.8 * sample.counts.total() and len(sample.counts) > 2


def find_rater_question_names(header: Sequence[str]) -> list[str]:
    """Return the names of the form rater_question, if they are the majority."""
    for pattern in r"(.+?)[\W_]+(.+)", r"(.+)[\W_]+(.+)":
        parts = {name: match.groups() for name in header if (match := re.fullmatch(pattern, name))}
        # Names such as coder_1 and judge_1 are raters, however they are numbered.
        parts = {
            name: pair for name, pair in parts.items() if not name_hints.is_rater_type(pair[0])
        }
        heads, tails = (Counter(pair[side] for pair in parts.values()) for side in (0, 1))
        grid = [name for name, (head, tail) in parts.items() if min(heads[head], tails[tail]) > 1]
        if len(grid) >= 4 and 2 * len(grid) > len(header):
            return grid
    return []
