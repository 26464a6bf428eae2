"""Encode item, rater and target ids, in an order that depends only on the ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.messages import Count
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.keys import parse_integer_ids
from consensio.data.table import LabelTable

# Matched case-sensitively, so that a name such as Nan is a rater.
_MISSING_RATER_IDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "None"]


def encode_ids(table: LabelTable, role: str) -> DictionaryColumn:
    """Return the column with sorted, distinct values.

    Integers stored as text sort numerically, so that every file format gives the same codes.
    """
    column = table[role]
    if (is_missing := column.is_null()).any():
        raise InputError(
            f"{table.format_location(int(is_missing.argmax()))} has a label but no {role} "
            f"({is_missing.sum():,} of {len(table):,} rows have none)."
        )
    column = column.drop_unused_values()
    integers = None if role == "item" and table.has_text_ids else parse_integer_ids(column.values)
    if integers is None:
        return column.replace_values(_merge_unicode_forms(column.values)).deduplicate_values()
    column = column.replace_values(integers).deduplicate_values()
    return column.replace_values(column.values.cast(pl.String)) if table.is_typed else column


def encode_raters(
    table: LabelTable, options: Options, sort_keys: Sequence[NDArray[Any]]
) -> tuple[DictionaryColumn, list[Diagnostic]]:
    """Encode the raters. Anonymous ones come last, with null ids, ordered by `sort_keys`."""
    column = table["rater"]
    if not table.has_raters:
        return column, []
    if column.values.dtype == pl.String and options.missing is None:
        column = column.replace_values(column.values.replace(_MISSING_RATER_IDS, None))
        table = table.assign_column("rater", column)
    if not (is_anonymous := column.is_null()).any():
        return encode_ids(table, "rater"), []
    rows = np.flatnonzero(is_anonymous)
    codes, ids = np.empty(len(table), np.uint32), column.values.clear()
    if len(rows) < len(table):
        named = encode_ids(table.select_columns("rater").filter_rows(~is_anonymous), "rater")
        codes[~is_anonymous], ids = named.value_indices, named.values
    rows = rows[np.lexsort([key[rows] for key in reversed(sort_keys)])]
    offsets = pl.int_range(len(rows), eager=True)
    if "record" in table.columns:  # All rows of one record have the same rater.
        frame = pl.DataFrame(
            {"record": table["record"].gather_rows(rows).to_series(), "offset": offsets}
        )
        offset, has_record = pl.col("offset"), pl.col("record").is_not_null()
        first = pl.when(has_record).then(offset.min().over("record")).otherwise(offset)
        offsets = frame.select(first.rank("dense") - 1).to_series()
    codes[rows] = len(ids) + offsets.to_numpy()
    diagnostic = Diagnostic(
        "anonymous-raters",
        "Assigned ",
        Count(len(rows), "label"),
        " without a rater to distinct anonymous raters.",
    )
    return DictionaryColumn(ids.extend_constant(None, offsets.n_unique()), codes), [diagnostic]


def lookup_ids(column: DictionaryColumn, ids: pl.Series) -> Integers:
    """Return the index in `ids` of each row of `column`, or -1.

    The integer 7 matches "7" but not "007". Text matches in any Unicode normalization form.
    """

    def lookup_values(values: pl.Series, keys: pl.Series, is_key: pl.Series) -> pl.Series:
        indices = values.replace_strict(keys.filter(is_key), is_key.arg_true(), default=None)
        return indices.cast(pl.Int64)

    values = column.values
    if values.dtype != ids.dtype:
        values, ids = cast_to_text(values), cast_to_text(ids)
    indices = lookup_values(values, ids, ids.is_not_null())
    if values.dtype == pl.String and indices.has_nulls():
        # CSV files separate a date from its time by "T", and `cast_to_text` by a space.
        spaced = values.str.replace(r"^(\d{4}-\d\d-\d\d)T", "$1 ")
        indices = indices.fill_null(lookup_values(spaced, ids, ids.is_not_null()))
    if _has_non_ascii(values.filter(indices.is_null())):
        values, ids = values.str.normalize("NFC"), ids.str.normalize("NFC")
        is_key = ids.is_not_null() & ids.is_first_distinct()
        indices = indices.fill_null(lookup_values(values, ids, is_key))
    return column.expand_to_rows(indices.fill_null(-1))


def _has_non_ascii(values: pl.Series) -> bool:
    return values.dtype == pl.String and not values.str.len_bytes().equals(values.str.len_chars())


def _merge_unicode_forms(values: pl.Series) -> pl.Series:
    """Normalize to NFC only if some id occurs in two forms, so that ids otherwise round-trip."""
    if not _has_non_ascii(values):
        return values
    normalized = values.str.normalize("NFC")
    return normalized if normalized.n_unique() < values.n_unique() else values
