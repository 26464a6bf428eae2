"""The Gibbs driver shared by CrowdSVM and the separating-width method."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy

from consensio.core.arrays import Floats, Integers
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.methods.discrete.common.votes import compute_vote_table

Parameters = TypeVar("Parameters")

MIN_CONCENTRATION = 1e-3
# A chain has converged if few units differ between the two halves of its retained sweeps.
_MIN_RETAINED_COUNT = 20
_MAX_TOTAL_VARIATION = 0.5
_MAX_UNSTABLE_FRACTION = 0.02


class Sweep(NamedTuple):
    """The inputs of a block's update that all samplers share."""

    number: int  # from 1
    half: int | None  # 0 or 1 among the retained sweeps; None during burn-in
    seed: int
    log_confusion: Floats  # (raters, label, truth)


class Concentration(NamedTuple):
    """Symmetric Dirichlet priors, one per rater or unit, learned by gradient ascent."""

    value: Floats
    log_sum: Floats  # of the probabilities drawn under each prior, over all sweeps
    learning_rate: float

    @classmethod
    def from_value(cls, value: float, size: int, learning_rate: float = 0.0) -> Self:
        return cls(np.full(size, value), np.zeros(size), learning_rate)

    def take_step(self, log_draw: Floats, n_sweeps: int) -> Self:
        """Take one gradient step, given a `log_draw` of shape (size, classes, ...)."""
        if not self.learning_rate:
            return self
        log_sum = self.log_sum + np.einsum("ij->i", log_draw.reshape(len(log_draw), -1))
        gradient = compute_prior_gradient(self.value, log_sum / n_sweeps, log_draw.shape[1:])
        value = np.maximum(self.value + self.learning_rate * gradient, MIN_CONCENTRATION)
        return self._replace(value=value, log_sum=log_sum)


def compute_prior_gradient(value: Floats, log_sum: Floats, shape: tuple[int, ...]) -> Floats:
    """Differentiate by `value` the Dirichlet log density of distributions along `shape[0]`."""
    digamma = scipy.special.digamma
    return np.asarray(math.prod(shape) * (digamma(shape[0] * value) - digamma(value)) + log_sum)


class ProbabilitySums(NamedTuple):
    """Class probabilities (units, classes), summed over each half of the retained sweeps.

    Summing probabilities has the same mean as counting the drawn classes, and less variance.
    """

    early: Floats
    late: Floats

    @classmethod
    def from_block(cls, block: Block) -> Self:
        zeros = np.zeros((block.n_units, block.n_classes))
        return cls(zeros, zeros)

    def add_sweep(self, half: int | None, probability: Floats) -> Self:
        if half is None:
            return self
        if half:
            return self._replace(late=self.late + probability)
        return self._replace(early=self.early + probability)

    def compute_mean(self) -> Floats:
        return normalize_counts(self.early + self.late)


@dataclass(frozen=True)
class GibbsSampler:
    """One chain of Bayesian Dawid-Skene with additional, method-specific parameters."""

    labels: Labels
    loop: Loop
    rng: np.random.Generator
    n_sweeps: int
    n_discarded: int

    @property
    def n_retained(self) -> int:
        return self.n_sweeps - self.n_discarded

    def run(
        self,
        stage: str,
        classes: Partitioned[Integers],
        states: Partitioned[Any],
        alpha: Concentration,
        parameters: Parameters,
        draw_parameters: Callable[[Parameters], tuple[Parameters, tuple[Floats, ...]]],
        sweep_block: Callable[[Block, Any, Parameters, Sweep], tuple[Any, Integers]],
    ) -> tuple[list[Floats], Floats]:
        """Draw the parameters, the confusion matrices and each block's state, in every sweep.

        Args:
            stage: The stage's name in the history.
            classes: The initial (units,) classes.
            states: The blocks' states, which are updated in place.
            alpha: The raters' confusion priors.
            parameters: The initial method-specific parameters.
            draw_parameters: Returns new parameters, and the arrays to average.
            sweep_block: Returns a block's new state, and `count_labels` of its new classes.

        Returns:
            The posterior means of the confusion matrices and those arrays, and the final alpha.
        """
        counts = self.labels.sum_blocks(count_labels, classes)
        sums: list[Floats] = []

        def run_sweep(index: int) -> tuple[int, float]:
            nonlocal alpha, counts, parameters, sums
            parameters, arrays = draw_parameters(parameters)
            concentration = alpha.value[:, None, None] + counts
            log_confusion = draw_log_dirichlet(concentration, self.rng)
            offset = index - self.n_discarded
            half = None if offset < 0 else 2 * offset // self.n_retained
            sweep = Sweep(index + 1, half, int(self.rng.integers(2**63)), log_confusion)
            counts = self.labels.update_blocks(sweep_block, states, parameters, sweep)
            if half is not None:
                terms = [normalize_counts(concentration), *arrays]
                sums = list(map(np.add, sums, terms)) if sums else terms
            alpha = alpha.take_step(log_confusion, sweep.number)
            log_likelihood = np.einsum("jlk,jlk->", counts, log_confusion)
            return sweep.number, log_likelihood / self.labels.n_labels

        self.loop.run(stage, run_sweep, 0, self.n_sweeps)
        return [total / self.n_retained for total in sums], alpha.value

    def finalize_posteriors(self, states: Partitioned[Any]) -> Partitioned[CategoricalPosterior]:
        """Record convergence, and return the mean of each state's `probability_sums`."""
        labels = self.labels
        sums = labels.map_blocks(lambda _, state: state.probability_sums, states)
        self.loop.require_convergence(
            self.n_retained >= _MIN_RETAINED_COUNT
            and labels.sum_blocks(_count_unstable_units, sums)
            <= _MAX_UNSTABLE_FRACTION * labels.n_units
        )
        return labels.map_blocks(
            lambda _, part: CategoricalPosterior.from_table(part.compute_mean()), sums
        )


def find_majority_classes(block: Block, seed: int | None) -> Integers:
    """Return the (units,) majority classes. Ties are random, or lowest first without `seed`."""
    shares = compute_vote_table(block)
    top = shares == shares.max(axis=1, keepdims=True)
    if seed is not None:
        top = top * (1 + block.create_rng(seed).random(top.shape))
    return np.asarray(top.argmax(axis=1))


def draw_classes(probability: Floats, rng: np.random.Generator) -> Integers:
    """Draw one class from each row of the (units, classes) `probability`."""
    # Iterate over classes, because NumPy is slow along short rows.
    draw, cumulative = rng.random(len(probability)), np.zeros(len(probability))
    classes = np.zeros(len(probability), np.int64)
    for column in probability.T[:-1]:
        cumulative += column
        classes += cumulative <= draw
    return classes


def draw_log_dirichlet(concentration: Floats, rng: np.random.Generator) -> Floats:
    """Return the log of one Dirichlet draw along axis 1."""
    gamma = rng.standard_gamma(concentration) + 1e-300  # Small shapes can return exactly 0.
    return np.log(normalize_counts(gamma))


def count_labels(block: Block, classes: Integers) -> Integers:
    """Return the (raters, label, truth) counts, given the (units,) true `classes`."""
    shape = block.n_raters, block.n_classes, block.n_classes
    cells = block.repeat_per_label(classes)
    cells += block.cell * np.uint32(block.n_classes)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def _count_unstable_units(block: Block, sums: ProbabilitySums) -> int:
    early, late = map(normalize_counts, sums)
    return int((np.abs(early - late).sum(axis=1) / 2 > _MAX_TOTAL_VARIATION).sum())
