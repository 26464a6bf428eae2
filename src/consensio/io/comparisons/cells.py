"""Reading and decoding of the cells that all layouts share: ids and numbers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.arrays import Floats, Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.core.rank_options import RankOptions
from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.keys import encode_keys, parse_integer_column
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import FrameSource
from consensio.io.inference.roles import FILE
from consensio.io.inputs import Data, open_sources
from consensio.io.layouts.long import read_roles


def open_inputs(data: Data, options: RankOptions, name: str) -> list[Source]:
    """Open each part of `data`. The configured column names help to find the header row."""
    file_options = Options(
        rater=None if options.rater == FILE else options.rater,
        item=options.item,
        label=options.winner or options.rank or "winner",
        target=options.left or options.candidate or "left,right,model_a,model_b,candidate,rank",
        sheet=options.sheet,
        encoding=options.encoding,
    )
    return open_sources(data, file_options, name)


def read_table(source: Source, positions: Mapping[str, int], candidate_role: str) -> LabelTable:
    """Read a column per role. Result ids get the dtype of the column `candidate_role`."""
    table = read_roles(source, positions)
    if isinstance(source, FrameSource):
        library = source.get_library({**positions, "candidate": positions[candidate_role]})
        table = replace(table, library=library)
    if keys := [role for role in positions if role.startswith("item:")]:
        items, _ = encode_keys([table[role] for role in keys])
        table = table.drop_columns(*keys).assign_column("item", items)
    if table.names.get("rater") == "judge" and (raters := table["rater"]).lists is not None:
        # FastChat writes the judge as its model and its prompt template.
        models = raters.lists.list.first().fill_null(raters.values)
        table = table.assign_column("rater", raters.replace_values(models))
    return table


def encode_ids(column: DictionaryColumn, is_typed: bool = True) -> DictionaryColumn:
    """Return `column` with sorted distinct values. If a row is blank, the last value is null."""
    if column.values.dtype == pl.String:
        column = DictionaryColumn.from_series(column.values) if column.codes is None else column
        column = column.replace_values(column.values.str.strip_chars().replace("", None))
    if not is_typed:
        column = parse_integer_column(column)
    is_present = ~column.is_null()
    if not is_present.any():
        return DictionaryColumn.from_constant(None, len(column))
    present = column.filter_rows(is_present).deduplicate_values()
    if len(present) == len(column):
        return present
    codes = np.full(len(column), len(present.values), np.uint32)
    codes[is_present] = present.value_indices
    return DictionaryColumn(present.values.extend_constant(None, 1), codes)


def encode_sides(table: LabelTable, is_typed: bool = True) -> LabelTable:
    """Give "left" and "right" one dictionary. Raise unless each row has two distinct ids."""
    both = encode_ids(DictionaryColumn.concat_columns([table["left"], table["right"]]), is_typed)
    left, right = np.split(both.value_indices, 2)
    for side, codes in ("left", left), ("right", right):
        table = table.assign_column(side, DictionaryColumn(both.values, codes))
        if (row := find_first_row(table[side].is_null())) is not None:
            raise InputError(
                f"{table.format_location(row)} has a blank candidate. Fill in or delete the row."
            )
    if (row := find_first_row(left == right)) is not None:
        raise InputError(
            f"{table.format_location(row)} compares {format_value(table['left'][row])} with "
            "itself. Correct or delete the row."
        )
    return table


def find_first_row(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def find_blanks(column: DictionaryColumn) -> Mask:
    """Return whether each row is null, empty or a spelling of a missing value."""
    if column.values.dtype != pl.String:
        return column.is_null()
    text = column.values.str.strip_chars().str.to_lowercase().fill_null("")
    return column.expand_to_rows(text.is_in(["", "nan", *MISSING_WORDS]))


def skip_rows(table: LabelTable, mask: Mask, code: str, noun: str, reason: str) -> LabelTable:
    """Drop the rows in `mask`, and count them in the diagnostic `code`."""
    if not (count := int(mask.sum())):
        return table
    diagnostic = Diagnostic(code, "Skipped ", Count(count, noun), f" {reason}.")
    return table.filter_rows(~mask).add_diagnostic(diagnostic)


def parse_numbers(table: LabelTable, role: str, options: RankOptions, remedy: str) -> Floats:
    """Return the column `role` of one source as finite numbers, or raise with `remedy`."""
    column = table[role].drop_unused_values()
    if column.values.dtype.is_numeric() or column.values.dtype == pl.Boolean:
        values = column.values.cast(pl.Float64)
    else:
        text = cast_to_text(column.values).str.strip_chars()
        decimal = options.decimal or table.sources[0].default_decimal
        values = parse_decimals(text, decimal or "point")
        if decimal is None:
            other = parse_decimals(text, "comma")
            if other.null_count() < values.null_count():
                values = other
            elif other.null_count() == values.null_count() and (other != values).any():
                raise InputError(
                    f"The decimal mark of {format_value(text.filter(other != values)[0])} in "
                    f"{table.name} is ambiguous. Set ",
                    *(Option("decimal", "point"), " or ", Option("decimal", "comma"), "."),
                )
    numbers = column.expand_to_rows(values)
    if (row := find_first_row(~np.isfinite(numbers))) is not None:
        cell = "a blank" if column[row] is None else format_value(column[row])
        raise InputError(
            f"{table.format_location(row)} has {cell} in column "
            f"{format_value(table.names[role])}, where a finite number is required. {remedy}"
        )
    return numbers


def parse_controls(table: LabelTable, options: RankOptions) -> LabelTable:
    """Replace the columns of `find_controls` by one numeric column for each covariate."""
    remedy = "Correct the cell or delete the row."
    for role in [role for role in table.columns if role.startswith("control:")]:
        values = parse_numbers(table, role, options, remedy)
        if (subtrahend := role.replace("control", "subtrahend", 1)) in table.columns:
            values = values - parse_numbers(table, subtrahend, options, remedy)
        table = assign_array(table.drop_columns(subtrahend), role, values)
    return table


def assign_array(table: LabelTable, role: str, values: np.ndarray) -> LabelTable:
    return table.assign_column(role, DictionaryColumn(pl.Series(values)))


def get_array(table: LabelTable, role: str) -> np.ndarray:
    return table[role].to_series().to_numpy(writable=True)
