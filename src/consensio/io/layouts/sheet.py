"""Steps shared by the layouts that have several label columns in each row."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Count, Option
from consensio.core.options import Options, split_list
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.inference import roles
from consensio.io.inference.cell_matrix import CellMatrix
from consensio.io.inference.item_columns import assign_key
from consensio.io.layouts.column_patterns import LabelColumn
from consensio.io.layouts.long import read_roles, unpivot_columns

ROW_KEY = "@row"


class KnownColumns(NamedTuple):
    """The header positions of the columns that an option or a standard name assigns."""

    by_role: dict[str, int]  # a key of several columns is represented by its first
    keys: dict[str, list[int]]  # all columns of the item and the target; none for row numbers
    metadata: dict[str, int]

    @classmethod
    def from_options(cls, source: Source, options: Options) -> Self:
        keys = {
            role: _find_key_columns(source, value, role)
            for role, value in (("item", options.item), ("target", options.target))
            if value is not None
        }
        item, target = (
            source.header[keys[role][0]] if keys.get(role) else None for role in ("item", "target")
        )
        by_role = roles.find_wide_roles(source, replace(options, item=item, target=target))
        keys = {role: [by_role[role]] for role in ("item", "target") if role in by_role} | keys
        if "item" in by_role and not keys["item"]:  # This column has neither the ids nor labels.
            position = by_role.pop("item")
            by_role[str(position)] = position
        return cls(by_role, keys, roles.find_metadata_columns(source, options))

    @property
    def positions(self) -> set[int]:
        key_positions = (position for key in self.keys.values() for position in key)
        return {*self.by_role.values(), *self.metadata.values(), *key_positions}


def _find_key_columns(source: Source, value: str, role: str) -> list[int]:
    if roles.find_columns_by_name(source, value):
        return [roles.find_column(source, value, role)]
    if value == ROW_KEY and role == "item":
        return []
    return [roles.find_column(source, name, role) for name in split_list(value) or [value]]


def read_sheet(source: Source, known: KnownColumns, positions: Iterable[int]) -> LabelTable:
    """Read the `known` columns by role, and `positions` under their decimal strings."""
    composite = [position for key in known.keys.values() if len(key) > 1 for position in key]
    numbered = {str(position): position for position in sorted({*positions, *composite})}
    sheet = read_roles(source, numbered | known.by_role, known.metadata)
    for role, key in known.keys.items():
        if len(key) > 1:
            sheet = assign_key(source, sheet, role, key)
        elif not key:  # The base method ignores a pandas index.
            rows = Source.get_row_names(source, sheet.source_sizes[0])
            sheet = sheet.assign_column(role, rows.gather_rows(sheet.source_rows))
            sheet = sheet.assign_name(role, ROW_KEY)
    return sheet


def get_columns(sheet: LabelTable, positions: Iterable[int]) -> list[DictionaryColumn]:
    return [sheet[str(position)] for position in positions]


def sample_cells(sheet: LabelTable, positions: Iterable[int]) -> CellMatrix:
    return CellMatrix.from_columns(get_columns(sheet, positions))


def unpivot_sheet(
    source: Source, sheet: LabelTable, columns: Sequence[LabelColumn], role: str, names: pl.Series
) -> LabelTable:
    """Return a row per non-null cell of `columns`. Its code under `role` indexes `columns`."""
    labels = get_columns(sheet, (column.position for column in columns))
    sheet = sheet.drop_columns(*filter(str.isdecimal, sheet.columns))
    table = unpivot_columns(sheet, labels, role, names)
    if columns[0].question is None:
        return table
    if "target" in sheet.columns:
        raise InputError(
            f"{source.name} has questions both in the column {format_value(sheet.names['target'])} "
            "and in the {question} of ",
            Option("columns"),
            ". Add that column to the key in ",
            Option("item"),
            ", or rename it.",
        )
    questions = pl.Series([column.question for column in columns])
    return table.assign_column("target", DictionaryColumn(questions, table[role].codes))


def find_duplicate_name(columns: Sequence[LabelColumn]) -> str | None:
    counts = Counter((column.name, column.question) for column in columns)
    return next((name for (name, _), count in counts.items() if count > 1), None)


def describe_unlabeled_items(is_empty: np.ndarray) -> list[Diagnostic]:
    count = Count(int(is_empty.sum()), "item")
    return [Diagnostic("unlabeled-items", "Skipped ", count, " without a label.")] * bool(
        count.value
    )


def describe_skipped_columns(
    source: Source, positions: Iterable[int], noun: str, plural: str
) -> list[Diagnostic]:
    names = [source.header[position] for position in sorted(positions) if source.header[position]]
    message = f"These columns are not {plural}: {format_list(names)}."
    return [Diagnostic(f"non-{noun}-columns", message)] if names else []


def describe_derived_columns(source: Source, statistics: Mapping[int, str]) -> list[Diagnostic]:
    return [
        Diagnostic(
            "derived-column",
            f"Skipped the column {format_value(source.header[position])}, which is the {statistic} "
            "of other columns (list it in ",
            Option("columns"),
            " to read it).",
        )
        for position, statistic in sorted(statistics.items())
    ]
