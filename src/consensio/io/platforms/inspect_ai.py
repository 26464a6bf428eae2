"""Inspect: one log per task and model, with each scorer's value for each sample and epoch."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, format_json_value
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    UNSUPPORTED,
    FieldResolver,
    RecordStruct,
    build_row_frame,
    require_records,
)
from consensio.io.platforms.judgments import (
    FAILED,
    build_judgment_table,
    build_skipped_table,
    decode_document,
    format_name,
    get_model_name,
    open_nested_records,
)
from consensio.io.platforms.lookup import has_keys

_TITLE = "Inspect"
_KEYS = {"sample": "id", "system": "model", "task": "task"}
_SAMPLE_FIELDS = ("id", "epoch", "input", "target")
_DETERMINISTIC_SCORERS = {"answer", "choice", "exact", "f1", "includes", "match", "math", "pattern"}
_MODEL_GRADED_SCORERS = {"model_graded_fact", "model_graded_qa"}
_GRADES = ("C", "I", "P", "N")  # correct, incorrect, partial, no answer
# Inspect gives such a reply the grade "I".
_GRADER_ERROR = "Grade not found in model output"


class Score(RecordStruct):
    value: Any = None
    explanation: str | None = None
    metadata: dict[str, Any] | None = None


class Sample(RecordStruct):
    id: int | str
    scores: dict[str, Score] | None = None
    error: Any = None


class ScorerSpec(RecordStruct):
    name: str
    options: dict[str, Any] | None = None


class Evaluation(RecordStruct):
    task: str
    model: str
    scorers: list[ScorerSpec] | None = None
    model_roles: dict[str, Any] | None = None


class Log(RecordStruct):
    eval: Evaluation
    samples: list[msgspec.Raw] | None = None


class Scorer(NamedTuple):
    name: str
    model: str | None
    criterion: str | None  # equal for scorers that differ only in `model`; None if deterministic


def _is_match(source: Source) -> bool:
    return isinstance(source, JsonSource) and has_keys(source, "eval", "plan", "status")


def _read_export(source: Source, options: Options) -> ExportTable:
    outer = require_records(source, _TITLE, "eval")
    log = decode_document(outer, Log)
    if not log.samples:
        reason = "the log has no samples (Inspect writes them with log_samples=True)"
        return build_skipped_table(source, options, _KEYS, reason)
    samples = open_nested_records(outer, log.samples, _SAMPLE_FIELDS)
    scorers: dict[str, Scorer] = {}
    cells: list[Any] = []
    for row, sample in enumerate(samples.decode_records(Sample)):
        if not sample.scores:
            cells += row, sample.id, None, None, None, FAILED if sample.error else "ungraded"
        for name, score in (sample.scores or {}).items():
            if name not in scorers or scorers[name].model is None:
                scorers[name] = _describe_scorer(name, score, log.eval)
            is_failed = (score.explanation or "").startswith(_GRADER_ERROR)
            values = score.value if isinstance(score.value, dict) else {None: score.value}
            for key, value in values.items():
                cells += row, sample.id, name, key
                if is_failed or value is None:
                    cells += None, FAILED
                elif isinstance(value, list | dict):
                    cells += None, UNSUPPORTED
                else:
                    cells += format_json_value(value), None
    answers = build_row_frame(cells, "row", "sample", "scorer", "key", "label", "exclusion")
    questions, diagnostics = _name_questions(source, answers, scorers, options)
    question = pl.col("scorer").replace(questions)
    qualified = pl.concat_str(question, "key", separator=": ", ignore_nulls=True)
    answers = answers.with_columns(
        system=pl.lit(log.eval.model),
        task=pl.lit(log.eval.task),
        rater=pl.col("scorer").replace(_name_raters(scorers, questions)),
        target=qualified if options.target == "scorer" else pl.coalesce("key", question),
    )
    options = replace(
        options,
        rater=None if options.rater == "scorer" else options.rater,
        target=None if options.target == "scorer" else options.target,
    )
    fields = FieldResolver(samples, item_keys=("metadata",))
    answers = answers.drop("scorer", "key")
    return build_judgment_table(answers, fields, options, _KEYS, diagnostics=diagnostics)


def _describe_scorer(name: str, score: Score, evaluation: Evaluation) -> Scorer:
    function, arguments = name, {}
    counts: Counter[str] = Counter()
    for spec in evaluation.scorers or ():
        # Further uses of one function are named with the suffixes 1, 2 and so on.
        base = spec.name.rpartition("/")[2]
        if name == f"{base}{counts[base] or ''}":
            function, arguments = base, dict(spec.options or {})
        counts[base] += 1
    if function in _DETERMINISTIC_SCORERS:
        return Scorer(name, None, None)
    is_built_in = function in _MODEL_GRADED_SCORERS
    role = arguments.pop("model_role", "grader" if is_built_in else None)
    models = [arguments.pop(key) for key in list(arguments) if key.endswith(("model", "models"))]
    models.append((evaluation.model_roles or {}).get(str(role)))
    match (score.metadata or {}).get("grading"):
        case [*_, {"model": model}]:
            models.append(model)
    if is_built_in:
        function = "model_graded"
        arguments = {key: arguments.get(key) for key in ("template", "instructions")}
    model = next(filter(None, map(get_model_name, models)), None)
    return Scorer(name, model, function + format_name(arguments))


def _name_questions(
    source: Source, answers: pl.DataFrame, scorers: dict[str, Scorer], options: Options
) -> tuple[dict[str, str], list[Diagnostic]]:
    """Return the question of each scorer, for its values that are not objects."""
    questions = {name: name for name in scorers}
    if options.target == "scorer":
        return questions, []
    are_grades = dict(
        answers.filter(pl.col("key").is_null() & pl.col("label").is_not_null())
        .group_by("scorer")
        .agg(pl.col("label").is_in(_GRADES).all())
        .iter_rows()
    )
    groups: dict[str, list[Scorer]] = {}
    for name, scorer in scorers.items():
        if name in are_grades and (scorer.criterion or options.rater == "scorer"):
            groups.setdefault("grade" if are_grades[name] else "score", []).append(scorer)
    diagnostics = []
    for question, group in groups.items():
        questions |= {scorer.name: question for scorer in group}
        first_names = {scorer.criterion: scorer.name for scorer in reversed(group)}
        if len(first_names) == 1 or options.rater == "scorer":
            continue
        names = format_list([scorer.name for scorer in group])
        models = [scorer.model for scorer in group if scorer.model]
        if len(set(models)) < len(models):  # One model answers several criteria.
            questions |= {scorer.name: first_names[scorer.criterion] for scorer in group}
        elif question == "grade" or len(models) == len(group):
            parts = f"Read the scorers {names} as raters (", Option("target", "scorer")
            diagnostics.append(Diagnostic("scorers-as-raters", *parts, " makes each a question)."))
        else:
            raise InputError(
                f"{source.name} has the scorers {names}. If they judge the same question, set ",
                Option("rater", "scorer"),
                ". If each is a question, set ",
                Option("target", "scorer"),
                ".",
            )
    return questions, diagnostics


def _name_raters(scorers: dict[str, Scorer], questions: dict[str, str]) -> dict[str, str]:
    """Name each rater by its model, and also by its scorer if a question has that model twice."""
    counts = Counter((questions[name], scorer.model) for name, scorer in scorers.items())
    return {
        name: model if counts[questions[name], model] == 1 else f"{model} ({name})"
        for name, model, _ in scorers.values()
        if model is not None
    }


EXPORT = Export("inspect", _TITLE, _is_match, _read_export)
