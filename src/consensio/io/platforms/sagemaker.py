"""SageMaker Ground Truth: one worker-response file per item, or a consolidation request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.files import format_path
from consensio.io.formats.json import JsonSource, Label, is_label, normalize_json, parse_label
from consensio.io.platforms.checkboxes import EMPTY, add_omitted_answers, is_radio_group
from consensio.io.platforms.crowd_html import LABEL_KEYS, RADIO_GROUP_NAME, parse_element
from consensio.io.platforms.durations import parse_seconds
from consensio.io.platforms.export import Export, ExportTable, convert_to_choices
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    hash_record,
    require_records,
)
from consensio.io.platforms.lookup import has_keys
from consensio.io.platforms.shapes import classify_shape

_TITLE = "SageMaker Ground Truth"
_COLUMNS = ("row", "submission", "rater", "target", "label", "exclusion", "element")
_REQUEST_KEYS = ("datasetObjectId", "annotations")

# (question, label, exclusion reason, element type: "button", "group" or None)
Answer = tuple[str | None, Label, str | None, str | None]


class Submission(RecordStruct, rename="camel"):
    worker_id: Any = None
    submission_time: Any = None
    time_spent_in_seconds: Any = None
    answer_content: dict[str, Any] | None = None


class Response(RecordStruct, rename="camel"):
    answers: list[Submission] | None = None
    human_answers: list[Submission] | None = None  # the key in Augmented AI


class AnnotationData(RecordStruct):
    content: str | None = None


class Annotation(RecordStruct, rename="camel"):
    annotation_data: AnnotationData
    worker_id: Any = None


class Request(RecordStruct):
    annotations: list[Annotation] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ResponseFiles(JsonSource):
    """A source with one record per file."""

    paths: Sequence[Path]

    def format_location(self, row: int) -> str:
        return format_path(self.paths[row])


def is_response(path: Path) -> bool:
    """Return whether `path` matches worker-response/iteration-N/ITEM/TIME.json."""
    parts = path.parts if len(path.parts) >= 4 else path.absolute().parts
    return parts[-4:-3] == ("worker-response",) and parts[-1].endswith(".json")


def open_responses(name: str, paths: Sequence[Path]) -> Source:
    records = []
    for path in paths:
        try:
            with path.open("rb", buffering=0) as stream:
                records.append(msgspec.Raw(normalize_json(format_path(path), stream.read())))
        except OSError as error:
            raise InputError(f"Cannot read {format_path(path)}: {error.strerror}.") from None
    return ResponseFiles(
        name=name, header=["answers"], is_typed=False, records=records, paths=paths
    )


def _is_match(source: Source) -> bool:
    if not isinstance(source, JsonSource):
        return False
    if isinstance(source, ResponseFiles) or has_keys(source, *_REQUEST_KEYS):
        return True
    has_answers = _get_submissions_key(source) in source.header
    return _is_manifest(source) or (has_answers and _has_substring(source, b'"answerContent"'))


def _read_export(source: Source, options: Options) -> ExportTable:
    if isinstance(source, JsonSource) and _is_manifest(source):
        raise _build_manifest_error(source.name)
    if has_keys(source, *_REQUEST_KEYS):
        answers = _read_requests(require_records(source, _TITLE))
        fields = FieldResolver(source, item_keys=("dataObject",), submissions_key="annotations")
        answers = fields.apply_options(answers, options, item="datasetObjectId")
        return ExportTable(answers.with_columns(hash_record("item", "rater")))
    key = _get_submissions_key(source)
    records = require_records(source, _TITLE, key)
    answers = _read_responses(records)
    item: str | None = "humanLoopName"
    if item not in source.header and (item_ids := _derive_item_ids(records)) is not None:
        answers, item = answers.with_columns(item=item_ids.gather(answers["row"])), None
    fields = FieldResolver(source, item_keys=("inputContent",), submissions_key=key)
    answers = fields.apply_options(answers, options, item=item, time="submissionTime")
    answers = answers.with_columns(hash_record("item", "rater", "submitted"))
    return ExportTable(answers.drop("submitted"))


def _get_submissions_key(source: Source) -> str:
    return "humanAnswers" if "humanAnswers" in source.header else "answers"


def reject_manifests(directory: Path) -> None:
    """Raise if `directory`, in which no labels were found, contains a manifest."""
    if manifest := next(directory.rglob("*.manifest"), None):
        raise _build_manifest_error(format_path(manifest))


def _build_manifest_error(name: str) -> InputError:
    return InputError(
        f"{name} is a SageMaker manifest, which has no individual worker answers. Download and "
        "pass the job's annotations/worker-response directory, located next to manifests/."
    )


def _is_manifest(source: JsonSource) -> bool:
    has_object = "source" in source.header or "source-ref" in source.header
    has_metadata = any(name.endswith("-metadata") for name in source.header)
    if has_object and source.path is not None and source.path.suffix == ".manifest":
        return True
    markers = b'"human-annotated"', b'"class-name"', b'"job-name"'
    return has_object and has_metadata and any(_has_substring(source, marker) for marker in markers)


def _has_substring(source: JsonSource, substring: bytes) -> bool:
    return any(substring in bytes(record) for record in source.records)


def _derive_item_ids(source: JsonSource) -> pl.Series | None:
    """Return each file's directory, without the path prefix that all files share."""
    if not isinstance(source, ResponseFiles):
        if source.path is None or len(source.records) > 1:
            return None
        return pl.Series([source.path.absolute().parent.name])
    path_parts = [(path if len(path.parts) > 2 else path.absolute()).parts for path in source.paths]
    iterations = {parts[:-2] for parts in path_parts}
    levels = zip(*iterations, strict=False)
    prefix_length = len([*takewhile(lambda names: len({*names}) == 1, levels)])
    return pl.Series(["/".join(parts[prefix_length:-1]) for parts in path_parts], dtype=pl.String)


