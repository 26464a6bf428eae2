"""The cost-error frontier of panels, which are subsets of the raters.

A panel answers by a weighted vote or mean, fitted on gold. Each rater adds a term to a
(units, columns) score array, so that a panel is evaluated without fitting a method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Floats, Integers, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_count
from consensio.core.options import join_list
from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset
from consensio.tables.kinds import split_dataset

MAX_EXHAUSTIVE_RATER_COUNT = 10
MAX_PANEL_SIZE = 15
_FOLD_COUNT = 5
_MIN_GOLD_ITEM_COUNT = 10
# Gold is subsampled to about this many (unit, class) scores, but never below this many items.
_MAX_SCORE_COUNT, _MIN_SAMPLE_ITEM_COUNT = 50_000, 500
_PRIOR_COUNT = 2  # pseudo-labels that shrink each rater's parameters
_EPSILON = 1e-9


class Panel(NamedTuple):
    cost: float
    loss: float  # summed over the training units
    raters: tuple[int, ...]


@dataclass(frozen=True)
class GoldLabels:
    """The gold units of one kind, and the candidate raters' labels on them, sorted by rater."""

    item: Integers  # (units,) in random order, from 0
    target: Integers  # (units,)
    truth: NDArray[Any]  # (units,)
    class_counts: Integers  # (targets,) 0 for numbers
    unit: Integers  # (labels,)
    rater: Integers  # (labels,) from 0
    value: NDArray[Any]  # (labels,)

    @property
    def has_classes(self) -> bool:
        return bool(self.class_counts.any())

    @property
    def fold(self) -> Integers:
        return self.item % _FOLD_COUNT


def build_panel_table(dataset: Dataset, costs: Floats) -> pl.DataFrame:
    """Return the frontier of each kind. `costs` is NaN for a rater who is not a candidate."""
    names, tables, item_counts = cast_to_text(dataset.codebook.raters), {}, [0]
    for label_type, subset in split_dataset(dataset):
        gold, codes = _collect_gold_labels(subset, ~np.isnan(costs))
        item_counts.append(len(np.unique(gold.item[gold.unit])))
        if item_counts[-1] >= _MIN_GOLD_ITEM_COUNT:
            rows = _evaluate_frontier(gold, costs[codes], names.gather(codes).to_list())
            tables[label_type.kind] = pl.DataFrame(rows)
    if not tables:
        raise InputError(
            f"Panels need at least {_MIN_GOLD_ITEM_COUNT} gold items that the raters with a cost "
            f"labelled, but got {format_count(max(item_counts), 'item')}."
        )
    if len(item_counts) > 2:  # The kind is named even if the others have too little gold.
        tables = {k: t.select(pl.lit(k.value).alias("kind"), pl.all()) for k, t in tables.items()}
    return pl.concat(tables.values())


def _collect_gold_labels(dataset: Dataset, is_candidate: Mask) -> tuple[GoldLabels, Integers]:
    """Also return the code of each rater of the result."""
    class_counts = np.zeros(dataset.codebook.n_targets, np.int64)
    parts, offset = [], 0
    for group in dataset.groups:
        class_counts[group.targets] = group.labels.n_classes
        for block, items in group.iter_blocks_with_items():
            units, raters = block.gold_units, group.raters[block.rater]
            is_used = block.repeat_per_label(block.is_gold) & is_candidate[raters]
            unit = block.repeat_per_label(np.cumsum(block.is_gold) - 1 + offset)
            unit_columns = items[units], group.targets[block.target[units]], block.gold_values
            parts.append((*unit_columns, unit[is_used], raters[is_used], block.value[is_used]))
            offset += len(units)
    item, target, truth, unit, rater, value = map(np.concatenate, zip(*parts, strict=True))
    distinct, item = np.unique(item, return_inverse=True)
    item = np.random.default_rng(0).permutation(len(distinct))[item]
    rate = _MAX_SCORE_COUNT / max(1, len(item) * max(2, class_counts.max()))
    is_sampled = item < max(_MIN_SAMPLE_ITEM_COUNT, rate * len(distinct))
    rows = np.flatnonzero(is_sampled[unit])
    rows = rows[np.argsort(rater[rows], kind="stable")]
    codes, rater = np.unique(rater[rows], return_inverse=True)
    unit_columns = item[is_sampled], target[is_sampled], truth[is_sampled]
    unit = (np.cumsum(is_sampled) - 1)[unit[rows]]
    return GoldLabels(*unit_columns, class_counts, unit, rater, value[rows]), codes


