"""Tests for tables that resemble a wide table, but have vote counts or a row for each rater."""

import numpy as np
import polars as pl

from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.io.inference.cell_matrix import CellMatrix

_TIMESTAMP = r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{2,4}\b|\b\d{4}\b.*\d:\d\d"
_EMAIL = r"^[^@\s]+@[^@\s]+\.\w+$"
_SAMPLE_SIZE = 50  # rows


def has_form_metadata(column: DictionaryColumn) -> bool:
    """Whether most cells of `column` are timestamps or e-mail addresses."""
    if column.values.dtype.is_numeric():
        return False
    sample = column.gather_rows(np.arange(min(len(column), _SAMPLE_SIZE)))
    text = cast_to_text(sample.to_series())
    return 2 * text.str.contains(f"{_TIMESTAMP}|{_EMAIL}").sum() > text.count()


def has_vote_counts(cells: CellMatrix) -> bool:
    """Whether the numeric columns compete for a row's total, whereas raters correlate."""
    numbers = cells.numbers[:, cells.is_numeric()]
    numbers = numbers[np.isfinite(numbers).any(axis=1)]
    counts = np.nan_to_num(numbers)
    row_count, column_count = counts.shape
    if row_count < 4 or column_count < 2 or (counts < 0).any() or (counts % 1).any():
        return False
    if (total_index := find_total_column(counts)) is not None:
        counts = np.delete(counts, total_index, axis=1)
    value_count = len(np.unique(numbers[np.isfinite(numbers)]))
    if not np.ptp(counts, axis=0).any() or value_count < 2:
        return False
    if not np.ptp(counts.sum(axis=1)):
        return value_count > 2 or counts.max() > 2 or row_count >= 8
    # Blanks read as zeros would also make the raters of a sparse table correlate negatively.
    if (
        np.isnan(numbers).any()
        or counts.max() < 3
        or 2 * (counts == 0).any(0).sum() <= column_count
    ):
        return False
    # The ratio is 1 for independent columns. The logarithm limits the effect of large totals.
    ratio = min(x.sum(axis=1).var() / x.var(axis=0).sum() for x in (counts, np.log1p(counts)))
    return bool(ratio < min(0.7, np.exp(-3.5 / np.sqrt(row_count))))


def find_total_column(counts: np.ndarray) -> int | None:
    """Return the index of the column of `counts` that is the sum of two or more others."""
    is_total = (2 * counts == counts.sum(axis=1, keepdims=True)).all(axis=0)
    return int(is_total.argmax()) if is_total.sum() == 1 and counts.shape[1] > 2 else None


def is_transposed(cells: CellMatrix, *, has_rater_hint: bool) -> bool:
    """Whether labels agree within columns rather than within rows, so that columns are items.

    `has_rater_hint` is true if another column suggests that each row is a person.
    """
    row_count, column_count = cells.codes.shape
    if row_count < 2 or column_count < 3:
        return False
    is_numeric = bool(cells.is_numeric().all())
    values = cells.numbers if is_numeric else cells.codes
    by_row, by_column = (_compute_agreement(x, is_numeric) for x in (values, values.T))
    if has_rater_hint:
        return by_column > max(by_row, 0.1)
    if column_count < 4 or np.isfinite(values).sum() < 16:
        return False
    if column_count >= row_count:
        return by_column > max(4 * by_row, 0.4)
    return by_column > max(10 * by_row, 0.5)


def _compute_agreement(values: np.ndarray, is_numeric: bool) -> float:
    """Return Krippendorff's alpha with each row of `values` as a unit, or 0 if it is undefined."""
    rows, columns = np.nonzero(np.isfinite(values))
    value = pl.col("value")
    frame = pl.DataFrame({"row": rows, "value": values[rows, columns]})
    frame = frame.filter(pl.len().over("row") > 1)
    if frame["value"].n_unique() < 2:
        return 0.0
    equal_pair_count = (value.unique_counts().cast(pl.Float64) ** 2).sum() - pl.len()
    distance = value.var() if is_numeric else 1 - equal_pair_count / pl.len() / (pl.len() - 1)
    observed = frame.group_by("row").agg(distance=distance * pl.len())["distance"].sum()
    return float(1 - observed / len(frame) / frame.select(distance).item())