def _read_responses(source: JsonSource) -> pl.DataFrame:
    cells: list[Any] = []
    submission_index = 0
    for row, response in enumerate(source.decode_records(Response)):
        for submission in response.human_answers or response.answers or ():
            for answer in _parse_content(submission.answer_content):
                cells += submission.submission_time, submission.time_spent_in_seconds
                cells += row, submission_index, submission.worker_id
                cells += answer
            submission_index += 1
    answers = build_row_frame(cells, "submitted", "seconds", *_COLUMNS)
    return _resolve_buttons(answers.with_columns(parse_seconds(pl.col("seconds"))))


def _read_requests(source: JsonSource) -> pl.DataFrame:
    @cache
    def parse_content(content: str) -> list[Answer]:
        text = normalize_json("", content.encode())
        return _parse_content(msgspec.json.decode(text, type=dict[str, Any]))

    cells: list[Any] = []
    submission_index = 0
    for row, request in enumerate(source.decode_records(Request)):
        for submission in request.annotations or ():
            try:
                answers = parse_content(submission.annotation_data.content or "")
            except (InputError, msgspec.DecodeError):
                raise InputError(
                    f"{source.format_location(row)} has no JSON object in annotationData.content. "
                    "For answers stored elsewhere, pass the annotations/worker-response directory."
                ) from None
            for answer in answers:
                cells += row, submission_index, submission.worker_id
                cells += answer
            submission_index += 1
    return _resolve_buttons(build_row_frame(cells, *_COLUMNS))


def _parse_content(content: dict[str, Any] | None) -> list[Answer]:
    if not content:
        return [(None, None, EMPTY, None)]
    return [_parse_answer(question, value) for question, value in content.items()]


def _parse_answer(question: str, value: Any) -> Answer:
    element = None
    if isinstance(value, dict):
        element = "group" if value.keys().isdisjoint(LABEL_KEYS) else None
        if isinstance(value := parse_element(value), bool):
            value, element = "yes" if value else "no", "button"
    if type(value) is str:
        return question, value, None, element
    if is_label(value):
        return question, parse_label(value), None, element
    return question, None, classify_shape(msgspec.json.encode(value).decode()), None


def _resolve_buttons(answers: pl.DataFrame) -> pl.DataFrame:
    """Read each set of buttons as one single-choice question or as checkboxes."""
    element, target = pl.col("element"), pl.col("target")
    answers = answers.with_columns(pl.col("target", "label", "element").cast(pl.String))
    if "choices" in answers:
        groups = answers.filter(element == "group").group_by("target")
        sizes = groups.agg(pl.col("choices").list.len().fill_null(1))
        names = [name for name, size in zip(*sizes, strict=True) if not is_radio_group(size)]
        answers = convert_to_choices(answers, target.is_in(names)) if names else answers
    buttons = answers.filter(element == "button")
    is_selected = pl.col("label") == "yes"
    if buttons["target"].n_unique() > 1 and is_radio_group(
        buttons.group_by("submission").agg(is_selected.sum())["label"]
    ):
        choices = buttons.with_columns(
            label=target.filter(is_selected).first().over("submission"),
            target=pl.lit(RADIO_GROUP_NAME),
        ).unique("submission", maintain_order=True)
        answers = pl.concat([answers.filter(element.ne_missing("button")), choices])
    answers = answers.drop("element").with_columns(is_submitted=True)
    if "choices" not in answers:
        return answers
    return add_omitted_answers(answers, pl.col("choices").list.len() > 0, "submission")


EXPORT = Export(
    "sagemaker",
    _TITLE,
    _is_match,
    _read_export,
    personal_columns=["workerMetadata"],
    has_blank_selections=True,
)
