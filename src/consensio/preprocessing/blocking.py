"""Cut sorted rows into blocks. The cuts depend only on the labels, not on the thread count."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes
from consensio.engine.block import Block, Splits
from consensio.preprocessing.rows import Rows, find_run_starts

# Below this many labels, the overhead of dispatching a block to a thread is significant.
MIN_BLOCK_SIZE = 1 << 16
MAX_BLOCK_COUNT = 256
# Each block allocates its own statistics, so it should have more labels than statistics.
LABELS_PER_STATISTIC = 2


class BlockOffset(NamedTuple):
    """The position of one partition's block within a target group."""

    block_index: int
    first_label: int
    raters: Codes  # of the entire target group


def cut_blocks(
    rows: Rows,
    starts: Codes,
    gold: tuple[Codes, NDArray[Any]],
    *,
    n_raters: int,
    n_targets: int,
    n_classes: int,
    offset: BlockOffset | None = None,
    splits: Splits | None = None,
) -> list[Block]:
    """Return the blocks of `rows`, or exactly one block if `offset` is given.

    `starts`, of shape (units + 1,), indexes `rows`. `gold` is (sorted unit indices, values).
    """
    item, target = rows.item[starts[:-1]], rows.target[starts[:-1]]
    item_starts = np.append(np.flatnonzero(find_run_starts(item)), len(item)).astype(np.uint32)
    n_blocks = _choose_block_count(len(rows.item), n_raters * max(n_classes, 1) ** 2)
    n_blocks = n_blocks if offset is None else 1
    even_cuts = np.arange(n_blocks + 1) * len(rows.item) // n_blocks
    cuts = np.unique(np.searchsorted(starts[item_starts], even_cuts))
    merged = Block(
        index=offset.block_index if offset else 0,
        first_label=offset.first_label if offset else 0,
        n_raters=n_raters,
        n_targets=n_targets,
        n_classes=n_classes,
        item_starts=item_starts,
        starts=starts,
        target=target,
        rater=rows.rater,
        value=rows.value,
        gold_units=gold[0],
        gold_values=gold[1],
        splits=splits,
    )
    return [
        replace(merged.slice_items(*items), index=index)
        for index, items in enumerate(pairwise(cuts), merged.index)
    ]


def _choose_block_count(n_labels: int, n_statistics: int) -> int:
    """Return a power of two, which divides evenly among common core counts."""
    statistics_limit = max(int(n_labels / (LABELS_PER_STATISTIC * n_statistics)), 2)
    limit = min(n_labels // MIN_BLOCK_SIZE, statistics_limit, MAX_BLOCK_COUNT)
    return 1 << max(limit.bit_length() - 1, 0)
