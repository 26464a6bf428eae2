"""Detection of final rows whose values are statistics of the rows above, whatever their title."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from consensio.core.diagnostics import Diagnostic
from consensio.core.messages import Count
from consensio.data.column import DictionaryColumn
from consensio.data.table import LabelTable
from consensio.io.inference.cell_matrix import CellMatrix, compute_rounding_error, parse_numbers
from consensio.io.inference.footer import STATISTICS

_MAX_DERIVED_COUNT, _MIN_DATA_COUNT = 6, 4  # rows


def drop_derived_rows(sheet: LabelTable, columns: Sequence[DictionaryColumn]) -> LabelTable:
    """Drop the final rows of `sheet` that summarize its label `columns`."""
    size = len(sheet)
    if (max_count := min(_MAX_DERIVED_COUNT, size - _MIN_DATA_COUNT)) < 1 or len(columns) < 2:
        return sheet
    head, tail = (
        CellMatrix.from_columns([column.gather_rows(rows) for column in columns]).numbers
        for rows in (np.arange(min(size - max_count, 500)), np.arange(size - max_count, size))
    )
    has_new_value = (np.isfinite(tail) & (tail[:, None] != head).all(axis=1)).any(axis=1)

    @cache
    def parse_column(index: int) -> np.ndarray:
        """Return the numbers of a column, with NaN for a missing cell and infinity for text."""
        column = columns[index]
        numbers = column.expand_to_rows(parse_numbers(column.values).fill_null(np.inf))
        return np.where(column.is_null(), np.nan, numbers)

    for count in range(max_count, 0, -1):
        if not has_new_value[-count]:
            continue  # Fast path: no whole column is parsed.

        def get_data(index: int, end: int = size - count) -> np.ndarray:
            numbers = parse_column(index)[:end]
            return np.asarray(numbers[~np.isnan(numbers)])

        footer = tail[-count:]
        if all(_is_statistic_row(row, get_data) for row in footer) and _is_unlike_data(
            footer[0], get_data
        ):
            diagnostic = Diagnostic(
                "derived-rows",
                "Skipped ",
                Count(count, "final row"),
                " with statistics, such as means or totals, of the rows above.",
            )
            return sheet.gather_rows(np.arange(size - count)).add_diagnostic(diagnostic)
    return sheet


def _is_statistic_row(row: np.ndarray, get_data: Callable[[int], np.ndarray]) -> bool:
    """Whether each number in `row` is the same statistic of its column."""
    indices = np.flatnonzero(np.isfinite(row)).tolist()

    def is_match(index: int, compute: Callable[[np.ndarray], Sequence[float]]) -> bool:
        data = get_data(index)
        if len(data) < 2 or np.isinf(data).all():
            return bool(row[index] == len(data))
        tolerance = min(compute_rounding_error(row[[index]]), 0.051)
        numbers = data[np.isfinite(data)]
        return len(numbers) > 1 and any(abs(row[index] - x) <= tolerance for x in compute(numbers))

    return len(indices) > 1 and any(
        all(is_match(index, compute) for index in indices) for compute in STATISTICS.values()
    )


def _is_unlike_data(row: np.ndarray, get_data: Callable[[int], np.ndarray]) -> bool:
    """Whether an item is unlikely to have the labels `row`, as it may have each column's median."""
    probability, outlier_count = 1.0, 0
    for index in np.flatnonzero(np.isfinite(row)).tolist():
        data, tolerance = get_data(index), compute_rounding_error(row[[index]])
        if not len(data := data[np.isfinite(data)]):
            outlier_count += 1
        elif row[index] not in data:
            data_tolerance = compute_rounding_error(data)
            outlier_count += 2 * (tolerance < data_tolerance) + (row[index] > data.max())
            probability *= min(data_tolerance / max(data.std(), 1e-100), 1.0)
    return outlier_count > 1 or probability < 1e-4
