"""The stages of the fit, and their diagnostics."""

from dataclasses import replace
from typing import Any

import numpy as np

from consensio.core.arrays import Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_count, format_list
from consensio.core.messages import Count
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit
from consensio.methods.auto.local import map_local_blocks
from consensio.methods.auto.numbers import blend
from consensio.methods.auto.numbers.bounds import Bounds
from consensio.methods.auto.numbers.factors import initialize_factors
from consensio.methods.auto.numbers.gold import (
    MIN_GOLD_COUNT,
    GoldCorrection,
    GoldFit,
    RawEstimates,
    fit_gold,
)
from consensio.methods.auto.numbers.learning import (
    HEAVY_TAIL_THRESHOLD,
    fit_raters,
    has_heavy_tails,
    initialize_state,
)
from consensio.methods.auto.numbers.model import (
    NumbersModel,
    compute_slope_levels,
    has_exact_majority,
)
from consensio.methods.auto.numbers.raters import RaterParameters
from consensio.methods.auto.numbers.screening import (
    find_uninformative_raters,
    remove_uninformative_labels,
)
from consensio.methods.continuous.common.robust import compute_weighted_median
from consensio.methods.continuous.common.robust_scaler import RobustScaler, UnitScaling
from consensio.methods.near_copies.detection import detect_near_copies
from consensio.methods.near_copies.pairs import RaterPairs

_NOISE_ITERATION_COUNT, _ITERATION_COUNT, _FACTOR_ITERATION_COUNT = 4, 20, 25
_HEAVY_TAIL_INFLATION = 1.7  # The lower threshold hides this much variance, in simulations.
# The prior variance of the error that all raters share, relative to the variance between them.
SHARED_ERROR_RATIO = 1.15
_MAX_GOLD_COUNT, _REFERENCE_COUNT = 3000, 3000
_MAX_LISTED_COUNT = 3
# Identical labels are the answer if noise grows with size, and yet this share of the units that are
# not 0 has a majority of them.
_MIN_EXACT_MAJORITY_GROWTH, _MIN_EXACT_MAJORITY_RATE = 0.3, 0.25


def fit_numbers(labels: Labels, loop: Loop, discount: bool = True) -> Fit:
    """Fit the model. Without `discount`, the raters' errors are assumed independent."""
    scaler, informative = RobustScaler.fit(labels), labels
    diagnostics = _describe_off_scale_labels(labels, scaler)
    is_uninformative = find_uninformative_raters(labels, scaler)
    if is_uninformative.any():
        informative = labels.transform_blocks(remove_uninformative_labels, is_uninformative)
        sizes = informative.sum_blocks(
            lambda block: np.bincount(block.rater, minlength=block.n_raters)
        )
        informative = replace(informative, rater_sizes=sizes)
        scaler = RobustScaler.fit(informative)
    model = _fit_informative(informative, scaler, is_uninformative, loop, discount)
    gold, gold_free_model = None, model
    if labels.n_gold >= MIN_GOLD_COUNT:
        rates = _MAX_GOLD_COUNT / labels.n_gold, _REFERENCE_COUNT / labels.n_units
        parts = labels.executor.collect_parts(labels.map_blocks(_sample_estimates, model, *rates))
        raw, reference, (truth,) = (
            [np.concatenate(column) for column in zip(*samples, strict=True)]
            for samples in zip(*parts, strict=True)
        )
        gold = fit_gold(
            RawEstimates(*raw), truth, RawEstimates(*reference), labels.n_targets, labels.n_units
        )
        model = replace(model, correction=gold.correction)
    diagnostics += [_describe_model(model), _describe_gold(gold, labels.n_gold)]
    fit = replace(Fit.from_model(model, labels), diagnostics=tuple(diagnostics))
    if gold is None:
        return fit
    return replace(
        fit,
        random_gold_probability=gold.random_probability,
        gold_free_posteriors=map_local_blocks(labels, gold_free_model.predict),
    )


