"""Confusion matrices shrunk toward the pooled matrix, with latent subtypes of each class.

With an easy, a medium and a hard subtype of each class, errors on the same units no longer count as
independent evidence. With one subtype, raters are independent given the class. A rater's counts
exclude the current label. Their prior has that rater's accuracy and the pooled error distribution.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import take_rows
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.common.confusion import (
    MIN_LOG,
    ConfusionCounts,
    Float32s,
    normalize_counts,
)
from consensio.methods.discrete.one_coin import AccuracyCounts
from consensio.numerics.jit import kernel
from consensio.numerics.simd import (
    PREFETCH_DISTANCE,
    allocate_padded,
    fill_lanes,
    has_lane_below,
    list_lane_offsets,
    load_lanes,
    load_or_fill,
    load_padded,
    load_sequential,
    prefetch_row,
    select_maximum,
    store_padded,
    store_sequential,
    sum_lanes,
)

N_SUBTYPES = 3
_CLASS_ACCURACY_PRIOR_COUNT = 20  # labels at the overall accuracy
_MIN_PRODUCT = 1e-150  # Below this, a product moves into a sum of logs.
_PRODUCT, _LOGS, _LIKELIHOOD, _OWN = range(4)  # rows of `scratch`
_MAX_OFFSET = 100.0
_MIN_PROBABILITY = float(np.exp(MIN_LOG))


@dataclass(frozen=True)
class Subtypes:
    """A state is a subtype of a class, numbered subtype * classes + class."""

    counts: Floats  # (raters, label, states)
    totals: Floats  # (raters, states)
    accuracy_counts: AccuracyCounts
    error_rates: Floats  # (label, states) pooled. A column sums to its relative odds of error.
    log_prior: Floats  # (targets, states)
    prior_count: float  # the strength of the prior, in labels

    @classmethod
    def from_counts(
        cls, counts: ConfusionCounts, prior_count: float, accuracy_prior_count: float
    ) -> Self:
        """`accuracy_prior_count` is the strength of the prior on a rater's accuracy, in labels."""
        n_raters, n_classes, n_states = counts.confusion.shape
        table = counts.confusion.reshape(n_raters, n_classes, -1, n_classes)
        totals = np.einsum("jls->js", counts.confusion)
        accuracy_counts = AccuracyCounts.from_counts(
            np.einsum("jksk->j", table), np.einsum("js->j", totals)
        )
        accuracy_counts = replace(accuracy_counts, prior_labels=accuracy_prior_count)
        pooled, is_error = table.sum(axis=0).sum(axis=1), 1 - np.eye(n_classes)
        error_rates = normalize_counts(((pooled + 1) * is_error).T).T
        if n_states == n_classes:  # With subtypes, the easy subtype would absorb this parameter.
            accuracy = accuracy_counts.average
            correct = np.diag(pooled) + _CLASS_ACCURACY_PRIOR_COUNT * accuracy
            errors = (pooled * is_error).sum(0) + _CLASS_ACCURACY_PRIOR_COUNT * (1 - accuracy)
            error_rates *= errors / correct * accuracy / (1 - accuracy)
        return cls(
            counts.confusion,
            totals,
            accuracy_counts,
            np.tile(error_rates, n_states // n_classes),
            np.log(normalize_counts(counts.classes + 1)),
            prior_count,
        )

    @cached_property
    def _rater_rows(self) -> Floats:
        """(raters, states + 2) totals with the prior, hits and trials, adjacent for locality."""
        return np.ascontiguousarray(
            np.column_stack(
                [self.totals + self.prior_count, *self.accuracy_counts.compute_smoothed_counts()]
            )
        )

    def infer_states(
        self,
        block: Block,
        weight: Floats,
        own_states: Float32s | None,
        offsets: Floats | None,
        *,
        states: Float32s | None = None,
        classes: Floats | None = None,
        likelihoods: Float32s | None = None,
    ) -> None:
        """Compute the posterior, and write it to each output array that is given.

        Args:
            weight: (labels,).
            own_states: (units, states) contribution of each unit to `counts`, if it has one.
            offsets: (slots,) added to the log prior.
            states: (units, states) output probabilities.
            classes: (units, classes) output probabilities.
            likelihoods: (labels, states) output probabilities of each label given each state.
        """
        n_states = self.totals.shape[1]
        empty = np.empty((0, n_states), np.float32)
        prior, prior_index = np.exp(self.log_prior, order="C"), block.target
        if offsets is not None:
            ratio = np.exp(np.clip(offsets, -_MAX_OFFSET, _MAX_OFFSET)).reshape(block.n_units, -1)
            prior = prior[block.target] * np.tile(ratio, n_states // block.n_classes)
            prior_index = np.arange(block.n_units, dtype=np.uint32)
        _infer_states(
            list_lane_offsets(n_states),
            block.starts,
            prior_index,
            block.rater,
            block.value,
            block.cell,
            weight,
            empty if own_states is None else own_states,
            np.ascontiguousarray(self.counts).reshape(-1, n_states),
            self._rater_rows,
            prior,
            float(self.prior_count),
            np.vstack([self.error_rates, self.error_rates.sum(axis=0)]).copy(order="C"),
            np.tile(np.eye(block.n_classes), n_states // block.n_classes),
            np.ones((1, n_states)),
            allocate_padded(4, n_states),
            empty if states is None else states,
            np.empty((0, 0)) if classes is None else classes,
            empty if likelihoods is None else likelihoods,
        )

    def compute_scores(
        self,
        block: Block,
        weight: Floats,
        own_states: Float32s | None = None,
        offsets: Floats | None = None,
    ) -> Floats:
        """Return the (slots,) log probabilities."""
        classes = np.empty((block.n_units, block.n_classes))
        self.infer_states(block, weight, own_states, offsets, classes=classes)
        return np.log(classes, out=classes).ravel()

    def select_raters(self, indices: Integers) -> Self:
        counts, totals = take_rows(self.counts, indices, 0), take_rows(self.totals, indices, 0)
        accuracy_counts = self.accuracy_counts.select_raters(indices)
        return replace(self, counts=counts, totals=totals, accuracy_counts=accuracy_counts)


def split_into_subtypes(block: Block, mixture: Floats) -> Float32s:
    """Return initial (units, states): a larger share of `mixture` implies an easier subtype."""
    states = np.empty((block.n_units, N_SUBTYPES * block.n_classes), np.float32)
    for _, units, _ in block.iter_chunks():
        x = mixture[units]
        bernstein_basis = x * x, 2 * x * (1 - x), (1 - x) ** 2
        states[units] = normalize_counts(
            np.hstack([x * (0.01 + weight) for weight in bernstein_basis])
        )
    return states


def fit_subtypes(
    labels: Labels,
    weights: Partitioned[Floats],
    offsets: Partitioned[Floats] | None,
    states: Partitioned[Float32s],
    loop: Loop,
    stage: str,
    iteration_count: int,
    *prior_counts: float,
) -> Subtypes:
    """Update the (units, states) `states` in place. The model's counts include them.

    `prior_counts` are those of `Subtypes.from_counts`.
    """

    def step(model: Subtypes) -> tuple[Subtypes, float]:
        counts = labels.update_blocks(_update_states, states, model, weights, offsets)
        return Subtypes.from_counts(counts, *prior_counts), np.nan

    start = Subtypes.from_counts(
        labels.sum_blocks(confusion.compute_counts, states, weights), *prior_counts
    )
    return loop.run(stage, step, start, iteration_count)


def _update_states(
    block: Block, own_states: Float32s, model: Subtypes, weight: Floats, offsets: Floats | None
) -> tuple[Float32s, ConfusionCounts]:
    states = np.empty_like(own_states)
    model.infer_states(block, weight, own_states, offsets, states=states)
    return states, confusion.compute_counts(block, states, weight)


@kernel
def _infer_states(
    column_offsets: tuple[int, ...],
    starts: Codes,
    prior_index: Codes,
    rater: Codes,
    value: Codes,
    cell: Codes,
    weight: Floats,
    own_states: Float32s,
    counts: Floats,
    rater_rows: Floats,
    prior: Floats,
    prior_count: float,
    error_rates: Floats,
    is_correct: Floats,
    state_mask: Floats,
    scratch: Floats,
    states: Float32s,
    classes: Floats,
    likelihoods: Float32s,
) -> None:
    """The kernel of `Subtypes.infer_states`, in which an empty array stands for None.

    `counts` is (cells, states) and `prior` is (targets or units, states), indexed by `prior_index`.
    `error_rates` is (classes + 1, states), with the column sums last. `is_correct` is (classes,
    states), and `state_mask` is (1, states) ones, which loads as 0 in the padding lanes.
    """
    n_states = counts.shape[1]
    for unit in range(len(prior_index)):
        sums, has_logs = fill_lanes(0), False
        for s in column_offsets:
            own_count = load_sequential(own_states, unit, s) if len(own_states) else fill_lanes(0)
            store_padded(scratch, _OWN, s, own_count)
            store_padded(scratch, _PRODUCT, s, load_or_fill(prior, prior_index[unit], s, 1))
            sums += own_count
        own_trial = sum_lanes(sums)
        for label in range(starts[unit], starts[unit + 1]):
            prefetch_index = min(label + PREFETCH_DISTANCE, len(cell) - 1)
            prefetch_row(counts, cell[prefetch_index])
            prefetch_row(rater_rows, rater[prefetch_index])
            j, label_class, row, sums = rater[label], value[label], cell[label], fill_lanes(0)
            for s in column_offsets:
                sums += load_padded(scratch, _OWN, s) * load_lanes(is_correct, label_class, s)
            w = weight[label]
            hits, trials = rater_rows[j, n_states], rater_rows[j, n_states + 1]
            accuracy = (hits - w * sum_lanes(sums)) / (trials - w * own_trial)
            uses_logs = w != 1
            for s in column_offsets:
                own_count = w * load_padded(scratch, _OWN, s)
                prior_mean = accuracy * load_lanes(is_correct, label_class, s) + (
                    1 - accuracy
                ) * load_lanes(error_rates, label_class, s)
                scale = accuracy + (1 - accuracy) * load_or_fill(error_rates, len(is_correct), s, 1)
                observed = select_maximum(load_lanes(counts, row, s) - own_count, 0)
                likelihood = (observed * scale + prior_count * prior_mean) / (
                    scale * (load_or_fill(rater_rows, j, s, 1) - own_count)
                )
                # Padding lanes get 1.
                store_padded(
                    scratch, _LIKELIHOOD, s, likelihood + (1 - load_lanes(state_mask, 0, s))
                )
                uses_logs |= has_lane_below(load_padded(scratch, _PRODUCT, s), _MIN_PRODUCT)
            for s in column_offsets:
                if len(likelihoods):
                    store_sequential(likelihoods, label, s, load_padded(scratch, _LIKELIHOOD, s))
                if not uses_logs:
                    store_padded(
                        scratch,
                        _PRODUCT,
                        s,
                        load_padded(scratch, _PRODUCT, s) * load_padded(scratch, _LIKELIHOOD, s),
                    )
            if uses_logs:
                has_logs = True
                for s in range(n_states):
                    scratch[_LOGS, s] += weight[label] * np.log(scratch[_LIKELIHOOD, s])
        if has_logs:
            top = -np.inf
            for s in range(n_states):
                scratch[_LOGS, s] += np.log(scratch[_PRODUCT, s])
                top = max(top, scratch[_LOGS, s])
            for s in range(n_states):
                scratch[_PRODUCT, s] = np.exp(max(scratch[_LOGS, s] - top, MIN_LOG))
                scratch[_LOGS, s] = 0
        sums = fill_lanes(0)
        for s in column_offsets:
            sums += load_padded(scratch, _PRODUCT, s) * load_lanes(state_mask, 0, s)
        inverse = 1 / sum_lanes(sums)
        if len(states):
            for s in column_offsets:
                store_sequential(states, unit, s, load_padded(scratch, _PRODUCT, s) * inverse)
        for k in range(classes.shape[1]):
            sums = fill_lanes(0)
            for s in column_offsets:
                sums += load_padded(scratch, _PRODUCT, s) * load_lanes(is_correct, k, s)
            classes[unit, k] = max(sum_lanes(sums) * inverse, _MIN_PROBABILITY)
