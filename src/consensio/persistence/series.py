"""Store a series of ids or classes in JSON, preserving its dtype."""

from typing import Any

import msgspec
import polars as pl

_SIMPLE_DTYPES = (
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
    *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
    *(pl.Float16, pl.Float32, pl.Float64),
    *(pl.String, pl.Boolean, pl.Binary, pl.Date, pl.Time, pl.Null),
)
_DTYPE_PARAMETERS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys(_SIMPLE_DTYPES, ()),
    pl.Datetime: ("time_unit", "time_zone"),
    pl.Duration: ("time_unit",),
    pl.Decimal: ("precision", "scale"),
}
_DTYPES_BY_NAME = {dtype.__name__: dtype for dtype in _DTYPE_PARAMETERS}


class StoredSeries(msgspec.Struct, forbid_unknown_fields=True):
    """Values are strings, because JSON has no infinity and its parsers round long numbers."""

    type: str
    settings: list[str | int | None]
    values: list[str | None]

    @classmethod
    def from_series(cls, series: pl.Series) -> "StoredSeries":
        dtype = series.dtype
        if dtype == pl.Binary:
            series = series.bin.encode("hex")
        elif dtype.is_temporal():
            series = series.to_physical()
        settings = [getattr(dtype, name) for name in _DTYPE_PARAMETERS[dtype.base_type()]]
        return cls(dtype.base_type().__name__, settings, series.cast(pl.String).to_list())

    def to_series(self) -> pl.Series:
        dtype = _DTYPES_BY_NAME[self.type](*self.settings)
        series = pl.Series(self.values, dtype=pl.String)
        if dtype == pl.Binary:
            return series.str.decode("hex")
        if dtype == pl.Boolean:
            return series == "true"
        return (series.cast(pl.Int64) if dtype.is_temporal() else series).cast(dtype)
