"""Match known answers (gold, or the truth of an evaluation) to the labeled items."""

from dataclasses import dataclass

import numpy as np

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.review import DECISION_COLUMN
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import clean_labels
from consensio.preprocessing.decisions import declare_classes, resolve_decisions
from consensio.preprocessing.ids import lookup_ids
from consensio.preprocessing.multilabel import expand_known_answers
from consensio.preprocessing.rows import find_run_starts


@dataclass(frozen=True)
class Answers:
    table: LabelTable  # the rows whose item and target are in the codebook
    keys: Integers  # (rows,) item * n_targets + target
    n_unmatched: int

    def select_first_rows(self, values: np.ndarray) -> Integers:
        """Return one row for each key, in key order. Conflicting `values` (rows,) raise."""
        order = np.argsort(self.keys, kind="stable")
        is_first = find_run_starts(self.keys[order])
        if (is_conflict := ~is_first & find_run_starts(values[order])).any():
            previous, row = order[is_conflict.argmax() - 1 :][:2]
            raise InputError(
                f"The item {format_value(self.table['item'][row])} has two different known answers:"
                f" {self.table.format_location(previous)} and {self.table.format_location(row)}."
            )
        return order[is_first]


def match_answers(table: LabelTable, options: Options, codebook: Codebook) -> Answers:
    """Expand the multiple-choice answers of `table`, and apply `match_scalar_answers`."""
    return match_scalar_answers(expand_known_answers(table, options, codebook), options, codebook)


def match_scalar_answers(table: LabelTable, options: Options, codebook: Codebook) -> Answers:
    """Clean the labels of `table`, and look up its items and targets in `codebook`.

    `codebook` has one scale. Rows for the targets of other scales are skipped. Rows for unknown
    targets count as unmatched in the scale of the first target.
    """
    (scale,), n_unknown = codebook.scales, 0
    if codebook.targets is not None and len(scale.targets) < codebook.n_targets:
        target = lookup_ids(table["target"], codebook.targets)
        n_unknown = int(((target < 0) & ~table["label"].is_null()).sum()) * (0 in scale.targets)
        table = table.filter_rows(np.isin(target, scale.targets))
        if not len(table):
            return Answers(table, np.zeros(0, np.int64), n_unknown)
    if DECISION_COLUMN in table.columns and scale.classes is not None:
        options = declare_classes(options, scale.classes)
    table = table.assign_column("label", clean_labels(table, options, scale.kind))
    table = table.filter_rows(~table["label"].is_null())
    keys = lookup_ids(table["item"], codebook.items)
    is_matched = keys >= 0
    if codebook.targets is not None and codebook.n_targets > 1:
        target = lookup_ids(table["target"], codebook.targets)
        keys, is_matched = keys * codebook.n_targets + target, is_matched & (target >= 0)
    matched = table.filter_rows(is_matched)
    matched = matched.assign_column("label", matched["label"].drop_unused_values())
    if DECISION_COLUMN in matched.columns and scale.classes is not None and len(matched):
        matched = resolve_decisions(matched, scale.classes)
    return Answers(matched, keys[is_matched], len(table) - len(matched) + n_unknown)
