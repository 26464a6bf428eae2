"""An xlsx writer that never converts strings to numbers, links or formulas."""

import io
import math
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import polars as pl

from consensio.core.formatting import format_value

# Limits of Excel. The row count excludes the header.
MAX_ROW_COUNT, MAX_COLUMN_COUNT, MAX_TEXT_LENGTH = 1_048_575, 16_384, 32_767
_EXACT_INTEGER_LIMIT = 10**15
# xlsx escapes control characters as _x0001_. XlsxWriter corrupts overlapping escapes.
_OVERLAPPING_ESCAPES = r"_x[[:xdigit:]]{4}(_x[[:xdigit:]]{4}_|[\x00-\x08\x0b-\x1f\ufffe\uffff])"
_CHOICE_SHEET = "classes"
_MAX_RANGE_COUNT = 500  # for one validation, so that its list of cell ranges stays short
_NUMBER_RULE = {
    "validate": "decimal",
    "criteria": "between",
    "minimum": -1e100,
    "maximum": 1e100,
    "error_message": "Enter a number.",
}

# Pairs of row indices and the values that those rows accept. No values means any number.
Choices = Sequence[tuple[pl.Series, pl.Series]]


class WorkbookLimitError(Exception):
    """The table exceeds a limit of the xlsx format."""


def write_workbook(table: pl.DataFrame, stream: IO[bytes], choices: Choices = ()) -> None:
    """Write `table`. With `choices`, its last column is empty, and validates what is entered."""
    import xlsxwriter

    _check_limits(table)
    # Rows are buffered in temporary files. A dedicated directory removes them even on Ctrl-C.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        settings = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        book = xlsxwriter.Workbook(buffer := io.BytesIO(), settings)
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(table.columns):
            sheet.write_string(0, column, name, bold)
        text_rows = _add_validations(book, sheet, table, choices) if choices else set()
        text_format = book.add_format({"num_format": "@"})
        for row, values in enumerate(table.iter_rows(), 1):
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value)
            if row in text_rows:  # Otherwise, Excel converts entries such as 007 and 1-2.
                sheet.write_blank(row, table.width - 1, None, text_format)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    stream.write(buffer.getbuffer())


def _add_validations(book: Any, sheet: Any, table: pl.DataFrame, choices: Choices) -> set[int]:
    """Validate the last column, and return the sheet's row indices that accept text.

    The drop-down lists are in a hidden sheet: an inline list allows no commas and 255 characters.
    """
    from xlsxwriter.utility import xl_range

    for index, series in enumerate(table):
        length: Any = series.cast(pl.String).str.len_chars().max()
        sheet.set_column(index, index, min(max(length or 20, len(series.name)), 60) + 2)
    choice_sheet = book.add_worksheet(_CHOICE_SHEET)
    choice_sheet.hide()
    column, offset, text_rows = table.width - 1, 0, set[int]()
    for indices, values in choices:
        rows, rule = indices.cast(pl.Int64) + 1, _NUMBER_RULE
        if len(values):
            _check_limits(values.to_frame("class"))
            for row, value in enumerate(values, offset):
                _write_cell(choice_sheet, row, 0, value)
            source = f"={_CHOICE_SHEET}!$A${offset + 1}:$A${offset + len(values)}"
            rule = {"validate": "list", "source": source, "error_message": "Select a listed class."}
            offset += len(values)
        if values.dtype == pl.String:
            text_rows.update(rows)
        firsts, lasts = (
            rows.filter(rows.diff().ne_missing(1)),
            rows.filter(rows.diff(-1).ne_missing(-1)),
        )
        ranges = [xl_range(a, column, b, column) for a, b in zip(firsts, lasts, strict=True)]
        for start in range(0, len(ranges), _MAX_RANGE_COUNT):
            cells = " ".join(ranges[start : start + _MAX_RANGE_COUNT])
            cell = firsts[start], column
            sheet.data_validation(*cell, *cell, rule | {"multi_range": cells})
    return text_rows


def _check_limits(table: pl.DataFrame) -> None:
    """XlsxWriter would silently drop, truncate or corrupt data beyond these limits."""
    if table.height > MAX_ROW_COUNT or table.width > MAX_COLUMN_COUNT:
        raise WorkbookLimitError(
            f"the table has {table.height:,} rows and {table.width:,} columns "
            f"(limits {MAX_ROW_COUNT:,} and {MAX_COLUMN_COUNT:,})"
        )
    for text in pl.Series(table.columns, dtype=pl.String), *table.select(pl.col(pl.String)):
        if len(too_long := text.filter(text.str.len_chars() > MAX_TEXT_LENGTH)):
            raise WorkbookLimitError(
                f"{format_value(too_long[0])} exceeds {MAX_TEXT_LENGTH:,} characters"
            )
        if len(corrupted := text.filter(text.str.contains(_OVERLAPPING_ESCAPES))):
            raise WorkbookLimitError(
                f"{format_value(corrupted[0])} would not read back the same from a workbook"
            )


def _write_cell(sheet: Any, row: int, column: int, value: object) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < _EXACT_INTEGER_LIMIT
    ):
        sheet.write_number(row, column, value)
    elif value is not None:
        sheet.write_string(row, column, str(value))
