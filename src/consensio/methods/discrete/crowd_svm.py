"""The Gibbs form of CrowdSVM, from Tian and Zhu (2015)."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import declare_float, declare_integer
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion, sampling
from consensio.methods.discrete.common.boundaries import Boundaries, Margins, update_weights
from consensio.methods.discrete.common.sampling import (
    Concentration,
    GibbsSampler,
    ProbabilitySums,
    Sweep,
)
from consensio.numerics.jit import kernel

_MIN_SLACK = 1e-6  # w has mean 1 / |cost zeta|
# A label's contribution to its unit's lead, by role: runner-up class, other class, own class.
_ROLE_VALUES = np.array([[-1.0, 0.0, 1.0]])
_STANDARD_NORMAL_PRIOR = 0.25  # The lambda1 at which 2 lambda1 |role values|^2 is 1.


@dataclass(frozen=True)
class CrowdSVMModel(Model):
    """One draw, or the posterior means."""

    log_confusion: Floats  # (raters, label, truth)
    weights: Floats  # (raters,)
    cost: float
    margin: float

    def predict(self, block: Block) -> CategoricalPosterior:
        leads = _rank_votes(block, self.weights).leads
        return CategoricalPosterior.from_table(self.compute_posterior(block, leads))

    def compute_posterior(self, block: Block, leads: Floats) -> Floats:
        """Return (units, classes) probabilities, with the precisions w integrated out."""
        uniform = np.zeros((block.n_targets, block.n_classes))
        scores = confusion.compute_log_joint(block, self.log_confusion, uniform)
        scores -= 2 * self.cost * np.maximum(self.margin - leads, 0)
        confusion.apply_softmax(confusion.mask_non_gold_classes(scores, block))
        return scores

    def select_raters(self, indices: Integers) -> Self:
        average = np.log(np.exp(self.log_confusion).mean(axis=0))
        return replace(
            self,
            log_confusion=take_rows(self.log_confusion, indices, average),
            weights=take_rows(self.weights, indices, self.weights.mean()),
        )

    def get_details(self) -> dict[str, Detail]:
        return {
            "confusion": confusion.build_confusion_detail(np.exp(self.log_confusion)),
            "weight": Detail(("rater",), self.weights),
        }


class VoteRanking(NamedTuple):
    """The top two classes of each unit's weighted vote."""

    first: Integers
    second: Integers
    leads: Floats  # (units, classes): each class's score minus the best other score

    def compute_roles(self, block: Block, classes: Integers) -> Codes:
        """Return each label's index in `_ROLE_VALUES`, given the (units,) true `classes`."""
        runner_up = np.where(classes == self.first, self.second, self.first)
        roles = np.empty(len(block.value), np.uint32)
        _assign_roles(block.starts, block.value, classes, runner_up, roles)
        return roles


class BlockState(NamedTuple):
    roles: Codes
    margins: Margins
    probability_sums: ProbabilitySums


