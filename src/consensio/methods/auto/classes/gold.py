"""Estimate from gold the bias that all raters share, which their agreement cannot reveal.

A small logistic layer corrects the probabilities that were found without gold. Its features are
the log probability, what the gold alone shows of each rater, a shift along the grades, and offsets
for the classes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.methods.auto.classes.selection import (
    Examples,
    compute_held_out_scores,
    fit_selection_models,
)
from consensio.methods.auto.classes.subtypes import Subtypes
from consensio.methods.discrete.common import confusion, slots
from consensio.methods.discrete.common.confusion import MAX_TABLE_SIZE, Float32s
from consensio.methods.discrete.common.votes import clamp_to_gold
from consensio.numerics.segments import sum_groups, sum_segments

# Prior precisions of the three slopes, and of each offset.
_SLOPE_PRECISIONS, _OFFSET_PRECISION = np.array([6.0, 10.0, 4.0]), 2.0
# With fewer gold units than about this, the features that can change an answer are shrunk more.
_SHRINKAGE_GOLD_COUNT = 30
_CONFUSION_PRIOR_COUNTS = 8.0, 2.0
_MIN_PROBABILITY = 1e-9
# The layer has few parameters, so samples of these sizes determine it.
_MAX_GOLD_COUNT, _REFERENCE_COUNT = 3000, 1500
_MAX_OFFSET_COUNT = 32  # for the classes, and again for the targets' classes


@dataclass(frozen=True)
class GoldLayer:
    slopes: Floats  # (3,) of the log probability (added to 1), the gold confusions and the shift
    offsets: Floats  # (targets, classes)
    gold_confusions: Subtypes | None  # the raters' confusion matrices on the gold

    def correct_probabilities(self, block: Block, probability: Floats, weight: Floats) -> Floats:
        features = _compute_features(
            block, probability, weight, self.gold_confusions, None, self.slopes[2]
        )
        scores = (
            features[:, 0] + features @ self.slopes + slots.gather_by_class(block, self.offsets)
        )
        return slots.compute_probabilities(block, scores)

    def select_raters(self, indices: Integers) -> Self:
        return replace(
            self,
            gold_confusions=self.gold_confusions and self.gold_confusions.select_raters(indices),
        )


class GoldFit(NamedTuple):
    layer: GoldLayer
    selection: dict[str, float]  # the posterior probability of each way to have chosen the gold
    held_out_classes: Integers  # as in `Fit`


class _Slots(NamedTuple):
    """The slots of sampled units. A unit that does not list all classes has one for the rest."""

    slot_counts: Integers  # (units,)
    is_gold: Floats  # (units,) 1 for the gold sample, 0 for the reference sample
    cell: Integers  # target * classes + class, or -1 for the unlisted classes
    features: Floats  # (slots, 3)
    log_multiplicity: Floats  # of the classes that a slot stands for
    probability: Floats
    is_truth: Floats
    is_sampled: Mask  # (gold units,) of the whole block


def fit_gold(
    labels: Labels, probabilities: Partitioned[Floats], weights: Partitioned[Floats]
) -> GoldFit:
    class_count, gold_confusions = labels.n_classes, None
    if (
        class_count <= MAX_DENSE_CLASS_COUNT
        and 2 * labels.n_raters * class_count**2 <= MAX_TABLE_SIZE
    ):
        counts = labels.sum_blocks(
            lambda b, w: confusion.compute_counts(b, _get_gold_states(b), w), weights
        )
        counts = counts._replace(classes=0 * counts.classes)
        gold_confusions = Subtypes.from_counts(counts, *_CONFUSION_PRIOR_COUNTS)
    rates = _MAX_GOLD_COUNT / labels.n_gold, _REFERENCE_COUNT / labels.n_units
    is_ordinal = labels.is_ordered and 2 < class_count <= MAX_DENSE_CLASS_COUNT
    parts = labels.map_blocks(
        _sample_slots, probabilities, weights, gold_confusions, is_ordinal, *rates
    )
    sample = _Slots(*map(np.concatenate, zip(*labels.executor.collect_parts(parts), strict=True)))

    in_gold = (sample.probability + sample.is_truth) * np.repeat(sample.is_gold, sample.slot_counts)
    class_index = np.where(sample.cell < 0, -1, sample.cell % class_count)
    classes = _select_offsets(class_index, in_gold)
    cells = _select_offsets(sample.cell, in_gold * (labels.n_targets > 1))
    class_columns = (class_index[:, None] == classes).astype(float)
    design = np.hstack([sample.features, class_columns, sample.cell[:, None] == cells])
    precision = np.full(design.shape[1], _OFFSET_PRECISION * (2 if len(cells) else 1))
    precision[:3] = _SLOPE_PRECISIONS
    precision[1:] *= 1 + _SHRINKAGE_GOLD_COUNT / labels.n_gold
    examples = Examples(
        np.append(0, np.cumsum(sample.slot_counts)),
        sample.is_gold > 0,
        sample.features[:, 0] + sample.log_multiplicity,
        design,
        class_columns,
        np.where(sample.cell < 0, 0, sample.probability),
        sample.is_truth,
    )
    coefficients, covariance, selection = fit_selection_models(examples, precision, rater_feature=1)
    offsets = np.zeros((labels.n_targets, class_count))
    offsets[:, classes] = coefficients[3 : 3 + len(classes)]
    offsets.ravel()[cells] += coefficients[3 + len(classes) :]
    scores = compute_held_out_scores(examples, coefficients, covariance)
    top = slots.find_top_slots(
        examples.starts.astype(np.uint32),
        np.exp(examples.compute_log_softmax(scores)) * (sample.cell >= 0),
    )
    held_out = np.full(len(sample.is_sampled), -1)
    held_out[sample.is_sampled] = class_index[top[examples.is_gold]]
    return GoldFit(GoldLayer(coefficients[:3], offsets, gold_confusions), selection, held_out)


def _select_offsets(index: Integers, mass: Floats) -> Integers:
    """Return the values of `index`, other than -1, that have the most `mass`."""
    values, inverse = np.unique(index, return_inverse=True)
    totals = sum_groups(inverse.astype(np.uint32), mass * (index >= 0), len(values))
    top = np.argsort(-totals, kind="stable")[:_MAX_OFFSET_COUNT]
    return np.asarray(values[top[totals[top] > 0]])


def _get_gold_states(block: Block) -> Float32s:
    return clamp_to_gold(np.zeros((block.n_units, block.n_classes)), block).astype(np.float32)


def _compute_features(
    block: Block,
    probability: Floats,
    weight: Floats,
    gold_confusions: Subtypes | None,
    own_states: Float32s | None,
    has_shift: object,
) -> Floats:
    """Return (slots, 3) features. The log probability is relative to an unlisted class's."""
    unlisted = slots.count_unlisted_classes(block)
    remainder = np.maximum(1 - sum_segments(block.candidates.starts, probability), 0)
    baseline = np.where(unlisted > 0, remainder / np.maximum(unlisted, 1), 1) + _MIN_PROBABILITY
    features = np.zeros((len(probability), 3))
    features[:, 0] = np.log(
        (probability + _MIN_PROBABILITY) / slots.repeat_per_slot(block, baseline)
    )
    if gold_confusions is not None:
        features[:, 1] = np.log(
            np.exp(gold_confusions.compute_scores(block, weight, own_states)) + 0.01
        )
    if has_shift and block.n_classes <= MAX_DENSE_CLASS_COUNT:
        table = np.log(probability.reshape(block.n_units, -1) + 0.02)
        padded = np.pad(table, ((0, 0), (1, 1)), mode="edge")
        features[:, 2] = (padded[:, :-2] - padded[:, 2:]).ravel()
    return features


