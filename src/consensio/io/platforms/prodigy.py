"""Prodigy: one JSON line per answer to a binary or a choice question."""

from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import Label, format_json_value
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    encode_choices,
    hash_record,
    require_records,
)
from consensio.io.platforms.lookup import has_keys
from consensio.io.platforms.shapes import REGIONS, SPANS, UNSUPPORTED

_TITLE = "Prodigy"
_REQUIRED_KEYS = ("_input_hash", "answer")
# In other views, "accept" only submits spans or text, or applies to a single span.
_BINARY_VIEWS = {None, "classification", "text", "html", "image", "audio"}
_BINARY_LABELS = {"accept": "yes", "reject": "no"}


class Config(RecordStruct):
    choice_style: str | None = None


class Span(RecordStruct):
    start: Any = None
    end: Any = None
    points: Any = None


class Line(RecordStruct):
    item: Any = msgspec.field(name="_input_hash", default=None)
    task: Any = msgspec.field(name="_task_hash", default=None)
    annotator: Any = msgspec.field(name="_annotator_id", default=None)
    session: Any = msgspec.field(name="_session_id", default=None)
    view: str | None = msgspec.field(name="_view_id", default=None)
    time: Any = msgspec.field(name="_timestamp", default=None)
    answer: str | None = None
    label: Any = None
    accept: list[Any] | None = None
    config: Config | None = None
    spans: list[Span] | None = None
    audio_spans: list[Span] | None = None


def _is_match(source: Source) -> bool:
    return has_keys(source, *_REQUIRED_KEYS)


def _read_export(source: Source, options: Options) -> ExportTable:
    records = require_records(source, _TITLE, *_REQUIRED_KEYS)
    stem = source.path and Path(source.path.name.removesuffix(".gz")).stem
    cells: list[Any] = []
    for line in records.decode_records(Line):
        rater = line.session if line.annotator is None else line.annotator
        cells += (
            line.item,
            stem if rater is None else rater,
            line.time,
            format_json_value(line.label),
        )
        cells += *_parse_answer(line), _format_spans(line), line.task
    names = "item", "rater", "submitted", "target", "label", "exclusion"
    answers = _assign_parts(build_row_frame(cells, *names, "part", "task"))
    answers = answers.with_row_index("row").with_columns(
        pl.col("target").fill_null("answer"),
        # Answers have no id, so their content identifies them.
        hash_record(*names, "part"),
    )
    fields = FieldResolver(source, item_keys=("meta",))
    answers = fields.apply_options(answers.drop("submitted"), options, item=None, time="_timestamp")
    return ExportTable(answers)


def _format_spans(line: Line) -> str | None:
    """Return the highlighted spans. In the blocks view, the rater may have drawn them."""
    if not (spans := line.spans or line.audio_spans) or line.view == "blocks":
        return None
    return ",".join(format_json_value(span.points) or f"{span.start}-{span.end}" for span in spans)


def _assign_parts(answers: pl.DataFrame) -> pl.DataFrame:
    """Use the task hash as `part` if the spans do not distinguish a rater's tasks on one input."""
    keys = ["item", "target", "rater", "part"]
    tasks = answers.filter(pl.col("exclusion").is_null()).select(*keys, "task").drop_nulls("task")
    if tasks.n_unique() > tasks.n_unique(keys):
        answers = answers.with_columns(part=pl.col("task").cast(pl.String))
    return answers.drop("task")


def _parse_answer(line: Line) -> tuple[Label, str | None]:
    """Return the label and the exclusion reason."""
    if line.answer not in _BINARY_LABELS:
        return None, "ignored"
    if line.view == "review":
        return None, "review"
    if line.accept is None and line.view != "choice":
        is_binary_block = line.view == "blocks" and line.label is not None and line.spans is None
        if line.view in _BINARY_VIEWS or is_binary_block:
            return _BINARY_LABELS[line.answer], None
        if line.spans:
            return None, SPANS if line.spans[0].points is None else REGIONS
        return None, UNSUPPORTED
    is_multiple_choice = line.config is not None and line.config.choice_style == "multiple"
    label = (line.accept or []) if is_multiple_choice else encode_choices(line.accept or [])
    return label, "rejected" if line.answer == "reject" else None


EXPORT = Export("prodigy", _TITLE, _is_match, _read_export, has_blank_selections=True)