@dataclass(frozen=True, kw_only=True)
class CrowdSVM(Method):
    """Bayesian Dawid-Skene joined with a max-margin weighted vote (G-CrowdSVM).

    A Gibbs sampler for the Dawid-Skene posterior times exp(-2 cost * max(0, zeta)) for each item,
    where zeta is how far its class's lead in the weighted vote falls short of `margin`. Weights
    have standard normal priors, and are drawn with each item's runner-up class held fixed.
    """

    name = "crowd-svm"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_integer(200, "Number of Gibbs sweeps.")
    burn_in: float = declare_float(0.2, "Fraction of the sweeps to discard.", maximum=0.99)
    cost: float = declare_float(0.25, "Weight of the hinge loss.", minimum=1e-6, maximum=100)
    margin: float = declare_float(3.0, "Required lead of an item's class in the vote.", maximum=100)
    alpha: float = declare_float(1.0, "Prior count in confusion matrices.", minimum=1e-3)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        confusion.require_dense_tables(labels, self.name)
        rng = np.random.default_rng(loop.seed)
        tie_seed = int(rng.integers(2**63))
        classes = labels.map_blocks(sampling.find_majority_classes, tie_seed)
        states = labels.map_blocks(self._initialize_block, classes)

        def draw_parameters(weights: Floats) -> tuple[Floats, tuple[Floats, ...]]:
            weights = draw_weights(labels, states, weights, rng)
            return weights, (weights,)

        sampler = GibbsSampler(labels, loop, rng, self.max_iter, int(self.burn_in * self.max_iter))
        alpha = Concentration.from_value(self.alpha, labels.n_raters)
        start = np.ones(labels.n_raters)
        (matrices, weights), _ = sampler.run(
            "sampling", classes, states, alpha, start, draw_parameters, self._sample_block
        )
        model = CrowdSVMModel(np.log(matrices), weights, self.cost, self.margin)
        return Fit(model, sampler.finalize_posteriors(states))

    def _initialize_block(self, block: Block, classes: Integers) -> BlockState:
        roles = _rank_votes(block, np.ones(block.n_raters)).compute_roles(block, classes)
        return BlockState(
            roles, self._build_margins(np.ones(block.n_units)), ProbabilitySums.from_block(block)
        )

    def _sample_block(
        self, block: Block, state: BlockState, weights: Floats, sweep: Sweep
    ) -> tuple[BlockState, Integers]:
        """Draw each unit's class, and then its precision w."""
        rng = block.create_rng(sweep.seed)
        model = CrowdSVMModel(sweep.log_confusion, weights, self.cost, self.margin)
        ranking = _rank_votes(block, weights)
        probability = model.compute_posterior(block, ranking.leads)
        classes = sampling.draw_classes(probability, rng)
        zeta = self.margin - ranking.leads[np.arange(block.n_units), classes]
        w = rng.wald(1 / np.maximum(np.abs(self.cost * zeta), _MIN_SLACK), 1)
        sums = state.probability_sums.add_sweep(sweep.half, probability)
        new_state = BlockState(ranking.compute_roles(block, classes), self._build_margins(w), sums)
        return new_state, sampling.count_labels(block, classes)

    def _build_margins(self, w: Floats) -> Margins:
        precision = self.cost**2 * w[None]
        return Margins(precision, self.cost + self.margin * precision)


def draw_weights(
    labels: Labels, states: Partitioned[BlockState], previous: Floats, rng: np.random.Generator
) -> Floats:
    """Draw the (raters,) weights, treating the lead as one boundary's score over label roles."""
    roles = labels.transform_blocks(_replace_values_with_roles, states)
    margins = labels.map_blocks(lambda _, state: state.margins, states)
    boundary = Boundaries(previous[None], _ROLE_VALUES)
    return update_weights(roles, margins, boundary, _STANDARD_NORMAL_PRIOR, rng).ravel()


def _replace_values_with_roles(block: Block, state: BlockState) -> Block:
    return replace(block, value=state.roles, n_classes=_ROLE_VALUES.size)


def _rank_votes(block: Block, weights: Floats) -> VoteRanking:
    """Rank each unit's classes. A single class is its own runner-up, with a lead of 0."""
    first, second = np.empty((2, block.n_units), np.int64)
    leads = np.zeros((block.n_units, block.n_classes))
    _fill_ranking(block.starts, block.rater, block.value, weights, first, second, leads)
    return VoteRanking(first, second, leads)


@kernel
def _fill_ranking(
    starts: Codes,
    rater: Codes,
    value: Codes,
    weights: Floats,
    first: Integers,
    second: Integers,
    leads: Floats,
) -> None:
    """Fill the fields of `VoteRanking` from the (raters,) `weights`. `leads` must be zeroed."""
    n_units, n_classes = leads.shape
    for unit in range(n_units):
        for label in range(starts[unit], starts[unit + 1]):
            leads[unit, value[label]] += weights[rater[label]]
    for unit in range(n_units):
        winner, runner_up, best, next_best = 0, 0, leads[unit, 0], -np.inf
        for k in range(1, n_classes):
            score = leads[unit, k]
            runner_up = winner if score > best else k if score > next_best else runner_up
            winner = k if score > best else winner
            next_best, best = max(next_best, min(best, score)), max(best, score)
        lead = best - leads[unit, runner_up]
        for k in range(n_classes):
            leads[unit, k] -= best
        first[unit], second[unit], leads[unit, winner] = winner, runner_up, lead


@kernel
def _assign_roles(
    starts: Codes, value: Codes, classes: Integers, runner_up: Integers, roles: Codes
) -> None:
    """Fill the (labels,) `roles`, given the (units,) `classes` and `runner_up`."""
    for unit in range(len(classes)):
        for label in range(starts[unit], starts[unit + 1]):
            roles[label] = 1 + (value[label] == classes[unit]) - (value[label] == runner_up[unit])
