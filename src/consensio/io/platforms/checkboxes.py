"""Empty selections. Most platforms export them as a blank cell, or omit the question."""

import numpy as np
import polars as pl

from consensio.core.arrays import Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_list
from consensio.core.messages import Count
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.questions import mask_questions
from consensio.data.table import LabelTable
from consensio.io.formats.json import Label, build_column

EMPTY = "empty"  # the exclusion reason for a submission without any answer
OMITTED = "omitted"  # marks a placeholder row for a question that a submission lacks
_MAX_SKIPPED_FRACTION = 0.2  # of the submissions to a radio group


def is_radio_group(selection_sizes: pl.Series) -> bool:
    """Return whether buttons are exclusive, given the number selected in each submission."""
    max_skipped_count = max(1, _MAX_SKIPPED_FRACTION * selection_sizes.count())
    return not (selection_sizes > 1).any() and (selection_sizes == 0).sum() <= max_skipped_count


def add_omitted_answers(answers: pl.DataFrame, is_choice: pl.Expr, *keys: str) -> pl.DataFrame:
    """Add a row with a null label for each choice question that a submission lacks.

    `is_choice` selects the answers to choice questions, and `keys` identify a submission. The
    column `is_submitted` is false for drafts and rejected work.
    """
    if "part" in answers and answers["part"].is_null().all():
        answers = answers.drop("part")
    target = answers["target"]
    if "part" not in answers and target.eq_missing(target[:1]).all():
        return answers
    choices = answers.filter(is_choice, pl.col("target").is_not_null())
    if choices.is_empty():
        return answers
    answers = answers.with_columns(pl.col("exclusion").cast(pl.String))
    exclusion = pl.col("exclusion")
    is_empty = exclusion.eq_missing(EMPTY)
    submissions = answers.filter(pl.col("is_submitted")).unique(keys, keep="first")
    submissions = submissions.drop("target", "label", "choices", "part", strict=False)
    if "part" in answers:
        parts = choices.select("row", "part", "target").drop_nulls().unique()
        questions = choices.filter(pl.col("part").is_null()).select("target").unique()
        expected = pl.concat(
            [submissions.join(questions, how="cross"), submissions.join(parts, on="row")],
            how="diagonal",
        )
        keys = *keys, "part"
    else:
        expected = submissions.join(choices.select("target").unique(), how="cross")
    omitted = expected.join(answers, on=[*keys, "target"], how="anti", nulls_equal=True)
    omitted = omitted.sort(*keys, "target").with_columns(
        exclusion=pl.when(is_empty).then(exclusion).otherwise(pl.lit(OMITTED))
    )
    is_replaced = is_empty & pl.col("row").is_in(omitted["row"].implode())
    return pl.concat([answers.filter(~is_replaced), omitted], how="diagonal_relaxed")


def mark_blanks(answers: pl.DataFrame) -> pl.DataFrame:
    """Add `is_blank`, which is true if a submission has no value for a question and else null."""
    is_blank = pl.col("label").is_null() & pl.col("target").is_not_null()
    if "exclusion" in answers:
        is_blank &= pl.col("exclusion").cast(pl.String).is_in([EMPTY, OMITTED]).fill_null(True)
    return answers.with_columns(is_blank=pl.when(is_blank).then(True))


def fill_blanks(table: LabelTable, options: Options) -> LabelTable:
    """Replace the blank answers to checkbox questions by an empty selection."""
    if "is_blank" not in table.columns:
        return table
    is_blank = ~table["is_blank"].is_null()
    table = table.drop_columns("is_blank")
    is_filled = np.zeros(len(table), bool)
    questions = _find_checkbox_questions(table, is_blank, options)
    empty_labels: list[Label] = ["false", []]
    for empty_label in empty_labels:
        names = [name for name, label in questions.items() if label == empty_label]
        if not names:
            continue
        mask = is_blank & mask_questions(table, names)
        is_filled |= mask
        table = _assign_label(table, "label", mask, empty_label)
        if "is_gold" in table.columns:
            table = _assign_label(table, "gold", mask & ~table["is_gold"].is_null(), empty_label)
    if questions:
        table = table.add_diagnostic(describe_filled_blanks(sorted(questions), is_filled))
    if "exclusion" not in table.columns:
        return table
    table = _assign_label(table, "exclusion", is_filled, None)
    exclusion = table["exclusion"]
    return table.filter_rows(exclusion.expand_to_rows(exclusion.values.ne_missing(OMITTED)))


def describe_filled_blanks(questions: list[str], is_filled: Mask) -> Diagnostic:
    count = Count(int(is_filled.sum()), "blank answer")
    message = f" to {format_list(questions)} as no checkbox selected."
    return Diagnostic("empty-selections", "Read ", count, message)


def _find_checkbox_questions(
    table: LabelTable, is_blank: Mask, options: Options
) -> dict[str, Label]:
    """Return the label of an empty selection for each checkbox question that has blanks."""
    label = pl.col("label").drop_nulls()
    statistics = (
        pl.DataFrame({role: cast_to_text(table[role].to_series()) for role in ("target", "label")})
        .with_columns(is_blank=is_blank, is_list=table["label"].is_list())
        .group_by("target")
        .agg(
            blank_count=pl.col("is_blank").sum(),
            has_list=pl.col("is_list").any(),
            label_count=label.len(),
            is_constant=label.min() == label.max(),
            value=label.first(),
        )
        .filter(pl.col("blank_count") > 0, pl.col("label_count") > 0)
    )
    questions: dict[str, Label] = {}
    for name, blank_count, has_list, label_count, is_constant, value in statistics.iter_rows():
        # A single checkbox exports either its one value or nothing.
        is_single_checkbox = is_constant and min(blank_count, label_count) > 1
        if is_constant and value.lower() == "true" and not (has_list or options.tags):
            questions[name] = "false"
        elif has_list or options.tags or is_single_checkbox:
            questions[name] = []
    return questions


def _assign_label(table: LabelTable, role: str, mask: Mask, label: Label) -> LabelTable:
    column = table.columns.get(role) or DictionaryColumn.from_constant(None, len(table))
    extended = DictionaryColumn.concat_columns([column, build_column([label])])
    rows = np.where(mask, len(table), np.arange(len(table)))
    return table.assign_column(role, extended.gather_rows(rows))
