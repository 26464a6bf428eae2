"""Readers for platform exports. Register a new platform in `_PLATFORMS` and in `FORMATS`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Count, Option
from consensio.core.options import Options, join_list
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.frame_library import PolarsLibrary
from consensio.data.keys import join_keys
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.dataframe import FrameSource
from consensio.io.platforms import (
    alpaca_eval,
    appen,
    argilla,
    checkboxes,
    doccano,
    fastchat,
    identifiers,
    inspect_ai,
    label_studio,
    lookup,
    mturk,
    prodigy,
    promptfoo,
    sagemaker,
    toloka,
    zooniverse,
)
from consensio.io.platforms.durations import summarize_durations
from consensio.io.platforms.export import CHOICE_COLUMNS, Export
from consensio.io.platforms.ground_truth import separate_ground_truth
from consensio.io.platforms.shapes import reject_unsupported_questions

_PLATFORMS = (
    *(appen, argilla, doccano, label_studio, mturk, prodigy, sagemaker, toloka, zooniverse),
    *(alpaca_eval, fastchat, inspect_ai, promptfoo),
)
EXPORTS: dict[str, Export] = {module.EXPORT.name: module.EXPORT for module in _PLATFORMS}
_OPTIONAL_ROLES = ("exclusion", "gold", "is_blank", "is_gold", "part", "record", "time")
_DURATION_ROLES = ("seconds", "started")


def detect_export(source: Source, options: Options) -> Export | None:
    """Return the export format that `options` names or `source` matches, if any."""
    if options.format is not None or options.columns:
        return EXPORTS.get(options.format or "")
    return next((export for export in EXPORTS.values() if export.is_match(source)), None)


def read_export(export: Export, source: Source, options: Options, n_sources: int) -> LabelTable:
    """Read one of `n_sources` sources, including its excluded and duplicate rows."""
    if options.item and "," in options.item and _has_column(source, options.item):
        options = replace(options, item=join_list([options.item]))
    if options.rater == "@file":
        options = replace(options, rater=None)
    _reject_personal_columns(export, options)
    source_view = replace(
        source, should_encode_ids=False, may_overlap=_can_overlap(n_sources, options)
    )
    exported = export.read(source_view, options)
    frame, metadata = exported.frame, exported.item_metadata
    keys = lookup.list_item_keys(options)
    has_composite_key = not exported.key_names and len(keys) > 1 and metadata.keys() >= {*keys}
    if has_composite_key:
        frame = frame.with_columns(item=join_keys([metadata[key] for key in keys]))
    if export.has_blank_selections:
        frame = checkboxes.mark_blanks(frame)
    rows = frame["row"].cast(pl.Int64).to_numpy()
    optional_roles = *_OPTIONAL_ROLES, *_DURATION_ROLES
    null_roles = [role for role in optional_roles if role in frame and frame[role].is_null().all()]
    choices = {role: frame[name] for role, name in CHOICE_COLUMNS.items() if name in frame}
    frame = frame.drop("row", "item_metadata", *null_roles, *CHOICE_COLUMNS.values(), strict=False)
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        encoded = pool.map(_encode_column, frame, map(choices.get, frame.columns))
        columns = dict(zip(frame.columns, encoded, strict=True))
    detected = Diagnostic("export-format", f"Read as an export of {export.title}.")
    return LabelTable(
        columns,
        [source],
        [int(rows.max(initial=0)) + 1],
        original_rows=rows,
        layout="export",
        item_metadata={
            name: DictionaryColumn.from_series(values) for name, values in metadata.items()
        },
        key_names={"item": keys} if has_composite_key else exported.key_names,
        library=source.get_library({}) if isinstance(source, FrameSource) else PolarsLibrary(),
        diagnostics=(detected, *exported.diagnostics),
    )


def filter_export_rows(table: LabelTable, options: Options) -> LabelTable:
    """Resolve blanks, exclusions, ids, duplicates and ground truth over all sources of `table`."""
    can_overlap = "record" in table.columns and _can_overlap(len(table.sources), options)
    table = checkboxes.fill_blanks(table, options)
    if "exclusion" in table.columns:
        reject_unsupported_questions(table, options)
        table = _drop_excluded_rows(_propagate_exclusions(table) if can_overlap else table)
    table = identifiers.split_item_parts(table)
    if table.layout == "export":
        exports = [detect_export(source, options) for source in table.sources]
        has_local_ids = len(exports) > 1 and all(entry and entry.has_local_ids for entry in exports)
        if options.rater is None and all(entry and entry.is_file_per_rater for entry in exports):
            options = replace(options, rater="@file")
        if has_local_ids:
            table = identifiers.strip_upload_prefixes(table)
        if options.rater == "@file" or (
            has_local_ids and options.rater is None and identifiers.has_colliding_raters(table)
        ):
            table = identifiers.assign_file_raters(table)
    table = summarize_durations(_deduplicate_records(table) if can_overlap else table)
    return separate_ground_truth(table)


def _drop_excluded_rows(table: LabelTable) -> LabelTable:
    is_excluded = ~table["exclusion"].is_null()
    reason_counts = Counter(table["exclusion"].filter_rows(is_excluded).to_series())
    table = table.filter_rows(~is_excluded).drop_columns("exclusion")
    for reason, count in sorted(reason_counts.items()):
        parts = "Excluded ", Count(count, "answer"), f" (reason: {reason})."
        hint = " If the choices are checkboxes, ", Option("tags", "|"), " counts these answers."
        diagnostic = Diagnostic("excluded-answers", *parts, *hint * (reason == checkboxes.EMPTY))
        table = table.add_diagnostic(diagnostic)
    return table


def _has_column(source: Source, name: str) -> bool:
    return lookup.find_name(source.header, name, ("Input.", "INPUT:")) is not None


def _reject_personal_columns(export: Export, options: Options) -> None:
    for option in "item", "rater", "label", "target", "time", "keep", "question":
        value = lookup.list_item_keys(options) if option == "item" else getattr(options, option)
        for name in [value] if isinstance(value, str) else value or ():
            if name.casefold() in map(str.casefold, export.personal_columns):
                raise InputError(
                    f"Column {format_value(name)} contains personal data and cannot be used for ",
                    Option(option),
                    ".",
                )


def _encode_column(values: pl.Series, choices: pl.Series | None) -> DictionaryColumn:
    if choices is not None:
        return DictionaryColumn.from_lists(choices, values)
    # Record ids and times are mostly unique, so dictionary encoding would only cost time.
    is_mostly_unique = values.name in ("record", "time")
    return DictionaryColumn(values) if is_mostly_unique else DictionaryColumn.from_series(values)


def _can_overlap(n_sources: int, options: Options) -> bool:
    """Duplicates within a single source are otherwise collapsed by the repeat policy."""
    return n_sources > 1 or options.repeats == "count"


def _propagate_exclusions(table: LabelTable) -> LabelTable:
    """Exclude a record from every source: a submitted record may be rejected in a later export."""
    frame = pl.DataFrame(
        {role: cast_to_text(table[role].to_series()) for role in ("record", "exclusion")}
    )
    frame = frame.with_columns(source=table.get_source_indices(np.arange(len(table))))
    is_fully_excluded = pl.col("exclusion").is_not_null().all().over("record", "source")
    reason = pl.col("exclusion").filter(is_fully_excluded).min().over("record")
    propagated = pl.when(pl.col("record").is_not_null()).then(reason)
    reasons = frame.select(pl.coalesce("exclusion", propagated)).to_series()
    return table.assign_column("exclusion", DictionaryColumn.from_series(reasons))


def _deduplicate_records(table: LabelTable) -> LabelTable:
    """Drop exact duplicates. Different answers under one record id remain, as repeats."""
    roles = [
        role for role in ("record", "item", "target", "rater", "label") if role in table.columns
    ]
    keys = pl.DataFrame({role: table[role].to_series() for role in roles})
    is_first = pl.struct(roles).is_first_distinct() | pl.col("record").is_null()
    is_kept = keys.select(is_first).to_series().to_numpy()
    if is_kept.all():
        return table
    parts = "Excluded ", Count(int((~is_kept).sum()), "answer"), " duplicated in the exports."
    return table.filter_rows(is_kept).add_diagnostic(Diagnostic("duplicate-export-answers", *parts))
