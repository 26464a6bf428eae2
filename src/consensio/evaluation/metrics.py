"""The error and calibration of a consensus."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.data.dataset import FittedDataset
from consensio.evaluation.truth import Truth
from consensio.label_types import Categorical, Continuous, LabelType
from consensio.label_types.categorical import IS_MOST_PROBABLE
from consensio.tables.items import build_item_table, build_probability_table

_MIN_PROBABILITY = 1e-6  # keeps the log loss finite
_BIN_COUNT = 10


class Scores(NamedTuple):
    overall: dict[str, float]
    units: pl.DataFrame  # item, loss, and for classes confidence


def compute_scores(fitted: FittedDataset, truth: Truth) -> Scores:
    """Score the target groups of `fitted`, which must all be of one kind."""
    label_type = fitted.dataset.groups[0].label_type
    return _SCORERS[type(label_type)](fitted, truth, label_type.compute_loss(pl.col("truth")))


def compute_calibration_bins(units: pl.DataFrame) -> pl.DataFrame:
    """Return bin, mean confidence, accuracy ("right") and size, in bins of equal width."""
    bins = (pl.col("confidence") * _BIN_COUNT).floor().clip(0, _BIN_COUNT - 1).alias("bin")
    return (
        units.group_by(bins)
        .agg(pl.col("confidence").mean(), right=1 - pl.col("loss").mean(), size=pl.len())
        .sort("bin")
    )


def _score_categorical(fitted: FittedDataset, truth: Truth, loss: pl.Expr) -> Scores:
    probabilities = build_probability_table(fitted).select(*truth.keys, "label", "probability")
    rows = truth.table.join(probabilities, truth.keys, maintain_order="left_right")
    probability = pl.col("probability")
    measures = {
        "loss": loss,
        "confidence": probability.max(),
        "likelihood": probability.filter(pl.col("label").eq_missing(pl.col("truth"))).sum(),
        "squares": (probability**2).sum(),
    }
    if truth.grades is not None:
        rows = rows.join(truth.grades, truth.grades.drop("grade").columns, maintain_order="left")
        distance = (pl.col("truth_grade") - pl.col("grade")).filter(IS_MOST_PROBABLE)
        measures |= {"l1": distance.abs().mean(), "l2": (distance**2).mean()}
    units = rows.group_by(truth.keys, maintain_order=True).agg(**measures)
    overall = {"error": _compute_mean(units["loss"])}
    if truth.grades is not None:
        overall |= {"l1": _compute_mean(units["l1"]), "l2": _compute_mean(units["l2"]) ** 0.5}
    bins = compute_calibration_bins(units)
    overall |= {
        "log_loss": -_compute_mean(units["likelihood"].clip(_MIN_PROBABILITY, 1).log()),
        "brier": _compute_mean(units["squares"]) - 2 * _compute_mean(units["likelihood"]) + 1,
        "ece": float(np.average((bins["confidence"] - bins["right"]).abs(), weights=bins["size"])),
    }
    return Scores(overall, units)


def _score_continuous(fitted: FittedDataset, truth: Truth, loss: pl.Expr) -> Scores:
    rows = truth.table.join(build_item_table(fitted), truth.keys, maintain_order="left")
    units = rows.select("item", loss=loss)
    overall = {
        "rmse": _compute_mean(units["loss"]) ** 0.5,
        "mae": _compute_mean((rows["label"] - rows["truth"]).abs()),
        "coverage": _compute_mean(rows["truth"].is_between(rows["lower"], rows["upper"])),
    }
    return Scores(overall, units)


def _compute_mean(values: pl.Series) -> float:
    return float(values.to_numpy().mean())


_SCORERS: dict[type[LabelType], Callable[[FittedDataset, Truth, pl.Expr], Scores]] = {
    Categorical: _score_categorical,
    Continuous: _score_continuous,
}
