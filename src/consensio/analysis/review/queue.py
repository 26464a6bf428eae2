"""The table of the items to review."""

import numpy as np
import polars as pl

from consensio.analysis.review.sampling import draw_sample
from consensio.analysis.review.votes import build_vote_table
from consensio.core.arrays import Floats
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.parameters import validate_integer
from consensio.data.dataset import Dataset, FittedDataset
from consensio.data.review import DECISION_COLUMN, PROBABILITY_COLUMN
from consensio.tables.items import decode_ids, stack_item_columns


def validate_review_options(budget: int, strategy: str, seed: int) -> None:
    validate_integer("budget", budget, 1)
    validate_integer("seed", seed, 0)
    if strategy not in ("sample", "worst"):
        raise InputError(
            Option("strategy"), f" must be 'sample' or 'worst', not {format_value(strategy)}."
        )


def build_review_queue(
    fitted: FittedDataset, budget: int, strategy: str, seed: int
) -> pl.DataFrame:
    """Return one row for each unit without gold of up to `budget` items, in random item order.

    Columns: item, [target], the kept columns, votes, label, confidence or std, sample_probability
    and decision.
    """
    validate_review_options(budget, strategy, seed)
    units = stack_item_columns(fitted).filter(~pl.col("is_gold"))
    if units.is_empty():
        raise InputError("Every item already has gold, so there is nothing to review.")
    measures: list[str] = [name for name in ("confidence", "std") if name in units.columns]
    selected = _select_items(units, measures, int(budget), strategy, np.random.default_rng(seed))
    votes = build_vote_table(fitted.dataset, selected["item"])
    units = units.filter(pl.col("item").is_in(selected["item"].implode()))
    rows = selected.join(units, "item", maintain_order="left_right").join(
        votes, ["item", "target"], maintain_order="left"
    )
    trailing = ["votes", "label", *measures, PROBABILITY_COLUMN, DECISION_COLUMN]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(DECISION_COLUMN))
    queue = decode_ids(rows.select("item", "target", *trailing), fitted.dataset)
    return queue[[name for name in queue.columns if name not in trailing] + trailing]


def list_target_classes(dataset: Dataset, queue: pl.DataFrame) -> list[tuple[pl.Series, pl.Series]]:
    """Return each target group's row indices in `queue`, and its classes (none for numbers)."""
    if (targets := dataset.codebook.targets) is None:
        return [(pl.int_range(len(queue), eager=True), dataset.groups[0].label_type.classes)]
    return [
        (
            queue["target"].is_in(targets.gather(g.targets).implode()).arg_true(),
            g.label_type.classes,
        )
        for g in dataset.groups
    ]


def _select_items(
    units: pl.DataFrame, measures: list[str], budget: int, strategy: str, rng: np.random.Generator
) -> pl.DataFrame:
    """Return the item codes and inclusion probabilities. `units` is sorted by item and target."""
    starts = np.flatnonzero(np.diff(units["item"].to_numpy(), prepend=-1))
    scores = np.add.reduceat(_compute_scores(units, strategy), starts)
    scores /= np.diff(starts, append=len(units))
    if strategy == "worst":
        order = rng.permutation(len(scores))
        indices = rng.permutation(order[np.argsort(-scores[order], kind="stable")[:budget]])
        probabilities = np.full(len(indices), np.nan)
    else:  # An item's first question determines its stratum.
        label = pl.col("label")
        if units["label"].dtype == pl.String:  # Sorting the distinct values is faster than `rank`.
            label = label.cast(pl.Enum(units["label"].unique().sort())).to_physical()
        if "std" in measures:  # A label that is a number may be stored as text.
            number = pl.col("label").cast(pl.Float64, strict=False)
            label = pl.when(pl.col("std").is_not_null()).then(number).otherwise(label)
        keys = units[starts].select("target", label, pl.coalesce(measures))
        indices, probabilities = draw_sample(scores, [k.to_numpy() for k in keys], budget, rng)
    probability = pl.Series(PROBABILITY_COLUMN, probabilities, nan_to_null=True)
    return pl.DataFrame([units["item"].gather(starts[indices]), probability])


def _compute_scores(units: pl.DataFrame, strategy: str) -> Floats:
    """Return the (units,) uncertainties. Beside classes, numbers are scaled to the same mean."""
    scores = pl.lit(None, pl.Float64)
    if "confidence" in units.columns:
        error = 1 - pl.col("confidence")
        scores = error if strategy == "worst" else (error * (1 - error)).sqrt()
    if "std" in units.columns:
        std = pl.when(pl.col("std").is_finite()).then("std")
        relative_std = (std / std.mean().over("target")).fill_nan(0).fill_null(1)
        scale = pl.when(scores.mean() > 0).then(scores.mean()).otherwise(1)
        scores = pl.coalesce(scores, relative_std * scale)
    return units.select(scores).to_series().to_numpy()
