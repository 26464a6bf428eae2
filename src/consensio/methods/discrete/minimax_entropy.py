"""Zhou, Liu, Platt and Meek (2014): regularised minimax conditional entropy."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.errors import InputError
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.messages import Option
from consensio.core.parameters import declare_float, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.common.score_tables import TableForm
from consensio.methods.discrete.common.votes import compute_vote_table
from consensio.numerics.jit import kernel
from consensio.numerics.simd import (
    LANES,
    allocate_padded,
    fill_lanes,
    has_lane_below,
    load_or_fill,
    load_padded,
    load_sequential,
    store_lanes,
    store_padded,
    store_sequential,
)

# Zero scores make all classes equally likely, so these steps first fit the vote shares.
_INITIAL_STEP_COUNT = 10
_PREDICTION_STEP_COUNT = 50


class BlockState(NamedTuple):
    """The state of a block between passes.

    Both table forms are closed under transposition, so unit tables use the kernels' axis order.
    """

    parameters: Floats  # tau, (units, parameters)
    odds: Floats  # exp(scores), (units * label, truth)
    probability: Floats  # (units, classes)


class CellCounts(NamedTuple):
    """Label counts, with shape (raters or units, label * truth)."""

    observed: Floats
    expected: Floats


@dataclass(frozen=True)
class EntropyModel(Model):
    form: TableForm
    raters: Floats  # sigma, (raters, parameters)
    unit_penalty: float

    def predict(self, block: Block) -> CategoricalPosterior:
        """Fit the unit parameters with the rater parameters fixed."""
        state, odds = _initialize_block(block, self.form), self.compute_odds()
        for iteration in range(_INITIAL_STEP_COUNT + _PREDICTION_STEP_COUNT):
            state = _update_unit_tables(block, state, self, odds)
            if iteration >= _INITIAL_STEP_COUNT:
                state, _ = _update_classes(block, state, self, odds)
        return _get_posterior(block, state)

    def compute_odds(self) -> Floats:
        """Return exp(scores) as (raters * label, truth), so that no label needs an exponential."""
        size = self.form.n_classes
        scores = allocate_padded(len(self.raters) * size, size)
        tables = _transpose_tables(self.form.compute_scores(self.raters), size)
        scores[:, :size] = tables.reshape(-1, size)
        return np.exp(scores, out=scores)

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, raters=take_rows(self.raters, indices, self.raters.mean(axis=0)))

    def get_details(self) -> dict[str, Detail]:
        """Return each rater's confusion matrix on an item with zero scores."""
        size = self.form.n_classes
        table = confusion.normalize_counts(self.compute_odds()[:, :size].reshape(-1, size, size))
        return {"confusion": confusion.build_confusion_detail(table)}


