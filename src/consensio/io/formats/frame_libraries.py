"""The `FrameLibrary` implementations for pyarrow and pandas."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from consensio.data.column import cast_to_text
from consensio.data.frame_library import FrameLibrary


@dataclass
class ArrowLibrary(FrameLibrary):
    dtypes: Mapping[str, Any]

    def convert_column(self, series: pl.Series, dtype: Any) -> Any:
        with suppress(sys.modules["pyarrow"].ArrowException):
            if dtype is not None:
                return series.to_arrow().cast(getattr(dtype, "value_type", dtype)).cast(dtype)
        return series.to_arrow()

    def build_frame(self, columns: dict[str, Any]) -> Any:
        return sys.modules["pyarrow"].table(columns)


@dataclass
class PandasLibrary(FrameLibrary):
    dtypes: Mapping[str, Any]  # a dtype, or an index of the input column's distinct values

    def convert_column(self, series: pl.Series, dtype: Any) -> Any:
        pandas = sys.modules["pandas"]
        if series.dtype == pl.List:
            return pandas.Series(series.to_list(), dtype=object)
        if dtype is None:
            array = series.to_numpy(writable=True)
            zone = getattr(series.dtype, "time_zone", None)
            return pandas.to_datetime(array, utc=True).tz_convert(zone) if zone else array
        if series.has_nulls():  # NumPy integers have no null, and a cast to float changes ids.
            values = pandas.Series(self.convert_column(series.drop_nulls(), dtype))
            values = values.astype(object) if values.dtype.kind in "biu" else values
            return values.set_axis(series.is_not_null().arg_true()).reindex(range(len(series)))
        if isinstance(dtype, np.dtype):
            numbers = series.to_numpy(writable=True)
            return cast if np.array_equal(cast := numbers.astype(dtype), numbers) else numbers
        if is_arrow_string(dtype):
            return cast_to_text(series).to_pandas().astype(dtype)
        keys = cast_to_text(convert_index(dtype))
        is_first = keys.is_first_distinct()  # 1 and "1" are the same id.
        indices = cast_to_text(series).replace_strict(
            keys.filter(is_first), is_first.arg_true().cast(pl.Int64), default=-1
        )
        if (indices >= 0).all():
            return pandas.Series(dtype.take(indices.to_numpy()), dtype=dtype.dtype)
        if pandas.api.types.is_string_dtype(dtype):
            series = cast_to_text(series)
        return pandas.Series(series.to_list())

    def build_frame(self, columns: dict[str, Any]) -> Any:
        return sys.modules["pandas"].DataFrame(columns, copy=False)


def is_arrow_string(dtype: Any) -> bool:
    """Such strings pass between pandas and polars without becoming Python objects."""
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage == "pyarrow"


def convert_index(index: Any) -> pl.Series:
    """Convert a pandas index. Other objects than numbers become strings until export."""
    values = index.tolist()
    types = set(map(type, values))
    if types in ({str}, {bool}, {float}) or (types == {int} and max(map(abs, values)) < 2**63):
        return pl.Series(values)
    return pl.Series([str(value) for value in values], dtype=pl.String)
