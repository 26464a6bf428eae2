"""Sources for polars, pyarrow, pandas and NumPy inputs.

Neither pandas nor pyarrow is imported unless the caller has already imported it.
"""

import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.data.column import DictionaryColumn, collect_batches
from consensio.data.frame_library import FrameLibrary, PolarsLibrary
from consensio.data.source import Source
from consensio.io.formats.frame_libraries import (
    ArrowLibrary,
    PandasLibrary,
    convert_index,
    is_arrow_string,
)
from consensio.numerics.factorize import BATCH_ROW_COUNT

INDEX = -1  # header position that denotes the row index


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameSource(Source):
    frame: Any

    @abstractmethod
    def get_library(self, positions: Mapping[str, int]) -> FrameLibrary:
        """Return the converter of results, with the dtypes at `positions` by role."""

    def get_class_order(self, position: int) -> Sequence[object] | None:
        """Return the categories of an ordered categorical column, or None."""
        return None


class PolarsSource(FrameSource):
    def read_frame(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame(self.frame.lazy().select(map(pl.selectors.by_name, names)).collect())

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        frame = self.frame.lazy().select(pl.nth(*positions)).collect()
        return [encode_scalar_column(series, self.name) for series in frame]

    def get_library(self, positions: Mapping[str, int]) -> FrameLibrary:
        dtypes = self.frame.collect_schema().dtypes()
        return PolarsLibrary(
            {role: dtypes[position] for role, position in _list_column_roles(positions)}
        )

    def get_class_order(self, position: int) -> Sequence[object] | None:
        dtype = self.frame.collect_schema().dtypes()[position]
        return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None


class ArrowSource(FrameSource):
    def read_frame(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame(self.frame.select(names))

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return [
            self._read_column(self.frame.column(index), self.header[index]) for index in positions
        ]

    def _read_column(self, array: Any, name: str) -> DictionaryColumn:
        if str(array.type) in ("string", "large_string"):
            return _encode_arrow_strings(array)
        return encode_scalar_column(pl.Series(name, array), self.name)

    def get_library(self, positions: Mapping[str, int]) -> FrameLibrary:
        dtypes = self.frame.schema.types
        return ArrowLibrary(
            {role: dtypes[position] for role, position in _list_column_roles(positions)}
        )

    def get_class_order(self, position: int) -> Sequence[object] | None:
        if not getattr(self.frame.schema.types[position], "ordered", False):
            return None
        column = sys.modules["pyarrow"].chunked_array(self.frame.column(position))
        return list(column.combine_chunks().dictionary.to_pylist())


@dataclass(frozen=True, kw_only=True, eq=False)
class PandasSource(FrameSource):
    dtypes: dict[int, Any]  # by position, recorded as columns are read

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return [self._read_column(position) for position in positions]

    def _prepare_metadata(self, column: DictionaryColumn, position: int) -> DictionaryColumn:
        """Kept datetimes and durations retain their dtype, whereas ids become strings."""
        pandas, index = sys.modules["pandas"], self.dtypes[position]
        if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
            return column.replace_values(_convert_temporal_index(index).extend_constant(None, 1))
        return column

    def read_frame(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: self._read_series(self.header.index(name)) for name in names})

    def get_row_names(self, size: int) -> DictionaryColumn:
        return self._encode_series(self.frame.index.to_flat_index().to_series(), INDEX)

    def _read_series(self, position: int) -> pl.Series:
        cells = self.frame.iloc[:, position]
        if cells.dtype != object or not any(isinstance(cell, list | np.ndarray) for cell in cells):
            return self._read_column(position).to_series()
        lists = [
            _convert_to_lists(cell) if isinstance(cell, list | np.ndarray) else None
            for cell in cells
        ]
        return pl.Series(lists, strict=False)

    def _read_column(self, position: int) -> DictionaryColumn:
        return self._encode_series(self.frame.iloc[:, position], position)

    def _encode_series(self, series: Any, position: int) -> DictionaryColumn:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            self.dtypes[position] = series.dtype
            return DictionaryColumn.from_series(pl.Series(series.to_numpy()))
        if is_arrow_string(series.dtype):
            self.dtypes[position] = series.dtype
            return _encode_arrow_strings(sys.modules["pyarrow"].array(series))
        try:
            codes, distinct = series.factorize()
        except TypeError:
            self.dtypes[position] = None
            if not all(isinstance(cell, list | np.ndarray) for cell in series.dropna()):
                raise _build_nested_error(self.header[position], self.name) from None
            return encode_scalar_column(
                self._read_series(position).alias(self.header[position]), self.name
            )
        if hasattr(distinct, "categories"):
            codes = series.cat.codes.to_numpy(np.int64)
            distinct = type(distinct)(distinct.categories, dtype=distinct.dtype)
        self.dtypes[position] = distinct
        values = convert_index(distinct).extend_constant(None, 1)
        return DictionaryColumn(values, np.where(codes < 0, len(distinct), codes).astype(np.uint32))

    def get_library(self, positions: Mapping[str, int]) -> FrameLibrary:
        return PandasLibrary({role: self.dtypes[position] for role, position in positions.items()})

    def get_class_order(self, position: int) -> Sequence[object] | None:
        dtype = self.frame.dtypes.iloc[position]
        return dtype.categories.tolist() if getattr(dtype, "ordered", False) else None


class ArraySource(FrameSource):
    """A NumPy array of shape (n_items, n_raters). Results are polars frames."""

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return [self._read_column(self.frame[:, position]) for position in positions]

    def _read_column(self, cells: Any) -> DictionaryColumn:
        if cells.dtype.kind not in "biuf":
            text = [None if cell is None else str(cell) for cell in cells.tolist()]
            return DictionaryColumn.from_series(pl.Series(text, dtype=pl.String))
        series = pl.Series(np.ma.getdata(cells))
        return DictionaryColumn.from_series(
            series.scatter(np.flatnonzero(np.ma.getmaskarray(cells)), None)
        )

    def get_library(self, positions: Mapping[str, int]) -> FrameLibrary:
        return PolarsLibrary()


def open_frame(frame: Any, name: str) -> FrameSource:
    """Return the source for an in-memory input. `name` identifies it in messages."""
    if isinstance(frame, np.ndarray):
        if frame.ndim != 2 or not frame.size:
            raise InputError(f"An array must have shape (n_items, n_raters), not {frame.shape}.")
        return ArraySource(name=name, header=[*map(str, range(frame.shape[1]))], frame=frame)
    pandas, pyarrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return PolarsSource(name=name, header=frame.collect_schema().names(), frame=frame)
    if pyarrow and isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        return ArrowSource(name=name, header=frame.schema.names, frame=frame)
    if pandas and isinstance(frame, pandas.DataFrame | pandas.Series):
        level_names = [level for level in frame.index.names if level is not None]
        if isinstance(frame, pandas.Series):
            frame = frame.to_frame()
        if levels := [level for level in level_names if level not in frame.columns]:
            frame = frame.reset_index(levels)
        return PandasSource(name=name, header=[*map(str, frame.columns)], frame=frame, dtypes={})
    raise InputError(
        f"{name.capitalize()} must be a path, several paths, a numpy array, or a pandas, polars or "
        f"pyarrow table, not {type(frame).__name__}."
    )


def encode_scalar_column(series: pl.Series, source: str) -> DictionaryColumn:
    """Encode `series`. A list of scalars is a multiple-choice label; deeper nesting raises."""
    if isinstance(series.dtype, pl.List) and not series.dtype.inner.is_nested():
        return DictionaryColumn.from_lists(series)
    if series.dtype == pl.Duration:
        series = series.dt.total_seconds(fractional=True)
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise _build_nested_error(series.name, source)
    return DictionaryColumn.from_series(series)


def _encode_arrow_strings(array: Any) -> DictionaryColumn:
    """Encode in batches, because polars copies Arrow strings."""
    starts = range(0, len(array), BATCH_ROW_COUNT)
    return collect_batches(
        (pl.DataFrame({"_": array[i : i + BATCH_ROW_COUNT]}) for i in starts), [True]
    )[0]


def _convert_temporal_index(index: Any) -> pl.Series:
    unit = "ms" if index.unit == "s" else index.unit  # Polars has no unit of seconds.
    series = pl.Series(index.to_numpy(f"{index.dtype.kind}8[{unit}]"))
    if (zone := getattr(index, "tz", None)) is not None:
        series = series.dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # Polars has only named time zones.
            series = series.dt.convert_time_zone(str(zone))
    return series


def _convert_to_lists(cell: Any) -> Any:
    return [*map(_convert_to_lists, cell)] if isinstance(cell, list | np.ndarray) else cell


def _list_column_roles(positions: Mapping[str, int]) -> list[tuple[str, int]]:
    return [(role, position) for role, position in positions.items() if position != INDEX]


def _build_nested_error(column: str, source: str) -> InputError:
    return InputError(
        f"Column {format_value(column)} of {source} contains nested lists or other objects. "
        "Each cell must be one number or string."
    )
