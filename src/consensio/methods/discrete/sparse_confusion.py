"""Dawid-Skene for many classes, with counts only for the observed confusion cells.

Rater j gives label l to class k with probability (n[j, k, l] + s B) / (n[j, k] + s). Here n holds
expected counts, B is the one-coin probability, and s is the prior strength in labels. A class's
score is thus its one-coin score plus a gain per label, which is 0 without counts.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned, SortedSet
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Model
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import confusion, slots
from consensio.methods.discrete.common.log_votes import build_posterior
from consensio.methods.discrete.one_coin import OneCoinModel, fit_one_coin
from consensio.numerics.segments import gather_values, sum_groups

# Only this many classes per unit get gains and counts; all would cost labels times classes.
SHORTLIST_SIZE = 4
_SMALL_TABLE_SIZE = 1_000_000  # entries; a dense table this small is cheap even if mostly empty
_ONE_COIN_ITERATION_COUNT = 8
_STRENGTHS = 4.0 ** np.arange(11)
_UNSYSTEMATIC_STRENGTH = 256.0  # From this strength, errors are nearly unsystematic.
_STEP_SIZE = 0.8  # With undamped steps, two units that share a cell can oscillate.
_MIN_PROBABILITY = 0.01  # Less probable classes do not affect the choice of strength.


class Cells(NamedTuple):
    """A subset of the confusion cells. Each array has shape (cells,)."""

    counts: Floats  # n[j, k, l]
    total: Floats  # n[j, k]
    baseline: Floats  # B

    def select_leave_one_out(self, indices: Codes, left_out: Floats) -> Self:
        """Return the cells at `indices`, each minus one label's contribution `left_out`."""
        count, total, baseline = (gather_values(array, indices) for array in self)
        return type(self)(count - left_out, total - left_out, baseline)

    def compute_gains(self, strength: float) -> Floats:
        return np.log((self.counts / self.baseline + strength) / (self.total + strength))


class Links(NamedTuple):
    """One entry per pair of a label and a shortlisted class of its unit."""

    slot: Codes  # of the class; `n_slots` for a gold class, which may be unlisted
    cell: Codes


