"""The one-coin model: one accuracy per rater, with errors uniform over the other classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import declare_max_iter, declare_tolerance
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.log_votes import (
    Weight,
    build_posterior,
    compute_correct_probabilities,
    compute_vote_prior,
    sum_votes,
)
from consensio.numerics.jit import kernel

_DEFAULT_PRIOR_COUNT = 2.0


@dataclass(frozen=True)
class AccuracyCounts:
    """The expected number of correct labels of each rater."""

    correct_counts: Floats  # (raters,)
    label_counts: Floats  # (raters,)
    average: float
    prior_labels: float = _DEFAULT_PRIOR_COUNT  # pseudocount of labels with `average` accuracy

    @classmethod
    def from_counts(cls, correct_counts: Floats, label_counts: Floats) -> Self:
        average = float((correct_counts.sum() + 1) / (label_counts.sum() + 2))
        return cls(correct_counts, label_counts, average)

    def compute_smoothed_counts(self) -> tuple[Floats, Floats]:
        """Return the (raters,) correct and total counts, including the prior."""
        prior = self.prior_labels
        return self.correct_counts + prior * self.average, self.label_counts + prior

    @property
    def accuracy(self) -> Floats:
        return np.asarray(np.divide(*self.compute_smoothed_counts()))

    def select_raters(self, indices: Integers) -> Self:
        return replace(
            self,
            correct_counts=take_rows(self.correct_counts, indices, 0),
            label_counts=take_rows(self.label_counts, indices, 0),
        )


@dataclass(frozen=True)
class OneCoinModel(Model):
    accuracy_counts: AccuracyCounts
    log_prior: Floats  # (targets, classes)

    def compute_scores(
        self, block: Block, weight: Weight, left_out: Floats | None = None
    ) -> Floats:
        """Return the (slots,) class scores, with each label scaled by `weight`.

        `left_out` is each label's contribution to its rater's correct count, which is excluded.
        """
        votes, left_out = np.empty(len(block.value)), np.empty(0) if left_out is None else left_out
        counts = self.accuracy_counts.compute_smoothed_counts()
        _fill_odds(block.rater, *counts, left_out, max(block.n_classes - 1, 1), votes)
        np.log(votes, out=votes)
        if block.n_classes > MAX_DENSE_CLASS_COUNT:  # The prediction must be a listed class.
            np.maximum(votes, 0, out=votes)
        return sum_votes(block, votes, weight, self.log_prior)

    def predict(self, block: Block) -> CategoricalPosterior:
        return build_posterior(block, self.compute_scores(block, 1.0))

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, accuracy_counts=self.accuracy_counts.select_raters(indices))

    def get_details(self) -> dict[str, Detail]:
        return {"accuracy": Detail(("rater",), self.accuracy_counts.accuracy)}


@dataclass(frozen=True, kw_only=True)
class OneCoin(Method):
    """One accuracy for each rater, which also suits thousands of classes.

    Rater j is correct with probability a_j, and otherwise picks uniformly among the other classes.
    The class prior is estimated once from the votes. As in EM, accuracies and posteriors are
    updated alternately, but each label is weighted by its rater's leave-one-out accuracy. The
    objective is the log normalizer of the posteriors, which converges but need not increase.
    """

    name = "one-coin"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_max_iter(100)
    tol: float = declare_tolerance(1e-5)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        log_prior = compute_vote_prior(labels)
        model, scores = fit_one_coin(labels, 1.0, log_prior, loop, self.max_iter, self.tol)
        return Fit(model, labels.map_blocks(build_posterior, scores))


def fit_one_coin(
    labels: Labels,
    weights: Partitioned[Floats] | float,
    log_prior: Floats,
    loop: Loop,
    max_iter: int,
    tol: float | None,
) -> tuple[OneCoinModel, Partitioned[Floats]]:
    """Return the model and each block's (slots,) scores. `log_prior` is (targets, classes)."""
    correct = labels.map_blocks(_compute_label_shares, weights)
    label_counts = labels.rater_sizes.astype(float)

    def build_model(correct_counts: Floats) -> OneCoinModel:
        return OneCoinModel(AccuracyCounts.from_counts(correct_counts, label_counts), log_prior)

    def step(model: OneCoinModel) -> tuple[OneCoinModel, float]:
        correct_counts, objective = labels.update_blocks(_run_e_step, correct, model, weights)
        return build_model(correct_counts), objective / labels.n_labels

    start = build_model(labels.sum_blocks(Block.sum_by_rater, correct))
    model = loop.run("one-coin", step, start, max_iter, tol)
    return model, labels.map_blocks(model.compute_scores, weights, correct)


def _compute_label_shares(block: Block, weight: Weight) -> Floats:
    weights = weight * np.ones(len(block.value))
    shares = slots.sum_by_slot(block, weights) / slots.repeat_per_slot(
        block, block.sum_by_unit(weights)
    )
    return CategoricalPosterior.from_candidates(block, shares).compute_label_probabilities(block)


def _run_e_step(
    block: Block, correct: Floats, model: OneCoinModel, weight: Weight
) -> tuple[Floats, tuple[Floats, float]]:
    correct, objective = compute_correct_probabilities(
        block, model.compute_scores(block, weight, correct)
    )
    return correct, (block.sum_by_rater(correct), objective)


@kernel
def _fill_odds(
    rater: Codes,
    correct_counts: Floats,
    total_counts: Floats,
    left_out: Floats,
    n_other_classes: int,
    odds: Floats,
) -> None:
    """Fill the (labels,) `odds` from the (raters,) counts. `left_out` is (labels,) or empty."""
    for label in range(len(rater)):
        correct, total = correct_counts[rater[label]], total_counts[rater[label]]
        if len(left_out):
            correct, total = correct - left_out[label], total - 1
        odds[label] = correct * n_other_classes / (total - correct)
