"""Read the class order that a Parquet file stores for an ordered categorical column."""

import io
import json
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.table import LabelTable
from consensio.io.files import ParquetSource


def add_parquet_order(table: LabelTable, options: Options) -> LabelTable:
    """Set `class_order` if all sources are Parquet files whose labels have the same order."""
    if options.order or options.kind in ("nominal", "continuous") or not len(table):
        return table
    name = table["rater"][0] if table.layout == "wide" else table.names.get("label")
    first, *others = (
        _read_order(source, str(name)) if isinstance(source, ParquetSource) else None
        for source in table.sources
    )
    is_shared = first is not None and all(order == first for order in others)
    return replace(table, class_order=first) if is_shared else table


def _read_order(source: ParquetSource, name: str) -> list[object] | None:
    if isinstance(dtype := source.schema.get(name), pl.Enum):
        return dtype.categories.to_list()
    if not isinstance(dtype, pl.Categorical):
        return None
    file = io.BytesIO(source.content) if isinstance(source.content, bytes) else source.content
    if find_spec("pyarrow") is None:  # Polars discards the order of the dictionary.
        columns = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("columns", ())
        if any(c["name"] == name and (c["metadata"] or {}).get("ordered") for c in columns):
            raise InputError(
                f"Reading the order of the column {format_value(name)} in {source.name} requires ",
                "pyarrow. Install it, or list the classes from low to high in ",
                Option("order"),
                ".",
            )
        return None
    with import_module("pyarrow.parquet").ParquetFile(file) as parquet:
        if not getattr(parquet.schema_arrow.field(name).type, "ordered", False):
            return None
        column = parquet.read([name]).column(0).combine_chunks()
    return list(column.dictionary.to_pylist())
