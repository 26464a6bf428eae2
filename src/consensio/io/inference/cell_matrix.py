"""A sample of a table's cells as arrays, for tests that compare rows or columns."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.column import DictionaryColumn, cast_to_text

_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_CELL_COUNT = 30, 500, 50_000


class CellMatrix(NamedTuple):
    """Arrays of shape (n_rows, n_columns). A missing cell is NaN."""

    codes: np.ndarray  # equal for equal cells
    numbers: np.ndarray  # also NaN for text

    @classmethod
    def from_columns(cls, columns: Sequence[DictionaryColumn]) -> Self:
        """Sample evenly spaced rows of `columns`."""
        row_count = np.clip(_MAX_CELL_COUNT // len(columns), _MIN_ROW_COUNT, _MAX_ROW_COUNT)
        rows = np.arange(0, len(columns[0]), len(columns[0]) // row_count + 1)
        text = pl.concat(cast_to_text(column.gather_rows(rows).to_series()) for column in columns)
        text = text.str.strip_chars().str.to_lowercase().replace(["", "nan", *MISSING_WORDS], None)
        numbers = parse_numbers(text)
        codes = numbers.cast(pl.String).fill_null(text).rank("dense").cast(pl.Float64)
        return cls(*(part.to_numpy().reshape(len(columns), -1).T for part in (codes, numbers)))

    def select_columns(self, indices: Sequence[int]) -> Self:
        return type(self)(self.codes[:, indices], self.numbers[:, indices])

    def transpose(self) -> Self:
        return type(self)(self.codes.T, self.numbers.T)

    def is_numeric(self) -> np.ndarray:
        """Return whether most non-missing cells of each column are numbers."""
        number_counts: np.ndarray = np.isfinite(self.numbers).sum(axis=0)
        return np.asarray(2 * number_counts > np.isfinite(self.codes).sum(axis=0))


def parse_numbers(values: pl.Series) -> pl.Series:
    """Parse `values` with either decimal mark. Text and non-finite numbers become null."""
    text = cast_to_text(values).str.strip_chars()
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        numbers = numbers.fill_null(parse_decimals(text, "point"))
        numbers = numbers.fill_null(parse_decimals(text, "comma"))
    return pl.select(pl.when(numbers.abs() < 1e100).then(numbers)).to_series()


def compute_rounding_error(numbers: np.ndarray) -> float:
    """Return the largest error of rounding to the decimal places that `numbers` use."""
    numbers = numbers[np.isfinite(numbers)]
    digit_count = next((n for n in range(5) if (numbers.round(n) == numbers).all()), 5)
    return 0.51 * 10.0**-digit_count
