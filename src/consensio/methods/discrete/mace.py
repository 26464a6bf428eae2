"""Hovy, Berg-Kirkpatrick, Vaswani and Hovy (2013): multi-annotator competence estimation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned, SortedSet
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.log_votes import (
    Weight,
    build_posterior,
    compute_correct_probabilities,
    compute_vote_prior,
    sum_votes,
)
from consensio.numerics.segments import gather_values, sum_groups

_INITIAL_COMPETENCE = 0.6
_COMPETENCE_PRIOR = 0.5  # pseudocount of known and of guessed labels
GUESS_PRIOR_COUNT = 10.0  # pseudocount of guesses per class


@dataclass(frozen=True)
class MaceModel(Model):
    """Guess counts are stored only for the (rater, class) pairs that occur."""

    competence: Floats  # (raters,)
    pairs: Integers  # rater * classes + class, sorted
    guesses: Floats  # (pairs,) expected counts
    log_prior: Floats  # (targets, classes)
    unseen_rater_default: float = _INITIAL_COMPETENCE

    @property
    def n_classes(self) -> int:
        return int(self.log_prior.shape[1])

    @cached_property
    def guess_totals(self) -> Floats:
        """The (raters,) expected numbers of guesses."""
        totals = np.bincount(self.pairs // self.n_classes, self.guesses, len(self.competence))
        return np.asarray(totals, np.float64)

    def compute_odds(self, rater: Codes, guesses: Floats) -> Floats:
        """Return the odds that a correct label was known rather than guessed.

        `rater` and `guesses` give each label's rater, and that rater's guess count for its class.
        """
        totals = self.guess_totals + GUESS_PRIOR_COUNT * self.n_classes
        odds = gather_values(self.competence / (1 - self.competence) * totals, rater)
        odds /= guesses + GUESS_PRIOR_COUNT
        return odds

    def compute_label_odds(self, block: Block) -> Floats:
        """Return the (labels,) odds of `block`."""
        pairs = _compute_pair_keys(block)
        pair_index = np.searchsorted(self.pairs, pairs)
        is_stored = np.append(self.pairs, -1)[pair_index] == pairs
        return self.compute_odds(block.rater, np.append(self.guesses, 0)[pair_index] * is_stored)

    def compute_scores(self, block: Block, weight: Weight) -> Floats:
        """Return the (slots,) class scores, with each label scaled by `weight`."""
        return sum_votes(block, np.log1p(self.compute_label_odds(block)), weight, self.log_prior)

    def predict(self, block: Block) -> CategoricalPosterior:
        return build_posterior(block, self.compute_scores(block, 1.0))

    def select_raters(self, indices: Integers) -> Self:
        new_index = np.full(len(self.competence), -1)
        new_index[indices[indices >= 0]] = np.flatnonzero(indices >= 0)
        rater, label = np.divmod(self.pairs, self.n_classes)
        pairs = new_index[rater] * self.n_classes + label
        retained = np.flatnonzero(new_index[rater] >= 0)
        retained = retained[np.argsort(pairs[retained])]
        competence = take_rows(self.competence, indices, self.unseen_rater_default)
        guesses = self.guesses[retained]
        return replace(self, competence=competence, pairs=pairs[retained], guesses=guesses)

    def get_details(self) -> dict[str, Detail]:
        return {"competence": Detail(("rater",), self.competence)}


@dataclass(frozen=True, kw_only=True)
class Mace(Method):
    """Each rater either knows the answer or guesses by habit (MACE, Hovy et al.).

    With probability equal to their competence, rater j copies the truth. Otherwise they draw a
    class from a distribution of their own. The class prior is estimated once from the votes.
    The objective is the log posterior, up to a constant, and EM never decreases it.
    """

    name = "mace"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_max_iter(200)
    tol: float = declare_tolerance(1e-5)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        log_prior = compute_vote_prior(labels)
        model, scores = fit_mace(labels, 1.0, log_prior, loop, self.max_iter, self.tol)
        return Fit(model, labels.map_blocks(build_posterior, scores))


def fit_mace(
    labels: Labels,
    weights: Partitioned[Floats] | float,
    log_prior: Floats,
    loop: Loop,
    max_iter: int,
    tol: float | None,
) -> tuple[MaceModel, Partitioned[Floats]]:
    """Return the model and each block's (slots,) scores. `log_prior` is (targets, classes)."""
    n_classes, sizes = labels.n_classes, labels.rater_sizes
    pairs, pair_indices = index_pairs(labels)
    rater = (pairs // n_classes).astype(np.uint32)
    counts = labels.sum_blocks(
        lambda _, pair_index: np.bincount(pair_index, minlength=len(pairs)), pair_indices
    )

    def step(model: MaceModel) -> tuple[MaceModel, float]:
        odds = model.compute_odds(rater, model.guesses)
        correct, log_total = labels.sum_blocks(
            _run_e_step, pair_indices, weights, np.log1p(odds), log_prior
        )
        guesses = counts - correct * odds / (1 + odds)
        known_counts = sizes - sum_groups(rater, guesses, len(sizes))
        competence = (known_counts + _COMPETENCE_PRIOR) / (sizes + 2 * _COMPETENCE_PRIOR)
        # A fixed schedule needs no objective, which is costly where there are many pairs.
        offset = np.nan if tol is None else _compute_objective_offset(model, counts, sizes, odds)
        updated = MaceModel(competence, pairs, guesses, log_prior, float(competence.mean()))
        return updated, (log_total + offset) / labels.n_labels

    start = np.full(labels.n_raters, _INITIAL_COMPETENCE)
    model = MaceModel(start, pairs, np.zeros(len(pairs)), log_prior)
    model = loop.run("MACE", step, model, max_iter, tol)
    votes = np.log1p(model.compute_odds(rater, model.guesses))
    return model, labels.map_blocks(sum_votes, votes, weights, log_prior, pair_indices)


def _compute_pair_keys(block: Block) -> Integers:
    return np.asarray(block.rater * np.int64(block.n_classes) + block.value, np.int64)


def _sort_unique(values: Integers) -> Integers:
    """Sort and deduplicate. `np.unique` hashes, which is many times slower."""
    ordered = np.sort(values)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


def index_pairs(labels: Labels) -> tuple[Integers, Partitioned[Codes]]:
    """Return the sorted (rater, class) keys, and each block's (labels,) indices into them."""
    if labels.n_raters * labels.n_classes <= labels.n_labels:
        indices = labels.map_blocks(lambda block: block.cell)
        return np.arange(labels.n_raters * labels.n_classes), indices
    pairs = labels.sum_blocks(
        lambda block: SortedSet(_sort_unique(_compute_pair_keys(block)))
    ).values
    return pairs, labels.map_blocks(
        lambda block: np.searchsorted(pairs, _compute_pair_keys(block)).astype(np.uint32)
    )


def _run_e_step(
    block: Block, pair_index: Codes, weight: Weight, votes: Floats, log_prior: Floats
) -> tuple[Floats, float]:
    scores = sum_votes(block, votes, weight, log_prior, pair_index)
    correct, log_total = compute_correct_probabilities(block, scores)
    return sum_groups(pair_index, correct, len(votes)), log_total


def _compute_objective_offset(
    model: MaceModel, counts: Integers, sizes: Integers, odds: Floats
) -> float:
    """Return the log probability that every label is a guess, plus the log priors."""
    competence = model.competence
    label_term = np.sum(sizes * np.log(competence)) - np.sum(counts * np.log(odds))
    guess_term = (
        np.log1p(model.guesses / GUESS_PRIOR_COUNT).sum()
        - model.n_classes
        * np.log1p(model.guess_totals / (GUESS_PRIOR_COUNT * model.n_classes)).sum()
    )
    competence_term = np.log(competence * (1 - competence)).sum()
    return float(label_term + GUESS_PRIOR_COUNT * guess_term + _COMPETENCE_PRIOR * competence_term)
