"""Checks of a table that is about to be read with one column per rater."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import FrameSource
from consensio.io.inference import name_hints, roles
from consensio.io.inference.cell_matrix import CellMatrix
from consensio.io.inference.derived_columns import find_consensus_column
from consensio.io.inference.layout_hints import has_form_metadata, has_vote_counts, is_transposed
from consensio.io.inference.rater_columns import RaterColumns, find_rater_question_names
from consensio.io.layouts.column_patterns import LabelColumn, select_columns
from consensio.io.layouts.sheet import sample_cells

_WIDE_HINT = " If each column is a rater, set ", Option("format", "wide"), "."


def check_vote_counts(source: Source, cells: CellMatrix) -> None:
    if has_vote_counts(cells):
        raise InputError(
            f"The columns of {source.name} seem to be classes with vote counts: a row that is high "
            "in one is low in the others.",
            *_WIDE_HINT,
            " For vote counts, set ",
            Option("format", "counts"),
            ".",
        )


def check_orientation(source: Source, sheet: LabelTable, inferred: RaterColumns) -> None:
    """Raise if the rows seem to be raters."""
    candidates = sorted([*inferred.raters, *inferred.ambiguous])
    others = [int(role) for role in sheet.columns if role.isdecimal()]
    hints = [
        i
        for i in others
        if i not in inferred.raters
        and (name_hints.is_rater_id(source.header[i]) or has_form_metadata(sheet[str(i)]))
    ]
    if not (candidates := [i for i in candidates if i not in hints]):
        return
    cells = sample_cells(sheet, candidates)
    is_numeric = cells.is_numeric()
    cells = cells.select_columns(np.flatnonzero(is_numeric == (is_numeric.mean() > 0.5)).tolist())
    has_hint = "item" not in sheet.columns and others[0] in hints
    if is_transposed(cells, has_rater_hint=has_hint):
        raise InputError(
            f"{source.name} seems to have a row for each rater and a column for each item: its "
            "labels agree within columns more than within rows.",
            *_WIDE_HINT,
            " If each row is a rater, set ",
            Option("format", "rater-rows"),
            ".",
        )


def infer_column_pattern(source: Source, sheet: LabelTable, inferred: RaterColumns) -> str | None:
    """Return the pattern of columns named by rater and question. Raise if it is uncertain."""
    positions = sorted([*inferred.raters, *inferred.ambiguous])
    if not (grid := find_rater_question_names([source.header[i] for i in positions])):
        return None
    excluded = {i for i, name in enumerate(source.header) if name not in grid}
    separator = max(re.findall(r"[\W_]+", grid[0]), key=lambda s: sum(s in name for name in grid))
    patterns = [f"{{rater}}{separator}{{question}}", f"{{question}}{separator}{{rater}}"]
    readings = {p: select_columns(source, [p], "rater", excluded)[0] for p in patterns}
    for pattern, columns in readings.items():
        has_rater_names = all(name_hints.is_numbered_rater(column.name) for column in columns)
        if has_rater_names and len(columns) == len(positions):
            return pattern
    patterns.sort(key=lambda pattern: -_compute_match_rate(sheet, readings[pattern]))
    raise InputError(
        f"{source.name} seems to have a column for each rater and question: "
        f"{format_list(grid, 6)}. If so, set ",
        Option("columns", patterns[:1]),
        f" (or {format_value(patterns[1])}). If each column is a rater, list them all there.",
    )


def _compute_match_rate(sheet: LabelTable, columns: Sequence[LabelColumn]) -> float:
    """Return the fraction of equal cells in pairs of columns of the same question."""
    codes = sample_cells(sheet, (column.position for column in columns)).codes
    groups = defaultdict(list)
    for column, values in zip(columns, codes.T, strict=True):
        groups[column.question].append(values)
    pairs = [pair for group in groups.values() for pair in combinations(group[:10], 2)]
    return sum(float(np.mean(left == right)) for left, right in pairs) / max(len(pairs), 1)


def check_consensus_column(
    source: Source, sheet: LabelTable, columns: Sequence[LabelColumn], all_names: Sequence[str]
) -> list[Diagnostic]:
    """Raise if one of a question's `columns` is their consensus, or warn if that may be chance."""
    consensus = find_consensus_column(sample_cells(sheet, (column.position for column in columns)))
    if consensus is None or (column := columns[consensus.column_index]).is_explicit:
        return []
    name = source.header[column.position]
    has_pattern_name = name != column.name
    remedy = Option("columns", [other for other in all_names if other != name])
    parts = (
        f"Column {format_value(name)} of {source.name} equals the {consensus.statistic} of other "
        "columns. If it is computed from them, set ",
        Option("exclude_rater", [column.name]) if has_pattern_name else remedy,
    )
    if not consensus.is_significant:
        return [Diagnostic("consensus-column", *parts, ". It was read as a rater.")]
    if has_pattern_name:
        raise InputError(*parts, ". If it is a rater, set that option to ''.")
    raise InputError(*parts, ". If it is a rater, add it to that list.")


def check_rater_columns(source: Source, inferred: RaterColumns) -> None:
    if inferred.ambiguous or not inferred.raters:
        names = [source.header[i] for i in inferred.ambiguous or inferred.others]
        raise InputError(
            f"{source.name} seems to have a column for each rater, but it is unclear whether "
            f"these are raters: {format_list(names)}. List the raters in ",
            Option("columns"),
            ", or ",
            *roles.LONG_TABLE_HINT,
            ". If a rater's failed responses are the cause, list them in ",
            Option("missing"),
            ".",
        )


def require_header(
    source: Source, names: Sequence[str], labels: Sequence[DictionaryColumn]
) -> None:
    if isinstance(source, FrameSource):
        return
    values = pl.concat([cast_to_text(column.values) for column in labels])
    names = [name for name in names if name]
    has_decimal_names = all(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names)
    if has_decimal_names or pl.Series(names, dtype=pl.String).is_in(values.implode()).all():
        raise InputError(
            f"{source.name} seems to have no header: its first row, {format_list(names, 6)}, "
            "looks like labels. Add a row that names the raters."
        )


def check_abstentions(table: LabelTable, options: Options) -> None:
    """Some tools write -1 instead of an empty cell."""
    column = table["label"].drop_unused_values()
    if column.values.dtype == pl.Boolean or "-1" in map(str, options.order or ()):
        return
    numbers = column.values.cast(pl.Float64, strict=False)
    if numbers.filter(numbers < 0).unique().to_list() == [-1]:
        row = int(column.expand_to_rows((numbers == -1).fill_null(False)).argmax())
        raise InputError(
            f"Found -1 ({table.format_location(row)}) in a table without "
            "empty cells. If it marks an abstention, set ",
            Option("missing", [-1]),
            ". If it is a label, set ",
            Option("missing", ""),
            ".",
        )
