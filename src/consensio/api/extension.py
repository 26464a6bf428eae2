"""Extend a fit to the units that were withheld from its training labels."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.data.dataset import Dataset, FittedDataset, TargetGroup
from consensio.engine.executor import Partitioned
from consensio.engine.method import Fit
from consensio.engine.posterior import CategoricalPosterior, ContinuousPosterior, Posterior


def extend_fits(fitted: FittedDataset, dataset: Dataset) -> FittedDataset:
    """Apply `fitted` to `dataset`, whose target groups may have more units and raters.

    The training units keep their posteriors, which can differ from the model's predictions.
    """
    groups = zip(fitted.fits, fitted.dataset.groups, dataset.groups, strict=True)
    fits = [fit if old is new else _extend_fit(fit, old, new) for fit, old, new in groups]
    return FittedDataset(dataset, fits)


def _extend_fit(fit: Fit, training: TargetGroup, group: TargetGroup) -> Fit:
    is_known = np.isin(group.raters, training.raters)
    model = fit.model.select_raters(np.where(is_known, np.cumsum(is_known) - 1, -1))
    is_training = np.isin(_compute_unit_keys(group), _compute_unit_keys(training))
    # Indices into the training units, followed by all units of `group`.
    predicted_units = training.labels.n_units + np.arange(len(is_training))
    units = np.where(is_training, np.cumsum(is_training) - 1, predicted_units)
    bounds = np.cumsum([block.n_units for block in group.labels.blocks.parts])[:-1]
    block_units = np.split(units, bounds)
    predictions = group.labels.map_blocks(model.predict).parts

    def extend_posteriors(posteriors: Partitioned[Posterior]) -> Partitioned[Posterior]:
        return Partitioned(_gather_posteriors([*posteriors.parts, *predictions], block_units))

    held_out_classes = None
    if fit.held_out_classes is not None:
        is_gold = np.concatenate([block.is_gold for block in group.labels.blocks.parts])
        held_out_classes = np.full(group.labels.n_gold, -1)
        held_out_classes[is_training[is_gold]] = fit.held_out_classes
    details: dict[str, Partitioned[Floats]] = {}
    for name, detail in fit.unit_details.items():
        values = np.concatenate([*detail.parts, np.full(len(units), np.nan)])
        details[name] = Partitioned([values[indices] for indices in block_units])
    gold_free = fit.gold_free_posteriors
    return replace(
        fit,
        model=model,
        posteriors=extend_posteriors(fit.posteriors),
        unit_details=details,
        gold_free_posteriors=None if gold_free is None else extend_posteriors(gold_free),
        held_out_classes=held_out_classes,
    )


def _compute_unit_keys(group: TargetGroup) -> Integers:
    targets = np.concatenate([block.target for block in group.labels.blocks.parts])
    return np.asarray(group.items.astype(np.int64) * len(group.targets) + targets)


def _gather_posteriors(parts: Sequence[Any], block_units: Sequence[Integers]) -> list[Posterior]:
    """Return a posterior for each array of indices into the units of the concatenated `parts`."""

    def concat_field(name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])

    if isinstance(parts[0], ContinuousPosterior):
        columns = [concat_field(field.name) for field in fields(ContinuousPosterior)]
        return [ContinuousPosterior(*(c[units] for c in columns)) for units in block_units]
    classes, mass = concat_field("classes"), concat_field("mass")
    sizes = np.concatenate([np.diff(part.starts) for part in parts]).astype(np.int64)
    offsets = np.cumsum(sizes) - sizes
    posteriors: list[Posterior] = []
    for units in block_units:
        starts = np.append(0, np.cumsum(sizes[units]))
        slots = np.repeat(offsets[units] - starts[:-1], sizes[units]) + np.arange(starts[-1])
        arrays = starts.astype(np.uint32), classes[slots], mass[slots]
        posteriors.append(CategoricalPosterior(*arrays, parts[0].n_classes))
    return posteriors
