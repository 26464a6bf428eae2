"""Discount near-copies, average the members, soften for shared errors, and correct by gold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_count
from consensio.core.messages import Count
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Model
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.auto.classes.assignment import AssignmentPrior, fit_assignment_prior
from consensio.methods.auto.classes.competence import MIN_OVERLAP_COUNT
from consensio.methods.auto.classes.copies import NearCopyGroups
from consensio.methods.auto.classes.gold import GoldLayer, fit_gold
from consensio.methods.auto.classes.members import Member, MemberFit, fit_members
from consensio.methods.auto.classes.pooling import Pooling
from consensio.methods.auto.local import map_local_blocks
from consensio.methods.discrete.common import slots
from consensio.methods.near_copies.pairs import RaterPairs
from consensio.numerics.segments import sum_segments

_SELECTION_DESCRIPTIONS = {
    "correctness": "corrections or confirmations",
    "class": "some classes",
    "confidence": "easy or doubtful items",
}


@dataclass(frozen=True)
class Ensemble(Model):
    copies: NearCopyGroups
    assignment: AssignmentPrior | None
    members: tuple[Member, ...]
    pooling: Pooling
    gold: GoldLayer | None

    def predict(self, block: Block) -> CategoricalPosterior:
        block = block.expand_splits()
        weight = self.copies.compute_weights(block)
        offsets = (
            None if self.assignment is None else self.assignment.compute_offsets(block, weight)
        )
        scores = [member.compute_scores(block, weight, offsets) for member in self.members]
        probability = self.pooling.pool_scores(block, weight, self.members, *scores)
        return self.apply_corrections(block, probability, weight)

    def apply_corrections(
        self, block: Block, probability: Floats, weight: Floats
    ) -> CategoricalPosterior:
        """Correct the pooled (slots,) `probability` for a contested group and by the gold."""
        probability = self.copies.resolve_disputes(block, probability)
        if self.gold is not None:
            probability = self.gold.correct_probabilities(block, probability, weight)
        if block.share is not None:
            probability = _average_even_splits(block, probability)
        return CategoricalPosterior.from_candidates(block, probability)

    def select_raters(self, indices: Integers) -> Self:
        return replace(
            self,
            copies=self.copies.select_raters(indices),
            assignment=self.assignment and self.assignment.select_raters(indices),
            members=tuple(member.select_raters(indices) for member in self.members),
            gold=self.gold and self.gold.select_raters(indices),
        )

    def get_details(self) -> dict[str, Detail]:
        return {"group": Detail(("rater",), self.copies.group)}


def fit_classes(labels: Labels, loop: Loop, discount: bool) -> Fit:
    """Fit the ensemble. Without `discount`, near-copies are reported but keep their full weight.

    The members are fitted without gold: they would be perfect on it, and bias the gold layer.
    """
    pairs = RaterPairs.from_classes(labels)
    copies = NearCopyGroups.from_pairs(pairs, labels.rater_sizes, discount)
    assignment = fit_assignment_prior(labels)
    labels = labels.expand_splits()
    weights = labels.map_blocks(copies.compute_weights)
    offsets = None if assignment is None else labels.map_blocks(assignment.compute_offsets, weights)
    is_one_sided = assignment is not None and assignment.is_one_sided
    fit = fit_members(labels, weights, offsets, is_one_sided, pairs, copies.group * discount, loop)
    pooling = Pooling.fit(labels, weights, fit)
    probabilities = labels.map_blocks(pooling.pool_scores, weights, fit.members, *fit.scores)
    fit.scores.clear()
    gold, diagnostics = None, _describe_members(fit, labels)
    gold_free_model = Ensemble(copies, assignment, fit.members, pooling, None)
    if labels.n_gold:
        gold = fit_gold(labels, labels.map_blocks(copies.resolve_disputes, probabilities), weights)
        if copies.contested_group:
            # Corrections favour whichever side the vote was against, however rarely it is right.
            net_wins = labels.sum_blocks(copies.count_net_gold_wins, probabilities)
            copies = copies.update_expert_odds(net_wins * (1 - gold.selection["correctness"]))
            gold = fit_gold(
                labels, labels.map_blocks(copies.resolve_disputes, probabilities), weights
            )
        diagnostics.append(_describe_gold(gold.selection, labels.n_gold))
    model = replace(gold_free_model, copies=copies, gold=gold and gold.layer)
    posteriors = labels.map_blocks(model.apply_corrections, probabilities, weights)
    if copies.group.any():
        diagnostics.append(_describe_copies(copies, labels.n_gold > 0))
    result = Fit(model, posteriors, diagnostics=tuple(diagnostics))
    if gold is None:
        return result
    return replace(
        result,
        has_selected_gold=gold.selection["correctness"] > 0.95,
        random_gold_probability=gold.selection["random"],
        gold_free_posteriors=map_local_blocks(
            labels, gold_free_model.apply_corrections, probabilities, weights
        ),
        held_out_classes=gold.held_out_classes,
    )


def _average_even_splits(block: Block, probability: Floats) -> Floats:
    """Tie the answer with the classes to which every rater gave the same share as to it."""
    # Sums with an irrational factor for each rater are equal only if all of their terms are.
    signature = slots.sum_by_slot(block, block.get_shares() * (2 + np.cos(block.rater)))
    top = slots.repeat_per_slot(
        block, signature[slots.find_top_slots(block.candidates.starts, probability)]
    )
    is_even, starts = (np.abs(signature - top) < 1e-9) & (top > 0), block.candidates.starts
    mean = sum_segments(starts, probability * is_even) / np.maximum(
        sum_segments(starts, is_even * 1.0), 1
    )
    return np.where(is_even, slots.repeat_per_slot(block, mean), probability)


def _describe_members(fit: MemberFit, labels: Labels) -> list[Diagnostic]:
    if not fit.overlap_count:
        source = "comes from the gold" if labels.n_gold else "cannot be measured, and is assumed"
        text = f"No item has two labels, so each label is the answer. Its confidence {source}."
        return [Diagnostic("no-overlap", text)]
    softened = ", and softened the probabilities because"
    if fit.dependence.misfit > 0.5:
        code, ending = "shared-errors-detected", f"{softened} the labels show shared errors."
    elif fit.dependence.confidence_weight > 0.25:
        code, ending = "shared-errors-assumed", f"{softened} raters usually share errors."
    else:
        code, ending = "independent-errors", "."
    if not labels.n_gold:
        ending += " Errors that all raters share cannot be seen without gold."
    text = f"auto averaged several models of the raters, weighted by evidence{ending}"
    diagnostics = [Diagnostic(code, text)]
    if fit.overlap_count < min(MIN_OVERLAP_COUNT, labels.n_units / 2):
        overlap, ending = (
            Count(fit.overlap_count, "item"),
            ", confidence cannot be measured reliably.",
        )
        diagnostics.append(Diagnostic("low-overlap", "With two labels on only ", overlap, ending))
    return diagnostics


def _describe_gold(selection: dict[str, float], gold_count: int) -> Diagnostic:
    count, likeliest = Count(gold_count, "gold answer"), max(selection, key=selection.__getitem__)
    if likeliest == "random" or selection["random"] > 0.05:
        return Diagnostic("gold-calibration", "It corrected bias and confidence on ", count, ".")
    return Diagnostic(
        "gold-not-random",
        f"The gold appears to favour {_SELECTION_DESCRIPTIONS[likeliest]}, so its ",
        count,
        " had little effect on other items. A random sample would have more.",
    )


def _describe_copies(copies: NearCopyGroups, has_gold: bool) -> Diagnostic:
    groups = format_count(int(copies.group.max()), "group")
    text = f"{np.count_nonzero(copies.group)} raters form {groups} of near-copies"
    if not len(copies.error_correlation):
        return Diagnostic("near-copies-kept", f"{text}, but each counted in full, as requested.")
    if not copies.contested_group:
        return Diagnostic("near-copies-discounted", f"{text}; each group counted about once.")
    text += f". Group {copies.contested_group} could also be experts among raters who share a bias"
    if has_gold and abs(copies.expert_log_odds) > 2:
        side = "for" if copies.expert_log_odds > 0 else "against"
        text += f"; where it differs from the rest, gold decided {side} it."
        return Diagnostic("near-copies-resolved", text)
    text += ", so where it differs from the rest, confidence is low. Gold would settle it."
    return Diagnostic("near-copies-contested", text)
