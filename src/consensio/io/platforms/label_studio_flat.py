"""Label Studio's CSV, TSV and JSON_MIN, which do not mark columns as data or as questions."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.keys import join_keys
from consensio.data.source import Source
from consensio.io.formats.json import (
    JsonSource,
    Label,
    build_column,
    build_series,
    normalize_json,
    parse_label,
)
from consensio.io.platforms.cells import find_varying_columns, map_values
from consensio.io.platforms.durations import parse_seconds
from consensio.io.platforms.export import ExportTable, decode_column
from consensio.io.platforms.fields import FieldResolver, RecordStruct, encode_choices, hash_record
from consensio.io.platforms.lookup import MAX_LISTED_COUNT, has_keys, list_item_keys, require_keys
from consensio.io.platforms.shapes import BOXES, REGIONS, SPANS, classify_shape

TITLE = "Label Studio"
_REQUIRED_COLUMNS = ("annotator", "annotation_id")
_PLATFORM_COLUMNS = ("id", "created_at", "updated_at", "lead_time", "agreement", "history")
_JSON_PATTERN = r'^\s*(\{\s*"|\[\s*[{"])'
_ANSWER_PATTERN = r'^\[?\s*\{\s*"(choices|rating|number|taxonomy|selected)"'
_MIN_KEY_FRACTION = 0.9  # distinct values per distinct pair of id and value
_ABSENT = msgspec.Raw()


class Value(RecordStruct):
    choices: list[Any] | None = None
    rating: Any = None
    number: Any = None
    taxonomy: list[list[Any]] | None = None
    selected: Any = None
    start: Any = None
    x: Any = None
    points: msgspec.Raw = _ABSENT
    vertices: msgspec.Raw = _ABSENT
    rle: msgspec.Raw = _ABSENT
    ranges: msgspec.Raw = _ABSENT
    sequence: msgspec.Raw = _ABSENT

    def get_shape(self) -> str | None:
        """Return the exclusion reason if the value is about a part of the item."""
        if self.start is not None:
            return SPANS
        if self.x is not None:
            return BOXES
        has_geometry = self.points or self.vertices or self.rle or self.ranges or self.sequence
        return REGIONS if has_geometry else None

    def to_label(self) -> Label:
        """Return the label, or None unless this is one judgment of the whole item."""
        if self.get_shape():
            return None
        if (paths := self.taxonomy if self.choices is None else self.choices) is not None:
            return encode_choices(
                [" > ".join(map(str, path)) if type(path) is list else path for path in paths]
            )
        if self.rating is not None:
            return parse_label(self.rating)
        return parse_label(self.selected if self.number is None else self.number)


def is_match(source: Source) -> bool:
    return has_keys(source, *_REQUIRED_COLUMNS)


def read_export(source: Source, options: Options) -> ExportTable:
    require_keys(source, TITLE, *_REQUIRED_COLUMNS, "id")
    id_columns = ["id", *_REQUIRED_COLUMNS]
    if source.may_overlap and "created_at" in source.header:
        id_columns.append("created_at")
    requested = [options.label] if options.label else options.question or ()
    reserved = {*_REQUIRED_COLUMNS, *_PLATFORM_COLUMNS, *(options.keep or ())}
    reserved |= {*filter(None, (options.rater, options.time)), *list_item_keys(options)}
    candidates = [name for name in source.header if name and name not in reserved]
    candidates = [name for name in candidates if not name.startswith("_data_")]
    is_explicit = bool(requested) and set(requested) <= set(candidates)
    if not candidates:
        raise InputError(f"There are no labels in {source.name}: it has no question column.")
    names = [*id_columns, *(requested if is_explicit else candidates)]
    columns = _read_columns(source, names + ["lead_time"] * ("lead_time" in source.header))
    lead_time = columns.pop("lead_time", None)
    task, rater, annotation, *created = (columns.pop(name) for name in id_columns)
    shared = pl.DataFrame({"item": task.to_series(), "rater": rater.to_series()})
    diagnostics = []
    if keys := [key for key in list_item_keys(options) if key in source.header]:
        key_columns = [task, *_read_columns(source, keys).values()]
        task = DictionaryColumn(join_keys([column.to_series() for column in key_columns]))
    elif shared.n_unique() < len(shared) and len(candidates) > 1:
        unused = _read_columns(source, [name for name in candidates if name not in requested])
        if (key := _find_task_key(shared, unused)) is not None:
            task = DictionaryColumn(join_keys([shared["item"], unused[key].to_series()]))
            shared = shared.with_columns(item=task.values)
            columns.pop(key, None)
            message = f"Tasks share values of 'id', so {format_value(key)} is part of the item id."
            diagnostics.append(Diagnostic("inferred-item-key", message))
    questions = list(columns) if is_explicit else _infer_questions(source, task, columns)
    shared = shared.with_row_index("row").with_columns(
        hash_record(annotation.to_series(), *(column.to_series() for column in created))
    )
    if lead_time is not None:
        shared = shared.with_columns(seconds=map_values(lead_time, parse_seconds).to_series())
    answers = pl.concat(
        (
            shared.hstack(_parse_answers(columns[name])).with_columns(target=pl.lit(name))
            for name in questions
        ),
        how="diagonal",
    )
    # The export also has a row for each task without annotations.
    answers = answers.filter(np.tile(~annotation.is_null(), len(questions)))
    answers = FieldResolver(source).apply_options(answers, options, item=None, time="created_at")
    if not (data_columns := [name for name in columns if name not in questions]):
        return ExportTable(answers, diagnostics)
    diagnostic = Diagnostic(
        "inferred-data-columns",
        f"Treated {format_list(data_columns)} as task data: constant within every task. Set ",
        Option("question"),
        " to name the questions.",
    )
    return ExportTable(answers, [*diagnostics, diagnostic])


def _find_task_key(ids: pl.DataFrame, columns: dict[str, DictionaryColumn]) -> str | None:
    """Return the data column that separates tasks, if a data field overwrote the column `id`.

    It distinguishes a rater's rows with one id. Unlike an answer, each value belongs to one id,
    and unlike a comment, raters share values.
    """
    has_one_rater = ids["rater"].drop_nulls().n_unique() == 1
    value_counts = {}
    for name, column in columns.items():
        rows = ids.with_columns(value=column.to_series()).drop_nulls("rater")
        if rows["value"].has_nulls() or _has_answer_objects(cast_to_text(column.values)):
            continue
        value_count = rows["value"].n_unique()
        is_shared = has_one_rater or value_count < len(rows)
        is_nested = value_count >= _MIN_KEY_FRACTION * rows.n_unique(["item", "value"])
        repeat_count = len(rows) - rows.n_unique(["item", "rater"])
        is_distinguishing = 2 * (len(rows) - rows.n_unique()) < repeat_count
        if is_shared and is_nested and is_distinguishing and rows["item"].n_unique() > 1:
            value_counts[name] = value_count
    return min(value_counts, key=value_counts.__getitem__, default=None)


def _read_columns(source: Source, names: list[str]) -> dict[str, DictionaryColumn]:
    """Read columns, serializing JSON_MIN's nested values as the CSV format does."""
    if not isinstance(source, JsonSource):
        return dict(zip(names, source.read([*map(source.header.index, names)]), strict=True))
    columns = {}
    for name, values in zip(names, source.read_values(names), strict=True):
        if not {dict, list}.isdisjoint(map(type, values)):
            values = [
                msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value
                for value in values
            ]
        columns[name] = DictionaryColumn.from_series(build_series(values))
    return columns


