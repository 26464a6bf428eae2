"""Decide which gold units are a random sample, and weight them."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from consensio.analysis.estimation.inference import Sample, divide_or_zero
from consensio.analysis.estimation.predictions import Units
from consensio.core.arrays import Floats, Integers, Mask

_FALSE_ALARM_RATE = 1e-3  # of the rank tests together
_MIN_RANDOM_PROBABILITY = 1e-3
_MAX_CORRECTION_AGREEMENT, _CORRECTION_P_VALUE = 0.1, 0.02
_REFERENCE_COUNT = 4096
_MIN_ODDS = 1e-6  # A unit that was certain to be drawn represents no other.


class GoldCounts(NamedTuple):
    assumed_random: int
    selected: int


def build_sample(
    units: Units, cell: Integers, cell_count: int, gold_sample: pl.DataFrame | None
) -> tuple[Sample, GoldCounts]:
    """Weight the gold by `gold_sample`. Gold that it omits is one simple random sample, or none."""
    gold = np.flatnonzero(units.is_gold)
    source, probability = np.full(len(cell), -1), np.ones(len(cell))
    if gold_sample is not None:
        codes = {"item": units.group.items[gold], "target": units.group.targets[units.target[gold]]}
        rows = pl.DataFrame(codes).cast(pl.Int64)
        known = gold_sample.cast({"item": pl.Int64, "target": pl.Int64, "sample": pl.Int64})
        known = known.unique(["item", "target"], keep="first", maintain_order=True)
        rows = rows.join(known, ["item", "target"], "left", maintain_order="left")
        source[gold] = rows["sample"].fill_null(-1).to_numpy()
        probability[gold] = rows["probability"].fill_null(0).to_numpy()
    is_assumed = units.is_gold & (source < 0)
    probability[is_assumed] = 1
    if is_assumed.any() and _is_selected(units, Sample(cell, cell_count, is_assumed, probability)):
        probability[is_assumed] = 0
    is_sampled = units.is_gold & (probability > 0)
    population = np.bincount(units.target, is_sampled | ~units.is_gold)
    weight = np.zeros(len(cell))
    for index in np.unique(source[is_sampled]):
        members = np.flatnonzero(is_sampled & (source == index))
        weight[members] = compute_weights(probability[members], units.target[members], population)
    counts = int((is_assumed & is_sampled).sum()), len(gold) - int(is_sampled.sum())
    return Sample(cell, cell_count, units.is_gold, weight), GoldCounts(*counts)


def compute_weights(probability: Floats, target: Integers, population: Floats) -> Floats:
    """Return one sample's odds against inclusion, scaled to sum to its size in each target.

    The probabilities are first calibrated to the (targets,) `population`, for part-filled files.
    """
    inverse = 1 / probability
    scale = population[target] / np.bincount(target, inverse)[target]
    odds = np.maximum(inverse * scale - 1, _MIN_ODDS)
    return np.asarray(odds * np.bincount(target)[target] / np.bincount(target, odds)[target])


def _is_selected(units: Units, assumed: Sample) -> bool:
    """Test whether the gold of `assumed` is corrections, or differs from the rest of its cells."""
    is_assumed, columns = assumed.is_gold, units.columns
    if units.is_gold.all():
        return False
    is_only_gold = np.array_equal(is_assumed, units.is_gold)
    if is_only_gold and units.fit.random_gold_probability < _MIN_RANDOM_PROBABILITY:
        return True
    uncertainty = columns[units.group.label_type.uncertainty_column]
    if units.group.label_type.has_classes:
        is_hit = (columns["label"] == units.truth)[is_assumed]
        p_value = scipy.special.bdtr(is_hit.sum(), len(is_hit), uncertainty[is_assumed].mean())
        if is_hit.mean() <= _MAX_CORRECTION_AGREEMENT and p_value < _CORRECTION_P_VALUE:
            return True
    is_eligible = is_assumed | ~units.is_gold
    z_scores = np.concatenate(
        [
            _compute_rank_scores(values, assumed, is_eligible, units.group.labels.n_targets)
            for values in (uncertainty, columns["label"])
        ]
    )
    return bool(z_scores.max() > -scipy.special.ndtri(_FALSE_ALARM_RATE / 2 / len(z_scores)))


def _compute_rank_scores(
    values: Floats, assumed: Sample, is_eligible: Mask, target_count: int
) -> Floats:
    """Return the (targets,) absolute z-scores of the gold's rank sums, stratified by cell."""
    indices = np.random.default_rng(0).integers(len(values), size=_REFERENCE_COUNT)
    reference = np.sort(values[indices])
    distinct, counts = np.unique(reference, return_counts=True)
    rank = np.interp(values, distinct, np.cumsum(counts) - counts / 2) * is_eligible
    count, size = assumed.sum_cells(is_eligible), assumed.sum_cells(assumed.is_gold)
    mean = divide_or_zero(assumed.sum_cells(rank), count)
    variance = np.maximum(assumed.sum_cells(rank**2) - count * mean**2, 0)
    variance *= divide_or_zero(size * (count - size), count * (count - 1))
    excess = assumed.sum_cells(rank * assumed.is_gold) - size * mean
    excess, variance = (part.reshape(target_count, -1).sum(axis=1) for part in (excess, variance))
    # The continuity correction keeps a few units of a rare class from raising a false alarm.
    return divide_or_zero(np.maximum(np.abs(excess) - _REFERENCE_COUNT / 2, 0), np.sqrt(variance))