def _sample_slots(
    block: Block,
    probability: Floats,
    weight: Floats,
    gold_confusions: Subtypes | None,
    is_ordinal: bool,
    gold_rate: float,
    reference_rate: float,
) -> _Slots:
    """A gold unit's own answer is left out of the counts from which its feature is computed."""
    own_states = None if gold_confusions is None else _get_gold_states(block)
    features = _compute_features(
        block, probability, weight, gold_confusions, own_states, is_ordinal
    )
    is_sampled = block.sample_units(gold_rate)
    gold_units = np.flatnonzero(block.is_gold & is_sampled)
    units = np.append(gold_units, np.flatnonzero(block.sample_units(reference_rate)))
    starts, classes, _ = block.candidates
    listed, unlisted = (
        np.diff(starts)[units].astype(np.int64),
        slots.count_unlisted_classes(block)[units],
    )
    slot_counts = listed + (unlisted > 0)
    unit = np.repeat(np.arange(len(units)), slot_counts)
    index = np.arange(len(unit)) - (np.cumsum(slot_counts) - slot_counts)[unit]
    is_listed = index < listed[unit]
    slot = starts[units][unit] + index * is_listed
    is_truth = is_listed & (classes[slot] == block.gold_classes[units][unit])
    is_truth |= ~is_listed & (np.bincount(unit, is_truth, len(units)) == 0)[unit]
    return _Slots(
        slot_counts,
        (np.arange(len(units)) < len(gold_units)).astype(float),
        np.where(is_listed, slots.compute_cell_indices(block)[slot].astype(np.int64), -1),
        features[slot] * is_listed[:, None],
        np.log(np.where(is_listed, 1, unlisted[unit])),
        probability[slot] * is_listed,
        is_truth.astype(float),
        is_sampled[block.gold_units],
    )
