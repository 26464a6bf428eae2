"""Zooniverse classification exports: one row per classification, with its tasks in JSON."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
import polars as pl

from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.io.formats.json import Label, build_column
from consensio.io.platforms import cells, lookup
from consensio.io.platforms.durations import compute_durations, parse_iso_timestamps
from consensio.io.platforms.export import (
    Export,
    ExportTable,
    Role,
    clear_empty_single_choices,
    convert_to_choices,
    copy_to_gold,
    decode_column,
)
from consensio.io.platforms.shapes import FOLLOW_UP

_DEFAULT_COLUMNS = {
    "item": "subject_ids",
    "rater": "user_name",
    "record": "classification_id",
    "time": "created_at",
    "workflow": "workflow_id",
    "is_gold": "gold_standard",
    "annotations": "annotations",
    "metadata": "metadata",
}
_PERSONAL_COLUMNS = ("user_ip",)
_TIMESTAMP_KEYS = ("started_at", "finished_at")
_FAILED_LOOKUP = "unknown answer label"


class Annotation(msgspec.Struct):
    task: str
    value: Any = None
    task_label: str | None = None
    mark_index: int | None = msgspec.field(name="markIndex", default=None)


class Answer(NamedTuple):
    task: str
    label: Label
    form: str  # text, index (an untranslated choice), survey, follow-up, empty, unknown or drawing


_TASKS_DECODER = msgspec.json.Decoder(list[Annotation])
_SUBJECTS_DECODER = msgspec.json.Decoder(dict[str, dict[str, Any] | None])


def _is_match(source: Source) -> bool:
    return lookup.has_columns(source, "classification_id", "subject_ids")


def _read_export(source: Source, options: Options) -> ExportTable:
    subjects = lookup.find_name(source.header, "subject_data")
    fields = {
        role: name
        for role, name in lookup.get_requested_names(options).items()
        if subjects and role not in ("rater", "time") and not lookup.has_columns(source, name)
    }
    roles = lookup.find_roles(
        source, options, _DEFAULT_COLUMNS, skipped_roles=fields, has_anonymous_raters=True
    )
    required = {
        _DEFAULT_COLUMNS[role]: roles.get(role) for role in ("item", "rater", "annotations")
    }
    lookup.require_columns(source, EXPORT.title, required)
    subject_columns = [subjects] if subjects and fields else []
    text = cells.read_text(source, [*roles.values(), *subject_columns])
    if (users := lookup.find_name(text, "user_name")) is not None:
        # The suffix is a hash of an IP address, which several people may share.
        text[users] = cells.map_values(
            text[users], lambda name: pl.when(~name.str.starts_with("not-logged-in-")).then(name)
        )

    parse_time = partial(cells.to_iso_time, time_format="%F %T UTC")
    columns = cells.select_roles(text, roles, time=parse_time, is_gold=cells.is_true)
    if subjects and fields:
        columns |= _read_subject_fields(source, subjects, text[subjects], fields)
    if (metadata := columns.pop("metadata", None)) is not None:
        started, finished = (_extract_timestamps(metadata, key) for key in _TIMESTAMP_KEYS)
        columns["seconds"] = compute_durations(started, finished, parse_iso_timestamps)["seconds"]
    annotations = columns.pop("annotations")
    rows = cells.build_frame(columns).with_columns(code=annotations.value_indices)
    if "workflow" not in columns:
        rows = rows.with_columns(workflow=pl.lit(None, pl.String))
    answers = _read_answers(source, roles["annotations"], annotations, rows, options.label)
    table = rows.join(answers, on=["workflow", "code"], nulls_equal=True, maintain_order="left")
    if "is_gold" in columns:
        table = copy_to_gold(table, pl.col("is_gold"))
    return ExportTable(table.drop("workflow", "code"))


def _extract_timestamps(metadata: DictionaryColumn, key: str) -> DictionaryColumn:
    return cells.map_values(metadata, lambda text: text.str.extract(f'"{key}": ?"([^"]*)'))


def _read_answers(
    source: Source, name: str, column: DictionaryColumn, rows: pl.DataFrame, task: str | None
) -> pl.DataFrame:
    """Return target, label and exclusion for each workflow and distinct annotations cell."""
    parsed = cells.parse_json_values(source, name, column, _parse_annotations)
    records = [(code, answer) for code, cell in enumerate(parsed) for answer in cell or ()]
    answers = pl.DataFrame(
        [(code, answer.task, answer.form) for code, answer in records],
        schema={"code": pl.UInt32, "task": pl.String, "form": pl.String},
        orient="row",
    ).with_columns(**decode_column("label", build_column([answer.label for _, answer in records])))
    # Task keys such as T0 are unique only within a workflow, and files may differ in workflow.
    target = pl.concat_str("workflow", "task", separator=":", ignore_nulls=True)
    used = rows.select("workflow", "code").unique(maintain_order=True)
    answers = used.join(answers, on="code", maintain_order="left_right").with_columns(target=target)
    if task is not None and task.lower() != name.lower():
        targets = answers["target"].unique(maintain_order=True).to_list()
        answers = answers.filter((pl.col("task") == task) | (pl.col("target") == task))
        if answers.is_empty():
            raise lookup.build_name_error(source, "task", task, "label", targets)
    form, label = pl.col("form"), pl.col("label")
    exclusion = (
        pl.when((form == "drawing").any().over("target"))
        .then(pl.lit("drawing"))
        .when(form == FOLLOW_UP)
        .then(form)
        .when(form == "unknown")
        .then(pl.lit("untranslated"))
        .when(form == "index", ((form == "text") & label.is_not_null()).any().over("target"))
        .then(pl.lit("untranslated"))
    )
    if "choices" in answers:
        # A survey allows any number of choices, so an empty list is a vote against all of them.
        has_empty = (form == "empty").any().over("target")
        answers = convert_to_choices(answers, (form == "survey") & has_empty)
    return clear_empty_single_choices(
        answers.with_columns(exclusion=exclusion).drop("task", "form")
    )


def _parse_annotations(text: str) -> list[Answer]:
    return [answer for task in _TASKS_DECODER.decode(text) for answer in _iter_answers(task)]


def _iter_answers(annotation: Annotation) -> Iterator[Answer]:
    task, value = annotation.task, annotation.value
    values = value if isinstance(value, list) else [value]
    if annotation.mark_index is not None:  # a subtask of one mark
        yield Answer(task, None, "drawing")
    elif not values:
        yield Answer(task, [], "empty")
    elif _FAILED_LOOKUP in values:
        yield Answer(task, None, "unknown")
    elif not any(isinstance(entry, dict | list) for entry in values):
        is_index = annotation.task_label is None and isinstance(values[0], int)
        yield Answer(task, cells.to_cell_label(value), "index" if is_index else "text")
    elif _is_list_of(values, "task"):  # a combo
        for part in msgspec.convert(values, list[Annotation]):
            yield from _iter_answers(part)
    elif _is_list_of(values, "select_label"):  # a dropdown
        for select in values:
            name = task if len(values) == 1 else f"{task}.{select['select_label']}"
            yield Answer(name, cells.to_cell_text(select.get("label", select.get("value"))), "text")
    elif _is_list_of(values, "choice"):  # a survey
        choices = list(dict.fromkeys(str(entry["choice"]) for entry in values))
        yield Answer(task, choices[0] if len(choices) == 1 else choices, "survey")
        for entry in values:
            if isinstance(follow_ups := entry.get("answers"), dict):
                yield from (Answer(f"{task}.{name}", None, FOLLOW_UP) for name in follow_ups)
    elif _is_list_of(values, "option"):  # a dropdown whose workflow version is unavailable
        yield Answer(task, None, "unknown")
    else:
        yield Answer(task, None, "drawing")


def _is_list_of(values: list[Any], key: str) -> bool:
    """Return whether every value is an object with `key`."""
    return all(isinstance(value, dict) and key in value for value in values)


def _read_subject_fields(
    source: Source, name: str, column: DictionaryColumn, fields: dict[Role, str]
) -> dict[Role, DictionaryColumn]:
    """Read subject metadata. Values of subjects shown together are joined like their ids."""
    parsed = cells.parse_json_values(source, name, column, _SUBJECTS_DECODER.decode)
    groups = [[subject for subject in (group or {}).values() if subject] for group in parsed]
    available = dict.fromkeys(key for group in groups for subject in group for key in subject)
    columns = {}
    for role, field in fields.items():
        if (key := lookup.find_name(available, field)) is None:
            raise lookup.build_name_error(source, "column or subject field", field, role, available)
        texts = [
            ";".join(filter(None, (cells.to_cell_text(subject.get(key)) for subject in group)))
            or None
            for group in groups
        ]
        columns[role] = column.replace_values(pl.Series(texts, dtype=pl.String))
    return columns


EXPORT: Export = Export("zooniverse", "Zooniverse", _is_match, _read_export, _PERSONAL_COLUMNS)
