"""Chen, Zhang, Lin, Huang and Heng (2017): ordinal labels by maximising the separating width."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import ORDINAL_KINDS
from consensio.core.parameters import declare_choice, declare_float, declare_integer
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion, sampling
from consensio.methods.discrete.common.boundaries import Boundaries, Margins, compute_signs
from consensio.methods.discrete.common.sampling import (
    MIN_CONCENTRATION,
    Concentration,
    GibbsSampler,
    ProbabilitySums,
    Sweep,
)

_MIN_SLACK = 1e-6  # w has mean 1 / |lambda2 zeta|


@dataclass(frozen=True)
class SeparatingWidthModel(Model):
    """Posterior means. Predictions integrate w out, which recovers the hinge loss."""

    confusion: Floats  # (raters, label, truth)
    alpha: Floats  # (raters,)
    boundaries: Boundaries
    lambda2: float

    def predict(self, block: Block) -> CategoricalPosterior:
        scores = _compute_log_likelihood(block, np.log(self.confusion))
        margins = self.boundaries.compute_scores(block)
        for margin, signs in zip(margins, compute_signs(block.n_classes), strict=True):
            scores -= 2 * self.lambda2 * np.maximum(1 - margin[:, None] * signs, 0)
        confusion.apply_softmax(scores)
        return CategoricalPosterior.from_table(scores)

    def select_raters(self, indices: Integers) -> Self:
        weights = self.boundaries.weights.T
        weights = np.ascontiguousarray(take_rows(weights, indices, weights.mean(axis=0)).T)
        return replace(
            self,
            confusion=take_rows(self.confusion, indices, self.confusion.mean(axis=0)),
            alpha=take_rows(self.alpha, indices, self.alpha.mean()),
            boundaries=replace(self.boundaries, weights=weights),
        )

    def get_details(self) -> dict[str, Detail]:
        details = {
            "confusion": confusion.build_confusion_detail(self.confusion),
            "alpha": Detail(("rater",), self.alpha),
        }
        if self.lambda2 > 0 and len(self.boundaries.values):
            details["boundaries"] = Detail(("above", "label"), self.boundaries.values)
            details["weights"] = Detail(("rater", "above"), self.boundaries.weights.T)
            details["weight"] = Detail(("rater",), self.boundaries.weights.mean(axis=0))
        return details


class BlockState(NamedTuple):
    classes: Integers  # z
    margins: Margins
    beta: Concentration
    probability_sums: ProbabilitySums
    slack: Floats  # summed over boundaries and retained sweeps


@dataclass(frozen=True, kw_only=True)
class SeparatingWidth(Method):
    """Bayesian Dawid-Skene with a wide margin at each step of the scale (Chen et al.).

    A Gibbs sampler for the Dawid-Skene posterior times exp(-2 lambda2 * hinge loss) of K - 1
    boundaries, each under the prior exp(-lambda1 |a|^2 |b|^2). The result depends on the initial
    classes, which by default come from a short run without boundaries. `paper()` skips that run.
    """

    name = "separating-width"
    supported_kinds = ORDINAL_KINDS

    max_iter: int = declare_integer(200, "Number of Gibbs sweeps after the warm-up.")
    burn_in: float = declare_float(0.25, "Fraction of those sweeps to discard.", maximum=0.99)
    warm_up: int = declare_integer(30, "Initial sweeps without boundaries.", minimum=0)
    lambda1: float = declare_float(1.0, "Weight of the boundaries' norm.")
    lambda2: float = declare_float(
        1.0, "Weight of the hinge loss; 0 is Bayesian Dawid-Skene.", maximum=100
    )
    alpha: float = declare_float(
        1.0, "Prior count in confusion matrices.", minimum=MIN_CONCENTRATION
    )
    beta: float = declare_float(
        1.0, "Prior count in omega, if it is drawn.", minimum=MIN_CONCENTRATION
    )
    eta: float = declare_float(
        1e-5, "Learning rate of alpha and beta; 0 holds them fixed.", maximum=1
    )
    omega: str = declare_choice(
        "integrated", "Items' class priors: integrated out, or drawn.", "drawn"
    )
    boundaries: str = declare_choice(
        "draws", "Update the boundaries by draws or by means.", "means"
    )
    start_ties: str = declare_choice("random", "Initial class of a tied vote.", "lowest")

    @classmethod
    def paper(cls) -> Self:
        """Return the paper's settings, with ties broken as in its authors' implementation."""
        return cls(
            max_iter=80,
            burn_in=0.125,
            warm_up=0,
            omega="drawn",
            boundaries="means",
            start_ties="lowest",
        )

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        confusion.require_dense_tables(labels, self.name)
        rng = np.random.default_rng(loop.seed)
        tie_seed = int(rng.integers(2**63)) if self.start_ties == "random" else None
        classes = labels.map_blocks(sampling.find_majority_classes, tie_seed)
        if self.warm_up:
            sampler = GibbsSampler(labels, loop, rng, self.warm_up, self.warm_up // 3)
            _, states = replace(self, lambda2=0)._run_chain(sampler, classes)
            classes = labels.map_blocks(_find_map_classes, states)
        sampler = GibbsSampler(labels, loop, rng, self.max_iter, int(self.burn_in * self.max_iter))
        model, states = self._run_chain(sampler, classes)
        n_retained = sampler.n_retained  # The lambda may be pickled, so it must not hold `sampler`.
        slack = labels.map_blocks(lambda _, state: state.slack / n_retained, states)
        posteriors = sampler.finalize_posteriors(states)
        return Fit(model, posteriors, {"difficulty": slack} if self.lambda2 else {})

    def _run_chain(
        self, sampler: GibbsSampler, classes: Partitioned[Integers]
    ) -> tuple[SeparatingWidthModel, Partitioned[BlockState]]:
        labels = sampler.labels
        states = labels.map_blocks(self._initialize_block, classes)

        def draw_parameters(boundaries: Boundaries) -> tuple[Boundaries, tuple[Floats, ...]]:
            if self.lambda2:
                margins = labels.map_blocks(lambda _, state: state.margins, states)
                rng = sampler.rng if self.boundaries == "draws" else None
                boundaries = boundaries.sample_posterior(labels, margins, self.lambda1, rng)
            normalized = boundaries.normalize_scale()
            return boundaries, (normalized.weights, normalized.values)

        stage = "sampling" if self.lambda2 else "sampling without boundaries"
        prior = Concentration.from_value(self.alpha, labels.n_raters, self.eta)
        start = Boundaries.from_labels(labels)
        (matrices, weights, values), alpha = sampler.run(
            stage, classes, states, prior, start, draw_parameters, self._sample_block
        )
        boundaries = Boundaries(weights, values)
        return SeparatingWidthModel(matrices, alpha, boundaries, self.lambda2), states

    def _initialize_block(self, block: Block, classes: Integers) -> BlockState:
        signs = compute_signs(block.n_classes).take(classes, axis=1)
        margins = self._build_margins(signs, np.ones_like(signs))
        beta = Concentration.from_value(self.beta, block.n_units, self.eta)
        sums = ProbabilitySums.from_block(block)
        return BlockState(classes, margins, beta, sums, np.zeros(block.n_units))

    def _sample_block(
        self, block: Block, state: BlockState, boundaries: Boundaries, sweep: Sweep
    ) -> tuple[BlockState, Integers]:
        """Draw each unit's class prior omega, its precisions w, and then its class."""
        rng = block.create_rng(sweep.seed)
        scores, beta = _compute_log_likelihood(block, sweep.log_confusion), state.beta
        # With one class drawn from it, omega integrates to a uniform prior for any beta. Drawing it
        # leaves the posterior unchanged and only slows mixing.
        if self.omega == "drawn":
            concentration = np.repeat(beta.value[:, None], block.n_classes, axis=1)
            concentration[np.arange(block.n_units), state.classes] += 1
            log_omega = sampling.draw_log_dirichlet(concentration, rng)
            scores += log_omega
            beta = beta.take_step(log_omega, sweep.number)
        margins, slack, signs = state.margins, state.slack, compute_signs(block.n_classes)
        if self.lambda2:
            margin = boundaries.compute_scores(block)
            zeta = 1 - signs.take(state.classes, axis=1) * margin
            w = rng.wald(1 / np.maximum(np.abs(self.lambda2 * zeta), _MIN_SLACK), 1)
            scores += (margin * (self.lambda2 + self.lambda2**2 * w)).T @ signs
        confusion.apply_softmax(confusion.mask_non_gold_classes(scores, block))
        classes = sampling.draw_classes(scores, rng)
        if self.lambda2:
            margins = self._build_margins(signs.take(classes, axis=1), w)
            if sweep.half is not None:
                slack = slack + np.maximum(zeta, 0).sum(axis=0)
        sums = state.probability_sums.add_sweep(sweep.half, scores)
        new_state = BlockState(classes, margins, beta, sums, slack)
        return new_state, sampling.count_labels(block, classes)

    def _build_margins(self, signs: Floats, w: Floats) -> Margins:
        precision = self.lambda2**2 * w
        return Margins(precision, (self.lambda2 + precision) * signs)


def _compute_log_likelihood(block: Block, log_confusion: Floats) -> Floats:
    uniform = np.zeros((block.n_targets, block.n_classes))
    return confusion.compute_log_joint(block, log_confusion, uniform)


def _find_map_classes(block: Block, state: BlockState) -> Integers:
    return np.asarray(state.probability_sums.compute_mean().argmax(axis=1))
