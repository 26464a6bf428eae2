"""Submissions that an export marks as ground truth."""

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.messages import Count
from consensio.data.column import DictionaryColumn
from consensio.data.table import LabelTable


def separate_ground_truth(table: LabelTable) -> LabelTable:
    """Drop the votes of the rows `is_gold`, and copy their gold to the other votes on the item.

    An item without other votes would leave the results, so its row remains a vote without gold.
    Conflicting gold is unchanged: preprocessing ignores and counts it.
    """
    if "is_gold" not in table.columns or "gold" not in table.columns:
        return table.drop_columns("is_gold")
    row, is_gold = pl.col("row"), pl.col("is_gold")
    frame = pl.DataFrame({role: table[role].to_series() for role in ("item", "target", "label")})
    frame = frame.with_row_index("row").with_columns(
        is_gold=~table["is_gold"].is_null() & ~table["gold"].is_null()
    )
    units = (
        frame.filter(pl.col("label").is_not_null())
        .group_by("item", "target")
        .agg(
            gold_row=row.filter(is_gold).first(),
            gold_count=pl.col("label").filter(is_gold).n_unique(),
            has_votes=(~is_gold).any(),
        )
        .filter(pl.col("gold_count") == 1)
    )
    gold_rows, is_dropped, is_only_vote = frame.join(
        units, on=["item", "target"], how="left", maintain_order="left"
    ).select(
        pl.when(~pl.col("has_votes")).then(len(table)).otherwise(pl.coalesce("gold_row", row)),
        is_dropped=is_gold & pl.col("has_votes").fill_null(False),
        is_only_vote=is_gold & ~pl.col("has_votes").fill_null(True),
    )
    gold = DictionaryColumn.concat_columns([table["gold"], DictionaryColumn.from_constant(None, 1)])
    table = table.assign_column("gold", gold.gather_rows(gold_rows.to_numpy().astype(np.int64)))
    for code, mask, usage in (
        ("ground-truth-as-gold", is_dropped, " as gold only, not as votes."),
        ("ground-truth-as-vote", is_only_vote, " as votes, because their items have no others."),
    ):
        if count := int(mask.sum()):
            parts = "Used ", Count(count, "ground-truth answer"), usage
            table = table.add_diagnostic(Diagnostic(code, *parts))
    return table.drop_columns("is_gold").filter_rows(~is_dropped.to_numpy())
