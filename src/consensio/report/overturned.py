"""Find and explain the answers that differ from the baseline: the majority vote or the mean."""

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.posterior import CategoricalPosterior, ContinuousPosterior
from consensio.label_types.categorical import TIE_RATIO
from consensio.report.filters import format_number, format_percent
from consensio.report.rater_section import RaterSection
from consensio.report.review_summary import ReviewSummary, select_top_rows
from consensio.report.unit_index import Unit, UnitIndex

_MIN_QUALITY_DIFFERENCE = 0.03
_MAX_FLAGGED_NAME_COUNT = 3


def find_overturned(summary: ReviewSummary, units: UnitIndex, limit: int) -> tuple[Integers, int]:
    """Return the rows of the `limit` most certain overturned answers, and the total count."""
    items = summary.items
    if summary.is_continuous:
        label = items["label"].to_numpy()
        distance = np.abs(units.compute_column(_compute_means) - label)
        # The tolerance absorbs rounding error where an interval has zero width.
        margin = items["upper"].to_numpy() - label + (1 - TIE_RATIO) * np.abs(label)
        certainty = distance / np.maximum(distance + margin, np.finfo(float).tiny)
        is_overturned = distance > margin
    else:
        certainty = items["confidence"].to_numpy()
        is_overturned = (
            units.compute_column(_compute_majority_probabilities) < certainty * TIE_RATIO
        )
    # Gold units rank last, because they do not show how the raters were weighted.
    is_gold = units.compute_column(lambda block, _: block.is_gold)
    return select_top_rows(certainty - is_gold, is_overturned, limit), int(is_overturned.sum())


def describe_overturned_majority(
    unit: Unit, is_majority: Mask, is_answer: Mask, raters: RaterSection
) -> list[str]:
    """Return the reasons. The (labels,) masks mark the votes for the majority and the answer."""
    majority, supporters = unit.raters[is_majority], unit.raters[is_answer]
    reasons, groups = [], raters.group_by_code[majority]
    if (copy_count := np.bincount(groups[groups > 0]).max(initial=0)) > 1:
        reasons.append(f"{copy_count:,} of the majority are near-copies of one another.")
    if flagged := _format_flagged_raters(majority, raters):
        reasons.append(f"The majority includes {flagged}.")
    if not len(supporters):
        return [*reasons, "No one chose this answer, but these raters often label it as they did."]
    majority_quality = raters.quality_by_code[majority].mean()
    supporter_quality = raters.quality_by_code[supporters].mean()
    if supporter_quality - majority_quality >= _MIN_QUALITY_DIFFERENCE:
        reasons.append(
            f"Raters who chose the answer are right {format_percent(supporter_quality)} of the "
            f"time; those in the majority, {format_percent(majority_quality)}."
        )
    return reasons or [
        "Neither side has clearly better raters. What is left is which labels each of them tends "
        "to mix up, and how common each label is."
    ]


def describe_overturned_mean(unit: Unit, answer: float, raters: RaterSection) -> list[str]:
    deviations = (unit.values - answer) * np.sign(unit.values.mean() - answer)  # toward the mean
    index, quality = int(deviations.argmax()), raters.quality_by_code[unit.raters]
    reasons = [
        f"The average is pulled most by rater {raters.get_name(unit.raters[index])}, "
        f"who gave {format_number(unit.values[index])}."
    ]
    if deviations.min() > 0:
        reasons.append("All labels lie on one side, so the answer corrects for the raters' lean.")
    elif quality[index] < quality.mean() - _MIN_QUALITY_DIFFERENCE:
        reasons.append("The other raters here are more precise.")
    if flagged := _format_flagged_raters(unit.raters[deviations > 0], raters):
        reasons.append(f"That side includes {flagged}.")
    return reasons


def _format_flagged_raters(codes: Codes, raters: RaterSection) -> str:
    flags, limit = raters.flags_by_code, _MAX_FLAGGED_NAME_COUNT
    flagged = [code for code in dict.fromkeys(raters.sort_codes(codes).tolist()) if code in flags]
    text = ", ".join(f"{raters.get_name(c)} ({', '.join(flags[c])})" for c in flagged[:limit])
    return text + (f" and {len(flagged) - limit:,} more with flags" if flagged[limit:] else "")


def _compute_means(block: Block, _: ContinuousPosterior) -> Floats:
    return block.sum_by_unit(block.value / block.repeat_per_label(block.sizes))


def _compute_majority_probabilities(block: Block, posterior: CategoricalPosterior) -> Floats:
    """Return the (units,) probability of the class with the most votes, or 1 for a tied vote."""
    slot, starts = block.candidates.slot, block.starts[:-1].astype(np.int64)
    vote_counts = np.bincount(slot)[slot]
    max_counts = np.maximum.reduceat(vote_counts, starts)
    is_top = vote_counts == block.repeat_per_label(max_counts)
    probability = np.maximum.reduceat(posterior.compute_label_probabilities(block) * is_top, starts)
    return np.where(np.add.reduceat(is_top, starts, dtype=np.int64) == max_counts, probability, 1.0)
