"""Mergeable summaries of partitions, from which the driver builds the codebook.

A summary is a label table of real rows with weights, so it goes through the same cleaning and kind
inference as a local table and raises the same errors.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.core.options import Options
from consensio.data.classes import MAX_CLASS_COUNT
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import ROW_COUNT, clean_labels
from consensio.preprocessing.filtering import drop_missing_labels
from consensio.preprocessing.ids import encode_ids, lookup_ids
from consensio.preprocessing.kind_inference import (
    MAX_INTEGER_CLASS_COUNT,
    EncodedLabels,
    encode_numbers,
)

_MAX_PAIR_COUNT = 100_000


@dataclass(frozen=True)
class PartitionSummary:
    """The first row of each distinct (target, label) pair, with its frequency in `ROW_COUNT`."""

    table: LabelTable

    def __add__(self, other: Self) -> "PartitionSummary":
        # Every partition lists all sources, so their original row numbers are comparable.
        tables = self.table, other.table
        rows = np.concatenate([table.source_rows for table in tables])
        columns = LabelTable.concat_tables(tables).columns
        return summarize_partition(replace(self.table, columns=columns, original_rows=rows))

    def to_table(self) -> LabelTable:
        """Return the table, with a copy of the labels that cleaning leaves unchanged."""
        return self.table.assign_column("raw_label", self.table["label"])


def summarize_partition(table: LabelTable) -> PartitionSummary:
    table = table.select_columns("target", "label", ROW_COUNT)
    keys = [role for role in table.columns if role != ROW_COUNT]
    row_count = pl.col(ROW_COUNT).sum() if ROW_COUNT in table.columns else pl.len()
    pairs = (
        pl.DataFrame({role: column.to_series() for role, column in table.columns.items()})
        .with_row_index("row")
        .group_by(keys, maintain_order=True)
        .agg(pl.col("row").first(), row_count.alias(ROW_COUNT))
        .cast({"row": pl.Int64, ROW_COUNT: pl.Int64})
    )
    # More pairs imply continuous labels or too many classes. Every target and class is retained.
    index, is_new = pl.int_range(pl.len()), pl.col("label").is_first_distinct()
    is_retained = (index < _MAX_PAIR_COUNT) | (is_new & (is_new.cum_sum() <= 2 * MAX_CLASS_COUNT))
    if "target" in keys:
        is_retained |= index.over("target") <= 2 * MAX_INTEGER_CLASS_COUNT
    pairs = pairs.filter(is_retained)
    table = table.gather_rows(pairs["row"].to_numpy())
    columns = {role: table[role].drop_unused_values() for role in keys}
    columns[ROW_COUNT] = DictionaryColumn(pairs[ROW_COUNT])
    return PartitionSummary(replace(table, columns=columns))


class LabelLookup(NamedTuple):
    """Applies the encoding of the summary to the rows of a partition."""

    codebook: Codebook
    raw_labels: pl.Series  # empty for continuous labels
    codes: pl.Series  # the class code of each raw label

    @classmethod
    def from_summary(cls, summary: EncodedLabels, codebook: Codebook) -> Self:
        raw_labels = cast_to_text(summary.table["raw_label"].to_series())
        pairs = pl.DataFrame({"text": raw_labels, "code": summary.value})
        return cls(codebook, *(pairs.clear() if codebook.classes is None else pairs.unique("text")))

    def encode_table(self, table: LabelTable, options: Options) -> EncodedLabels:
        label, codebook = table["label"], self.codebook
        if codebook.classes is not None:
            text = cast_to_text(label.values)
            label = label.replace_values(
                text.replace_strict(self.raw_labels, self.codes, default=None)
            )
        elif len(table):
            label = clean_labels(table, options, codebook.kind)
        table = drop_missing_labels(table.assign_column("label", label))
        label, target = table["label"].drop_unused_values(), np.zeros(len(table), np.uint32)
        if codebook.targets is not None:
            if table["target"].is_null().any():
                encode_ids(table, "target")  # Raises an error that names the row.
            target = lookup_ids(table["target"], codebook.targets).astype(np.uint32)
        value = (
            encode_numbers(label)
            if codebook.classes is None
            else label.expand_to_rows(label.values)
        )
        return EncodedLabels(table, target, value)
