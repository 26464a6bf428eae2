"""The predicted and true value of each unit under each statistic."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from consensio.analysis.estimation.inference import Outcome, Sample, divide_or_zero
from consensio.analysis.estimation.predictions import Units
from consensio.core.arrays import Floats, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.codebook import Codebook

_THRESHOLD = re.compile(r"\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def parse_passing(passing: object, codebook: Codebook) -> list[Any]:
    """Return the entries of `passing`. Each must be a class, or a threshold on numeric labels."""
    if passing is None:
        return []
    entries = list(passing) if isinstance(passing, list | tuple | set | range) else [passing]
    scales = [scale.classes for scale in codebook.scales]
    classes = [part for part in scales if part is not None]
    if isinstance(passing, str) and all(part.get_code(passing) < 0 for part in classes):
        entries = list(passing.split(","))
    has_numbers = any(part is None or _cast_to_numbers(part.values) is not None for part in scales)
    for entry in entries or [""]:
        is_threshold = has_numbers and _THRESHOLD.fullmatch(str(entry))
        if not is_threshold and all(part.get_code(entry) < 0 for part in classes):
            names = list(dict.fromkeys(value for part in classes for value in part.values))
            choices = [f"classes ({format_list(names)})"] * bool(names)
            choices += ["a threshold such as '>=4'"] * has_numbers
            ending = f" takes {' or '.join(choices)}, not {format_value(entry)}."
            raise InputError(Option("passing"), ending)
    return entries


def build_share_outcome(units: Units) -> Outcome:
    unit, classes, mass = units.slots
    is_truth = units.is_gold[unit] & (classes == units.truth[unit])
    is_unlisted = units.is_gold.copy()
    is_unlisted[unit[is_truth]] = False
    extra = np.flatnonzero(is_unlisted)
    return Outcome(
        np.append(unit, extra),
        np.append(classes, units.truth[extra]),
        np.append(mass, np.zeros(len(extra))),
        np.append(is_truth, np.ones(len(extra))),
        units.group.labels.n_classes,
    )


def build_mean_outcome(units: Units, codebook: Codebook) -> Outcome | None:
    """Return None for nominal classes. Grades that are not numbers count from 1 on their scale."""
    label_type = units.group.label_type
    if not label_type.has_classes:
        return _build_dense_outcome(units.columns["label"], units.truth, (-np.inf, np.inf))
    if not label_type.is_ordinal:
        return None
    if (scores := _cast_to_numbers(label_type.classes)) is None:
        offset = codebook.class_offsets[codebook.get_scale_index(int(units.group.targets[0]))]
        scores = units.group.classes + 1.0 - offset
    return _build_score_outcome(units, scores, (scores.min(), scores.max()))


def build_pass_outcome(units: Units, codebook: Codebook, passing: Sequence[Any]) -> Outcome | None:
    """Return None if no entry of `passing` applies. A number must meet all thresholds."""
    scale = codebook.scales[codebook.get_scale_index(int(units.group.targets[0]))]
    names = [entry for entry in passing if scale.classes and scale.classes.get_code(entry) >= 0]
    matches = (_THRESHOLD.fullmatch(str(entry)) for entry in passing if entry not in names)
    thresholds = [(match[1], float(match[2])) for match in matches if match]

    def is_passing(values: Floats) -> Mask:
        return np.all([_COMPARISONS[sign](values, limit) for sign, limit in thresholds], axis=0)

    if scale.classes is None:
        if not thresholds:
            return None
        mean, std = units.columns["label"], units.columns["std"]
        lower = max((limit for sign, limit in thresholds if ">" in sign), default=-np.inf)
        upper = min((limit for sign, limit in thresholds if "<" in sign), default=np.inf)
        has_spread = np.isfinite(std) & (std > 0)
        below, above = (
            scipy.special.ndtr((limit - mean) / np.where(has_spread, std, 1))
            for limit in (lower, upper)
        )
        prediction = np.where(has_spread, np.maximum(above - below, 0), is_passing(mean))
        return _build_dense_outcome(prediction, is_passing(units.truth) * 1.0)
    classes = units.group.label_type.classes
    numbers = _cast_to_numbers(classes) if thresholds else None
    if not names and numbers is None:
        return None
    codes = [scale.classes.get_code(value) for value in classes]
    is_listed = np.isin(codes, [scale.classes.get_code(name) for name in names])
    scores = is_listed if numbers is None else is_listed | is_passing(numbers)
    return _build_score_outcome(units, scores * 1.0, (0.0, 1.0))


def build_accuracy_outcome(units: Units, sample: Sample) -> tuple[Outcome, Sample]:
    """Return whether each held-out answer is right, and the sample of the units that have one."""
    answers, (unit, classes, mass) = units.compute_held_out_answers(), units.slots
    prediction = np.bincount(unit, mass * (classes == answers[unit]), len(answers))
    outcome = _build_dense_outcome(prediction, (answers == units.truth) * 1.0)
    # The delivered answer of a gold unit is its gold.
    outcome = outcome._replace(known_value=1.0)
    return outcome, replace(sample, weight=sample.weight * (answers >= 0))


def _build_score_outcome(units: Units, scores: Floats, bounds: tuple[float, float]) -> Outcome:
    unit, classes, mass = units.slots
    prediction = divide_or_zero(np.bincount(unit, mass * scores[classes]), np.bincount(unit, mass))
    return _build_dense_outcome(prediction, scores[units.truth], bounds)


def _build_dense_outcome(
    prediction: Floats, truth: Floats, bounds: tuple[float, float] = (0.0, 1.0)
) -> Outcome:
    count = len(prediction)
    return Outcome(np.arange(count), np.zeros(count, np.int64), prediction, truth, 1, bounds)


def _cast_to_numbers(classes: pl.Series) -> Floats | None:
    numbers = classes.cast(pl.Float64, strict=False)
    return None if numbers.has_nulls() or not numbers.is_finite().all() else numbers.to_numpy()