@dataclass(frozen=True, kw_only=True)
class MinimaxEntropy(Method):
    """A table of confusions for each rater and for each item (Zhou et al.).

    Given class c, rater j labels item i as k with probability proportional to
    exp(sigma_j[c, k] + tau_i[c, k]). For ordered classes both tables are built from thresholds.
    Raters' parameters are penalised by `penalty` * classes^2 (4 for categories) times half their
    squares, and items' by items / raters times as much. The objective is the penalised log
    likelihood. Each iteration updates the item tables, the classes and the rater tables.
    """

    name = "minimax-entropy"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_max_iter(300)
    tol: float = declare_tolerance(1e-5)
    penalty: float = declare_float(0.25, "Strength of the L2 penalty on the tables.", minimum=1e-3)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        self._check_table_size(labels)
        form = TableForm.from_classes(labels.n_classes, labels.is_ordered)
        # A nominal parameter affects one cell for any class count, so it keeps the two-class
        # penalty. The published scaling flattens the tables of eight classes or more.
        penalty = self.penalty * (labels.n_classes if labels.is_ordered else 2) ** 2
        state = labels.map_blocks(_initialize_block, form)

        def step(model: EntropyModel, should_reclassify: bool = True) -> tuple[EntropyModel, float]:
            counts, objective = labels.update_blocks(
                _update_block, state, model, model.compute_odds(), should_reclassify
            )
            objective -= penalty / 2 * np.square(model.raters).sum()
            raters = np.empty_like(model.raters)
            for chunk in form.split_rows(labels.n_raters):
                observed, expected = (
                    _transpose_tables(part[chunk], labels.n_classes) for part in counts
                )
                raters[chunk] = form.take_newton_step(
                    model.raters[chunk], observed, expected, penalty, use_solver=True
                )
            return replace(model, raters=raters), objective / labels.n_labels

        unit_penalty = penalty * labels.n_units / labels.n_raters
        model = EntropyModel(form, form.create_parameters(labels.n_raters), unit_penalty)
        model = loop.run("start", lambda model: step(model, False), model, _INITIAL_STEP_COUNT)
        model = loop.run("EM", step, model, self.max_iter, self.tol)
        return Fit(model, labels.map_blocks(_get_posterior, state))

    def _check_table_size(self, labels: Labels) -> None:
        features = 4 * labels.n_classes if labels.is_ordered else 0
        # Item tables are updated in chunks, and the other tables all at once.
        n_tables = max(labels.n_units, 2 * labels.n_raters, 2 * features)
        if n_tables * labels.n_classes**2 > confusion.MAX_TABLE_SIZE:
            raise InputError(
                f"{self.name} stores a classes-by-classes table per item and rater, which is too "
                f"large for {labels.n_classes:,} classes, {labels.n_raters:,} raters and "
                f"{labels.n_units:,} items. Set ",
                Option("method"),
                " to 'dawid-skene' or 'majority'.",
            )


def _transpose_tables(tables: Floats, size: int) -> Floats:
    """Exchange the truth and label axes of flattened tables."""
    return np.ascontiguousarray(tables.reshape(-1, size, size).mT).reshape(len(tables), -1)


def _initialize_block(block: Block, form: TableForm) -> BlockState:
    odds = np.ones((block.n_units * block.n_classes, block.n_classes))
    return BlockState(form.create_parameters(block.n_units), odds, compute_vote_table(block))


def _get_posterior(block: Block, state: BlockState) -> CategoricalPosterior:
    return CategoricalPosterior.from_table(state.probability)


def _update_block(
    block: Block, state: BlockState, model: EntropyModel, odds: Floats, should_reclassify: bool
) -> tuple[BlockState, tuple[CellCounts, float]]:
    state, objective = _update_unit_tables(block, state, model, odds), np.nan
    if should_reclassify:
        state, objective = _update_classes(block, state, model, odds)
    return state, (_count_cells(block, block.starts, state, odds, by_rater=True), objective)


def _update_unit_tables(
    block: Block, state: BlockState, model: EntropyModel, odds: Floats
) -> BlockState:
    size, form = block.n_classes, model.form
    parameters, unit_odds = np.empty_like(state.parameters), np.empty_like(state.odds)
    for chunk in form.split_rows(block.n_units):
        rows = slice(chunk.start * size, chunk.stop * size)
        part = BlockState(state.parameters[chunk], state.odds[rows], state.probability[chunk])
        counts = _count_cells(
            block, block.starts[chunk.start : chunk.stop + 1], part, odds, by_rater=False
        )
        parameters[chunk] = form.take_newton_step(
            part.parameters, *counts, model.unit_penalty, use_solver=False
        )
        unit_odds[rows] = form.compute_scores(parameters[chunk]).reshape(-1, size)
        confusion.apply_exp(unit_odds[rows])
    return BlockState(parameters, unit_odds, state.probability)


def _update_classes(
    block: Block, state: BlockState, model: EntropyModel, odds: Floats
) -> tuple[BlockState, float]:
    """Return the state with updated class posteriors, and the block's term of the objective."""
    scores, products = np.zeros_like(state.probability), np.empty_like(state.probability)
    _fill_likelihoods(block.starts, block.rater, block.value, odds, state.odds, products, scores)
    scores += np.log(products, out=products)
    log_likelihood = confusion.apply_softmax(confusion.mask_non_gold_classes(scores, block))
    penalty = (
        model.unit_penalty / 2 * float(np.einsum("ij,ij->", state.parameters, state.parameters))
    )
    return state._replace(probability=scores), log_likelihood - penalty


