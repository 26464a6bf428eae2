"""Dawid and Skene (1979), by expectation-maximisation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import (
    declare_choice,
    declare_float,
    declare_max_iter,
    declare_tolerance,
)
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.common.confusion import ConfusionCounts
from consensio.methods.discrete.common.votes import compute_vote_table
from consensio.methods.discrete.sparse_confusion import fit_sparse


@dataclass(frozen=True)
class ConfusionModel(Model):
    log_confusion: Floats  # (raters, label, truth)
    log_prior: Floats  # (targets, truth)

    def predict(self, block: Block) -> CategoricalPosterior:
        return CategoricalPosterior.from_table(self.compute_posterior(block.expand_splits())[0])

    def compute_scores(self, block: Block, weight: Floats) -> Floats:
        """Return the log joint probability of each slot's class, with labels scaled by `weight`."""
        return confusion.compute_log_joint(
            block, self.log_confusion, self.log_prior, weight
        ).ravel()

    def compute_posterior(self, block: Block) -> tuple[Floats, float]:
        """Return the (units, classes) probabilities and the block's log likelihood."""
        scores = confusion.compute_log_joint(block, self.log_confusion, self.log_prior)
        return scores, confusion.apply_softmax(confusion.mask_non_gold_classes(scores, block))

    def select_raters(self, indices: Integers) -> Self:
        average = np.log(np.exp(self.log_confusion).mean(axis=0))
        return replace(self, log_confusion=take_rows(self.log_confusion, indices, average))

    def get_details(self) -> dict[str, Detail]:
        return {"confusion": confusion.build_confusion_detail(np.exp(self.log_confusion))}


@dataclass(frozen=True, kw_only=True)
class DawidSkene(Method):
    """A confusion matrix for each rater, fitted by EM from the vote shares.

    An item's class z comes from its target's prior, and rater j then says l with probability
    A_j[z, l], independently of the others. The objective is the log posterior under Dirichlet
    priors that add `smoothing` to every count. It never decreases. With many classes, the matrices
    may instead store only the observed cells, and back off to each rater's overall accuracy.
    """

    name = "dawid-skene"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_max_iter(200)
    tol: float = declare_tolerance(1e-5)
    smoothing: float = declare_float(0.1, "Pseudocount added to every count.", minimum=1e-12)
    prior: str = declare_choice("learned", "The class prior.", "uniform")

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        sparse = fit_sparse(labels, loop, self.max_iter, self.tol, self.prior == "learned")
        return sparse or self.fit_dense(labels.expand_splits(), loop)

    def fit_dense(self, labels: Labels, loop: Loop) -> Fit:
        def step(model: ConfusionModel) -> tuple[ConfusionModel, float]:
            counts, log_likelihood = labels.sum_blocks(_run_e_step, model)
            log_prior = self.smoothing * (model.log_confusion.sum() + model.log_prior.sum())
            return self._run_m_step(counts), (log_likelihood + log_prior) / labels.n_labels

        model = loop.run("EM", step, self.initialize_model(labels, loop), self.max_iter, self.tol)
        return Fit.from_model(model, labels)

    def initialize_model(self, labels: Labels, loop: Loop) -> ConfusionModel:
        return self._run_m_step(labels.sum_blocks(_count_votes))

    def _run_m_step(self, counts: ConfusionCounts) -> ConfusionModel:
        classes = counts.classes if self.prior == "learned" else np.ones_like(counts.classes)
        return ConfusionModel(
            np.log(confusion.normalize_counts(counts.confusion + self.smoothing)),
            np.log(confusion.normalize_counts(classes + self.smoothing)),
        )


def _count_votes(block: Block) -> ConfusionCounts:
    shares = np.empty((block.n_units, block.n_classes))
    for chunk, units, _ in block.iter_chunks():  # Chunks avoid caching the candidates.
        shares[units] = compute_vote_table(chunk)
    return confusion.compute_counts(block, shares)


def _run_e_step(block: Block, model: ConfusionModel) -> tuple[ConfusionCounts, float]:
    probability, log_likelihood = model.compute_posterior(block)
    return confusion.compute_counts(block, probability), log_likelihood
