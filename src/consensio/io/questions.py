"""Select the questions of an input."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.data.questions import list_questions, mask_questions
from consensio.data.table import LabelTable
from consensio.io.inference.roles import normalize_name
from consensio.io.parquet_order import add_parquet_order

_COMMENT_WORDS = ("comment", "feedback", "remark", "note", "reason", "explanation", "justification")


def resolve_questions(table: LabelTable, options: Options, keep_target: bool) -> LabelTable:
    """Filter the questions, and drop a target column that holds none unless `keep_target`."""
    table = add_parquet_order(table, options)
    is_inferred = "target" in table.names and options.target is None and not keep_target
    if is_inferred and not has_varying_target(table):
        table = drop_target(table)
    is_export = table.layout == "export"
    if is_export:
        names = cast_to_text(table["target"].values).str.strip_chars().str.normalize("NFC")
        table = table.assign_column("target", table["target"].replace_values(names))
    if options.question:
        questions = list_questions(table) if "target" in table.columns else []
        table = select_questions(table, options.question, questions)
    elif is_export and options.label is None:
        table = _drop_free_text(table)
    if not is_export or len(questions := list_questions(table)) > 1:
        return table
    if len(table):
        message = f"The question is {format_list(questions)}."
        table = table.add_diagnostic(Diagnostic("single-question", message))
    return table if keep_target else table.drop_columns("target")


def drop_target(table: LabelTable) -> LabelTable:
    diagnostic = Diagnostic(
        "target-column-ignored",
        f"Ignored the column {format_value(table.names['target'])}, which has one value for each ",
        "item (",
        Option("target"),
        " uses it as the question).",
    )
    return table.drop_columns("target").add_diagnostic(diagnostic)


def has_varying_target(table: LabelTable) -> bool:
    """Return whether any item has several targets."""
    # The first rows usually suffice, which avoids encoding all item ids.
    for part in table.gather_rows(np.arange(min(len(table), 10_000))), table:
        has_keys = ~(part["item"].is_null() | part["target"].is_null())
        if has_keys.any():
            item, target = (
                part[role].filter_rows(has_keys).deduplicate_values() for role in ("item", "target")
            )
            last_target = np.zeros(len(item.values), np.uint32)
            last_target[item.value_indices] = target.value_indices
            if (last_target[item.value_indices] != target.value_indices).any():
                return True
    return False


def select_questions(
    table: LabelTable, requested: Sequence[str], questions: list[str]
) -> LabelTable:
    """Return the rows of the `requested` questions, given all `questions` of the input."""
    if "target" not in table.columns:
        raise InputError(Option("question"), f" was given, but {table.name} has no questions.")
    selected = []
    for name in map(str, requested):
        key = normalize_name(name.removeprefix("Answer.").removeprefix("OUTPUT:"))
        matches = (
            [name] if name in questions else [q for q in questions if normalize_name(q) == key]
        )
        if not matches:
            raise InputError(
                f"{table.name} has no question {format_value(name)}. "
                f"It has {format_list(questions, 40)}."
            )
        selected += matches
    return table.filter_rows(mask_questions(table, selected))


def _drop_free_text(table: LabelTable) -> LabelTable:
    """Drop comment fields, which platforms export like questions, and unanswered questions."""
    if len(questions := list_questions(table)) < 2:
        return table
    sample = table.gather_rows(np.arange(0, len(table), len(table) // 50_000 + 1))
    label = pl.col("label")
    is_text = label.cast(pl.Float64, strict=False).is_null().all()
    statistics = (
        pl.DataFrame({role: cast_to_text(sample[role].to_series()) for role in ("target", "label")})
        .filter(~sample["label"].is_list())
        .drop_nulls()
        .group_by("target")
        .agg(
            is_unique_text=(label.n_unique() > 0.8 * pl.len()) & is_text,
            is_prose=(label.str.count_matches(r"\s").mean() >= 3) & (pl.len() > 3),
        )
    )
    free_text = [
        name
        for name, is_unique_text, is_prose in statistics.sort("target").iter_rows()
        if is_unique_text and (is_prose or any(word in name.lower() for word in _COMMENT_WORDS))
    ]
    answered = table["target"].filter_rows(~table["label"].is_null()).drop_unused_values().values
    dropped = free_text + sorted(set(questions) - set(cast_to_text(answered)))
    if len(dropped) in (0, len(questions)):
        return table
    table = table.filter_rows(~mask_questions(table, dropped))
    message = f"Skipped the free-text answers to {format_list(free_text)}."
    return table.add_diagnostic(Diagnostic("free-text-skipped", message)) if free_text else table
