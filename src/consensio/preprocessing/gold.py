"""Encode the gold from the user's table and from the gold column of a platform export."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_list
from consensio.core.messages import Count
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn
from consensio.data.review import PROBABILITY_COLUMN, SAMPLE_ROLE
from consensio.data.table import LabelTable
from consensio.preprocessing.kind_inference import encode_classes, encode_numbers
from consensio.preprocessing.matching import Answers, match_answers, match_scalar_answers
from consensio.preprocessing.rows import Rows


class Gold(NamedTuple):
    keys: Integers  # item * n_targets + target, sorted
    values: NDArray[Any]


def match_gold(
    gold_table: LabelTable | None, table: LabelTable, options: Options, codebook: Codebook
) -> tuple[Answers | None, Answers | None]:
    """Return the answers of `gold_table`, and those of the gold column of `table`."""
    user_gold = None if gold_table is None else match_answers(gold_table, options, codebook)
    if "gold" not in table.columns or (is_missing := table["gold"].is_null()).all():
        return user_gold, None
    export_table = table.assign_column("label", table["gold"]).filter_rows(~is_missing)
    return user_gold, match_scalar_answers(export_table, options, codebook)


def add_gold_classes(
    answers: Answers, codebook: Codebook, rows: Rows
) -> tuple[Codebook, Rows, list[Diagnostic]]:
    """Add the classes that occur only in `answers`, and remap the class codes of `rows`."""
    classes, labels = codebook.classes, answers.table["label"]
    if (
        classes is None
        or not len(labels)
        or classes.is_fixed
        or not (is_new := classes.encode_column(labels) < 0).any()
    ):
        return codebook, rows, []
    added = labels.filter_rows(is_new).deduplicate_values().values.to_list()
    extended = classes.add_values(added)
    codes = extended.encode_column(DictionaryColumn(classes.values, rows.value)).astype(np.uint32)
    message = f"The gold has classes that no rater chose: {format_list(added)}."
    diagnostics = [Diagnostic("gold-classes-added", message)]
    return codebook.replace_classes(extended), rows._replace(value=codes), diagnostics


def encode_gold(
    user_gold: Answers | None, export_gold: Answers | None, codebook: Codebook, rows: Rows
) -> tuple[Gold, list[Diagnostic]]:
    """Merge the results of `match_gold`. The user's gold takes precedence."""
    gold, diagnostics = Gold(np.zeros(0, np.int64), rows.value[:0].copy()), list[Diagnostic]()
    if user_gold is not None:
        gold, diagnostics = _encode_user_gold(user_gold, codebook, rows)
    if export_gold is not None:
        extra, export_diagnostics = _encode_export_gold(export_gold, codebook)
        keys, first = np.unique(np.append(gold.keys, extra.keys), return_index=True)
        gold = Gold(keys, np.append(gold.values, extra.values)[first])
        diagnostics += export_diagnostics
    return gold, diagnostics


def build_gold_sample(
    answers: Answers | None, gold: Gold, codebook: Codebook
) -> pl.DataFrame | None:
    """Return `InputMetadata.gold_sample` for those of `answers` that are in `gold`."""
    if answers is None or SAMPLE_ROLE not in answers.table.columns:
        return None
    table = answers.table
    rows = np.flatnonzero(~table[SAMPLE_ROLE].is_null() & np.isin(answers.keys, gold.keys))
    item, target = np.divmod(answers.keys[rows], codebook.n_targets)
    codes = {"item": item, "target": target, "sample": table.get_source_indices(rows)}
    probability = table[PROBABILITY_COLUMN].gather_rows(rows).to_series().cast(pl.Float64)
    sample = pl.DataFrame(codes).cast(pl.UInt32).with_columns(probability=probability)
    return sample.unique([*codes], keep="first", maintain_order=True) if len(rows) else None


def _encode_values(answers: Answers, codebook: Codebook) -> NDArray[Any]:
    if not len(answers.keys):
        return np.zeros(0, np.float64 if codebook.classes is None else np.uint32)
    if codebook.classes is None:
        return encode_numbers(answers.table["label"])
    return encode_classes(answers.table, codebook.classes)


def _encode_user_gold(
    answers: Answers, codebook: Codebook, rows: Rows
) -> tuple[Gold, list[Diagnostic]]:
    values = _encode_values(answers, codebook)
    first, n_ignored = answers.select_first_rows(values), answers.n_unmatched
    if codebook.n_targets > 1:
        unit_keys = pl.Series(rows.item * np.int64(codebook.n_targets) + rows.target)
        is_labeled = pl.Series(answers.keys[first]).is_in(unit_keys.implode()).to_numpy()
        first, n_ignored = first[is_labeled], n_ignored + int((~is_labeled).sum())
    diagnostics = [Diagnostic("gold-used", "Used ", Count(len(first), "gold answer"), ".")]
    if n_ignored:
        count = Count(n_ignored, "gold answer")
        diagnostics += [Diagnostic("gold-ignored", "Ignored ", count, " for items without labels.")]
    return Gold(answers.keys[first], values[first]), diagnostics


def _encode_export_gold(answers: Answers, codebook: Codebook) -> tuple[Gold, list[Diagnostic]]:
    """Users cannot easily edit an export, so conflicting gold is skipped and not an error."""
    pairs = pl.DataFrame({"key": answers.keys, "value": _encode_values(answers, codebook)}).unique()
    keys, values = pairs.filter(pl.col("key").is_unique()).sort("key")
    count = Count(len(keys), "gold answer")
    diagnostics = [Diagnostic("export-gold-used", "Used ", count, " that the export marks.")]
    if n_conflicts := pairs["key"].n_unique() - len(keys):
        parts = "Ignored the export's conflicting gold on ", Count(n_conflicts, "item"), "."
        diagnostics.append(Diagnostic("export-gold-conflict", *parts))
    return Gold(keys.to_numpy(), values.to_numpy()), diagnostics
