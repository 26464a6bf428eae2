"""promptfoo: one result per test, prompt and provider, with a verdict for each assertion."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, format_json_value
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    require_records,
)
from consensio.io.platforms.judgments import (
    FAILED,
    build_judgment_table,
    decode_document,
    format_name,
    get_model_name,
    open_nested_records,
)
from consensio.io.platforms.lookup import has_keys

_TITLE = "promptfoo"
_KEYS = {"test": "test", "system": "provider", "prompt": "prompt"}
_RESULT_FIELDS = ("testIdx", "promptIdx", "latencyMs", "cost", "success")
_GRADED_TYPE = re.compile(
    r"rubric|model-graded|g-eval|factuality|relevance|context-|select-best|redteam"
)
# Versions without `metadata.graderError` report a grader's error as a failed assertion.
_GRADER_ERROR = re.compile(
    r"API (call )?error|No output$|Could not extract JSON|\S+ produced malformed response"
)


class Assertion(RecordStruct):
    type: str = "assertion"
    value: Any = None
    metric: str | None = None
    provider: Any = None


class Verdict(RecordStruct, rename="camel"):
    has_passed: bool | None = msgspec.field(name="pass", default=None)
    score: float | None = None
    reason: Any = None
    assertion: Assertion | None = None
    metadata: dict[str, Any] | None = None
    component_results: "list[Verdict | None] | None" = None


class GraderOptions(RecordStruct):
    provider: Any = None


class Case(RecordStruct, rename="camel"):
    description: Any = None
    vars: dict[str, Any] | None = None
    provider_output: Any = None
    options: GraderOptions | None = None


class Prompt(RecordStruct):
    label: str | None = None
    display: str | None = None  # the label in early versions


class Result(RecordStruct, rename="camel"):
    test_idx: int | None = None
    prompt_idx: int | None = None
    test_case: Case = msgspec.field(default_factory=Case)
    vars: dict[str, Any] | None = None
    provider: Any = None
    prompt: Prompt = msgspec.field(default_factory=Prompt)
    grading_result: Verdict | None = None
    error: Any = None


class Summary(RecordStruct):
    results: list[msgspec.Raw]


class Document(RecordStruct):
    results: Summary | list[msgspec.Raw]
    config: dict[str, Any] | None = None


def _is_match(source: Source) -> bool:
    signatures = ("evalId",), ("shareableUrl",), ("version", "timestamp", "stats")
    is_document = any(has_keys(source, "results", *keys) for keys in signatures)
    return isinstance(source, JsonSource) and (is_document or _has_result_lines(source))


def _has_result_lines(source: Source) -> bool:
    return has_keys(source, "testIdx", "promptIdx", "testCase")


def _read_export(source: Source, options: Options) -> ExportTable:
    results, default_grader = _open_results(source)
    use_scores = options.label == "score"
    cells: list[Any] = []
    has_fractions = False
    for row, result in enumerate(results.decode_records(Result)):
        prompt = format_name(result.prompt.label or result.prompt.display)
        key = row, _format_test(result), get_model_name(result.provider), prompt, result.prompt_idx
        grader = get_model_name((result.test_case.options or GraderOptions()).provider)
        verdicts = list(_iter_verdicts(result.grading_result))
        if not verdicts:
            cells += *key, None, None, None, None, None, FAILED if result.error else "ungraded"
        for assertion, verdict in verdicts:
            judge = get_model_name(assertion.provider)
            if _GRADED_TYPE.search(assertion.type):
                judge = judge or grader or default_grader
                has_fractions |= 0 < (verdict.score or 0) < 1
            label = "pass" if verdict.has_passed else "fail"
            cells += *key, assertion.type, assertion.metric, format_name(assertion.value), judge
            if _is_grader_error(verdict):
                cells += None, FAILED
            else:
                cells += format_json_value(verdict.score) if use_scores else label, None
    names = "prompt_index", "type", "metric", "criterion", "judge", "label", "exclusion"
    answers = _assign_questions(build_row_frame(cells, "row", *_KEYS, *names))
    # Providers that differ only in their configuration have the same name.
    is_ambiguous = pl.col("prompt_index").n_unique().over("system", "prompt") > 1
    numbered = pl.format("{} #{}", "system", "prompt_index")
    answers = answers.with_columns(system=pl.when(is_ambiguous).then(numbered).otherwise("system"))
    diagnostics = []
    if has_fractions and not use_scores:
        parts = "Used the pass or fail verdicts (", Option("label", "score"), " uses the scores)."
        diagnostics.append(Diagnostic("scores-available", *parts))
    if options.label in ("score", "pass"):
        options = replace(options, label=None)
    fields = FieldResolver(results, item_keys=("vars", "metadata", "testCase", "response"))
    answers = answers.select("row", *_KEYS, "rater", "target", "label", "exclusion")
    return build_judgment_table(answers, fields, options, _KEYS, diagnostics=diagnostics)


def _open_results(source: Source) -> tuple[JsonSource, str]:
    """Return a source with one record per result, and the name of the default grader."""
    grader = None
    if _has_result_lines(source):
        results = require_records(source, _TITLE)
    else:
        outer = require_records(source, _TITLE, "results")
        document = decode_document(outer, Document)
        records = getattr(document.results, "results", document.results)
        if not records:
            raise InputError(f"{source.name} has no results.")
        results = open_nested_records(outer, records, _RESULT_FIELDS)
        grader = document.config
        for key in "defaultTest", "options", "provider":
            grader = grader.get(key) if isinstance(grader, dict) else None
    return results, get_model_name(grader) or "default grader"


def _format_test(result: Result) -> str | None:
    """Name a test by its content: `testIdx` differs between repeats and between files."""
    case = result.test_case
    variables = case.vars or result.vars or {}
    content = next(iter(variables.values())) if len(variables) == 1 else variables or None
    parts = map(format_name, (case.description, content, case.provider_output))
    return ": ".join(filter(None, parts)) or format_json_value(result.test_idx)


def _iter_verdicts(result: Verdict | None) -> Iterator[tuple[Assertion, Verdict]]:
    """Yield the verdict of each assertion, except for the totals of assertion sets."""
    if result is None:
        return
    verdicts = [verdict for verdict in result.component_results or [result] if verdict]
    for verdict in verdicts:
        # A set's members are usually listed both inside the set and after it.
        if verdict.assertion is not None and verdict.assertion.type != "assert-set":
            yield verdict.assertion, verdict
        elif verdict.component_results:
            yield from (entry for entry in _iter_verdicts(verdict) if entry[1] not in verdicts)
        elif _is_grader_error(verdict):
            yield Assertion(), verdict


def _is_grader_error(verdict: Verdict) -> bool:
    if verdict.has_passed is None or (verdict.metadata or {}).get("graderError"):
        return True
    return not verdict.has_passed and _GRADER_ERROR.match(str(verdict.reason)) is not None


def _assign_questions(answers: pl.DataFrame) -> pl.DataFrame:
    """Add `rater` and `target`. An assertion without a judge is the only rater of its question."""
    kind, metric, criterion, judge = map(pl.col, ("type", "metric", "criterion", "judge"))
    assertion = "row", "type", "criterion"
    # Different metrics for one criterion name the judges, not the question.
    is_per_judge = (metric.n_unique().over(assertion) > 1) & (judge.n_unique().over(assertion) > 1)
    answers = answers.with_columns(
        pl.when(~is_per_judge).then(metric), rater=pl.coalesce(judge, kind)
    ).with_columns(
        target=pl.when(judge.is_null() & metric.is_not_null())
        .then(pl.format("{} ({})", metric, kind))
        .otherwise(pl.coalesce(metric, kind)),
        # Without a metric, only equal criteria show that two judges answer one question.
        criterion_count=criterion.n_unique().over(
            "row", "type", "metric", pl.when(metric.is_not_null()).then(judge).alias("group")
        ),
    )
    # One criterion that varies by test is that test's expected answer, not a question.
    is_shared = metric.is_null() & judge.is_not_null() & (criterion.n_unique().over("target") == 1)
    is_question = is_shared | (pl.col("criterion_count").max().over("target") > 1)
    qualified = pl.concat_str("target", criterion, separator=": ", ignore_nulls=True)
    return answers.with_columns(
        target=pl.when(is_question & kind.is_not_null()).then(qualified).otherwise("target")
    )


EXPORT = Export("promptfoo", _TITLE, _is_match, _read_export)
