"""Appen (formerly Figure Eight and CrowdFlower) full reports: one row per judgment."""

from functools import partial

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.io.platforms import cells, lookup
from consensio.io.platforms.durations import compute_durations, parse_timestamps
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.hidden_fields import drop_hidden_fields

_DEFAULT_COLUMNS = {
    "unit": "_unit_id",
    "item": "_unit_id",
    "rater": "_worker_id",
    "exclusion": "_tainted",
    "golden": "_golden",
    "record": "_id",
    "time": "_created_at",
}
_TIME_FORMAT = "%m/%d/%Y %H:%M:%S"
_PERSONAL_COLUMNS = ("_ip", "_city", "_region", "_country")


def _is_match(source: Source) -> bool:
    return lookup.has_columns(source, "_unit_id", "_worker_id") or _is_aggregated(source)


def _is_aggregated(source: Source) -> bool:
    has_columns = partial(lookup.has_columns, source, "_unit_id")
    has_marker = has_columns("_unit_state") or has_columns("_trusted_judgments")
    return has_marker and not has_columns("_worker_id")


def _read_export(source: Source, options: Options) -> ExportTable:
    if _is_aggregated(source):
        raise InputError(
            f"{source.name} is Appen's aggregated report, which has no individual judgments. "
            "Download the full report."
        )
    roles = lookup.find_roles(source, options, _DEFAULT_COLUMNS)
    required = {_DEFAULT_COLUMNS[role]: roles.get(role) for role in ("item", "rater")}
    lookup.require_columns(source, EXPORT.title, required)
    if options.label is not None:
        candidates = [lookup.resolve_column(source, options.label, "label")]
    else:
        candidates = [
            name
            for name in source.header
            if name and name[0] != "_" and not name.lower().endswith(("_gold", "_gold_reason"))
            if name
            not in (
                roles["item"],
                roles["rater"],
                roles.get("time"),
                *lookup.list_item_keys(options),
            )
        ]
    gold_names = {name: lookup.find_name(source.header, f"{name}_gold") for name in candidates}
    gold_columns = {name: gold for name, gold in gold_names.items() if gold}
    times = lookup.find_all_columns(source, "_started_at", "_created_at")
    text = cells.read_text(source, [*roles.values(), *candidates, *gold_columns.values(), *times])

    columns = cells.select_roles(text, roles, exclusion=_parse_tainted, time=_parse_time)
    if times:
        parse = partial(parse_timestamps, time_format=_TIME_FORMAT)
        columns |= compute_durations(text[times[0]], text[times[1]], parse)
    unit, golden = columns.pop("unit", columns["item"]), columns.pop("golden", None)
    known_questions = {*gold_columns, *(options.question or ())}
    if options.label is not None:
        known_questions = {*candidates}
    varying = cells.find_varying_columns(unit, {name: text[name] for name in candidates})
    questions = [name for name in candidates if name in known_questions or name in varying]
    if not questions:
        raise InputError(
            f"Cannot infer the answers of {source.name} among {format_list(candidates)}. Set ",
            Option("label"),
            " to one of these columns.",
        )
    parts = []
    for name in questions:
        answers = {"label": cells.split_choices(cells.parse_json_choices(text[name]), "\n")}
        if golden is not None and name in gold_columns:
            answers["gold"] = cells.parse_json_choices(
                _extract_gold(text[gold_columns[name]], golden)
            )
        parts.append(cells.build_question_frame(name, columns | answers))
    return drop_hidden_fields(pl.concat(parts, how="diagonal"), options)


def _extract_gold(gold: DictionaryColumn, golden: DictionaryColumn) -> DictionaryColumn:
    # A multi-line value lists several accepted answers, so it defines no single gold label.
    single = cells.map_values(gold, lambda text: pl.when(~text.str.contains("\n")).then(text))
    is_test = cells.map_values(golden, cells.is_true)
    return DictionaryColumn(
        pl.select(pl.when(is_test.to_series()).then(single.to_series())).to_series()
    )


def _parse_tainted(flag: pl.Expr) -> pl.Expr:
    return pl.when(cells.is_true(flag)).then(pl.lit("tainted"))


def _parse_time(text: pl.Expr) -> pl.Expr:
    # Spreadsheet programs drop the seconds on saving, and sometimes the century.
    text = text.str.replace(r"/(\d\d) ", "/20${1} ")
    return cells.to_iso_time(text.str.replace(r"(/\d{4} \d+:\d+)$", "${1}:00"), _TIME_FORMAT)


EXPORT: Export = Export(
    "appen", "Appen", _is_match, _read_export, _PERSONAL_COLUMNS, has_blank_selections=True
)