def _fit_informative(
    labels: Labels, scaler: RobustScaler, is_uninformative: Mask, loop: Loop, discount: bool
) -> NumbersModel:
    group = np.zeros(labels.n_raters, np.int64)
    if discount:
        pairs = RaterPairs.from_numbers(labels.transform_blocks(scaler.compute_levels))
        group = detect_near_copies(pairs, labels.rater_sizes).get_groups(pairs, labels.n_raters)
    bounds, labels = Bounds.fit(labels, scaler), labels.transform_blocks(_collapse_zero_units)
    scalings = labels.map_blocks(scaler.compute_scaling)
    standard = labels.transform_blocks(lambda block, s: s.standardize_block(block), scalings)
    levels = labels.map_blocks(compute_slope_levels, scaler, scalings)
    exact_count, count = standard.sum_blocks(_count_exact_majorities, scalings)
    uses_exact_majority = bool(
        scaler.growth.min() > _MIN_EXACT_MAJORITY_GROWTH
        and exact_count > _MIN_EXACT_MAJORITY_RATE * count
    )
    del scalings
    state = initialize_state(labels, group, is_uninformative)
    # The noise is fitted first, because it determines which biases are outliers.
    state = fit_raters(
        standard, levels, loop, "noise", state, _NOISE_ITERATION_COUNT, noise_only=True
    )
    state = fit_raters(standard, levels, loop, "raters", state, _ITERATION_COUNT)
    # Noise that grows with size, where the standard units do not, only looks heavy-tailed.
    is_heavy_tailed = np.median(scaler.growth - scaler.length_growth) < 0.5 and has_heavy_tails(
        standard, levels, state.raters
    )
    if is_heavy_tailed:
        state = state._replace(raters=replace(state.raters, outlier_threshold=HEAVY_TAIL_THRESHOLD))
        state = fit_raters(standard, levels, loop, "tails", state, _ITERATION_COUNT)
    if discount and not uses_exact_majority:  # Rounding would pass for a factor.
        state = state._replace(raters=initialize_factors(standard, levels, state.raters, loop.seed))
    if state.raters.rank:
        state = fit_raters(standard, levels, loop, "shared errors", state, _FACTOR_ITERATION_COUNT)
    raters, tail_inflation = state.raters, _HEAVY_TAIL_INFLATION if is_heavy_tailed else 1
    plain_variance = blend.compute_plain_variance(standard, raters)
    disagreement = compute_weighted_median(raters.compute_error_variances(), labels.rater_sizes)
    disagreement += raters.bias_variance + raters.target_bias_variance
    return NumbersModel(
        scaler,
        _set_uninformative_noise(raters, scaler),
        plain_variance,
        0.0
        if is_heavy_tailed
        else blend.fit_plain_weight(standard, levels, raters, plain_variance),
        raters.compute_common_variance(),
        _compute_inflation(labels, raters.rank) * tail_inflation,
        SHARED_ERROR_RATIO * disagreement * tail_inflation,
        uses_exact_majority,
        GoldCorrection(np.zeros(labels.n_targets)),
        bounds,
    )


def _collapse_zero_units(block: Block) -> Block:
    """Keep one label of a unit that has only zeros: they show no rater's bias or noise."""
    is_kept = block.repeat_per_label(block.sum_by_unit(np.abs(block.value)) > 0)
    is_kept[block.starts[:-1]] = True
    return block if is_kept.all() else block.select_labels(is_kept)


def _count_exact_majorities(standard: Block, scaling: UnitScaling) -> tuple[int, int]:
    is_counted = (scaling.anchor != 0) & (standard.sizes > 2)
    return int(np.sum(is_counted & has_exact_majority(standard, 1.0))), int(is_counted.sum())


