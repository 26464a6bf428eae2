"""Detection of footer rows, such as totals, means and captions."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable

# Title pattern -> possible values of that statistic for a numeric column.
STATISTICS: dict[str, Callable[[np.ndarray], Sequence[float]]] = {
    "totals?|sum": lambda numbers: [numbers.sum(), len(numbers)],
    "count|n": lambda numbers: [len(numbers)],
    "mean|average|avg": lambda numbers: [numbers.mean()],
    "median": lambda numbers: [float(np.median(numbers))],
    "min(imum)?": lambda numbers: [numbers.min()],
    "max(imum)?": lambda numbers: [numbers.max()],
    r"s\.?d\.?|std?\.? ?(dev)?\.?|standard deviation": lambda x: [x.std(), x.std(ddof=1)],
    "variance": lambda numbers: [numbers.var(), numbers.var(ddof=1)],
}
_MAX_FOOTER_ROW_COUNT = 12
_SAMPLE_ROW_COUNT = 200  # leading rows that footer candidates are compared with

Row = Sequence[str | None]  # the first cell is the id


def drop_footer_rows(table: LabelTable) -> LabelTable:
    """Drop footer rows. The ids are in the item column, or else in the first column."""
    size = len(table)
    if size < 2 or ("rater" in table.columns and table["rater"][size - 1] is not None):
        return table
    roles = sorted(table.columns, key=lambda role: role != "item")
    columns = [table[role] for role in roles] + [*table.item_metadata.values()]
    if re.fullmatch(r"\S*\d\S*", str(columns[0][size - 1])):
        return table  # Fast path: the last row has an ordinary id.
    start = max(size - _MAX_FOOTER_ROW_COUNT, 1)
    indices = np.union1d(np.arange(min(start, _SAMPLE_ROW_COUNT)), np.arange(start, size))
    rows = list(
        zip(
            *(cast_to_text(column.gather_rows(indices).to_series()) for column in columns),
            strict=True,
        )
    )
    for count in range(size - start, 0, -1):
        above, below = rows[:-count], rows[-count:]
        if "rater" in roles:
            is_footer = _has_statistic_title(below[0]) and all(
                row[roles.index("rater")] is None
                and (_has_statistic_title(row) or not any(row[1:]))
                for row in below
            )
        else:
            is_footer = all(
                _is_footer_row(row, above, table, columns, size - count) for row in below
            )
        if is_footer:
            titles = format_list([*map(_get_title, below)])
            diagnostic = Diagnostic(
                "footer-rows", f"Skipped the footer row{'s' * (count > 1)} {titles}."
            )
            return table.gather_rows(np.arange(size - count)).add_diagnostic(diagnostic)
    return table


def _is_footer_row(
    row: Row,
    above: Sequence[Row],
    table: LabelTable,
    columns: Sequence[DictionaryColumn],
    size: int,
) -> bool:
    """The title alone is insufficient: in a word list, `mean` and `total` are items."""
    title, ids = _get_title(row), [other[0] for other in above if other[0] is not None]
    is_unlike_ids = not _has_digit(row[0] or "") and all(map(_has_digit, ids))
    is_sentence = " " in (row[0] or "") and not any(" " in other for other in ids)
    if not (_has_statistic_title(row) or is_unlike_ids or is_sentence):
        return False
    if row.count(title) > 1 or any(title in other for other in above):
        return False  # The title is a label, in a table without ids.
    cells = {i: cell for i, cell in enumerate(row) if cell not in (None, title) and cell}
    earlier = {i: [other[i] or "" for other in above if other[i]] for i in cells}
    unseen = [i for i, cell in cells.items() if cell not in earlier[i]]
    outliers = [i for i in unseen if _is_outlier(cells[i], earlier[i])]
    if not _has_statistic_title(row) and row[0] is not None:
        if not cells:  # A single cell may be the first rater's label.
            return len(title.split()) > 2 or title.endswith(":")
        if len(outliers) == len(cells) or (
            is_sentence and ": " in title and len(unseen) == len(cells) < len(row) - 1
        ):
            return True
    if _has_statistic_title(row) and (is_unlike_ids or not cells or len(outliers) == len(cells)):
        return True
    if not (_has_statistic_title(row) or outliers):
        return False
    if not all(_is_statistic(title, cell, columns[i], size) for i, cell in cells.items()):
        return False
    if not unseen:
        raise InputError(
            f"The row {format_value(title)} at the end of {table.name} may be an item or a "
            "summary of the rows above. Move it up if it is an item; otherwise delete it."
        )
    return True


def _get_title(row: Row) -> str:
    return next((cell for cell in row if cell is not None), "")


def _has_statistic_title(row: Row) -> bool:
    return bool(_match_statistics(_get_title(row)))


def _match_statistics(title: str) -> list[str]:
    normalized = re.sub(r"^(grand |sub|overall )|:$", "", title.lower())
    return [name for name in STATISTICS if re.fullmatch(name, normalized)]


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _classify_cell(cell: str) -> str:
    if re.fullmatch(r"[-+]?\d+([.,]0*)?", cell):
        return "integer"
    return "decimal" if re.fullmatch(r"[-+]?\d*[.,]\d+%?", cell) else "text"


def _is_outlier(cell: str, earlier: Sequence[str]) -> bool:
    """Whether `cell` differs from all `earlier` cells in type, or by over two digits."""
    if not (cell_types := {*map(_classify_cell, earlier)}):
        return False
    if _classify_cell(cell) == "integer" and "text" not in cell_types:
        return len(cell) > max(map(len, earlier)) + 2
    return _classify_cell(cell) not in cell_types


def _is_statistic(title: str, cell: str, column: DictionaryColumn, size: int) -> bool:
    """Whether `cell` equals a statistic of the first `size` rows, up to its rounding."""
    if _classify_cell(cell) == "text" or cell.endswith("%"):
        return False
    text = cast_to_text(column.gather_rows(np.arange(size)).to_series()).drop_nulls()
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    statistics = [float(len(text))]
    if len(numbers := numbers[np.abs(numbers) < 1e100]) > 1:
        patterns = _match_statistics(title) or STATISTICS
        statistics = [value for pattern in patterns for value in STATISTICS[pattern](numbers)]
    whole, _, decimals = cell.replace(",", ".").partition(".")
    tolerance = 0.51 * 10.0 ** -min(len(decimals), 6)
    return any(abs(value - float(f"{whole}.{decimals}")) <= tolerance for value in statistics)