@dataclass(frozen=True)
class SparseConfusionModel(Model):
    one_coin: OneCoinModel
    keys: Integers  # (rater * classes + truth) * classes + label, sorted
    counts: Floats
    strength: float

    @property
    def n_classes(self) -> int:
        return int(self.one_coin.log_prior.shape[1])

    def predict(self, block: Block) -> CategoricalPosterior:
        scores = self.one_coin.compute_scores(block, block.get_ones())
        links, keys = _build_links(block, scores)
        gains = self.get_cells(keys).compute_gains(self.strength).take(links.cell)
        return build_posterior(block, _add_gains(block, scores, links, gains))

    def get_cells(self, keys: Integers) -> Cells:
        size = self.n_classes
        rows = self.keys // size
        first = np.flatnonzero(np.diff(rows, prepend=-1))
        totals = _lookup_values(rows[first], np.add.reduceat(self.counts, first), keys // size)
        baseline = _compute_baseline(self.one_coin, keys)
        return Cells(_lookup_values(self.keys, self.counts, keys), totals, baseline)

    def select_raters(self, indices: Integers) -> Self:
        new_index = np.full(len(self.one_coin.accuracy_counts.label_counts), -1)
        new_index[indices[indices >= 0]] = np.flatnonzero(indices >= 0)
        rater, cell = np.divmod(self.keys, self.n_classes**2)
        keys = new_index[rater] * self.n_classes**2 + cell
        retained = np.flatnonzero(keys >= 0)
        retained = retained[np.argsort(keys[retained], kind="stable")]
        one_coin = self.one_coin.select_raters(indices)
        return replace(self, one_coin=one_coin, keys=keys[retained], counts=self.counts[retained])

    def get_details(self) -> dict[str, Detail]:
        return self.one_coin.get_details()


def fit_sparse(
    labels: Labels, loop: Loop, max_iter: int, tol: float, learn_prior: bool
) -> Fit | None:
    """Fit with a fixed one-coin model and strength, or return None if dense tables are better."""
    is_required = not confusion.can_use_dense_tables(labels)
    if not (is_required or _is_mostly_empty(labels)):
        return None
    one_coin, scores = _fit_baseline(labels, learn_prior)
    local_links = labels.map_blocks(_build_links, scores)
    keys = labels.sum_blocks(lambda _, part: SortedSet(part[1]), local_links).values
    links = labels.map_blocks(_reindex_links, local_links, keys)
    del local_links
    row = np.cumsum(np.diff(keys // labels.n_classes, prepend=keys[:1] // labels.n_classes) > 0)
    baseline = _compute_baseline(one_coin, keys)

    def build_cells(counts: Floats) -> Cells:
        return Cells(counts, np.bincount(row, counts).astype(float, copy=False).take(row), baseline)

    def step(cells: Cells) -> tuple[Cells, float]:
        counts, objective = labels.update_blocks(_run_e_step, mass, scores, links, cells, strength)
        return build_cells(counts), objective / labels.n_labels

    mass = labels.map_blocks(slots.compute_probabilities, scores)
    cells = build_cells(labels.sum_blocks(_sum_cell_counts, mass, links, len(keys)))
    strength = float(_STRENGTHS[labels.sum_blocks(_score_strengths, mass, links, cells).argmax()])
    # If errors are systematic, dense tables can also recover a class that no rater chose.
    if strength < _UNSYSTEMATIC_STRENGTH and not is_required:
        return None
    cells = loop.run("EM", step, cells, max_iter, tol)
    model = SparseConfusionModel(one_coin, keys, cells.counts, strength)
    return Fit(model, labels.map_blocks(CategoricalPosterior.from_candidates, mass))


def _is_mostly_empty(labels: Labels) -> bool:
    table_size = labels.n_raters * labels.n_classes**2
    threshold = max(_SMALL_TABLE_SIZE, labels.n_labels)
    return labels.n_classes > MAX_DENSE_CLASS_COUNT and table_size > threshold


def _fit_baseline(labels: Labels, learn_prior: bool) -> tuple[OneCoinModel, Partitioned[Floats]]:
    uniform = np.zeros((labels.n_targets, labels.n_classes))
    one_coin, scores = fit_one_coin(
        labels, labels.map_blocks(Block.get_ones), uniform, Loop(), _ONE_COIN_ITERATION_COUNT, None
    )
    if not learn_prior:
        return one_coin, scores
    # Discount classes that attract wrong labels, which would otherwise win every tie.
    truths, errors = labels.sum_blocks(_count_truths_and_errors, scores)
    log_prior = _compute_log_ratios(truths) - _compute_log_ratios(errors)
    scores = labels.map_blocks(
        lambda block, part: part + slots.gather_by_class(block, log_prior), scores
    )
    return replace(one_coin, log_prior=log_prior), scores


def _count_truths_and_errors(block: Block, scores: Floats) -> tuple[Floats, Floats]:
    mass, votes = (
        slots.compute_probabilities(block, scores),
        slots.sum_by_slot(block, block.get_ones()),
    )
    return slots.sum_by_class(block, mass), slots.sum_by_class(block, votes * (1 - mass))


def _compute_log_ratios(counts: Floats) -> Floats:
    """Return log(count / mean) per class, shrunk by the variance that Poisson noise explains."""
    mean = counts.mean(axis=1, keepdims=True) + 1e-9
    reliability = 1 - mean / np.maximum(counts.var(axis=1, keepdims=True), mean)
    return np.asarray(np.log1p(reliability * (counts / mean - 1)))


def _compute_baseline(one_coin: OneCoinModel, keys: Integers) -> Floats:
    size = one_coin.log_prior.shape[1]
    row, label = np.divmod(keys, size)
    rater, truth = np.divmod(row, size)
    accuracy = one_coin.accuracy_counts.accuracy.take(rater)
    return np.where(label == truth, accuracy, (1 - accuracy) / max(size - 1, 1))


def _lookup_values(keys: Integers, values: Floats, queries: Integers) -> Floats:
    """Return the value of each of `queries` in the sorted `keys`, or 0 if it is absent."""
    indices = np.searchsorted(keys, queries)
    return np.asarray(np.append(values, 0)[indices] * (np.append(keys, -1)[indices] == queries))


def _select_shortlist(block: Block, scores: Floats) -> Integers:
    """Return the highest-scoring slots of each unit without gold."""
    remaining = np.where(slots.repeat_per_slot(block, block.gold_classes < 0), scores, -np.inf)
    is_eligible = np.isfinite(remaining)
    for _ in range(SHORTLIST_SIZE):
        remaining[slots.find_top_slots(block.candidates.starts, remaining)] = -np.inf
    return np.flatnonzero(is_eligible & np.isinf(remaining))


def _build_links(block: Block, scores: Floats) -> tuple[Links, Integers]:
    """Return the block's links, and the sorted keys that `Links.cell` indexes."""
    shortlist = _select_shortlist(block, scores)
    unit = np.append(
        slots.repeat_per_slot(block, np.arange(block.n_units))[shortlist], block.gold_units
    )
    truth = np.append(block.candidates.classes[shortlist], block.gold_values).astype(np.int64)
    slot = np.append(shortlist, np.full(len(block.gold_units), len(scores))).astype(np.uint32)
    sizes = block.sizes[unit].astype(np.int64)
    label = np.arange(sizes.sum()) + np.repeat(block.starts[unit] - sizes.cumsum() + sizes, sizes)
    row = block.rater.take(label).astype(np.int64) * block.n_classes + np.repeat(truth, sizes)
    keys, cell = np.unique(row * block.n_classes + block.value.take(label), return_inverse=True)
    return Links(np.repeat(slot, sizes), cell.astype(np.uint32)), keys


def _reindex_links(block: Block, local_links: tuple[Links, Integers], all_keys: Integers) -> Links:
    links, keys = local_links
    return Links(links.slot, np.searchsorted(all_keys, keys).astype(np.uint32).take(links.cell))


def _gather_link_mass(mass: Floats, links: Links) -> Floats:
    return gather_values(np.append(mass, 1.0), links.slot)


def _sum_cell_counts(block: Block, mass: Floats, links: Links, n_cells: int) -> Floats:
    return sum_groups(links.cell, _gather_link_mass(mass, links), n_cells)


def _score_strengths(block: Block, mass: Floats, links: Links, cells: Cells) -> Floats:
    """Return the leave-one-out log likelihood gain of each of `_STRENGTHS`."""
    left_out = _gather_link_mass(mass, links)
    is_probable = left_out > _MIN_PROBABILITY
    left_out = left_out[is_probable]
    others = cells.select_leave_one_out(links.cell[is_probable], left_out)
    return np.array([np.sum(left_out * others.compute_gains(strength)) for strength in _STRENGTHS])


def _add_gains(block: Block, scores: Floats, links: Links, gains: Floats) -> Floats:
    scores = scores + sum_groups(links.slot, gains, len(scores) + 1)[:-1]
    if block.n_classes <= MAX_DENSE_CLASS_COUNT:
        return scores
    # The prediction must be a listed class, so the best score must reach the unlisted score of 0.
    scores -= slots.repeat_per_slot(block, np.minimum(slots.compute_unit_maxima(block, scores), 0))
    return scores


def _run_e_step(
    block: Block, mass: Floats, scores: Floats, links: Links, cells: Cells, strength: float
) -> tuple[Floats, tuple[Floats, float]]:
    others = cells.select_leave_one_out(links.cell, _gather_link_mass(mass, links))
    scores = _add_gains(block, scores, links, others.compute_gains(strength))
    posterior, log_total = slots.compute_softmax(block.candidates.starts, block.n_classes, scores)
    mass = mass + _STEP_SIZE * (posterior - mass)
    return mass, (_sum_cell_counts(block, mass, links, len(cells.counts)), log_total)
