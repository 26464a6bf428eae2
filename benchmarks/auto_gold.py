"""The effect of gold on the other items, for each way in which gold is commonly chosen."""

import numpy as np
import polars as pl

import consensio
from benchmarks.auto_classes import MIN_TRUTH_COUNT
from benchmarks.datasets import load_label_sets

GOLD_COUNT = 100
# Each selects from the shuffled units, which have the columns of `list_units`.
SELECTIONS = {
    "Random": lambda units, count: units.head(count),
    "Only corrections": lambda units, count: select_corrections(units, count),
    "Half corrections": lambda units, count: pl.concat(
        [select_corrections(units, count // 2), select_confirmations(units, count // 2)]
    ),
    "Only confirmations": lambda units, count: select_confirmations(units, count),
    "Easiest": lambda units, count: units.sort("uncertainty", maintain_order=True).head(count),
    "Hardest": lambda units, count: units.sort("uncertainty", maintain_order=True).tail(count),
    "One class": lambda units, count: units.sort(
        (pl.col("truth") - pl.col("truth").first()).abs(), maintain_order=True
    ).head(min(count, max(units["truth"].eq(units["truth"][0]).sum(), count // 4))),
}


def select_corrections(units, count):
    """Return the units with the largest losses, but at most half of those that have a loss."""
    incorrect = units.filter(pl.col("loss") > 0).sort("loss", descending=True, maintain_order=True)
    return incorrect.head(min(count, len(incorrect) // 2))


def select_confirmations(units, count):
    return units.sort("loss", maintain_order=True).head(count)


def list_units(data, result):
    """Return the keys, truth, loss, uncertainty and, for classes, log loss of each scored unit."""
    truth = data.truth.rename({"label": "truth"})
    units = truth.join(result.items, data.keys, maintain_order="left")
    if data.kind == "continuous":
        return units.select(
            *truth.columns,
            loss=(pl.col("label") - pl.col("truth")) ** 2,
            uncertainty="std",
            is_covered=pl.col("truth").is_between("lower", "upper"),
        )
    probabilities = result.probabilities.rename({"label": "truth"})
    return units.join(probabilities, truth.columns, "left", maintain_order="left").select(
        *truth.columns,
        loss=100.0 * (pl.col("label") != pl.col("truth")),
        uncertainty=1 - pl.col("confidence"),
        log_loss=-pl.col("probability").fill_null(0).clip(1e-6).log(),
    )


def compare_with_gold(data, selection, draw_count, count=GOLD_COUNT):
    """Return the mean scores on the other units, as one row with the gold and one without."""
    units, rows = list_units(data, consensio.aggregate(data.labels, data.kind)), []
    for seed in range(draw_count):
        shuffled = units.sample(fraction=1, shuffle=True, seed=seed)
        gold = SELECTIONS[selection](shuffled, min(count, len(units) // 3))
        gold = gold.select(*data.keys, label="truth").unique()
        corrected = list_units(data, consensio.aggregate(data.labels, data.kind, gold=gold))
        for has_gold, scored in (True, corrected), (False, units):
            scores = scored.join(gold, data.keys, "anti").drop(*data.keys, "truth").mean()
            rows.append(scores.with_columns(has_gold=has_gold))
    means = pl.concat(rows).group_by("has_gold", maintain_order=True).mean()
    return means.row(0, named=True), means.row(1, named=True)


def summarize_classes(sets, selection, draw_count):
    pairs = [compare_with_gold(data, selection, draw_count) for data in sets]
    errors, log_losses = (
        np.array([[row[name] for row in pair] for pair in pairs]) for name in ("loss", "log_loss")
    )
    return {
        "Gold": selection,
        "Error %": errors[:, 0].mean(),
        "Error % without": errors[:, 1].mean(),
        "Worst set, points": (errors[:, 0] - errors[:, 1]).max(),
        "Log loss": log_losses[:, 0].mean(),
        "Log loss without": log_losses[:, 1].mean(),
    }


def summarize_numbers(sets, selection, draw_count):
    pairs = [compare_with_gold(data, selection, draw_count) for data in sets]
    ratios = np.sqrt([with_gold["loss"] / without["loss"] for with_gold, without in pairs])
    return {
        "Gold": selection,
        "RMSE ratio": ratios.mean(),
        "Worst set": ratios.max(),
        "Coverage": np.mean([with_gold["is_covered"] for with_gold, _ in pairs]),
    }


def load_large_sets(directory, *, continuous):
    sets = [data for data in load_label_sets(directory) if len(data.truth) >= MIN_TRUTH_COUNT]
    return [data for data in sets if (data.kind == "continuous") == continuous]


def build_tables(directory, draw_count=5):
    classes, numbers = (
        load_large_sets(directory, continuous=is_continuous) for is_continuous in (False, True)
    )
    return {
        "gold": [summarize_classes(classes, name, draw_count) for name in SELECTIONS],
        "numbers-gold": [summarize_numbers(numbers, name, draw_count) for name in SELECTIONS],
    }
