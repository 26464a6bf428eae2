"""Files without a header row, whose columns are named by position: `@1`, `@2` and so on."""

import re
from collections.abc import Sequence
from dataclasses import replace

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option, Part
from consensio.core.options import Options, split_list
from consensio.data.source import Source
from consensio.io.formats.csv import CsvSource
from consensio.io.formats.excel import ExcelSource
from consensio.io.inference import name_hints, roles

_POSITION = re.compile(r"@\d+")
_DECIMAL = re.compile(r"-?\d*[.,]\d+")
_SAMPLE_ROW_COUNT = 200
_MIN_ROW_COUNT = 3


def resolve_header(source: Source, options: Options) -> Source:
    """Return `source`, without a header if `options` names columns by position.

    Raises:
        InputError: No option names a column, and the header looks like a row of data.
    """
    if not isinstance(source, CsvSource | ExcelSource):
        return source
    names = [*split_list(options.item or ""), options.label, *(options.columns or ())]
    names += options.question or ()
    positional = [f"@{number}" for number in range(1, len(source.header) + 1)]
    if any(_POSITION.fullmatch(str(name)) and name not in source.header for name in names):
        source = replace(source, offset=0) if isinstance(source, CsvSource) else source
        return replace(source, header=positional, first_row=1)
    if not any(name and name != roles.ROW for name in names):
        _check_header(source, options, positional)
    return source


def _check_header(
    source: CsvSource | ExcelSource, options: Options, positional: Sequence[str]
) -> None:
    header = source.header
    if not header[0] or any(roles.is_known(options, name) for name in header):
        return
    if isinstance(source, CsvSource):
        rows: Sequence[Sequence[str]] = source.sample[:_SAMPLE_ROW_COUNT]
    else:
        rows = source.cells.head(_SAMPLE_ROW_COUNT).fill_null("").rows()
    columns = [
        [cell for row in rows if index < len(row) and (cell := row[index].strip())]
        for index in range(len(header))
    ]
    if len(rows) < _MIN_ROW_COUNT or not _is_data_row(header, columns):
        return
    is_id = [
        len(set(column)) == len(column) > 0 and not any(map(_DECIMAL.fullmatch, column))
        for column in columns
    ]
    n_leading = is_id.index(False) if False in is_id else 1
    remedy: list[Part] = [
        Option("item", positional[0] if n_leading else roles.ROW),
        " and ",
        Option("columns", positional[n_leading:]),
    ]
    if len(header) == 3 and not n_leading and not set(columns[1]) <= {*columns[0], *columns[2]}:
        is_long = len({*zip(columns[0], columns[1], strict=False)}) == len(columns[0])
        if is_long:
            remedy = [
                Option("item", "@1"),
                ", ",
                Option("rater", "@2"),
                " and ",
                Option("label", "@3"),
            ]
    raise InputError(
        f"{source.name} seems to have no header: its first row, {format_list(header, 6)}, looks "
        "like data. Add a header, or name the columns by position, such as ",
        *remedy,
        ". If the row is a header, name the columns by its values.",
    )


def _is_data_row(header: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """Whether at least half of the cells of `header` are labels, and the others resemble ids."""
    values = {cell for column in columns for cell in column}
    cells = [(name, column) for name, column in zip(header, columns, strict=True) if name]
    labels = [name for name, _ in cells if name in values or _DECIMAL.fullmatch(name)]
    others = [(name, column) for name, column in cells if name not in labels]
    if 2 * len(labels) < len(cells):
        return False
    # Raters may be named 1, 2 or A, B like the classes, but not by the words of the classes.
    if len(others) == 1 and all(len(name) > 1 and name.isalpha() for name in labels):
        return not name_hints.is_non_rater(others[0][0])
    return all(
        2 * sum(_get_shape(cell) == _get_shape(name) for cell in column) > len(column)
        for name, column in others
    )


def _get_shape(cell: str) -> str:
    """Return a text that is equal for all sentences, and for ids that differ in digits only."""
    return " " if len(cell.split()) > 2 else re.sub(r"\d+", "0", cell)
