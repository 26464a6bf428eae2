"""Queries on the target column of a label table."""

from consensio.core.arrays import Mask
from consensio.data.column import cast_to_text
from consensio.data.table import LabelTable


def list_questions(table: LabelTable) -> list[str]:
    """Return the distinct targets as sorted text."""
    return (
        cast_to_text(table["target"].drop_unused_values().values)
        .drop_nulls()
        .unique()
        .sort()
        .to_list()
    )


def mask_questions(table: LabelTable, questions: list[str]) -> Mask:
    """Return whether each row's target is in `questions`."""
    target = table["target"]
    return target.expand_to_rows(cast_to_text(target.values).is_in(questions).fill_null(False))