def _infer_questions(
    source: Source, task: DictionaryColumn, columns: dict[str, DictionaryColumn]
) -> list[str]:
    varying = find_varying_columns(task, columns)
    structured = [
        name for name, column in columns.items() if _has_answer_objects(cast_to_text(column.values))
    ]
    if varying:
        return [name for name in columns if name in varying or name in structured]
    # Without disagreement, use cardinality: task data is unique per task, and answers repeat.
    task_count = task.to_series().n_unique()
    repeating = [name for name in columns if columns[name].to_series().n_unique() < task_count]
    candidates = list({*structured, *repeating})
    if len(candidates) == 1:
        return candidates
    raise InputError(
        f"Cannot infer the question columns of {source.name} among "
        f"{format_list([*columns], MAX_LISTED_COUNT)}. Set ",
        Option("question"),
        ", or export the project as JSON.",
    )


def _has_answer_objects(cells: pl.Series) -> bool:
    bracketed = cells.filter(cells.str.starts_with("{") | cells.str.starts_with("["))
    return bool(bracketed.str.contains(_ANSWER_PATTERN).any())


def _parse_answers(column: DictionaryColumn) -> pl.DataFrame:
    cells = cast_to_text(column.values)
    indices = cells.str.contains(_JSON_PATTERN).arg_true()
    distinct = DictionaryColumn.from_series(cells.gather(indices))
    parsed = build_column([*map(_parse_cell, distinct.values)]).gather_rows(distinct.value_indices)
    rows = np.arange(len(cells))
    rows[indices.to_numpy()] = len(cells) + np.arange(len(indices))
    labels = DictionaryColumn.concat_columns([DictionaryColumn(cells, None, column.lists), parsed])
    answers = pl.DataFrame(decode_column("label", labels.gather_rows(rows)))
    is_unsupported = pl.col("label").is_null() & cells.is_not_null()
    unsupported = cells.filter(answers.select(is_unsupported).to_series())
    shape = classify_shape(unsupported[0] if len(unsupported) else "")
    answers = answers.with_columns(exclusion=pl.when(is_unsupported).then(pl.lit(shape)))
    return answers if column.codes is None else answers[column.codes]


def _parse_cell(cell: str) -> Label:
    try:
        value = msgspec.json.decode(normalize_json("", cell.encode()), type=Value | list[Value])
    except (InputError, msgspec.DecodeError):
        return None
    if isinstance(value, Value):
        return value.to_label()
    return value[0].to_label() if len(value) == 1 else None
