"""The perception model: a unit is a mixture of classes, from which each rater perceives one.

Some units mislead all raters, so labels are not independent given the truth. Here each label has a
latent perceived class, drawn from its unit's mixture. Every update subtracts the label's own
contribution from the counts, so that no label is evidence for itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import take_rows
from consensio.methods.discrete.common import confusion, slots
from consensio.methods.discrete.common.confusion import ConfusionCounts, Float32s, normalize_counts
from consensio.numerics.jit import kernel
from consensio.numerics.simd import (
    PREFETCH_DISTANCE,
    add_lanes,
    allocate_padded,
    fill_lanes,
    list_lane_offsets,
    load_lanes,
    load_or_fill,
    load_padded,
    load_sequential,
    prefetch_row,
    round_to_float32,
    store_padded,
    store_sequential,
    sum_lanes,
)

Perceived = Float32s  # (labels, classes) the posterior of each perceived class

ITERATION_COUNT = 15  # of the fit, which starts with counts of the vote shares
_PREDICTION_ITERATION_COUNT = 30
MIXTURE_PRIOR_COUNT = 0.3  # labels, distributed by the class shares
_CORRECT_PRIOR_COUNT, _ERROR_PRIOR_COUNT = 2.0, 1.0  # An unseen rater has accuracy 2/3.


@dataclass(frozen=True)
class Perception:
    table: Floats  # (raters, label, perceived) counts, including the prior
    totals: Floats  # (raters, perceived)
    mixture_prior: Floats  # (targets, classes)

    @classmethod
    def from_counts(cls, counts: ConfusionCounts) -> Self:
        table = counts.confusion + _build_prior(counts.classes.shape[1])
        return cls(
            table,
            np.einsum("jlk->jk", table),
            MIXTURE_PRIOR_COUNT * normalize_counts(counts.classes + 1),
        )

    @cached_property
    def float32_counts(self) -> tuple[Float32s, Float32s]:
        """`table` by cell, and `totals`. The update is memory-bound, so float32 is faster."""
        rows = self.table.reshape(-1, self.table.shape[2])
        return np.ascontiguousarray(rows, np.float32), np.ascontiguousarray(self.totals, np.float32)

    def compute_mixtures(self, block: Block, weight: Floats) -> Floats:
        """Return the (units, classes) mixtures of units that are not in the counts."""
        perceived, _ = _initialize_perceived(block, None, weight)
        for _ in range(_PREDICTION_ITERATION_COUNT):
            perceived, _ = _update_perceived(block, perceived, self, weight, is_in_counts=False)
        return _compute_mixtures(block, perceived, self, weight)

    def select_raters(self, indices: Integers) -> Self:
        table = take_rows(self.table, indices, _build_prior(self.mixture_prior.shape[1]))
        return type(self)(table, np.einsum("jlk->jk", table), self.mixture_prior)


def fit_perception(
    labels: Labels, weights: Partitioned[Floats], loop: Loop
) -> tuple[Perception, Partitioned[Floats]]:
    """Return the model and the (units, classes) mixtures."""
    perceived = labels.map_blocks(lambda block: None)

    def step(model: Perception) -> tuple[Perception, float]:
        return Perception.from_counts(
            labels.update_blocks(_update_perceived, perceived, model, weights, True)
        ), np.nan

    start = Perception.from_counts(labels.update_blocks(_initialize_perceived, perceived, weights))
    model = loop.run("perception", step, start, ITERATION_COUNT)
    return model, labels.map_blocks(_compute_mixtures, perceived, model, weights)


def _build_prior(n_classes: int) -> Floats:
    return np.where(np.eye(n_classes), _CORRECT_PRIOR_COUNT, _ERROR_PRIOR_COUNT / (n_classes - 1))


def _initialize_perceived(
    block: Block, _: None, weight: Floats
) -> tuple[Perceived, ConfusionCounts]:
    votes = slots.sum_by_slot(block, weight)
    shares = normalize_counts(votes.reshape(block.n_units, -1))
    shares = shares.astype(np.float32)  # Rounded first, so that it subtracts exactly.
    counts = confusion.compute_counts(block, shares, weight)
    return block.repeat_per_label(shares), counts._replace(classes=slots.sum_by_class(block, votes))


def _update_perceived(
    block: Block, perceived: Perceived, model: Perception, weight: Floats, is_in_counts: bool
) -> tuple[Perceived, ConfusionCounts]:
    updated = np.empty_like(perceived)
    confusion_sums, classes = (
        np.zeros(model.table.shape),
        allocate_padded(block.n_targets, block.n_classes),
    )
    _update_labels(
        list_lane_offsets(block.n_classes),
        block.starts,
        block.target,
        block.rater,
        block.cell,
        weight,
        _sum_mixture_counts(block, perceived, model, weight),
        *model.float32_counts,
        float(is_in_counts),
        perceived,
        allocate_padded(1, block.n_classes),
        updated,
        confusion_sums.reshape(-1, block.n_classes),
        classes,
    )
    return updated, ConfusionCounts(confusion_sums, classes[:, : block.n_classes])


def _compute_mixtures(
    block: Block, perceived: Perceived, model: Perception, weight: Floats
) -> Floats:
    return normalize_counts(_sum_mixture_counts(block, perceived, model, weight))


def _sum_mixture_counts(
    block: Block, perceived: Perceived, model: Perception, weight: Floats
) -> Floats:
    totals, shares = (
        np.empty((block.n_units, block.n_classes)),
        np.ascontiguousarray(model.mixture_prior),
    )
    _sum_perceived(
        list_lane_offsets(block.n_classes),
        block.starts,
        block.target,
        weight,
        perceived,
        shares,
        totals,
    )
    return totals


@kernel
def _sum_perceived(
    column_offsets: tuple[int, ...],
    starts: Codes,
    target: Codes,
    weight: Floats,
    perceived: Perceived,
    shares: Floats,
    totals: Floats,
) -> None:
    """Set the (units, classes) `totals` to the prior `shares` plus the weighted `perceived`."""
    for unit in range(len(totals)):
        for k in column_offsets:
            sums = load_lanes(shares, target[unit], k)
            for label in range(starts[unit], starts[unit + 1]):
                sums += weight[label] * load_sequential(perceived, label, k)
            store_sequential(totals, unit, k, sums)


@kernel
def _update_labels(
    column_offsets: tuple[int, ...],
    starts: Codes,
    target: Codes,
    rater: Codes,
    cell: Codes,
    weight: Floats,
    mixture: Floats,
    table: Float32s,
    totals: Float32s,
    is_in_counts: float,
    previous: Perceived,
    scratch: Floats,
    updated: Perceived,
    confusion_sums: Floats,
    classes: Floats,
) -> None:
    """Compute `updated` from `previous`, both (labels, classes), and accumulate its counts.

    `mixture` is (units, classes), `table` and `confusion_sums` are (cells, classes), `totals` is
    (raters, classes) and `classes` is (targets, padded classes). `is_in_counts` is 1 if `table`
    and `totals` include `previous`, else 0.
    """
    unit = 0
    for label in range(len(cell)):
        unit += label == starts[unit + 1]
        prefetch_index = min(label + PREFETCH_DISTANCE, len(cell) - 1)
        prefetch_row(table, cell[prefetch_index])
        prefetch_row(confusion_sums, cell[prefetch_index])
        prefetch_row(totals, rater[prefetch_index])
        j, row, w, t, sums = rater[label], cell[label], weight[label], target[unit], fill_lanes(0)
        for k in column_offsets:
            own_share = load_sequential(previous, label, k)
            own_count = is_in_counts * w * own_share
            likelihood = (load_lanes(table, row, k) - own_count) / (
                load_or_fill(totals, j, k, 1) - own_count
            )
            joint = (load_sequential(mixture, unit, k) - w * own_share) * likelihood
            store_padded(scratch, 0, k, joint)
            sums += joint
        inverse = 1 / sum_lanes(sums)
        for k in column_offsets:
            share = round_to_float32(load_padded(scratch, 0, k) * inverse)
            store_sequential(updated, label, k, share)
            add_lanes(confusion_sums, row, k, w * share)
            store_padded(classes, t, k, load_padded(classes, t, k) + w * share)
