"""FastChat (MT-Bench): one JSON line per score that a judge gave to one turn of a system."""

from typing import Any

import polars as pl

from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import format_json_value
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    require_records,
)
from consensio.io.platforms.judgments import FAILED, build_judgment_table, has_list_field
from consensio.io.platforms.lookup import has_keys

_TITLE = "FastChat"
_REQUIRED_KEYS = ("question_id", "model", "judge", "score")
_PAIRWISE_KEYS = ("question_id", "model_1", "model_2", "judge")
_KEYS = {"question_id": "question_id", "system": "model", "turn": "turn"}
# The built-in templates ask for the same score, of different categories and turns.
_BUILT_IN_TEMPLATE = r"^single(-math)?-v\d+$"


class Judgment(RecordStruct):
    question_id: int | float | str
    model: str
    judge: tuple[str, str] | str  # the model and the prompt template
    score: float | None = None
    turn: int | float | str = 1


def _is_match(source: Source) -> bool:
    has_judgment_keys = has_keys(source, *_REQUIRED_KEYS) or has_keys(source, *_PAIRWISE_KEYS)
    return has_judgment_keys and has_list_field(source, "judge")


def _read_export(source: Source, options: Options) -> ExportTable:
    if has_keys(source, *_PAIRWISE_KEYS):
        raise InputError(
            f"{source.name} holds pairwise FastChat judgments, which compare models instead of "
            "labeling items. Read it with `rank`, or aggregate the *_single.jsonl file from "
            "FastChat's single mode."
        )
    cells: list[Any] = []
    for line in require_records(source, _TITLE, *_REQUIRED_KEYS).decode_records(Judgment):
        cells += line.question_id, line.model, line.turn
        cells += (line.judge, "score") if isinstance(line.judge, str) else line.judge
        # FastChat writes -1 if the judge's reply has no rating.
        is_failed = line.score is None or line.score < 0
        cells += (None, FAILED) if is_failed else (format_json_value(line.score), None)
    answers = build_row_frame(cells, *_KEYS, "rater", "target", "label", "exclusion")
    question = pl.col("target").str.strip_suffix("-multi-turn")
    answers = answers.with_row_index("row").with_columns(
        question.str.replace(_BUILT_IN_TEMPLATE, "score")
    )
    return build_judgment_table(answers, FieldResolver(source), options, _KEYS, time="tstamp")


EXPORT = Export("fastchat", _TITLE, _is_match, _read_export)
