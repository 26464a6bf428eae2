"""Relate the encoded targets to the questions of the input."""

from dataclasses import replace

import polars as pl

from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.dataset import Dataset
from consensio.data.tags import QUESTION_COLUMN, TAG_COLUMN
from consensio.preprocessing.ids import lookup_ids


def add_tag_metadata(dataset: Dataset, questions: pl.Series) -> Dataset:
    """Add each tag target's question and tag to `target_metadata`.

    `questions` has the distinct targets before tags were expanded, so any other target is a tag.
    """
    if (targets := dataset.codebook.targets) is None or targets.dtype != pl.String:
        return dataset
    questions = cast_to_text(questions).drop_nulls()
    is_question = lookup_ids(DictionaryColumn(targets), questions) >= 0
    codes = {diagnostic.code for diagnostic in dataset.metadata.diagnostics}
    if is_question.all() or "tags-expanded" not in codes:
        return dataset
    names, rows = set(questions), list[tuple[str, str | None, str | None]]()
    for target, is_known in zip(targets, is_question, strict=True):
        ends = [index for index, character in enumerate(target) if character == ":"]
        question = next((target[:end] for end in ends if target[:end] in names), None)
        if is_known or question is None:
            rows.append((target, target, None))
        else:
            rows.append((target, question, target[len(question) + 1 :]))
    if not is_question.any() and not any(tag for *_, tag in rows):
        rows = [(target, None, target) for target in targets]  # One question's tags have no prefix.
    schema = dict.fromkeys(("target", QUESTION_COLUMN, TAG_COLUMN), pl.String)
    table = pl.DataFrame(rows, schema, orient="row")
    if (keys := dataset.metadata.target_metadata) is not None:
        keys = keys.with_columns(cast_to_text(keys["target"]))
        table = table.join(keys, left_on=QUESTION_COLUMN, right_on="target", how="left")
    return replace(dataset, metadata=replace(dataset.metadata, target_metadata=table))
