"""Infer from the raters' disagreements whether integers are grades or class ids."""

from collections.abc import Callable

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_list
from consensio.core.kinds import Kind
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.codebook import Codebook, Scale
from consensio.preprocessing.question_options import qualify_parts
from consensio.preprocessing.rows import Rows

_MAX_GRADE_COUNT = 101
# Adjacent values must be confused this many times more often than others, relative to chance.
_MIN_LIFT_RATIO = 1.3
_STANDARD_ERRORS = 2.8
# Every boundary between two values must be compatible with this power of the pooled lift ratio.
_BOUNDARY_EXPONENT = 0.4
# More targets are the parts of one task, not a questionnaire, and are tested together.
_MAX_SEPARATE_TARGET_COUNT = 200
_MESSAGES: dict[Kind, list[Part]] = {
    Kind.ORDINAL: [
        " were taken as grades. If they are class ids, use ",
        Option("kind", "nominal"),
        ".",
    ],
    Kind.NOMINAL: [
        " were taken as categories. If they are grades, use ",
        Option("kind", "ordinal"),
        ".",
    ],
}


def infer_grades(
    codebook: Codebook, options: Options, count_pairs: Callable[[int, int], Floats]
) -> tuple[list[Scale], list[Diagnostic]]:
    """Return the scale of `codebook`, split in two if only some of its targets are ordinal.

    `count_pairs(target_count, class_count)` returns `count_label_pairs` for the entire input.
    """
    (scale,), classes = codebook.scales, codebook.classes
    is_inferred = options.kind is None and scale.kind is Kind.NOMINAL
    if (
        not is_inferred
        or classes is None
        or not classes.values.dtype.is_numeric()
        or len(classes) < 3
    ):
        return [scale], []
    is_ordinal = np.zeros(len(scale.targets), bool)
    if len(classes) <= _MAX_GRADE_COUNT:
        if codebook.n_targets > _MAX_SEPARATE_TARGET_COUNT:
            is_ordinal[:] = has_ordinal_disagreements(count_pairs(1, len(classes))[0])
        else:
            pair_counts = count_pairs(codebook.n_targets, len(classes))[scale.targets]
            is_ordinal = _find_ordinal_targets(pair_counts)
            if len(scale.targets) < codebook.n_targets and not is_ordinal.any():
                # Beside questions of other kinds, consecutive integers are usually a rating.
                is_consecutive = (np.diff(classes.values.to_numpy()) == 1).all()
                is_ordinal[:] = is_consecutive and not _has_agreement(pair_counts.sum(axis=0))
    scales, diagnostics = [], []
    for kind, mask in (Kind.ORDINAL, is_ordinal), (Kind.NOMINAL, ~is_ordinal):
        if not len(targets := scale.targets[mask]):
            continue
        scales.append(Scale(kind, classes, targets))
        subject, parts = "The numbers", _MESSAGES[kind]
        if codebook.targets is not None and len(targets) < codebook.n_targets:
            names = codebook.targets.gather(targets).to_list()
            subject, parts = f"{subject} of {format_list(names)}", qualify_parts(parts, names)
        diagnostics.append(Diagnostic(f"inferred-{kind}", subject, *parts))
    return scales, diagnostics


def count_label_pairs(rows: Rows, target_count: int, class_count: int) -> Floats:
    """Return the symmetric (targets, classes, classes) counts of consecutive labels of one unit.

    A `target_count` of 1 pools the targets.
    """
    cells = rows.value[1:] * np.uint32(class_count) + rows.value[:-1]
    if target_count > 1:
        cells += rows.target[1:] * np.uint32(class_count**2)
    counts = np.bincount(
        cells[~rows.find_unit_starts()[1:]], minlength=target_count * class_count**2
    ).reshape(target_count, class_count, class_count)
    return np.asarray(counts + counts.swapaxes(1, 2), np.float64)


