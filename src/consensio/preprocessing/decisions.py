"""Match the decisions of a review, which a person typed, to the classes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.arrays import Integers, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.kinds import Kind
from consensio.core.options import Options
from consensio.data.classes import Classes
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.review import DECISION_COLUMN
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import format_examples
from consensio.preprocessing.rows import Rows


def declare_classes(options: Options, classes: Classes) -> Options:
    """Return `options` for cleaning decisions, which may be too few to show the kind of label."""
    if classes.values.dtype != pl.String:
        return options
    return replace(options, kind=Kind.NOMINAL, order=classes.values.to_list())


def resolve_decisions(table: LabelTable, classes: Classes) -> LabelTable:
    """Correct the letter case and whitespace of decisions, and raise if one is not a class.

    The labels of gold files without decisions count as classes.
    """
    labels, is_decision = table["label"], ~table[DECISION_COLUMN].is_null()
    if not classes.is_fixed and not is_decision.all():
        other_labels = labels.filter_rows(~is_decision).drop_unused_values()
        classes = classes.add_values(other_labels.values.to_list())
    if not (is_unknown := is_decision & (classes.encode_column(labels) < 0)).any():
        return table
    names = cast_to_text(classes.values).to_list()
    key_counts = Counter(map(_normalize_spelling, names))
    spellings = {key: name for name in names if key_counts[key := _normalize_spelling(name)] == 1}
    text = cast_to_text(labels.to_series())
    rows = is_unknown.nonzero()[0]
    corrected = [spellings.get(_normalize_spelling(value), value) for value in text.gather(rows)]
    labels = DictionaryColumn.from_series(text.scatter(rows, corrected)).drop_unused_values()
    if (is_unknown := is_decision & (classes.encode_column(labels) < 0)).any():
        raise _create_decision_error(table, is_unknown, classes.values)
    return table.assign_column("label", labels)


def check_question_classes(
    table: LabelTable, keys: Integers, codebook: Codebook, rows: Rows, tag_classes: Integers
) -> None:
    """Raise if a decision is a nominal class of other questions only. `rows` has all labels."""
    classes = codebook.classes
    if classes is None or classes.is_fixed or codebook.kind is Kind.ORDINAL:
        return
    if DECISION_COLUMN not in table.columns or codebook.n_targets == 1 or not len(table):
        return
    target, n_classes = keys % codebook.n_targets, len(classes)
    pairs = target * n_classes + classes.encode_column(table["label"])
    labeled = pl.Series(rows.target.astype(np.int64) * n_classes + rows.value).unique().to_numpy()
    known = np.unique(np.r_[labeled, tag_classes, pairs[table[DECISION_COLUMN].is_null()]])
    if (is_unknown := ~np.isin(pairs, known)).any():
        first = target[is_unknown.argmax()]
        expected = classes.values.gather(known[known // n_classes == first] % n_classes)
        raise _create_decision_error(table, is_unknown & (target == first), expected)


def _create_decision_error(table: LabelTable, is_unknown: Mask, classes: pl.Series) -> InputError:
    return InputError(
        f"{format_examples(table, is_unknown)} as a decision, but the classes are "
        f"{format_list(classes.to_list())}. Correct it. To add a class that no rater chose, give "
        "that answer in a second gold file, with a 'label' column and no 'decision' column."
    )


def _normalize_spelling(text: str) -> str:
    return "".join(text.split()).casefold()