def _set_uninformative_noise(raters: RaterParameters, scaler: RobustScaler) -> RaterParameters:
    """Where only such raters labelled a unit, its interval must span the units' own spread."""
    ratio = np.median(np.where(np.isfinite(scaler.spread), scaler.spread / scaler.scale, 0))
    noise = np.maximum(raters.noise, min(8 * float(ratio) ** 2, 1e12) * raters.is_uninformative)
    return replace(raters, noise=noise)


def _compute_inflation(labels: Labels, rank: int) -> float:
    """Weights estimated on f degrees of freedom each make a mean's variance 1 + 4 / f as large.

    That is Meier's correction (1953), averaged over the labels.
    """
    residual_fraction = max(1 - (1 + rank) * labels.n_units / labels.n_labels, 0)
    sizes = labels.rater_sizes
    return 1 + 4 * float(np.average(1 / (residual_fraction * sizes + 4), weights=sizes))


def _sample_estimates(
    block: Block, model: NumbersModel, gold_rate: float, reference_rate: float
) -> tuple[list[Any], list[Any], list[Any]]:
    """Return the raw estimates of a gold sample and a reference sample, and the gold values."""
    raw, is_sampled = model.compute_raw_estimates(block), block.sample_units(gold_rate)
    is_sampled, is_reference = is_sampled[block.gold_units], block.sample_units(reference_rate)
    gold = [np.asarray(column)[block.gold_units[is_sampled]] for column in raw]
    reference = [np.asarray(column)[is_reference] for column in raw]
    return gold, reference, [block.gold_values[is_sampled]]


def _describe_off_scale_labels(labels: Labels, scaler: RobustScaler) -> list[Diagnostic]:
    def find_values(block: Block) -> tuple[int, list[float]]:
        values = block.value[scaler.is_off_scale(block)]
        return len(values), np.unique(values)[-_MAX_LISTED_COUNT:].tolist()

    count, values = labels.sum_blocks(find_values)
    if not count:
        return []
    examples = format_list(sorted(set(values))[-_MAX_LISTED_COUNT:])
    ending = f" far outside the range of the others: {examples}."
    return [Diagnostic("off-scale-labels", "Found ", Count(count, "label"), ending)]


def _describe_model(model: NumbersModel) -> Diagnostic:
    raters = model.raters
    steps = ["a bias, a scale and a precision for each rater", "less weight for outliers"]
    if count := int(raters.is_uninformative.sum()):
        steps.append(
            f"no weight for {format_count(count, 'rater')} whose labels do not follow the items"
        )
    if raters.rank:
        steps.append(f"{format_count(raters.rank, 'factor')} of shared error")
    if raters.group.any():
        steps.append(
            f"{format_count(int(raters.group.max()), 'group')} of near-copies counted once"
        )
    if raters.outlier_threshold == HEAVY_TAIL_THRESHOLD:
        ending = "their errors had heavy tails, so the answer stays close to the median"
    else:
        ending = (
            "held-out labels gave the bias-corrected plain mean a weight of "
            f"{model.plain_weight:.2f} in the answer"
        )
    text = f"Labels were averaged with {', '.join(steps[:-1])} and {steps[-1]}; {ending}."
    return Diagnostic("continuous-model", text)


def _describe_gold(gold: GoldFit | None, gold_count: int) -> Diagnostic:
    if gold is None:
        text = (
            "The intervals allow for a typical error that all raters share. Gold would measure it."
        )
        return Diagnostic("shared-errors-assumed", text)
    if gold.random_probability < 0.5:
        return Diagnostic(
            "gold-not-random",
            "The gold does not appear to be a random sample, so its ",
            Count(gold_count, "answer"),
            " had little effect on other items. A random sample would have more.",
        )
    is_shifted = gold.correction.offset.any() or gold.correction.slope
    bias = "corrected a bias that all raters share" if is_shifted else "needed no correction"
    count = Count(gold_count, "gold answer")
    return Diagnostic("gold-calibration", count, f" {bias}, and calibrated the intervals.")
