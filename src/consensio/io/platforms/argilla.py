"""Argilla 2: one record per item, with responses nested or in parallel lists."""

from itertools import repeat
from typing import Any

import msgspec
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, Label, build_column, is_label, parse_label
from consensio.io.platforms.checkboxes import OMITTED, add_omitted_answers
from consensio.io.platforms.export import Export, ExportTable, clear_labels, decode_column
from consensio.io.platforms.fields import (
    UNSUPPORTED,
    FieldResolver,
    RecordStruct,
    build_row_frame,
    require_records,
)
from consensio.io.platforms.lookup import has_keys

_TITLE = "Argilla"
_USER_SUFFIX = ".responses.users"
_COLUMNS = ("row", "target", "rater", "status", "label")
_UNSUPPORTED_LABEL = "\0"


class Response(RecordStruct):
    value: Any = None
    user_id: Any = None
    status: str | None = None


class NestedRecord(RecordStruct):
    responses: dict[str, list[Response] | None] | None = None


def _is_match(source: Source) -> bool:
    return bool(_list_flat_questions(source)) or has_keys(source, "id", "fields", "responses")


def _read_export(source: Source, options: Options) -> ExportTable:
    if isinstance(source, JsonSource):
        source = _transpose_columns(source)
    if not (questions := _list_flat_questions(source)):
        answers = _read_nested(require_records(source, _TITLE, "fields", "responses"))
    elif isinstance(source, JsonSource):
        answers = _read_flat_json(source, questions)
    else:
        answers = pl.concat(
            (_read_flat_table(source, question) for question in questions), how="diagonal_relaxed"
        )
    label, status = pl.col("label"), pl.col("status").cast(pl.String)
    rankings = _find_ranking_questions(answers)
    is_unsupported = (label == _UNSUPPORTED_LABEL) | pl.col("target").is_in(rankings)
    answers = answers.with_columns(
        exclusion=pl.when(status != "submitted")
        .then(status)
        .when(is_unsupported)
        .then(pl.lit(UNSUPPORTED))
    )
    answers = clear_labels(answers, is_unsupported)
    if "choices" in answers:
        answers = answers.with_columns(is_submitted=(status == "submitted").fill_null(True))
        answers = add_omitted_answers(answers, pl.col("choices").list.len() > 0, "row", "rater")
    fields = FieldResolver(source, item_keys=("fields", "metadata"))
    answers = fields.apply_options(answers.drop("status"), options, item="id")
    # A draft or a discarded response may be submitted in a later export.
    record = pl.when(pl.col("exclusion").fill_null(OMITTED) == OMITTED).then("item")
    return ExportTable(answers.with_columns(record=record))


def _transpose_columns(source: JsonSource) -> JsonSource:
    """Convert the output of `to_dict`, one object with a list for each column, to records."""
    if len(source.records) > 1:
        return source
    [columns] = source.decode_records(dict[str, Any])
    if not isinstance(ids := columns.get("id"), list):
        return source
    if not all(isinstance(values, list) and len(values) == len(ids) for values in columns.values()):
        raise InputError(
            f"The columns of {source.name} differ in length. Export the records with to_list or "
            "to_json."
        )
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return JsonSource.from_content(source.name, msgspec.json.encode(records), source.path)


def _list_flat_questions(source: Source) -> list[str]:
    names = [
        name.removesuffix(_USER_SUFFIX) for name in source.header if name.endswith(_USER_SUFFIX)
    ]
    return [name for name in names if f"{name}.responses" in source.header]


def _get_list_columns(question: str) -> list[str]:
    return [question + _USER_SUFFIX, f"{question}.responses.status", f"{question}.responses"]


def _encode_label(value: object) -> Label:
    if type(value) is str:
        return value
    return parse_label(value) if is_label(value) else _UNSUPPORTED_LABEL


def _read_nested(source: JsonSource) -> pl.DataFrame:
    cells: list[Any] = []
    for row, record in enumerate(source.decode_records(NestedRecord)):
        for question, responses in (record.responses or {}).items():
            for response in responses or ():
                label = _encode_label(response.value)
                cells += row, question, response.user_id, response.status, label
    return build_row_frame(cells, *_COLUMNS)


def _read_flat_json(source: JsonSource, questions: list[str]) -> pl.DataFrame:
    cells: list[Any] = []
    for question in questions:
        for row, lists in enumerate(
            zip(*source.read_values(_get_list_columns(question)), strict=True)
        ):
            users, statuses, values = lists[0] or [], lists[1] or [], lists[2] or []
            if not (type(users) is type(statuses) is type(values) is list) or not (
                len(users) == len(values) == len(statuses or users)
            ):
                raise _build_length_error(source.format_location(row), question)
            for user, status, value in zip(users, statuses or repeat(None), values, strict=False):
                cells += row, question, user, status, _encode_label(value)
    return build_row_frame(cells, *_COLUMNS)


def _read_flat_table(source: Source, question: str) -> pl.DataFrame:
    roles = dict(zip(_get_list_columns(question), ("rater", "status", "label"), strict=True))
    roles = {name: role for name, role in roles.items() if name in source.header}
    lists = source.read_frame([*roles]).rename(roles)
    # An all-null column has no list dtype.
    null_columns = [column.name for column in lists if column.null_count() == len(column)]
    lists = lists.with_columns(pl.lit(None, pl.List(pl.Null)).alias(name) for name in null_columns)
    if not all(isinstance(dtype, pl.List) for dtype in lists.dtypes):
        raise _build_length_error(source.name, question)
    if "status" in null_columns:
        lists = lists.drop("status")
    sizes = lists.select(pl.all().list.len().fill_null(0))
    is_mismatched = sizes.select(pl.any_horizontal(pl.all() != pl.col("rater"))).to_series()
    if is_mismatched.any():
        raise _build_length_error(source.format_location(is_mismatched.arg_true()[0]), question)
    answers = lists.with_row_index("row").filter(sizes["rater"] > 0).explode(lists.columns)
    return answers.select(
        "row",
        target=pl.lit(question),
        rater="rater",
        status=pl.col("status").cast(pl.String) if "status" in lists else pl.lit(None, pl.String),
        **_encode_labels(answers["label"]),
    )


def _encode_labels(values: pl.Series) -> dict[str, pl.Series]:
    if not values.dtype.is_nested():
        return {"label": cast_to_text(values)}
    return decode_column("label", build_column([*map(_encode_label, values.to_list())]))


def _find_ranking_questions(answers: pl.DataFrame) -> list[str]:
    """Return the questions whose list labels are all permutations of one set."""
    if "choices" not in answers:
        return []
    lists = answers.filter(pl.col("choices").is_not_null()).unique(["target", "label"])
    sorted_choices = pl.col("choices").list.sort()
    counts = lists.group_by("target").agg(orders=pl.len(), sets=sorted_choices.n_unique())
    return counts.filter(pl.col("orders") > 1, pl.col("sets") == 1)["target"].to_list()


def _build_length_error(location: str, question: str) -> InputError:
    return InputError(
        f"{location}: the responses to {format_value(question)} and their users must be lists of "
        "equal length. Export the dataset as Parquet or JSON, which preserve lists."
    )


EXPORT = Export("argilla", _TITLE, _is_match, _read_export, has_blank_selections=True)