def _find_ordinal_targets(pair_counts: Floats) -> Mask:
    """Test each target. One without clear evidence follows the others on the same scale."""
    is_pooled_ordinal = has_ordinal_disagreements(pair_counts.sum(axis=0))
    if len(pair_counts) == 1:
        return np.array([is_pooled_ordinal])
    # This keeps the rate of false positives over all targets near that of one test.
    z = np.sqrt(_STANDARD_ERRORS**2 + 2 * np.log(len(pair_counts)))
    is_ordinal = np.array([has_ordinal_disagreements(counts, z) for counts in pair_counts])
    if not is_ordinal.any():
        return np.full(len(pair_counts), is_pooled_ordinal)
    is_used = pair_counts.sum(axis=1) > 0
    is_grade = is_used[is_ordinal].sum(axis=0) > 0
    reference, _ = _compute_log_ratio(pair_counts[is_ordinal].sum(axis=0))
    for target in np.flatnonzero(~is_ordinal):
        is_ordinal[target] = is_grade[is_used[target]].all()
        if is_used[target].sum() >= 3:
            log_ratio, variance = _compute_log_ratio(pair_counts[target])
            is_compatible = log_ratio + z * np.sqrt(variance) > reference / 2
            is_ordinal[target] = has_ordinal_disagreements(pair_counts[target]) or (
                is_compatible and (is_ordinal[target] or is_pooled_ordinal)
            )
    return is_ordinal


def _has_agreement(pair_counts: Floats) -> bool:
    """Return whether raters agree beyond chance. If not, disagreements carry no evidence."""
    total = max(pair_counts.sum(), 1)
    chance = np.sum((pair_counts.sum(axis=0) / total) ** 2)
    standard_error = np.sqrt(2 * chance * (1 - chance) / total)
    return bool(np.trace(pair_counts) / total - chance > _STANDARD_ERRORS * standard_error)


def _list_pairs(pair_counts: Floats) -> tuple[Integers, Integers, Floats, Floats]:
    """Return the two ranks, and the observed and expected count, of each pair of used classes."""
    totals = pair_counts.sum(axis=0)
    pair_counts, totals = pair_counts[np.ix_(totals > 0, totals > 0)], totals[totals > 0]
    lower, upper = np.triu_indices(len(totals), 1)
    return lower, upper, pair_counts[lower, upper], totals[lower] * totals[upper] / totals.sum()


def _compute_log_ratio(pair_counts: Floats) -> tuple[float, float]:
    """Return the log ratio of the lifts of adjacent and distant pairs, and its variance."""
    lower, upper, observed, expected = _list_pairs(pair_counts)
    masks = np.array([upper - lower == 1, upper - lower > 1])
    (near, far), variances = _compute_log_lift(observed, expected, masks)
    return near - far, variances.sum()


def has_ordinal_disagreements(pair_counts: Floats, min_score: float = _STANDARD_ERRORS) -> bool:
    """Return whether disagreements concentrate on adjacent values along the entire scale.

    Class ids also have pairs that are easily confused, but those are not all adjacent, and some
    adjacent ids are no more often confused than distant ones.
    """
    lower, upper, observed, expected = _list_pairs(pair_counts)
    if len(lower) < 3:
        return False
    is_adjacent = upper - lower == 1
    near_log_lift, _ = _compute_log_lift(observed, expected, is_adjacent[None])
    far_log_lift, _ = _compute_log_lift(observed, expected, ~is_adjacent[None])
    log_ratio = float(near_log_lift[0] - far_log_lift[0])
    # A score test, which remains valid when no distant pair occurs.
    near_share = expected[is_adjacent].sum() / expected.sum()
    excess = observed[is_adjacent].sum() - near_share * observed.sum()
    if excess <= min_score * np.sqrt(observed.sum() * near_share * (1 - near_share)):
        return False

    boundary = np.arange(upper.max())[:, None]
    crosses = (lower <= boundary) & (boundary < upper)
    near, near_variance = _compute_log_lift(observed, expected, crosses & is_adjacent)
    far, far_variance = _compute_log_lift(observed, expected, crosses & ~is_adjacent)
    boundary_ratios = near - far + _STANDARD_ERRORS * np.sqrt(near_variance + far_variance)
    distant_lifts = (observed - _STANDARD_ERRORS * np.sqrt(observed)) / expected
    # On a long scale, rare values and biased raters also give some distant pairs a high lift.
    squares = (upper - lower) ** 2
    is_local = np.average(squares, weights=observed) < np.average(squares, weights=expected) / 3
    return bool(
        log_ratio > np.log(_MIN_LIFT_RATIO)
        and (boundary_ratios > _BOUNDARY_EXPONENT * log_ratio).all()
        and (is_local or (distant_lifts[~is_adjacent] < np.exp(near_log_lift[0])).all())
    )


def _compute_log_lift(observed: Floats, expected: Floats, masks: Mask) -> tuple[Floats, Floats]:
    """Return the log of observed over expected counts for each row of `masks`, and its variance."""
    counts = masks @ observed + 0.5
    return np.log(counts / (masks @ expected)), 1 / counts
