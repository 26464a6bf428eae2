"""Paired tests of each method's loss against the best method's."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import scipy

from consensio.core.arrays import Floats

SIGNIFICANCE_LEVEL = 0.05


def compute_holm_p_values(unit_losses: Sequence[pl.DataFrame]) -> list[float | None]:
    """Return each method's Holm-corrected p-value in a paired t-test, or None for the best.

    Each table has item and loss. An item's targets are one observation, since their errors
    correlate.
    """
    losses = [
        table.group_by("item", maintain_order=True).agg(pl.col("loss").sum())["loss"].to_numpy()
        for table in unit_losses
    ]
    best = int(np.argmin([loss.sum() for loss in losses]))
    raw = {i: _run_paired_test(loss - losses[best]) for i, loss in enumerate(losses) if i != best}
    corrected: list[float | None] = [None] * len(losses)
    previous = 0.0
    for rank, index in enumerate(sorted(raw, key=raw.__getitem__)):
        corrected[index] = previous = min(max(previous, (len(raw) - rank) * raw[index]), 1)
    return corrected


def _run_paired_test(difference: Floats) -> float:
    if len(difference) < 2 or not difference.any():
        return 1.0
    difference = difference / np.abs(difference).max()  # keeps the squares finite
    error = difference.std(ddof=1) / np.sqrt(len(difference))
    if error == 0:
        return 0.5 ** (len(difference) - 1)  # For a constant difference, the sign test is exact.
    return float(2 * scipy.special.stdtr(len(difference) - 1, -abs(difference.mean()) / error))
