"""Label Studio: a JSON list of tasks with their annotations, or one of the flat formats."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.platforms import label_studio_flat as flat
from consensio.io.platforms.checkboxes import EMPTY, add_omitted_answers
from consensio.io.platforms.durations import parse_seconds
from consensio.io.platforms.export import Export, ExportTable, clear_labels, copy_to_gold
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    hash_record,
    require_records,
)
from consensio.io.platforms.shapes import REGIONS, UNSUPPORTED


class Result(RecordStruct):
    from_name: str | None = None
    value: flat.Value | None = None
    item_index: int | None = None  # the index in a list of images or texts


class User(RecordStruct):
    id: int | float | str | None = None
    email: str | None = None  # the only identifier in some import files


class Review(RecordStruct):
    accepted: bool | None = None
    created_at: str | None = None


class Annotation(RecordStruct):
    id: int | float | str | None = None
    created_at: str | float | None = None
    lead_time: Any = None
    completed_by: User | int | float | str | None = None
    result: list[Result] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None
    last_action: str | None = None
    reviews: list[Review | int] | None = None


class Task(RecordStruct):
    annotations: list[Annotation] | None = None
    completions: list[Annotation] | None = None
    drafts: list[RecordStruct | int] | None = None


def _is_match(source: Source) -> bool:
    is_nested = "data" in source.header and _get_submissions_key(source) in source.header
    return is_nested or flat.is_match(source)


def _read_export(source: Source, options: Options) -> ExportTable:
    if "annotator" in source.header or "annotation_id" in source.header:
        return flat.read_export(source, options)
    key = _get_submissions_key(source)
    records = require_records(source, flat.TITLE, "data", key)
    answers = _exclude_region_answers(_read_tasks(records.decode_records(Task)))
    answers = add_omitted_answers(answers, pl.col("is_choice").cast(pl.Boolean), "submission")
    answers = answers.with_columns(
        # Ids can collide between installations, so the creation time is part of the record id.
        pl.when(pl.col("record").is_not_null()).then(hash_record("record", "created"))
    )
    answers = copy_to_gold(answers, pl.col("gold").cast(pl.Boolean))
    if options.rater == "completed_by":
        options = replace(options, rater=None)
    fields = FieldResolver(source, item_keys=("data", "meta"), submissions_key=key)
    answers = fields.apply_options(
        answers.drop("created", "is_choice"), options, item="id", time="created_at"
    )
    return ExportTable(answers)


def _get_submissions_key(source: Source) -> str:
    is_legacy = "completions" in source.header and "annotations" not in source.header
    return "completions" if is_legacy else "annotations"


def _read_tasks(tasks: Iterable[Task]) -> pl.DataFrame:
    cells: list[Any] = []
    submission = 0
    for row, task in enumerate(tasks):
        for annotation in task.annotations or task.completions or ():
            rater = annotation.completed_by
            if type(rater) is User:
                rater = rater.email if rater.id is None else rater.id
            reason = _get_exclusion_reason(annotation)
            is_gold = bool(annotation.ground_truth) and not reason
            record_cells = row, submission, rater, annotation.id, annotation.created_at
            shared_cells = *record_cells, annotation.lead_time, is_gold, not reason
            for result in annotation.result or ():
                value = result.value
                cells += shared_cells
                cells += result.from_name, result.item_index
                if value is None or (label := value.to_label()) is None:
                    cells += None, False, reason or (value and value.get_shape()) or UNSUPPORTED
                else:
                    cells += label, value.choices is not None or value.taxonomy is not None, reason
            if not annotation.result:
                cells += *shared_cells, None, None, None, False, reason or EMPTY
            submission += 1
        for _ in task.drafts or ():
            cells += row, *[None] * 5, False, False, None, None, None, False, "draft"
    shared_names = (
        "row",
        "submission",
        "rater",
        "record",
        "created",
        "seconds",
        "gold",
        "is_submitted",
    )
    answers = build_row_frame(
        cells, *shared_names, "target", "part", "label", "is_choice", "exclusion"
    )
    return answers.with_columns(
        pl.col("is_submitted").cast(pl.Boolean), parse_seconds(pl.col("seconds"))
    )


def _exclude_region_answers(answers: pl.DataFrame) -> pl.DataFrame:
    """Different answers to one question within an annotation are about different regions."""
    keys = ["submission", "target", "part"]
    if answers["submission"].n_unique() == len(answers) or answers.n_unique(keys) == len(answers):
        return answers
    answers = answers.with_columns(is_region=pl.col("label").drop_nulls().n_unique().over(keys) > 1)
    is_region = pl.col("is_region")
    exclusion = pl.coalesce("exclusion", pl.when(is_region).then(pl.lit(REGIONS)))
    return clear_labels(answers.with_columns(exclusion=exclusion), is_region).drop("is_region")


def _get_exclusion_reason(annotation: Annotation) -> str | None:
    if annotation.was_cancelled or annotation.skipped:
        return "cancelled"
    if annotation.last_action is not None:
        return "rejected" if annotation.last_action == "rejected" else None
    if not annotation.reviews:
        return None
    reviews = [review for review in annotation.reviews if isinstance(review, Review)]
    if reviews and all(review.created_at for review in reviews):
        reviews = [max(reviews, key=lambda review: review.created_at or "")]
    decisions = {review.accepted for review in reviews}
    return "rejected" if False in decisions and True not in decisions else None


EXPORT = Export(
    "label-studio",
    flat.TITLE,
    _is_match,
    _read_export,
    has_blank_selections=True,
    has_local_ids=True,
)