def _fit_votes(gold: GoldLabels, is_training: Mask) -> tuple[Floats, Integers, Floats]:
    """Return the (targets, classes) log prior, and each label's class and one-coin log odds."""
    counts = (np.arange(gold.class_counts.max()) < gold.class_counts[:, None]).astype(float)
    np.add.at(counts, (gold.target[is_training], gold.truth[is_training]), 1)
    class_count = np.maximum(gold.class_counts[gold.target[gold.unit]], 2)
    is_correct = gold.value == gold.truth[gold.unit]
    accuracy = _average_by_rater(gold, is_training, is_correct, 1 / class_count)
    weight = np.maximum(np.log((class_count - 1) * accuracy / (1 - accuracy)), 0)
    log_prior = np.log(counts, out=np.full(counts.shape, -np.inf), where=counts > 0)
    return log_prior, gold.value[:, None], weight[:, None]


def _fit_means(gold: GoldLabels, is_training: Mask) -> tuple[Floats, Integers, Floats]:
    """The two columns are the numerator and denominator of a precision-weighted mean."""
    target, is_used = gold.target[gold.unit], is_training[gold.unit]
    error = gold.value - gold.truth[gold.unit]
    bias = _average_by_rater(gold, is_training, error, 0)
    squares = (error - bias) ** 2
    typical = _average_by_target(gold, target[is_used], squares[is_used])[target]
    variance = _average_by_rater(gold, is_training, squares, typical)
    weight = np.divide(typical, variance, out=np.ones(len(error)), where=variance > 0)
    mean = _average_by_target(gold, gold.target[is_training], gold.truth[is_training])
    fallback = _EPSILON * np.column_stack([mean, np.ones(len(mean))])
    terms = np.column_stack([weight * (gold.value - bias), weight])
    return fallback, np.broadcast_to([0, 1], terms.shape), terms


def _average_by_rater(
    gold: GoldLabels, is_training: Mask, values: NDArray[Any], prior: Floats | float
) -> Floats:
    """Return, for each label, the shrunk training mean of `values` for its rater and target."""
    keys = gold.rater * len(gold.class_counts) + gold.target[gold.unit]
    is_used = is_training[gold.unit]
    total, count = np.bincount(keys, values * is_used)[keys], np.bincount(keys, is_used)[keys]
    return np.asarray((total + _PRIOR_COUNT * prior) / (count + _PRIOR_COUNT))


def _average_by_target(gold: GoldLabels, target: Integers, values: Floats) -> Floats:
    size = len(gold.class_counts)
    return np.bincount(target, values, size) / np.maximum(np.bincount(target, minlength=size), 1)


class PanelScorer:
    """Scores each unit with parameters fitted on the training units outside its own fold."""

    def __init__(self, gold: GoldLabels, is_training: Mask) -> None:
        self._gold, self._is_training = gold, is_training
        fit = _fit_votes if gold.has_classes else _fit_means
        fits = [fit(gold, is_training & (gold.fold != fold)) for fold in range(_FOLD_COUNT)]
        priors, columns, terms = map(np.stack, zip(*fits, strict=True))
        self.prior: Floats = priors[gold.fold, gold.target]
        own_terms = terms[gold.fold[gold.unit], np.arange(len(gold.unit))]
        bounds = np.flatnonzero(np.diff(gold.rater)) + 1
        self._terms: list[tuple[Integers, Floats]] = []
        split = (np.split(part, bounds) for part in (gold.unit, columns[0], own_terms))
        for unit, column, term in zip(*split, strict=True):
            units, row = np.unique(unit, return_inverse=True)
            dense = np.zeros((len(units), self.prior.shape[1]))
            np.add.at(dense, (row[:, None], column), term)
            self._terms.append((units, dense / np.bincount(row)[:, None]))  # Repeats share a vote.
        self._variance = np.ones(len(gold.target))
        if not gold.has_classes and len(np.unique(gold.target)) > 1:
            mean = _average_by_target(gold, gold.target, gold.truth)[gold.target]
            variance = _average_by_target(gold, gold.target, (gold.truth - mean) ** 2)[gold.target]
            self._variance = np.where(variance > _EPSILON**2 * mean**2, variance, 1)

    def compute_scores(self, raters: Sequence[int]) -> Floats:
        scores = self.prior.copy()
        for rater in raters:
            units, terms = self._terms[rater]
            scores[units] += terms
        return scores

    def compute_losses(self, scores: Floats, units: Integers | slice = slice(None)) -> Floats:
        """Return the zero-one loss, averaged over tied classes, or the squared error."""
        truth = self._gold.truth[units]
        if not self._gold.has_classes:
            return np.asarray((scores[:, 0] / scores[:, 1] - truth) ** 2 / self._variance[units])
        by_class = np.ascontiguousarray(scores.T)
        is_best = by_class >= by_class.max(axis=0) - _EPSILON
        return np.asarray(1 - is_best[truth, np.arange(len(truth))] / is_best.sum(axis=0))

    def extend_panel(
        self, raters: tuple[int, ...], additions: Sequence[int], costs: Floats
    ) -> Iterator[Panel]:
        """Yield `raters` with each of `additions`, scoring only the units that it labelled."""
        scores = self.compute_scores(raters)
        losses = self.compute_losses(scores)
        total = losses[self._is_training].sum()
        for rater in additions:
            units, terms = self._terms[rater]
            change = self.compute_losses(scores[units] + terms, units) - losses[units]
            extended = tuple(sorted((*raters, rater)))
            cost = float(f"{costs[[*extended]].sum():.12g}")  # Equal sums must compare equal.
            yield Panel(cost, total + change[self._is_training[units]].sum(), extended)


