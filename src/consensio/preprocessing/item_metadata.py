"""Extract the item metadata: the columns that the option `keep` copies to the results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Count, Option
from consensio.data.column import DictionaryColumn
from consensio.data.dataset import Dataset
from consensio.data.keys import join_keys
from consensio.data.table import LabelTable
from consensio.preprocessing.ids import lookup_ids


def extract_item_metadata(
    table: LabelTable, item: DictionaryColumn
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """Return one row for each item. Of conflicting values, the first in sorted order is used."""
    columns, diagnostics = {}, []
    for name, column in table.item_metadata.items():
        has_value = ~column.is_null()
        if not has_value.any():
            columns[name] = pl.repeat(None, len(item.values), dtype=pl.String, eager=True)
            continue
        column, items = (
            column.filter_rows(has_value).deduplicate_values(),
            item.value_indices[has_value],
        )
        first = np.full(len(item.values), len(column.values), np.uint32)
        np.minimum.at(first, items, column.value_indices)
        if n_conflicts := len(np.unique(items[first[items] != column.value_indices])):
            ending = f", kept the first in sorted order of several values of {format_value(name)}."
            count = Count(n_conflicts, "item")
            diagnostics.append(Diagnostic("item-metadata-conflict", "For ", count, ending))
        columns[name] = column.get_typed_values().extend_constant(None, 1).gather(first)
    return pl.DataFrame(columns), diagnostics


def join_item_table(dataset: Dataset, table: LabelTable, partial_key: Sequence[str]) -> Dataset:
    """Add the item metadata of `table`, the option `items`, to that of `dataset`.

    `partial_key` names the key columns that form the ids of `table`, if it lacks the others.
    """
    metadata, item_ids = dataset.metadata, dataset.codebook.items
    if partial_key:
        parts = [metadata.item_metadata[name] for name in partial_key]
        item_ids = join_keys(parts) if len(parts) > 1 else parts[0]
    ids = table["item"].to_series()
    kept = {name: column.to_typed_series() for name, column in table.item_metadata.items()}
    columns = [
        values.alias(name) for name, values in kept.items() if name not in metadata.item_metadata
    ]
    rows = _list_distinct_rows(table, ids, columns)
    indices = pl.Series(lookup_ids(DictionaryColumn(item_ids), ids.gather(rows))).replace(-1, None)
    if not indices.count():
        example = f" It has {format_value(ids[rows[0]])}." if len(rows) else ""
        raise InputError(
            f"No id in {table.name} (",
            Option("items"),
            f") matches an item, such as {format_value(item_ids[0])}.{example} Name the column of "
            "the item ids 'item'.",
        )
    diagnostics = [*table.diagnostics]
    if missing_count := indices.null_count():
        parts_before = f"{table.name} has no row for ", Count(missing_count, "item")
        diagnostics.append(Diagnostic("item-rows-missing", *parts_before, "."))
    if unused_count := len(rows) + ids.null_count() - indices.drop_nulls().n_unique():
        count, ending = Count(unused_count, "row"), f" of {table.name} without a labeled item."
        diagnostics.append(Diagnostic("item-rows-ignored", "Ignored ", count, ending))
    if duplicate_count := ids.count() - len(rows):
        count = Count(duplicate_count, "duplicate row")
        diagnostics.append(
            Diagnostic("item-rows-duplicated", "Ignored ", count, f" of {table.name}.")
        )
    joined = [column.gather(rows.gather(indices)) for column in columns]
    metadata = replace(
        metadata,
        item_metadata=pl.DataFrame([*metadata.item_metadata, *joined]),
        paths=[*metadata.paths, *(source.path for source in table.sources if source.path)],
        diagnostics=[*metadata.diagnostics, *diagnostics],
    )
    return replace(dataset, metadata=metadata)


def _list_distinct_rows(
    table: LabelTable, ids: pl.Series, columns: Sequence[pl.Series]
) -> pl.Series:
    """Return the first row of each of `ids`. Raise if the rows of one id differ in `columns`."""
    is_first = ids.is_first_distinct() & ids.is_not_null()
    if is_first.sum() < ids.count():
        for column in columns:
            pairs = pl.DataFrame({"id": ids, "value": column}).with_row_index("row")
            pairs = pairs.drop_nulls("id").unique(
                ["id", "value"], keep="first", maintain_order=True
            )
            if len(conflicts := pairs.filter(~pl.col("id").is_first_distinct())):
                row, item, _ = conflicts.row(0)
                raise InputError(
                    f"{table.format_location(row)} repeats the item {format_value(item)} with "
                    f"another value of {format_value(column.name)}. ",
                    Option("items"),
                    " needs one row for each item.",
                )
    return is_first.arg_true()
