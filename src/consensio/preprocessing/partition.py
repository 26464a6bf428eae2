"""Encode the ids, gold and item metadata of one partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, count_codes
from consensio.data.state import ModelState
from consensio.data.table import LabelTable
from consensio.preprocessing.decisions import check_question_classes
from consensio.preprocessing.gold import (
    Gold,
    add_gold_classes,
    build_gold_sample,
    encode_gold,
    match_gold,
)
from consensio.preprocessing.ids import encode_ids, encode_raters
from consensio.preprocessing.item_metadata import extract_item_metadata
from consensio.preprocessing.kind_inference import EncodedLabels
from consensio.preprocessing.model_codebook import validate_gold_classes
from consensio.preprocessing.multilabel import list_tag_classes
from consensio.preprocessing.repeats import RepeatPolicy, Repeats, resolve_repeats
from consensio.preprocessing.rows import Rows
from consensio.preprocessing.times import list_ambiguous_dates


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """One partition as integer codes. `rows` is in input order until `resolve_repeats`."""

    index: int
    codebook: Codebook
    rows: Rows
    gold: Gold
    repeat_policy: RepeatPolicy
    item_metadata: pl.DataFrame
    tag_classes: Integers  # from `list_tag_classes`
    diagnostics: Sequence[Diagnostic]
    gold_sample: pl.DataFrame | None = None  # as in `InputMetadata`

    def count_classes(self) -> Integers:
        return count_codes(self.rows.value, len(self.codebook.classes or ()))

    def list_ambiguous_dates(self) -> list[str]:
        table = self.repeat_policy.table
        return list_ambiguous_dates(table["time"]) if "time" in table.columns else []

    def resolve_repeats(
        self, class_counts: Integers | None, ambiguous_dates: Sequence[str] | None
    ) -> tuple[Self, Repeats]:
        """Sort the rows and apply the repeat policy. Both arguments cover all partitions."""
        rows, repeats, diagnostics = resolve_repeats(
            self.rows, self.repeat_policy, class_counts, ambiguous_dates or ()
        )
        return replace(self, rows=rows, diagnostics=[*self.diagnostics, *diagnostics]), repeats


class ScaleLabels(NamedTuple):
    """The labels of one scale, and the arguments that apply to them."""

    labels: EncodedLabels
    codebook: Codebook
    options: Options
    model: ModelState | None


def encode_partition(
    scales: Sequence[ScaleLabels],
    index: int,
    gold_table: LabelTable | None,
    partition_items: Callable[[DictionaryColumn], Codes] | None,
) -> list[EncodedRows]:
    """Encode each scale of partition `index`. All get the partition's items and raters."""
    table, target, value = _concat_labels([scale.labels for scale in scales])
    item = encode_ids(table, "item")
    sort_keys = [item.value_indices, target, value]
    rater, diagnostics = encode_raters(table, scales[0].options, sort_keys)
    item_metadata, metadata_diagnostics = extract_item_metadata(table, item)
    if gold_table is not None and partition_items is not None:
        gold_table = gold_table.filter_rows(partition_items(gold_table["item"]) == index) or None

    parts, stop = [], 0
    for (table, target, value), codebook, options, model in scales:
        start, stop = stop, stop + len(table)
        codebook = replace(codebook, items=item.values, raters=rater.values)
        rows = Rows(item.value_indices[start:stop], target, rater.value_indices[start:stop], value)
        user_gold, export_gold = match_gold(gold_table, table, options, codebook)
        for answers in filter(None, (user_gold, export_gold)):
            if model is not None:
                validate_gold_classes(answers, model)
            codebook, rows, class_diagnostics = add_gold_classes(answers, codebook, rows)
            diagnostics += class_diagnostics
        gold, gold_diagnostics = encode_gold(user_gold, export_gold, codebook, rows)
        policy = RepeatPolicy.from_options(options, table, model is None or model.splits_votes)
        diagnostics += gold_diagnostics + metadata_diagnostics
        tags = list_tag_classes(table, codebook)
        if user_gold is not None and partition_items is None:
            check_question_classes(user_gold.table, user_gold.keys, codebook, rows, tags)
        sample = build_gold_sample(user_gold, gold, codebook)
        parts.append(
            EncodedRows(
                index, codebook, rows, gold, policy, item_metadata, tags, diagnostics, sample
            )
        )
        diagnostics, metadata_diagnostics = [], []
    return parts


def _concat_labels(parts: Sequence[EncodedLabels]) -> EncodedLabels:
    """Concatenate subsets of the rows of one table, without their label columns."""
    if len(parts) == 1:
        return parts[0]
    tables, targets, values = zip(*parts, strict=True)
    stacked = LabelTable.concat_tables([table.drop_columns("label", "gold") for table in tables])
    table = replace(
        tables[0],
        columns=stacked.columns,
        item_metadata=stacked.item_metadata,
        original_rows=np.concatenate([table.source_rows for table in tables]),
    )
    return EncodedLabels(table, np.concatenate(targets), np.concatenate(values))
