"""Inference of the item id columns of a wide table that has no `item` column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.keys import join_keys, parse_integer_column
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.inference import name_hints
from consensio.io.inference.roles import LONG_TABLE_HINT

_SAMPLE_SIZE = 2_000  # rows
_MIN_SAMPLE_SIZE = 6  # fewer values may be sorted or correlated by chance


class IdColumns(NamedTuple):
    positions: Sequence[int] = ()  # empty if the row numbers are the ids
    error: InputError | None = None  # to raise if the table is confirmed to be wide
    has_repeats: bool = False  # the most likely ids repeat in many rows, as in a long table


def find_id_columns(
    source: Source,
    sheet: LabelTable,
    candidates: Sequence[int],
    rater_candidates: Sequence[int],
    *,
    sure: bool,
) -> IdColumns:
    """Select the id columns among the header positions `candidates`.

    The roles of `sheet` are header positions as strings. `rater_candidates` may be rater
    columns. `sure` is true if the wide layout was declared.
    """
    header, size = source.header, len(sheet)

    @cache
    def count_distinct(*positions: int) -> int:
        roles = [*map(str, positions), *({"target"} & sheet.columns.keys())]
        return pl.DataFrame({role: sheet[role].to_series() for role in roles}).n_unique()

    def is_unique(index: int) -> bool:
        n_null = int(sheet[str(index)].is_null().sum())
        return count_distinct(index) + max(n_null - 1, 0) >= size

    def report_duplicates(index: int) -> IdColumns:
        values = sheet[str(index)].to_series().drop_nulls()
        error = InputError(
            f"{source.name} has {format_value(values.filter(values.is_duplicated())[0])} "
            f"more than once in {format_value(header[index])}, the inferred item id column. "
            "If each row is a different item, set ",
            Option("item", "@row"),
            ". Otherwise correct it or, if such rows are one item, set ",
            Option("item", header[index]),
            ".",
        )
        return IdColumns([index], error)

    populated = [i for i in candidates if 2 * sheet[str(i)].is_null().sum() < size]
    id_named = [
        i
        for i in populated
        if name_hints.is_id(header[i]) and not name_hints.is_rater_id(header[i])
    ]
    id_named.sort(key=lambda index: name_hints.is_row_number(header[index]))
    if (index := next(filter(is_unique, id_named), None)) is not None:
        return IdColumns([index])
    if len(id_named) > 1 and count_distinct(*id_named) == size:
        error = InputError(
            f"In {source.name}, only {format_list([header[index] for index in id_named])} "
            "together identify a row. If together they are the item and each rater has a "
            "column, set ",
            Option("format", "wide"),
            ". Otherwise ",
            *LONG_TABLE_HINT,
            ".",
        )
        return IdColumns(id_named, None if sure else error)
    for index in id_named:
        if is_mostly_distinct(count_distinct(index), size) or (
            sure and header[index].lower() == "id"
        ):
            return report_duplicates(index)
    has_repeats = False
    raters = [i for i in rater_candidates if not name_hints.is_non_rater(header[i])]
    for index in populated:
        name, may_be_rater = header[index], index in raters
        if name_hints.is_derived(name) or name_hints.is_rater_id(name):
            continue
        if not is_mostly_distinct(count_distinct(index), size):
            if may_be_rater and not name_hints.is_ambiguous(name):
                break  # Id columns precede rater columns.
            has_repeats |= name_hints.is_non_rater(name)
            continue
        others = [rater for rater in raters if rater != index]
        sample, *label_samples = (_sample_text(sheet[str(i)]) for i in (index, *others))
        is_id_column = name_hints.is_text(name) or _is_id_column(sample, label_samples)
        if is_id_column is None and may_be_rater:
            return IdColumns(
                error=InputError(
                    f"Column {format_value(name)} of {source.name} may "
                    "contain item ids or a rater's labels. For ids, set ",
                    Option("item", name),
                    ". Otherwise list the raters in ",
                    Option("columns"),
                    ".",
                )
            )
        if is_id_column is not False and is_unique(index):
            return IdColumns([index])
        if is_id_column:  # A text may be labeled twice, but an id must be unique.
            is_free_text = sample.drop_nulls().str.contains(r"\s").sum() * 2 > sample.count()
            return IdColumns() if is_free_text else report_duplicates(index)
        if may_be_rater:
            break
    return IdColumns(has_repeats=has_repeats)


def is_mostly_distinct(n_distinct: int, size: int) -> bool:
    return 3 * n_distinct > 2 * size


def assign_item_ids(source: Source, sheet: LabelTable, positions: Sequence[int]) -> LabelTable:
    """Add the item column: the columns at `positions` joined by "/", or else the row names."""
    if not positions:
        rows = source.get_row_names(sheet.source_sizes[0]).gather_rows(sheet.source_rows)
        return sheet.assign_column("item", rows)
    return assign_key(source, sheet, "item", positions)


def assign_key(
    source: Source, sheet: LabelTable, role: str, positions: Sequence[int]
) -> LabelTable:
    """Add the item or target column from the columns at `positions`."""
    parts = {source.header[i]: sheet[str(i)] for i in positions}
    sheet = sheet.assign_name(role, "/".join(parts))
    if len(positions) == 1:
        return sheet.assign_column(role, sheet[str(positions[0])])
    series = {name: part.to_series() for name, part in parts.items()}
    ids = join_keys([*series.values()])
    if role == "item":
        parts = (
            parts
            if sheet.is_typed
            else {name: parse_integer_column(part) for name, part in parts.items()}
        )
        sheet = replace(sheet, item_metadata={**parts, **sheet.item_metadata})
    else:
        metadata = pl.DataFrame(series | {"target": ids}).unique("target", maintain_order=True)
        sheet = replace(sheet, target_metadata=metadata.drop_nulls("target"))
    sheet = replace(sheet, key_names={**sheet.key_names, role: [*parts]})
    return sheet.assign_column(role, DictionaryColumn.from_series(ids))


def has_long_key(header: Mapping[int, str], sheet: LabelTable, raters: Sequence[int]) -> bool:
    """Whether some column is the rater column of a long table.

    In a long table, each (rater, item) pair occurs once. In a wide table, pairs of values from
    two columns repeat at least as often as by chance.
    """
    # Long tables have few columns, and testing all pairs of many columns would be slow.
    codes = {i: _sample_text(sheet[str(i)]).rank("dense").fill_null(0) for i in list(header)[:12]}
    for rater_index, rater_codes in codes.items():
        has_rater_name = name_hints.is_rater_id(header[rater_index])
        if not has_rater_name and rater_index not in raters:
            continue
        for items in (column for i, column in codes.items() if i != rater_index):
            is_complete = (items > 0) & (rater_codes > 0)
            left, right = (
                column.filter(is_complete).to_numpy().astype(np.int64)
                for column in (items, rater_codes)
            )
            n_pairs = max(len(left) * (len(left) - 1) // 2, 1)
            expected_count = _count_equal_pairs(left) * _count_equal_pairs(right) / n_pairs
            # No collision in 9 expected has probability 1/8,000. A rater-like name needs less.
            is_testable = expected_count >= (1 if has_rater_name else 9)
            if (
                is_testable
                and 10 * _count_equal_pairs(left * (_SAMPLE_SIZE + 1) + right) < expected_count
            ):
                return True
    return False


def _count_equal_pairs(codes: np.ndarray) -> int:
    """Count the pairs of rows with equal codes."""
    counts = np.unique(codes, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2


def _sample_text(column: DictionaryColumn) -> pl.Series:
    text = cast_to_text(column.gather_rows(np.arange(min(len(column), _SAMPLE_SIZE))).to_series())
    return text.str.strip_chars().str.to_lowercase()


def _is_id_column(sample: pl.Series, label_samples: Sequence[pl.Series]) -> bool | None:
    """Whether a high-cardinality column has ids, given the possible raters. None if ambiguous."""
    if not label_samples:
        return True
    numbers, labels = _parse_numbers(sample), np.array([*map(_parse_numbers, label_samples)])
    if 2 * (is_number := np.isfinite(numbers)).sum() <= sample.count():
        n_shared = sample.drop_nulls().is_in(pl.concat(label_samples).implode()).sum()
        if not n_shared or (np.isfinite(labels).any() and is_number.any()):
            return True
        return 2 * n_shared < sample.count() and (True if 10 * n_shared < sample.count() else None)
    if not (has_label := np.isfinite(labels)).any():
        return True
    if (numbers[is_number] % 1).any():
        return False
    is_sequential = _is_sequential(numbers[is_number])
    rows = is_number & has_label.any(axis=0)
    is_correlated = _compute_correlation(numbers[rows], np.nanmean(labels[:, rows], axis=0)) > 0.7
    if is_correlated and not is_sequential:
        return False
    is_in_range = (labels[has_label].min() <= numbers) & (numbers <= labels[has_label].max())
    n_outside = sample.count() - int(is_in_range.sum())
    if 2 * n_outside > sample.count():
        return True
    # Ids also correlate with the labels in a sorted table, but then exceed the label range.
    if (
        is_sequential
        and len(np.unique(numbers[is_number])) >= _MIN_SAMPLE_SIZE
        and (n_outside > 2 or not is_correlated)
    ):
        return True
    is_distinct = sample.drop_nulls().n_unique() == len(sample)
    may_be_ids = is_distinct or (is_sequential and len(sample) >= _MIN_SAMPLE_SIZE)
    return None if len(sample) > 2 and may_be_ids else False


def _parse_numbers(text: pl.Series) -> np.ndarray:
    numbers = text.str.replace_all(".", "", literal=True).zip_with(
        text.str.contains(r"\..*,").fill_null(False), text
    )
    values = numbers.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _is_sequential(numbers: np.ndarray) -> bool:
    """Whether `numbers` ascend, or cover their range with few gaps."""
    return bool((np.diff(numbers) >= 0).all() or np.ptp(numbers) < 1.25 * len(np.unique(numbers)))


def _compute_correlation(left: np.ndarray, right: np.ndarray) -> float:
    if len(left) < _MIN_SAMPLE_SIZE or not (np.ptp(left) and np.ptp(right)):
        return 0.0
    return float(np.corrcoef(left, right)[0, 1])
