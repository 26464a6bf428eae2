"""Rebuild a target group from a subset of its labels."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Mask
from consensio.data.column import cast_to_text, compact_codes, count_codes
from consensio.data.dataset import TargetGroup
from consensio.engine.block import Splits
from consensio.engine.executor import Partitioned
from consensio.preprocessing.blocking import cut_blocks
from consensio.preprocessing.rows import Rows, find_run_starts


def list_labels(group: TargetGroup) -> pl.DataFrame:
    """Return unit, target, rater and value for each label. Only "rater" has codebook codes."""
    blocks = group.labels.blocks.parts
    sizes = np.concatenate([block.sizes for block in blocks])
    return pl.DataFrame(
        {
            "unit": np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes),
            "target": np.repeat(np.concatenate([block.target for block in blocks]), sizes),
            "rater": group.raters[np.concatenate([block.rater for block in blocks])],
            "value": np.concatenate([block.value for block in blocks]),
        }
    )


def list_gold(group: TargetGroup) -> pl.DataFrame:
    """Return unit and value for each gold unit."""
    parts, offset = [], 0
    for block in group.labels.blocks.parts:
        units = block.gold_units + np.uint32(offset)
        parts.append(pl.DataFrame({"unit": units, "value": block.gold_values}))
        offset += block.n_units
    return pl.concat(parts)


def rebuild_group(
    group: TargetGroup,
    labels: pl.DataFrame,
    is_selected: Mask,
    gold: pl.DataFrame,
    rater_ids: pl.Series,
) -> TargetGroup:
    """Return `group` with only the selected labels, and without the units that have none.

    Args:
        labels: The result of `list_labels`, with "rater" as an index into `rater_ids`.
        is_selected: A (labels,) mask that keeps at least one label of every target.
        gold: The new gold, in the format of `list_gold` and sorted by unit.
    """
    unit, target, rater, value = (column.to_numpy()[is_selected] for column in labels)
    starts = np.append(np.flatnonzero(find_run_starts(unit)), len(unit)).astype(np.uint32)
    units = unit[starts[:-1]]
    gold = gold.filter(np.isin(gold["unit"].to_numpy(), units))
    gold_units: Codes = np.searchsorted(units, gold["unit"].to_numpy()).astype(np.uint32)
    gold_values: NDArray[Any] = gold["value"].to_numpy().astype(value.dtype)
    raters, rater = compact_codes(rater, len(rater_ids))
    splits = _select_splits(group, is_selected)
    blocks = cut_blocks(
        Rows(group.items[unit], target, rater, value),
        starts,
        (gold_units, gold_values),
        n_raters=len(raters),
        n_targets=len(group.targets),
        n_classes=len(group.classes),
        splits=splits,
    )
    subset = replace(
        group.labels,
        blocks=Partitioned(blocks),
        rater_sizes=count_codes(rater, len(raters)),
        target_sizes=np.bincount(target[starts[:-1]], minlength=len(group.targets)),
        rater_names=cast_to_text(rater_ids.gather(raters)).to_list(),
        n_gold=len(gold),
        has_splits=splits is not None,
    )
    return replace(group, labels=subset, items=group.items[units], raters=raters)


def _select_splits(group: TargetGroup, is_selected: Mask) -> Splits | None:
    parts = [
        block.splits._replace(label_index=block.splits.label_index + np.uint32(block.first_label))
        for block in group.labels.blocks.parts
        if block.splits is not None
    ]
    if not parts:
        return None
    splits = Splits(*map(np.concatenate, zip(*parts, strict=True))).select_labels(is_selected)
    return splits if len(splits.value) else None
