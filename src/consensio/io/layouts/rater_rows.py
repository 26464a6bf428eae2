"""The rater-rows layout: one row per rater and one column per item, as in a form's responses."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import INDEX, ArraySource, FrameSource
from consensio.io.inference import name_hints, roles
from consensio.io.inference.derived_columns import find_computed_columns, find_consensus_column
from consensio.io.inference.derived_rows import drop_derived_rows
from consensio.io.inference.item_columns import is_mostly_distinct
from consensio.io.inference.layout_hints import has_form_metadata
from consensio.io.inference.rater_columns import find_rater_columns
from consensio.io.layouts import sheet as sheets
from consensio.io.layouts.column_patterns import LabelColumn, select_columns

_MAX_CHECKED_RATER_COUNT = 30  # for the test of a consensus row


def read_rater_rows(source: Source, options: Options) -> LabelTable:
    """Read a table whose header names the items."""
    if options.keep and options.items is None:
        raise InputError(
            f"The rows of {source.name} are raters, so the columns of ",
            Option("keep"),
            " must come from the table in ",
            Option("items"),
            ".",
        )
    known = sheets.KnownColumns.from_options(source, replace(options, item=None, keep=None))
    known.by_role.pop("item", None)  # A corner cell named `item` describes the header row.
    known.keys.pop("item", None)
    rater = None
    if options.rater not in (None, sheets.ROW_KEY):
        rater = roles.find_column(source, str(options.rater), "rater")
    free = [i for i in source.list_scalar_positions() if i not in known.positions]
    sheet = sheets.read_sheet(source, known, free)
    columns, _ = select_columns(
        source, options.columns or (), "item", {*known.positions, rater or -1}
    )
    candidates = [i for i in free if not has_form_metadata(sheet[str(i)])]
    if rater is None and not isinstance(source, ArraySource):
        explicit = {column.position for column in columns if column.is_explicit}
        rater = _find_rater_column(source, sheet, [i for i in candidates if i not in explicit])
    columns = [
        c for c in columns if c.is_explicit or (c.position in candidates and c.position != rater)
    ]
    candidates = [i for i in candidates if i != rater]
    rater = None if options.rater == sheets.ROW_KEY else rater
    positions = [column.position for column in columns] if options.columns else candidates
    sheet = drop_derived_rows(sheet, sheets.get_columns(sheet, positions))
    computed: dict[int, str] = {}
    if positions and not options.columns:
        statistics = find_computed_columns(sheets.sample_cells(sheet, positions))
        computed = {positions[index]: statistic for index, statistic in statistics.items()}
        positions = _find_item_columns(
            source, sheet, [i for i in positions if i not in computed], options
        )
        columns = [LabelColumn(position, source.header[position]) for position in positions]
    if not columns:
        raise InputError(f"{source.name} has no item columns. Set ", Option("columns"), ".")
    if (duplicate := sheets.find_duplicate_name(columns)) is not None:
        raise InputError(
            f"{source.name} has several columns named {format_value(duplicate)}. "
            "Rename them so that each item has its own name."
        )
    if rater is None:
        ids = source.get_row_names(sheet.source_sizes[0]).gather_rows(sheet.source_rows)
    else:
        ids = sheet[str(rater)]
    sheet = sheet.assign_column("rater", ids)
    if rater is not None and options.exclude_rater is None:
        _check_consensus_row(source, sheet, positions)
    names = [column.name for column in columns]
    items = pl.Series(positions if isinstance(source, ArraySource) else names)
    table = sheets.unpivot_sheet(source, sheet, columns, "item", items)
    if isinstance(source, FrameSource):
        library = source.get_library(known.by_role | {"rater": INDEX if rater is None else rater})
        table = replace(table, library=library, class_order=source.get_class_order(positions[0]))
    origin = "its row" if rater is None else format_value(source.header[rater])
    summary = Diagnostic(
        "rater-rows",
        f"Read each row as a rater, identified by {origin}, and "
        f"{format_count(len(names), 'column')} as items: {format_list(names, 6)}.",
    )
    skipped = [i for i in free if i not in {*positions, *computed, rater}]
    diagnostics = [
        *sheets.describe_skipped_columns(source, skipped, "item", "items"),
        *sheets.describe_derived_columns(source, computed),
        *sheets.describe_unlabeled_items(table["item"].count_values() == 0),
    ]
    return replace(table, diagnostics=(summary, *table.diagnostics, *diagnostics))


def _find_rater_column(source: Source, sheet: LabelTable, candidates: Sequence[int]) -> int | None:
    """Return the column of rater ids: by its name, or a leading column of distinct values."""
    populated = [i for i in candidates if 2 * sheet[str(i)].is_null().sum() < len(sheet)]
    named = [i for i in populated if name_hints.is_rater_id(source.header[i])]
    if named or not populated:
        return next(iter(named), None)
    cells = sheets.sample_cells(sheet, populated)
    is_numeric, serial_position = cells.is_numeric(), None
    for index, position in enumerate(populated):
        codes = cells.codes[:, index]
        is_distinct = is_mostly_distinct(len(np.unique(codes)), len(codes))
        is_shared = np.isin(codes, np.delete(cells.codes, index, axis=1)).mean() >= 0.5
        if is_distinct and not is_numeric[index] and not is_shared:
            return position
        is_serial = len(codes) > 5 and (np.diff(cells.numbers[:, index]) == 1).all()
        if not (is_serial or name_hints.is_id(source.header[position])):
            break
        serial_position = position
    return serial_position


def _find_item_columns(
    source: Source, sheet: LabelTable, candidates: list[int], options: Options
) -> list[int]:
    """Return the columns of labels. Raise if a column may describe the rater, such as an age."""
    if isinstance(source, ArraySource):
        return candidates
    candidates = [i for i in candidates if not name_hints.is_id(source.header[i])]
    patterns = {i: re.sub(r"\d+", "*", source.header[i]) for i in candidates}
    pattern_counts = Counter(patterns.values())
    # An item's name is arbitrary text, so the name hints for raters must not apply.
    inferred = find_rater_columns(
        dict.fromkeys(candidates, "column"),
        {i: sheet[str(i)] for i in candidates},
        options.missing or (),
        is_declared_wide=False,
    )
    possible = [
        i
        for i in sorted([*inferred.raters, *inferred.ambiguous])
        if not name_hints.is_comment(source.header[i])
        and ("*" in patterns[i] or not sheet[str(i)].is_null().all())
    ]
    numbered = [i for i in possible if pattern_counts[patterns[i]] > 1]
    if 2 * len(numbered) > len(possible):
        items = [
            i for i in possible if i in numbered or ("*" in patterns[i] and i in inferred.raters)
        ]
    else:
        items = [i for i in possible if i in inferred.raters]
    if ambiguous := [source.header[i] for i in possible if i not in items]:
        raise InputError(
            f"In {source.name}, it is unclear whether these columns are items: "
            f"{format_list(ambiguous)}. Set ",
            Option("columns", [*dict.fromkeys(patterns[i] for i in items)] or None),
            ", and add those that are items to that list. If one identifies the raters, set ",
            Option("rater"),
            ".",
        )
    return items


def _check_consensus_row(source: Source, sheet: LabelTable, positions: Sequence[int]) -> None:
    if len(sheet) > _MAX_CHECKED_RATER_COUNT or "target" in sheet.columns:
        return
    consensus = find_consensus_column(sheets.sample_cells(sheet, positions).transpose())
    if consensus and consensus.is_significant:
        name = cast_to_text(sheet["rater"].to_series())[consensus.column_index]
        raise InputError(
            f"The row {format_value(name)} of {source.name} equals the {consensus.statistic} of "
            "other rows. If it is computed from them, set ",
            Option("exclude_rater", [name]),
            ". If it is a rater, set that option to ''.",
        )
