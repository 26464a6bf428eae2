"""The key columns and kept columns that result tables copy from the input."""

from collections.abc import Iterable

import polars as pl

from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset
from consensio.data.tags import QUESTION_COLUMN, TAG_COLUMN


def add_item_columns(
    table: pl.DataFrame, dataset: Dataset, *, add_kept: bool = True
) -> pl.DataFrame:
    """Decode "item", insert its key columns after it, and append the kept ones if `add_kept`."""
    codes, metadata = table["item"], dataset.metadata.item_metadata
    keys = [name for name in dataset.metadata.key_names.get("item", ()) if name in metadata]
    kept = [name for name in metadata.columns if add_kept and name not in keys]
    columns = _rename_conflicts([metadata[name].gather(codes) for name in keys + kept], table)
    table = table.with_columns(item=dataset.codebook.items.gather(codes))
    return _insert_after(table, "item", columns[: len(keys)]).hstack(columns[len(keys) :])


def add_target_keys(table: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Insert the target's key columns after the decoded "target", if `table` has it."""
    metadata = dataset.metadata.target_metadata
    if metadata is None or "target" not in table.columns:
        return table
    if not (keys := metadata.drop("target", QUESTION_COLUMN, TAG_COLUMN, strict=False)).width:
        return table
    rows = cast_to_text(table["target"]).replace_strict(
        cast_to_text(metadata["target"]), pl.int_range(len(metadata), eager=True), default=None
    )
    columns = [column.gather(rows.cast(pl.UInt32)) for column in keys]
    return _insert_after(table, "target", _rename_conflicts(columns, table))


def _insert_after(table: pl.DataFrame, name: str, columns: Iterable[pl.Series]) -> pl.DataFrame:
    index, existing = table.get_column_index(name) + 1, table.get_columns()
    return pl.DataFrame([*existing[:index], *columns, *existing[index:]])


def _rename_conflicts(columns: list[pl.Series], table: pl.DataFrame) -> list[pl.Series]:
    """Append "_kept" to the names that `table` already has."""
    used, renamed = {*table.columns, *(column.name for column in columns)}, []
    for column in columns:
        name = column.name
        if name in table.columns:
            while name in used:
                name += "_kept"
            used.add(name)
        renamed.append(column.alias(name))
    return renamed