def _count_cells(
    block: Block, starts: Codes, state: BlockState, odds: Floats, *, by_rater: bool
) -> CellCounts:
    n_rows, size = block.n_raters if by_rater else len(starts) - 1, block.n_classes
    shape = n_rows * size, size
    counts = [allocate_padded(*shape) if by_rater else np.empty(shape) for _ in CellCounts._fields]
    labels, work = (starts, block.rater, block.value), allocate_padded(2 * size, 1)
    _accumulate_counts(*labels, odds, state.odds, state.probability, by_rater, work, *counts)
    return CellCounts(*(array[:, :size].reshape(n_rows, -1) for array in counts))


@kernel
def _fill_likelihoods(
    starts: Codes,
    rater: Codes,
    value: Codes,
    odds: Floats,
    unit_odds: Floats,
    products: Floats,
    logs: Floats,
) -> None:
    """Write the (units, classes) likelihoods as `products * exp(logs)`. `logs` must be zeroed.

    `odds` is (raters * label, padded truth) and `unit_odds` is (units * label, truth).
    """
    n_units, size = logs.shape
    for unit in range(n_units):
        for c in range(0, size, LANES):
            product = fill_lanes(1.0)
            for label in range(starts[unit], starts[unit + 1]):
                j, i, given, total = rater[label] * size, unit * size, value[label], fill_lanes(0.0)
                for k in range(size):
                    total += load_padded(odds, j + k, c) * load_or_fill(unit_odds, i + k, c, 1.0)
                chosen = load_padded(odds, j + given, c) * load_or_fill(
                    unit_odds, i + given, c, size
                )
                product = product * chosen / total
                # Logarithms are slow, so take them only near underflow.
                if has_lane_below(product, 1e-100):
                    store_lanes(products, unit, c, product)
                    for k in range(c, min(c + LANES, size)):
                        logs[unit, k] += np.log(products[unit, k])
                    product = fill_lanes(1.0)
            store_lanes(products, unit, c, product)


@kernel
def _accumulate_counts(
    starts: Codes,
    rater: Codes,
    value: Codes,
    odds: Floats,
    unit_odds: Floats,
    probability: Floats,
    by_rater: bool,
    work: Floats,
    observed: Floats,
    expected: Floats,
) -> None:
    """Write the `observed` and `expected` counts, each (raters or units * label, truth).

    `probability` is (units, truth); see `_fill_likelihoods` for the odds. The (2 * label, LANES)
    array `work` holds a unit's odds, followed by its sums of `share` times the rater odds.
    """
    n_units, size = probability.shape
    for unit in range(n_units):
        first, end, i = starts[unit], starts[unit + 1], unit * size
        # Iterate backwards: storing a row's last lanes may overwrite the start of the next row.
        for c in range((size - 1) // LANES * LANES, -1, -LANES):
            posterior = load_sequential(probability, unit, c)
            for k in range(size):
                store_padded(work, k, 0, load_sequential(unit_odds, i + k, c))
                store_padded(work, size + k, 0, 0.0)
            for label in range(first, end):
                # Padding lanes must not divide 0 by 0.
                j, total = rater[label] * size, fill_lanes(1e-300)
                for k in range(size):
                    total += load_padded(odds, j + k, c) * load_padded(work, k, 0)
                share, given = posterior / total, j + value[label]
                if by_rater:
                    store_padded(observed, given, c, load_padded(observed, given, c) + posterior)
                    for k in range(size):
                        part = share * load_padded(odds, j + k, c) * load_padded(work, k, 0)
                        store_padded(expected, j + k, c, load_padded(expected, j + k, c) + part)
                else:
                    for k in range(size):
                        part = share * load_padded(odds, j + k, c)
                        store_padded(work, size + k, 0, load_padded(work, size + k, 0) + part)
            if not by_rater:
                for k in range(size):
                    votes = 0
                    for label in range(first, end):
                        votes += value[label] == k
                    store_sequential(observed, i + k, c, votes * posterior)
                    store_sequential(
                        expected, i + k, c, load_padded(work, size + k, 0) * load_padded(work, k, 0)
                    )