def _search_exhaustively(scorer: PanelScorer, costs: Floats) -> list[Panel]:
    panels = [*scorer.extend_panel((), range(len(costs)), costs)]
    for panel in panels:  # The list is a queue.
        if additions := range(panel.raters[-1] + 1, len(costs)):
            panels += scorer.extend_panel(panel.raters, additions, costs)
    return panels


def _search_greedily(scorer: PanelScorer, costs: Floats) -> list[Panel]:
    """Run forward selection by loss, and from the cheapest rater by gain per cost.

    Each added rater is also evaluated as a replacement for each member.
    """
    singles = [*scorer.extend_panel((), range(len(costs)), costs)]
    panels = [*singles]
    for current, exponent in (min(singles, key=lambda panel: panel.loss), 0), (min(singles), 1):
        for _ in range(min(MAX_PANEL_SIZE, len(costs)) - 1):
            additions = [rater for rater in range(len(costs)) if rater not in current.raters]
            extended = [*scorer.extend_panel(current.raters, additions, costs)]
            panels += extended
            prices = np.maximum(costs[additions], _EPSILON * (costs.max() or 1)) ** exponent
            gains = np.maximum([current.loss - panel.loss for panel in extended], 0)
            # A second vote rarely changes an answer, so ties go to the best single rater.
            single_losses = [singles[rater].loss for rater in additions]
            order = np.lexsort([single_losses, prices, -gains / prices])
            added = additions[order[0]]
            for removed in current.raters:
                remaining = tuple(rater for rater in current.raters if rater != removed)
                panels += scorer.extend_panel(remaining, [added], costs)
            current = extended[order[0]]
    return panels


def _find_frontier(scorer: PanelScorer, costs: Floats) -> list[Panel]:
    """Return the panels with a lower loss than every cheaper one, by increasing cost."""
    is_small = len(costs) <= MAX_EXHAUSTIVE_RATER_COUNT
    frontier: list[Panel] = []
    for panel in sorted((_search_exhaustively if is_small else _search_greedily)(scorer, costs)):
        if not frontier or panel.loss < frontier[-1].loss * (1 - _EPSILON) - _EPSILON**2:
            frontier.append(panel)
    return frontier


def _evaluate_frontier(gold: GoldLabels, costs: Floats, names: list[str]) -> list[dict[str, Any]]:
    scorer = PanelScorer(gold, np.ones(len(gold.item), bool))
    frontier = _find_frontier(scorer, costs)
    nested_losses = np.zeros((len(frontier), len(gold.item)))
    for fold in range(_FOLD_COUNT):
        is_test = gold.fold == fold
        inner_scorer = PanelScorer(gold, ~is_test)
        inner_frontier = _find_frontier(inner_scorer, costs)
        for index, panel in enumerate(frontier):
            selected = [other for other in inner_frontier if other.cost <= panel.cost][-1]
            losses = inner_scorer.compute_losses(inner_scorer.compute_scores(selected.raters))
            nested_losses[index, is_test] = losses[is_test]
    rows = []
    for panel, nested in zip(frontier, nested_losses, strict=True):
        losses = scorer.compute_losses(scorer.compute_scores(panel.raters))
        error, nested_error = losses.mean(), nested.mean()
        # The units of an item are correlated, so the standard error is clustered by item.
        residuals = np.bincount(gold.item, nested - nested_error)
        standard_error = residuals.std(ddof=1) * np.sqrt(len(residuals)) / len(nested)
        if not gold.has_classes:
            error, nested_error = np.sqrt(error), np.sqrt(nested_error)
            standard_error /= 2 * nested_error or 1
        labelled_units = np.unique(gold.unit[np.isin(gold.rater, panel.raters)])
        rows.append(
            {
                "raters": join_list([names[rater] for rater in panel.raters]),
                "n_raters": len(panel.raters),
                "cost": panel.cost,
                "error": float(error),
                "nested_error": float(nested_error),
                "standard_error": float(standard_error),
                "coverage": len(labelled_units) / len(losses),
                "n_gold": len(residuals),
            }
        )
    return rows
