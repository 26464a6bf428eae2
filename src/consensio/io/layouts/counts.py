"""The counts layout: one row per item and one column of vote counts per class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.messages import Option
from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.inference import name_hints
from consensio.io.inference.layout_hints import find_total_column
from consensio.io.layouts import sheet as sheets
from consensio.io.layouts.column_patterns import LabelColumn

MAX_VOTE_COUNT = 20_000_000  # Each vote becomes a row in memory.


def find_count_columns(source: Source, sheet: LabelTable, candidates: Sequence[int]) -> list[int]:
    """Return the numeric columns among `candidates`, except ids."""
    if not candidates:
        return []
    is_numeric = sheets.sample_cells(sheet, candidates).is_numeric()
    return [
        position
        for position, has_numbers in zip(candidates, is_numeric, strict=True)
        if has_numbers and not _is_id_name(source.header[position])
    ]


def _is_id_name(name: str) -> bool:
    """`no` is a class here, not an abbreviation of "number"."""
    return name_hints.is_id(name) and name_hints.split_words(name)[-1:] != ["no"]


def expand_counts(
    source: Source, sheet: LabelTable, columns: Sequence[LabelColumn], decimal: str | None
) -> LabelTable:
    """Return one row without a rater for each vote that `columns` count."""
    if not columns:
        raise InputError(
            f"{source.name} has no columns of vote counts. Set ", Option("columns"), "."
        )
    counts = np.column_stack([_parse_counts(source, sheet, c.position, decimal) for c in columns])
    diagnostics = []
    if not any(column.is_explicit or column.question for column in columns):
        if len(counts) > 2 and (index := find_total_column(counts)) is not None:
            diagnostics = sheets.describe_derived_columns(source, {columns[index].position: "sum"})
            columns, counts = [*columns[:index], *columns[index + 1 :]], np.delete(counts, index, 1)
        _check_totals(source, columns, counts)
    if (vote_count := counts.sum()) > MAX_VOTE_COUNT:
        largest = source.header[columns[counts.sum(axis=0).argmax()].position]
        raise InputError(
            f"The counts in {source.name} total {vote_count:.3g} votes, above the limit of "
            f"{MAX_VOTE_COUNT:,}. If {format_value(largest)} is not a class, list the classes in ",
            Option("columns"),
            ". Otherwise split the file or scale the counts down.",
        )
    if (duplicate := sheets.find_duplicate_name(columns)) is not None:
        raise InputError(f"{source.name} has several columns named {format_value(duplicate)}.")
    names = [column.name for column in columns]
    for column, values in zip(columns, counts.T, strict=True):
        nonzero = pl.Series(np.where(values > 0, values, np.nan))
        sheet = sheet.assign_column(str(column.position), DictionaryColumn.from_series(nonzero))
    classes = pl.Series(names)
    if (integers := classes.cast(pl.Int64, strict=False)).cast(pl.String).equals(classes):
        classes = integers
    table = sheets.unpivot_sheet(source, sheet, columns, "class", classes)
    rows = np.repeat(np.arange(len(table)), table["label"].to_series().cast(pl.Int64).to_numpy())
    table = table.assign_column("label", table["class"]).drop_columns("class").gather_rows(rows)
    summary = Diagnostic(
        "count-columns",
        f"Read {format_count(len(names), 'column')} as vote counts, so no rater is modelled: "
        f"{format_list(names, 6)}.",
    )
    diagnostics += sheets.describe_unlabeled_items(counts.sum(axis=1) == 0)
    return replace(
        table.assign_column("rater", DictionaryColumn.from_constant(None, len(table))),
        layout="slots",
        diagnostics=(summary, *table.diagnostics, *diagnostics),
    )


def _parse_counts(
    source: Source, sheet: LabelTable, position: int, decimal: str | None
) -> np.ndarray:
    """Return the counts of a column as floats, which cannot overflow. A blank is 0."""
    column = sheet[str(position)]
    text = cast_to_text(column.values).str.strip_chars().str.to_lowercase()
    text = text.replace(["", "nan", *MISSING_WORDS], "0").fill_null("0")
    counts = column.expand_to_rows(parse_decimals(text, decimal or "point").fill_null(-1))
    is_valid = np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"A vote count must be a non-negative integer, not {format_value(column[row])} "
            f"({sheet.format_location(row)}, column {format_value(source.header[position])}). "
            "If that column is not a class, list the classes in ",
            Option("columns"),
            ".",
        )
    return counts


def _check_totals(source: Source, columns: Sequence[LabelColumn], counts: np.ndarray) -> None:
    """Raise if a column seems to be another attribute of the items, such as a year."""
    if len(counts) < 4 or len(columns) < 3:
        return
    totals = counts.sum(axis=1, keepdims=True)
    remainders = totals - counts
    is_extra = (np.ptp(remainders, axis=0) == 0) & (np.ptp(totals) > 0) & remainders.any(axis=0)
    is_extra |= counts.min(axis=0) > remainders.max(axis=0)
    if is_extra.any():
        extra = columns[is_extra.argmax()]
        raise InputError(
            f"Column {format_value(source.header[extra.position])} of {source.name} may not be a "
            "vote count. Set ",
            Option("columns", [source.header[c.position] for c in columns if c != extra]),
            ", and add it to that list if it is a class.",
        )
