"""Long layouts: one row per label, or one row per rater and item with a column per question."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.options import Options, join_list
from consensio.data.column import DictionaryColumn
from consensio.data.keys import encode_keys, parse_integer_column
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import FrameSource
from consensio.io.inference import roles
from consensio.io.inference.footer import drop_footer_rows
from consensio.io.layouts.anonymous import mark_anonymous


def read_long(source: Source, options: Options, rater: str | None = None) -> LabelTable:
    """Read a long table. `rater` is the rater id for a source without a rater column."""
    is_anonymous = rater is None and _can_be_anonymous(source, options)
    positions = roles.find_long_roles(
        source, options, with_rater=rater is None and not is_anonymous
    )
    questions = {}
    if "label" not in positions:
        questions = roles.find_question_columns(source, options, positions.values())
    table = _read_keyed_table(source, options, positions | questions)
    if is_anonymous:
        table = mark_anonymous(table, options)
    elif rater is not None:
        table = table.assign_column("rater", DictionaryColumn.from_constant(rater, len(table)))
    if questions:
        answers = [table[name] for name in questions]
        names = [source.header[position] for position in questions.values()]
        table = unpivot_columns(table.drop_columns(*questions), answers, "target", pl.Series(names))
    return table


def _can_be_anonymous(source: Source, options: Options) -> bool:
    """Whether `source` has no rater column, but all other columns of a long table."""
    if not roles.is_single_rater(source, options):
        return False
    return bool(options.item or roles.find_columns_by_aliases(source, roles.STANDARD_NAMES["item"]))


def _read_keyed_table(source: Source, options: Options, positions: Mapping[str, int]) -> LabelTable:
    """Read the columns at `positions`, and add the ids that are not one column of `source`."""
    keys = {
        role: {source.header[position]: position for position in key_positions}
        for role, key_positions in roles.find_composite_keys(source, options).items()
    }
    kept = roles.find_metadata_columns(source, options)
    metadata = keys.get("item", {}) | keys.get("target", {}) | kept
    ordered = {roles.format_key_role(name): index for name, index in keys.get("item", {}).items()}
    is_row_item = options.item == roles.ROW
    table = read_roles(source, ordered | dict(positions), metadata, keep_empty_rows=is_row_item)
    for role, columns in keys.items():
        table = _assign_composite_key(table, role, list(columns), kept)
    if is_row_item:  # The base method numbers the rows, whereas a pandas index may repeat.
        numbers = Source.get_row_names(source, table.source_sizes[0])
        table = table.assign_column("item", numbers.gather_rows(table.source_rows))
        table = table.assign_name("item", roles.ROW)
    return table


def _assign_composite_key(
    table: LabelTable, role: str, names: Sequence[str], kept_names: Container[str]
) -> LabelTable:
    """Replace the key columns `names` by the id column `role` and its metadata."""
    key_roles = [*map(roles.format_key_role, names)]
    ids, first_rows = encode_keys([table[key_role] for key_role in key_roles])
    parts = {
        name: table.item_metadata[name] if table.is_typed else parse_integer_column(table[key_role])
        for name, key_role in zip(names, key_roles, strict=True)
    }
    table = table.drop_columns(*key_roles).assign_column(role, ids)
    table = replace(
        table.assign_name(role, join_list(names)), key_names={**table.key_names, role: names}
    )
    if role == "item":
        return replace(table, item_metadata={**table.item_metadata, **parts})
    targets = pl.DataFrame(
        {"target": ids.values}
        | {
            f"{name}_kept" if name == "target" else name: part.gather_rows(first_rows).to_series()
            for name, part in parts.items()
        }
    )
    return replace(
        table,
        target_metadata=targets.drop_nulls("target").unique(
            "target", keep="first", maintain_order=True
        ),
        item_metadata={
            name: column
            for name, column in table.item_metadata.items()
            if name not in names or name in kept_names
        },
    )


def read_roles(
    source: Source,
    positions: Mapping[str, int],
    metadata: Mapping[str, int] | None = None,
    *,
    keep_empty_rows: bool = False,
) -> LabelTable:
    """Read a column per role, dropping empty rows, repeated headers and footer rows."""
    columns, item_metadata = source.read_by_role(positions, metadata or {})
    table = LabelTable(
        columns,
        [source],
        [len(next(iter(columns.values())))],
        item_metadata=item_metadata,
        names={role: source.header[position] for role, position in positions.items()},
    )
    table = table if keep_empty_rows else _drop_empty_rows(table)
    if isinstance(source, FrameSource):
        order = source.get_class_order(positions["label"]) if "label" in positions else None
        return replace(table, library=source.get_library(positions), class_order=order)
    return drop_footer_rows(_drop_repeated_headers(table))


def unpivot_columns(
    table: LabelTable, labels: Sequence[DictionaryColumn], role: str, names: pl.Series
) -> LabelTable:
    """Return a row per non-null cell of `labels`, with the column `names` under `role`."""
    non_null_rows = [np.flatnonzero(~column.is_null()) for column in labels]
    parts = [column.gather_rows(rows) for column, rows in zip(labels, non_null_rows, strict=True)]
    if len({part.values.dtype for part in parts}) > 1 and all(
        part.values.dtype.is_numeric() for part in parts
    ):
        parts = [part.replace_values(part.values.cast(pl.Float64)) for part in parts]
    codes = np.repeat(np.arange(len(names), dtype=np.uint32), [len(rows) for rows in non_null_rows])
    table = table.gather_rows(np.concatenate(non_null_rows)).assign_column(
        role, DictionaryColumn(names, codes)
    )
    return table.assign_column("label", DictionaryColumn.concat_columns(parts))


def _drop_empty_rows(table: LabelTable) -> LabelTable:
    columns = [*table.columns.values(), *table.item_metadata.values()]
    if not all(column.values.has_nulls() for column in columns):
        return table
    return table.filter_rows(~np.logical_and.reduce([column.is_null() for column in columns]))


def _drop_repeated_headers(table: LabelTable) -> LabelTable:
    """Concatenated files repeat their header row."""
    is_header = np.ones(1, bool)
    columns = [(table.names[role], column) for role, column in table.columns.items()]
    columns += table.item_metadata.items()
    for name, column in sorted(columns, key=lambda entry: len(entry[1].values)):
        if column.values.dtype != pl.String:
            return table
        if name:
            if not (matches := (column.values == name).fill_null(False)).any():
                return table
            is_header = is_header & column.expand_to_rows(matches)
    # With raters named 1, 2 and 3, a row of labels can equal the header.
    has_text_names = any(name and not name.isdecimal() for name, _ in columns)
    return table.filter_rows(~is_header) if has_text_names else table
