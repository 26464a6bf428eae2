"""Drop the rows that have no label or whose rater is excluded."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_suggestion, format_value
from consensio.core.kinds import Kind
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.data.cells import MAX_CELL_BYTES
from consensio.data.column import cast_to_text
from consensio.data.table import LabelTable
from consensio.engine.executor import Executor, Partitioned
from consensio.preprocessing.cleaning import ROW_COUNT
from consensio.preprocessing.invalid_labels import clean_to_scale
from consensio.preprocessing.joined_tags import check_joined_tags, parse_list_literals
from consensio.preprocessing.multilabel import TAG_CLASSES, expand_tags
from consensio.preprocessing.placeholders import check_placeholders

_MAX_LISTED_RATER_COUNT = 5


def filter_raters(
    tables: Partitioned[LabelTable], options: Options, executor: Executor
) -> Partitioned[LabelTable]:
    """Validate the cell sizes, and drop the rows of the raters in `exclude_rater`."""
    tables = executor.map_blocks(validate_cell_sizes, tables)
    if not (excluded := [str(name) for name in options.exclude_rater or ()]):
        return tables
    known = set(executor.sum_blocks(_list_all_raters, tables))
    for name in excluded:
        if name not in known:
            suggestion = format_suggestion(name, sorted(known)[:10_000])
            raise InputError(
                f"There is no rater {format_value(name)} (",
                Option("exclude_rater"),
                f").{suggestion}",
            )
    return executor.map_blocks(_drop_raters, tables, excluded)


def filter_labels(
    table: LabelTable,
    options: Options,
    kind: Kind | None,
    known_tags: Sequence[str],
    *,
    dense_tags: bool = False,
) -> LabelTable:
    """Expand multiple-choice answers, clean the labels and drop the missing ones.

    With `dense_tags`, every (item, tag) unit gets labels regardless of the cost.
    """
    if len(table):
        if known_tags or not options.order:
            label = parse_list_literals(table["label"], options, expects_tags=bool(known_tags))
            table = table.assign_column("label", label)
        check_joined_tags(table, options)
        table = check_placeholders(table, options)
    expanded = expand_tags(table, options, known_tags, dense_tags) if len(table) else table
    if expanded is not table:
        table = expanded
        if options.missing:  # Already applied to the tags; must not match the generated classes.
            missing = [value for value in options.missing if str(value).lower() not in TAG_CLASSES]
            options = replace(options, missing=missing)
    if len(table):
        table = clean_to_scale(table, options, kind)
    if not len(table := drop_missing_labels(table)):
        causes = [part for diagnostic in table.diagnostics for part in (" ", *diagnostic.parts)]
        raise InputError(f"There are no labels in {table.name}.", *causes)
    return table


def list_raters(table: LabelTable) -> list[str]:
    return cast_to_text(table["rater"].drop_unused_values().values.unique()).drop_nulls().to_list()


def _list_all_raters(table: LabelTable) -> list[str]:
    return [*list_raters(table), *table.blank_counts]


def validate_cell_sizes(table: LabelTable) -> LabelTable:
    """Return `table`, or raise if a cell exceeds `MAX_CELL_BYTES`."""
    metadata = [(f"column {name!r}", column) for name, column in table.item_metadata.items()]
    for role, column in [*table.columns.items(), *metadata]:
        if column.values.dtype == pl.String:
            is_long = (column.values.str.len_bytes() > MAX_CELL_BYTES).fill_null(False)
            if is_long.any() and (rows := column.expand_to_rows(is_long)).any():
                raise InputError(
                    f"The {role} in {table.format_location(int(rows.argmax()))} is longer than the "
                    f"limit of {MAX_CELL_BYTES:,} bytes for a cell."
                )
    return table


def _drop_raters(table: LabelTable, names: list[str]) -> LabelTable:
    rater = table["rater"]
    is_excluded = rater.expand_to_rows(cast_to_text(rater.values).is_in(names).fill_null(False))
    missing_counts = {
        name: count for name, count in table.blank_counts.items() if name not in names
    }
    count = Count(is_excluded.sum(), "row")
    return replace(table.filter_rows(~is_excluded), blank_counts=missing_counts).add_diagnostic(
        Diagnostic("raters-excluded", "Excluded ", count, f" by {format_list(names)}.")
    )


def drop_missing_labels(table: LabelTable) -> LabelTable:
    """Drop the rows without a label, and count them by rater."""
    if not (is_missing := table["label"].is_null()).any():
        return table
    filtered = table.filter_rows(~is_missing)
    if ROW_COUNT in table.columns:  # A summary has neither raters nor items.
        return filtered
    raters = (
        cast_to_text(table["rater"].filter_rows(is_missing).to_series()).drop_nulls().value_counts()
    )
    filtered = replace(
        filtered, blank_counts=Counter(table.blank_counts) + Counter(dict(raters.iter_rows()))
    )
    affected_items = (
        table["item"].filter_rows(is_missing).drop_unused_values().values.drop_nulls().unique()
    )
    n_dropped_items = (
        ~affected_items.is_in(filtered["item"].drop_unused_values().values.implode())
    ).sum()
    counts = {
        "missing-labels": Count(is_missing.sum(), table.row_noun),
        "unlabeled-items": Count(int(n_dropped_items), "item"),
    }
    for code, count in counts.items():
        if count.value:
            diagnostic = Diagnostic(code, "Skipped ", count, " without a label.")
            filtered = filtered.add_diagnostic(diagnostic)
    return filtered


def describe_missing_labels(counts: Mapping[str, int], active_raters: Set[str]) -> list[Diagnostic]:
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    listed = ", ".join(
        f"{format_value(name)} {count:,}" for name, count in ranked[:_MAX_LISTED_RATER_COUNT]
    )
    if (n_unlisted := len(ranked) - _MAX_LISTED_RATER_COUNT) > 0:
        listed += f", and {n_unlisted:,} more in the rater table"
    diagnostics = [Diagnostic("missing-labels-by-rater", f"Missing labels by rater: {listed}.")]
    if inactive := sorted(counts.keys() - active_raters):
        message = f"These raters gave no label: {format_list(inactive)}."
        diagnostics.append(Diagnostic("raters-without-labels", message))
    return diagnostics
