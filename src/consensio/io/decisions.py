"""Read the decisions of a review file as known answers."""

from collections.abc import Sequence

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.review import DECISION_COLUMN, PROBABILITY_COLUMN, SAMPLE_ROLE
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.inference.roles import find_columns_by_name


def is_review_file(source: Source) -> bool:
    """Whether `source` is a written review queue, whose ids are in "item" and "target"."""
    return {"item", DECISION_COLUMN, PROBABILITY_COLUMN} <= set(source.header)


def find_decision_columns(source: Source, targets: Sequence[str]) -> list[int]:
    """Return the positions of the decisions. A column named after a question has none."""
    positions = find_columns_by_name(source, DECISION_COLUMN)
    return [i for i in positions if is_review_file(source) or source.header[i] not in targets]


def select_decisions(source: Source, table: LabelTable) -> LabelTable:
    """Return the rows of `table` whose label is filled, with the roles of `data.review`."""
    label = table["label"]
    is_filled = (cast_to_text(label.values).str.strip_chars() != "").fill_null(False)
    if not len(table := table.filter_rows(label.expand_to_rows(is_filled))):
        raise InputError(
            f"{source.name} has no decisions: its column {format_value(DECISION_COLUMN)} is empty. "
            "Enter the correct label there for each reviewed row, and save the file."
        )
    marker = DictionaryColumn.from_constant(source.name, len(table))
    table = table.assign_column(DECISION_COLUMN, marker)
    if PROBABILITY_COLUMN not in source.header:
        return table
    table = table.assign_column(PROBABILITY_COLUMN, _read_probabilities(source, table))
    return table.assign_column(SAMPLE_ROLE, marker)


def _read_probabilities(source: Source, table: LabelTable) -> DictionaryColumn:
    (column,) = source.read([source.header.index(PROBABILITY_COLUMN)])
    values = column.gather_rows(table.source_rows).to_series()
    text = cast_to_text(values).str.strip_chars().replace("", None)
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    is_invalid = text.is_not_null() & ~numbers.is_between(0, 1, "right").fill_null(False)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise InputError(
            f"{PROBABILITY_COLUMN} must be above 0 and at most 1, not {format_value(text[row])} "
            f"({table.format_location(row)}). Restore the value that the review file had."
        )
    return DictionaryColumn(numbers)
