"""Ids for keys of several columns."""

from collections.abc import Sequence

import polars as pl

from consensio.core.arrays import Codes
from consensio.data.column import DictionaryColumn, cast_to_text, compact_codes


def join_keys(columns: Sequence[pl.Series]) -> pl.Series:
    """Return one text id for each row, such as `81/gpt`. It is null if all of its parts are.

    A part that contains `/` or `"` is quoted as in CSV, so different keys have different ids.
    """
    parts = pl.DataFrame({str(index): cast_to_text(part) for index, part in enumerate(columns)})
    part = pl.all()
    quoted = '"' + part.str.replace_all('"', '""', literal=True) + '"'
    parts = parts.select(
        pl.when(part.str.contains('[/"]')).then(quoted).otherwise(part).name.keep()
    )
    joined = pl.concat_str(part.fill_null(""), separator="/")
    return parts.select(pl.when(pl.any_horizontal(part.is_not_null())).then(joined)).to_series()


def encode_keys(columns: Sequence[DictionaryColumn]) -> tuple[DictionaryColumn, Codes]:
    """Return the ids of `join_keys`, joining each distinct key once, and the first row of each."""
    parts = pl.DataFrame(
        {
            str(index): column.values if column.codes is None else column.codes
            for index, column in enumerate(columns)
        }
    )
    first_rows = parts.with_row_index().select(pl.col("index").first().over(parts.columns))
    rows, codes = compact_codes(first_rows.to_series().to_numpy(writable=True), len(parts))
    ids = join_keys([column.gather_rows(rows).to_series() for column in columns])
    return DictionaryColumn(ids, codes), rows


def parse_integer_ids(values: pl.Series) -> pl.Series | None:
    """Return text `values` as integers if all of them round-trip exactly, else None."""
    if values.dtype != pl.String:
        return None
    for sample in values.head(100), values:
        integers = sample.cast(pl.Int64, strict=False)
        if not integers.cast(pl.String).eq_missing(sample).all():
            return None
    return integers


def parse_integer_column(column: DictionaryColumn) -> DictionaryColumn:
    column = column.drop_unused_values()
    integers = parse_integer_ids(column.values)
    return column if integers is None else column.replace_values(integers)
