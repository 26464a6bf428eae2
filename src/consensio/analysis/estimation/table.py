"""The table of estimates: one row for each group, target, statistic and class."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from consensio.analysis.estimation import outcomes
from consensio.analysis.estimation.differences import compute_differences
from consensio.analysis.estimation.groups import Grouping, encode_groups
from consensio.analysis.estimation.inference import Outcome, Sample, estimate_means
from consensio.analysis.estimation.notes import describe_estimates
from consensio.analysis.estimation.predictions import Units, is_model_reused
from consensio.analysis.estimation.sampling import build_sample
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.data.codebook import Codebook
from consensio.data.dataset import FittedDataset
from consensio.engine.method import Method
from consensio.tables.keys import add_target_keys
from consensio.tables.kinds import concat_tables

_BASIS = pl.when("basis").then(pl.lit("gold")).otherwise(pl.lit("raters"))
_VERDICT = pl.coalesce(
    pl.when(pl.col("difference_lower") > 0).then(pl.lit("higher")),
    pl.when(pl.col("difference_upper") < 0).then(pl.lit("lower")),
    pl.when(pl.col("difference").is_not_null()).then(pl.lit("unclear")),
)


def compute_estimates(
    fitted: FittedDataset,
    method: Method,
    loop_seed: int,
    groups: pl.DataFrame | None = None,
    pair: pl.Series | None = None,
    passing: object = None,
    baseline: object = None,
    level: float = 0.9,
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """Return the estimates and their diagnostics. `groups` and `pair` have a row per item code.

    `method` and `loop_seed` refit a method whose fit does not keep its posteriors without gold.
    """
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(Option("level"), f" must be between 0 and 1, not {format_value(level)}.")
    dataset, codebook = fitted.dataset, fitted.dataset.codebook
    grouping = encode_groups(groups, pair, baseline, dataset.n_items)
    entries, parts, counts = outcomes.parse_passing(passing, codebook), [], []
    # Beside any gold, an interval that omits the raters' errors would pass for a valid one.
    is_raters_view = not any(group.labels.n_gold for group in dataset.groups)
    for group, fit in zip(dataset.groups, fitted.fits, strict=True):
        units = Units(group, fit, method, loop_seed)
        cell = units.target * grouping.group_count + grouping.item_group[group.items]
        cell_count = len(group.targets) * grouping.group_count
        sample, gold_counts = build_sample(units, cell, cell_count, dataset.metadata.gold_sample)
        counts.append(gold_counts)
        parts += [
            _build_rows(*statistic, units, grouping, float(level), is_raters_view)
            for statistic in _iter_statistics(units, sample, codebook, entries)
        ]
    table = concat_tables(parts).sort("group", "target", maintain_order=True)
    diagnostics = describe_estimates(table, counts, is_model_reused(fitted.fits[0]))
    keys = [column.gather(table["group"]) for column in grouping.keys]
    table = table.drop("group", "sample_size")
    if codebook.targets is None:
        table = table.drop("target")
    else:
        table = table.with_columns(target=codebook.targets.gather(table["target"]))
        table = add_target_keys(table, dataset)
    keys = [key.alias(f"{key.name}_kept") if key.name in table else key for key in keys]
    return pl.DataFrame([*keys, *table]), diagnostics


def _iter_statistics(
    units: Units, sample: Sample, codebook: Codebook, passing: Sequence[Any]
) -> Iterator[tuple[str, Outcome, Sample]]:
    has_classes = units.group.label_type.has_classes
    if has_classes:
        yield "share", outcomes.build_share_outcome(units), sample
    if outcome := outcomes.build_mean_outcome(units, codebook):
        yield "mean", outcome, sample
    if outcome := outcomes.build_pass_outcome(units, codebook, passing):
        yield "pass_rate", outcome, sample
    if has_classes and (sample.weight.any() or sample.is_gold.all()):
        yield "accuracy", *outcomes.build_accuracy_outcome(units, sample)


def _build_rows(
    statistic: str,
    outcome: Outcome,
    sample: Sample,
    units: Units,
    grouping: Grouping,
    level: float,
    is_raters_view: bool,
) -> pl.DataFrame:
    means = estimate_means(sample, outcome, level)
    target, group = np.divmod(np.arange(sample.cell_count), grouping.group_count)
    has_gold_basis = means.has_gold_basis
    has_interval = has_gold_basis | (is_raters_view & (sample.unit_count > 1))
    margins = np.where(has_gold_basis, means.margins, means.item_margins)
    below, above = np.where(has_interval, margins, np.nan)
    columns: dict[str, Any] = {
        "estimate": np.clip(means.estimate, *outcome.bounds),
        "lower": np.clip(means.estimate - below, *outcome.bounds),
        "upper": np.clip(means.estimate + above, *outcome.bounds),
        "basis": has_gold_basis,
        "n_items": sample.unit_count.astype(np.int64),
        "n_gold": (sample.unit_count - sample.unknown_count).astype(np.int64),
        "effective_n_gold": means.effective_size,
    }
    if grouping.baseline is not None:
        baseline = target * grouping.group_count + np.maximum(grouping.baseline[group], 0)
        pair = None if grouping.item_pair is None else grouping.item_pair[units.group.items]
        difference, *bounds = compute_differences(sample, outcome, means, baseline, pair, level)
        is_compared = (grouping.baseline[group, None] >= 0) & (sample.unit_count[baseline] > 0)
        if statistic == "accuracy":
            is_compared &= has_gold_basis[baseline]
        has_interval = has_interval & (sample.unit_count > 1)
        columns["difference"] = np.where(is_compared, difference, np.nan)
        columns["difference_lower"], columns["difference_upper"] = np.where(
            is_compared & has_interval & has_interval[baseline], bounds, np.nan
        )
    columns |= {"group": group[:, None], "sample_size": sample.size}
    columns = {"target": units.group.targets[target, None], **columns}
    shape = means.estimate.shape
    data = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    table = pl.DataFrame(data, nan_to_null=True)
    classes = units.group.label_type.classes
    if statistic == "share":
        label = classes.gather(np.tile(np.arange(shape[1]), shape[0]))
    else:
        label = (classes if len(classes) else pl.Series(dtype=pl.Null)).clear(len(table))
    table = table.select(
        "target", pl.lit(statistic).alias("statistic"), label.alias("label"), pl.exclude("target")
    ).filter(pl.col("n_items") > 0, pl.col("basis") | (statistic != "accuracy"))
    table = table.with_columns(basis=_BASIS)
    return table if grouping.baseline is None else table.with_columns(verdict=_VERDICT)
