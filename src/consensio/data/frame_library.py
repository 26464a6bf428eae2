"""Conversion of result tables to the data frame library of the input."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from consensio.data.column import cast_to_text


class FrameLibrary(Protocol):
    """A data frame library, with the dtype of each input column by role."""

    dtypes: Mapping[str, Any]

    def convert_column(self, series: pl.Series, dtype: Any) -> Any:
        """Return a column of this library, cast to `dtype` unless that is None or does not fit."""

    def build_frame(self, columns: dict[str, Any]) -> Any:
        """Return a frame of the results of `convert_column`."""

    def export_table(self, table: pl.DataFrame, roles: Mapping[str, str]) -> Any:
        """Convert `table`. `roles` maps the names of its id and class columns to input roles."""
        columns = {
            series.name: self.convert_column(
                series, self.dtypes.get(roles.get(series.name, f"key:{series.name}"))
            )
            for series in table
        }
        return self.build_frame(columns)


@dataclass
class PolarsLibrary(FrameLibrary):
    """The library for polars input, and the default for files and arrays."""

    dtypes: Mapping[str, Any] = field(default_factory=dict)

    def convert_column(self, series: pl.Series, dtype: Any) -> Any:
        # A class that occurs only in `gold` or `order` may not fit the input dtype.
        with suppress(pl.exceptions.PolarsError):
            if dtype is not None and dtype != series.dtype:
                if dtype.is_temporal():
                    return series.str.strptime(dtype)
                return (series if dtype.is_numeric() else cast_to_text(series)).cast(dtype)
        return series

    def build_frame(self, columns: dict[str, Any]) -> Any:
        return pl.DataFrame(columns)
