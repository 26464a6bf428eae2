"""Detection of columns whose values are computed from the other columns of each row."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from consensio.io.inference.cell_matrix import CellMatrix, compute_rounding_error

_MAX_DERIVED_COUNT = 6  # columns at either end of the table
_MAX_CLASS_COUNT = 10  # classes whose vote counts are tested
_MIN_ROW_COUNT = 3


class Consensus(NamedTuple):
    """A column that equals a statistic which an accurate rater can also equal."""

    column_index: int
    statistic: str
    is_significant: bool  # a rater like the others is unlikely to match in every row


def find_computed_columns(cells: CellMatrix) -> dict[int, str]:
    """Return the statistic, by column index, of each column that cannot be a rater's labels."""
    for inputs, candidates in _list_partitions(cells):
        base = cells.select_columns(inputs)
        statistics = _compute_summaries(base)
        is_unanimous = statistics["unanimity"] == 1
        computed = {}
        for index in candidates:
            codes, numbers = cells.codes[:, index], cells.numbers[:, index]
            # A rater's label mostly equals another label of the row.
            is_novel = np.isfinite(codes) & (base.codes != codes[:, None]).all(axis=1)
            if is_novel.sum() < _MIN_ROW_COUNT or len(np.unique(codes[np.isfinite(codes)])) < 2:
                continue
            tolerance = compute_rounding_error(numbers)
            tolerance = tolerance if tolerance < 0.5 else 0.0
            for name, expected in statistics.items():
                # Integers that equal the mean may be the labels of a rater between two others.
                if (tolerance or name != "mean") and _is_match(numbers, expected, tolerance):
                    computed[index] = name.partition(":")[0]
                    break
            if is_novel.all() and _is_indicator(codes, is_unanimous):
                computed[index] = "unanimity"
        if computed:
            remaining = [index for index in range(cells.codes.shape[1]) if index not in computed]
            others = find_computed_columns(cells.select_columns(remaining))
            return computed | {remaining[index]: name for index, name in others.items()}
    return {}


def find_consensus_column(cells: CellMatrix) -> Consensus | None:
    """Return a column that equals the majority, median or rounded mean of others in every row."""
    last_index = cells.codes.shape[1] - 1
    for inputs, candidates in _list_partitions(cells):
        base = cells.select_columns(inputs)
        for name, expected in _compute_consensuses(base).items():
            values = cells.codes if name == "majority" else cells.numbers
            tolerance = 0.5 if name == "rounded mean" else 0.0
            for index in candidates:
                column = values[:, index]
                is_copy = (base.codes == cells.codes[:, [index]]).all(axis=0).any()
                if is_copy or not _is_match(column, expected, tolerance):
                    continue
                rows = np.isfinite(column) & np.isfinite(expected)
                errors = np.abs(values[rows][:, inputs] - expected[rows, None])
                matches = (errors <= tolerance).sum(axis=1)
                mismatch_count = (errors > tolerance).sum()
                # Two matching inputs determine the statistic, so they are no evidence of accuracy.
                match_count = matches[matches > 2].sum() if len(inputs) > 2 else matches.sum()
                match_rate = (match_count + 1) / (match_count + mismatch_count + 1)
                is_appended = index == last_index and len(candidates) == 1
                if len(inputs) == 2 and name == "majority":  # Both inputs match by definition.
                    is_pair = np.isfinite(base.codes).all(axis=1)
                    match_rate = np.sqrt(rows[is_pair].mean()) if is_pair.any() else 1.0
                probability = match_rate ** rows.sum()
                if is_appended and len(inputs) > 2 and probability < 0.5:
                    return Consensus(index, name, probability < 0.03)
                if (is_appended or len(inputs) > 2) and probability < 1e-4:
                    return Consensus(index, name, True)
    return None


def _list_partitions(cells: CellMatrix) -> Iterator[tuple[list[int], list[int]]]:
    """Yield (input columns, candidate columns), with the candidates last or first."""
    indices = list(range(cells.codes.shape[1]))
    for count in range(1, min(_MAX_DERIVED_COUNT, len(indices) - 2) + 1):
        yield indices[:-count], indices[-count:]
        yield indices[count:], indices[:count]


def _is_match(values: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Whether `values` equal `expected` wherever both exist, which must be most of its rows."""
    errors = np.abs(values - expected)
    errors = errors[np.isfinite(errors)]
    min_count = max(_MIN_ROW_COUNT, 0.8 * np.isfinite(expected).sum())
    return len(errors) >= min_count and bool((errors <= tolerance + 1e-9).all())


def _is_indicator(codes: np.ndarray, mask: np.ndarray) -> bool:
    """Whether `codes` has one value where `mask` is true, and another elsewhere."""
    return bool(((codes == codes[0]) == (mask == mask[0])).all()) and len(np.unique(codes)) == 2


def _count_votes(codes: np.ndarray) -> np.ndarray:
    """Return, for each cell, the number of equal cells in its row, or 0 if it is missing."""
    keys = np.nan_to_num(codes) + np.arange(len(codes))[:, None] * (codes.size + 1e6)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse].reshape(codes.shape) * np.isfinite(codes))


def _compute_summaries(cells: CellMatrix) -> dict[str, np.ndarray]:
    """Return row statistics by name. Text after a colon distinguishes variants."""
    votes, numbers = _count_votes(cells.codes), cells.numbers
    count, top_count = (votes > 0).sum(axis=1), votes.max(axis=1)
    classes = np.unique(cells.codes[votes > 0])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Rows may be empty.
        statistics = {
            "count": count,
            "unanimity": 1.0 * (top_count == count),
            "disagreement": 1.0 * (top_count < count),
            "agreement:count": top_count,
            "agreement:fraction": top_count / count,
            "agreement:percent": (100 * top_count / count).round(),
            "agreement:exact percent": 100 * top_count / count,
            "agreement:pairs": (votes.sum(axis=1) - count) / (count * (count - 1)),
        }
        if cells.is_numeric().any():
            statistics |= {
                "mean": np.nanmean(numbers, axis=1),
                "sum": np.nansum(numbers, axis=1),
                "range": np.nanmax(numbers, axis=1) - np.nanmin(numbers, axis=1),
            }
            for ddof in 0, 1:
                statistics[f"variance:{ddof}"] = np.nanvar(numbers, axis=1, ddof=ddof)
                statistics[f"standard deviation:{ddof}"] = statistics[f"variance:{ddof}"] ** 0.5
    for code in classes if len(classes) <= _MAX_CLASS_COUNT else ():
        statistics[f"vote count:{code}"] = (cells.codes == code).sum(axis=1)
    return statistics


def _compute_consensuses(cells: CellMatrix) -> dict[str, np.ndarray]:
    """Return each row's majority code (NaN if tied) and, for numbers, its median and mean."""
    votes = _count_votes(cells.codes)
    top_count = votes.max(axis=1)
    is_decisive = (top_count > 1) & ((votes == top_count[:, None]).sum(axis=1) == top_count)
    majority = cells.codes[np.arange(len(votes)), votes.argmax(axis=1)]
    statistics = {"majority": np.where(is_decisive, majority, np.nan)}
    if cells.is_numeric().all():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            statistics["median"] = np.nanmedian(cells.numbers, axis=1)
            if compute_rounding_error(cells.numbers) > 0.5:
                statistics["rounded mean"] = np.nanmean(cells.numbers, axis=1)
    return statistics
