"""Wide layouts: one row per item, and one column per rater, vote slot or class."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import INDEX, ArraySource, FrameSource
from consensio.io.inference import name_hints
from consensio.io.inference.derived_columns import find_computed_columns
from consensio.io.inference.derived_rows import drop_derived_rows
from consensio.io.inference.failures import check_failed_responses
from consensio.io.inference.item_columns import (
    IdColumns,
    assign_item_ids,
    find_id_columns,
    has_long_key,
    is_mostly_distinct,
)
from consensio.io.inference.name_hints import is_id
from consensio.io.inference.rater_columns import RaterColumns, find_rater_columns
from consensio.io.layouts import sheet as sheets
from consensio.io.layouts import wide_checks
from consensio.io.layouts.column_patterns import LabelColumn, select_columns
from consensio.io.layouts.counts import expand_counts, find_count_columns
from consensio.io.layouts.rater_rows import read_rater_rows

_SLOT = re.compile(r"(vote|slot|label|answer|response|rating)\W?_?\d+", re.IGNORECASE)


def is_declared_wide(source: Source, options: Options) -> bool:
    """Whether the options or the input type declare a layout with several labels in a row."""
    return (
        options.format in ("wide", "slots", "rater-rows", "counts")
        or bool(options.columns)
        or isinstance(source, ArraySource)
    )


def read_wide(source: Source, options: Options) -> LabelTable | None:
    """Read a wide table, or return None if that layout is neither declared nor inferred."""
    if options.format == "rater-rows":
        return read_rater_rows(source, options)
    is_declared, is_counts = is_declared_wide(source, options), options.format == "counts"
    known = sheets.KnownColumns.from_options(source, options)
    columns, skipped = select_columns(
        source, options.columns or (), "label" if is_counts else "rater", known.positions
    )
    candidates, item_candidates = _list_candidates(source, known, columns, is_counts=is_counts)
    if len(candidates) < (1 if is_declared else 2):
        return None
    sheet = sheets.read_sheet(source, known, [*candidates, *item_candidates])
    # An id column has no statistic, and precedes the others.
    has_leading_ids = bool(item_candidates) and not columns and len(candidates) > 2
    for start in range(1 + has_leading_ids):
        sheet = drop_derived_rows(sheet, sheets.get_columns(sheet, candidates[start:]))
    ids = IdColumns(known.keys.get("item", []))
    if item_candidates:
        ids = find_id_columns(source, sheet, item_candidates, candidates, sure=is_declared)
    candidates = [i for i in candidates if columns or i not in ids.positions]
    computed: dict[int, str] = {}
    if not columns:
        positions = candidates
        if is_counts:
            positions = find_count_columns(source, sheet, candidates)
        elif not isinstance(source, ArraySource):
            inferred, computed = _infer_raters(source, sheet, candidates, options)
            if not is_declared and _has_rater_rows(source, sheet, options, inferred):
                return read_rater_rows(source, options)
            if not is_declared and not _confirm_layout(source, sheet, ids, inferred):
                return None
            if ids.error:
                raise ids.error
            if pattern := wide_checks.infer_column_pattern(source, sheet, inferred):
                return read_wide(source, replace(options, columns=[pattern]))
            wide_checks.check_rater_columns(source, inferred)
            positions = inferred.raters
        skipped = [i for i in candidates if i not in {*positions, *computed}]
        columns = [LabelColumn(position, source.header[position]) for position in positions]
    elif not is_counts:
        computed = _find_computed_matches(sheet, columns)
        columns = [column for column in columns if column.position not in computed]
    if ids.error:
        raise ids.error
    if "item" not in known.keys:
        sheet = assign_item_ids(source, sheet, ids.positions)
    elif is_declared and options.item is None:
        _check_item_column(source, sheet, known.by_role["item"])
    if is_counts:
        table = expand_counts(source, sheet, columns, options.decimal)
    else:
        table = _unpivot_raters(source, sheet, columns, options, has_ids=bool(ids.positions))
    if isinstance(source, FrameSource):
        # A key of several columns has no input dtype to restore.
        keys = {"item": ids.positions or [INDEX], **known.keys}
        by_role = known.by_role | {role: key[0] for role, key in keys.items() if key}
        by_role = {role: i for role, i in by_role.items() if len(keys.get(role, ())) < 2}
        table = replace(table, library=source.get_library(by_role))
    diagnostics = [
        *sheets.describe_skipped_columns(
            source,
            {*skipped} - {*ids.positions},
            *(("class", "classes") if is_counts else ("rater", "raters")),
        ),
        *sheets.describe_derived_columns(source, computed),
    ]
    if not isinstance(source, ArraySource) and options.item != sheets.ROW_KEY:
        diagnostics.insert(0, _describe_item_columns(source, ids.positions))
    return replace(table, diagnostics=(*table.diagnostics, *diagnostics))


def _list_candidates(
    source: Source, known: sheets.KnownColumns, columns: Sequence[LabelColumn], *, is_counts: bool
) -> tuple[list[int], list[int]]:
    """Return the candidate label columns and item columns. The latter may be kept columns."""
    scalar_positions, assigned = source.list_scalar_positions(), known.positions
    labels = [i for i in scalar_positions if i not in assigned]
    non_items = {*known.keys.get("target", ()), known.by_role.get("time")}
    items = [i for i in scalar_positions if i not in non_items]
    if columns:
        labels = [column.position for column in columns]
        first = min(labels)
        items = sorted({i for i in items if i < first or is_id(source.header[i])} - {*labels})
    elif is_counts:  # A later column named `no` is a class.
        items = [i for i in items if i == 0 or "no" not in name_hints.split_words(source.header[i])]
    has_ids = "item" in known.keys or isinstance(source, ArraySource)
    return labels, [] if has_ids else items


def _infer_raters(
    source: Source, sheet: LabelTable, candidates: Sequence[int], options: Options
) -> tuple[RaterColumns, dict[int, str]]:
    """Classify `candidates`, and return the statistic of each computed column by position."""

    def classify_columns(positions: Sequence[int]) -> RaterColumns:
        return find_rater_columns(
            {i: source.header[i] for i in positions},
            {i: sheet[str(i)] for i in positions},
            options.missing or (),
            is_declared_wide=is_declared_wide(source, options),
        )

    inferred = classify_columns(candidates)
    if not (positions := sorted([*inferred.raters, *inferred.ambiguous])):
        return inferred, {}
    if not (computed := _find_computed(sheet, positions)):
        return inferred, {}
    return classify_columns([i for i in candidates if i not in computed]), computed


def _find_computed(sheet: LabelTable, positions: Sequence[int]) -> dict[int, str]:
    statistics = find_computed_columns(sheets.sample_cells(sheet, positions))
    return {positions[index]: statistic for index, statistic in statistics.items()}


def _find_computed_matches(sheet: LabelTable, columns: Sequence[LabelColumn]) -> dict[int, str]:
    """Return the computed columns among those that a pattern matched."""
    matched = {column.position for column in columns if not column.is_explicit}
    return {
        position: statistic
        for group in (_group_by_question(columns) if matched else ())
        for position, statistic in _find_computed(sheet, [c.position for c in group]).items()
        if position in matched
    }


def _group_by_question(columns: Sequence[LabelColumn]) -> list[list[LabelColumn]]:
    groups: dict[str | None, list[LabelColumn]] = {}
    for column in columns:
        groups.setdefault(column.question, []).append(column)
    return [*groups.values()]


def _has_rater_rows(
    source: Source, sheet: LabelTable, options: Options, inferred: RaterColumns
) -> bool:
    """Whether the first column has a name such as `coder` and a different value in each row."""
    if options.item or "item" in sheet.columns or "0" not in sheet.columns:
        return False
    return (
        name_hints.is_annotator_id(source.header[0])
        and len(inferred.raters) > 1
        and not any(map(name_hints.is_numbered_rater, source.header[1:]))
        and not any(is_id(name) or name_hints.is_text(name) for name in source.header[1:2])
        and sheet["0"].to_series().n_unique() == len(sheet) > 1
    )


def _confirm_layout(
    source: Source, sheet: LabelTable, ids: IdColumns, inferred: RaterColumns
) -> bool:
    """Return False if the source is as likely a long table. Raise if it suits another layout."""
    if ids.has_repeats or ("item" in sheet.columns and not _has_one_row_per_item(sheet)):
        return False
    header = {i: name for i, name in enumerate(source.header) if str(i) in sheet.columns}
    non_ids = [i for i in header if i not in ids.positions or i > 0]
    for positions in {(*find_count_columns(source, sheet, non_ids),), (*inferred.raters,)} - {()}:
        wide_checks.check_vote_counts(source, sheets.sample_cells(sheet, positions))
    if has_long_key(header, sheet, inferred.raters):
        return False
    wide_checks.check_orientation(source, sheet, inferred)
    has_ids = bool(ids.positions or ids.error) or "item" in sheet.columns
    return len(inferred.raters) > 1 and (has_ids or not inferred.may_be_ids)


def _has_one_row_per_item(sheet: LabelTable) -> bool:
    ids = pl.DataFrame(
        {role: sheet[role].to_series() for role in ("item", "target") if role in sheet.columns}
    )
    return is_mostly_distinct(ids.n_unique(), len(ids))


def _check_item_column(source: Source, sheet: LabelTable, item: int) -> None:
    """If another column has ids, a column named `task` may be the task type."""
    alternatives = [
        name for i, name in enumerate(source.header) if i != item and name and is_id(name)
    ]
    if alternatives and not _has_one_row_per_item(sheet):
        raise InputError(
            f"In {source.name}, {format_value(source.header[item])} repeats in many rows, so the "
            f"item column may be {format_list(alternatives)} instead. Set ",
            Option("item"),
            ".",
        )


def _describe_item_columns(source: Source, positions: Sequence[int]) -> Diagnostic:
    if not positions:
        return Diagnostic(
            "item-from-row",
            "Found no id column, so each row is an item (",
            Option("item"),
            " selects a column).",
        )
    if not any(names := [source.header[i] for i in positions]):
        return Diagnostic("item-column-inferred", "Used the unnamed column as the item.")
    description = format_list(names) + " together" * (len(names) > 1)
    return Diagnostic("item-column-inferred", f"Used {description} as the item.")


def _unpivot_raters(
    source: Source,
    sheet: LabelTable,
    columns: Sequence[LabelColumn],
    options: Options,
    *,
    has_ids: bool,
) -> LabelTable:
    positions, names = [c.position for c in columns], [c.name for c in columns]
    labels, is_slots = sheets.get_columns(sheet, positions), options.format == "slots"
    if not has_ids:
        wide_checks.require_header(source, names, labels)
    diagnostics = []
    for group in _group_by_question(columns):
        if options.missing is None and not (options.order or options.tags or is_slots):
            group_labels = sheets.get_columns(sheet, (column.position for column in group))
            check_failed_responses(source.name, [column.name for column in group], group_labels)
        if options.exclude_rater is None and not isinstance(source, ArraySource):
            diagnostics += wide_checks.check_consensus_column(source, sheet, group, names)
    if not is_slots and (duplicate := sheets.find_duplicate_name(columns)) is not None:
        raise InputError(
            f"{source.name} has several columns named {format_value(duplicate)}. Rename them "
            "or, if they are not raters, set ",
            Option("format", "slots"),
            ".",
        )
    ids = pl.Series(positions if isinstance(source, ArraySource) else names)
    table = sheets.unpivot_sheet(source, sheet, columns, "rater", ids)
    blanks = len(sheet) - table["rater"].count_values()
    if options.missing is None and not blanks.any():
        wide_checks.check_abstentions(table, options)
    is_empty = np.logical_and.reduce([column.is_null() for column in labels])
    diagnostics += sheets.describe_unlabeled_items(is_empty)
    if isinstance(source, FrameSource):
        orders = [source.get_class_order(g[0].position) for g in _group_by_question(columns)]
        if orders.count(orders[0]) == len(orders):
            table = replace(table, class_order=orders[0])
    column_count = format_count(len(names), "column")
    if is_slots:
        diagnostic = Diagnostic(
            "slot-columns", f"Read {column_count} as vote slots, so no rater is modelled."
        )
        table = table.assign_column("rater", DictionaryColumn.from_constant(None, len(table)))
        return replace(
            table, layout="slots", diagnostics=(*table.diagnostics, diagnostic, *diagnostics)
        )
    noun = "raters" if columns[0].question is None else "the answers of these raters"
    parts: list[Part] = [
        f"Read {column_count} as {noun}: {format_list([*dict.fromkeys(names)], 6)}."
    ]
    if questions := [*dict.fromkeys(c.question for c in columns if c.question)]:
        parts.append(f" The questions are {format_list(questions, 6)}.")
    if all(_SLOT.fullmatch(name) for name in names):
        parts += [" If a column is not always the same rater, set ", Option("format", "slots"), "."]
    blank_counts: Counter[str] = Counter()
    for name, count in zip(names, blanks.tolist(), strict=True):
        blank_counts[name] += count
    return replace(
        table,
        layout="wide",
        blank_counts=+blank_counts,
        diagnostics=(*table.diagnostics, Diagnostic("rater-columns", *parts), *diagnostics),
    )
