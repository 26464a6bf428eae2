"""Error and coverage of the estimates, beside ppi_py: `python -m benchmarks.estimates DATASETS`.

Each set is fitted once without gold, and only the gold sample is drawn repeatedly.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import consensio
from benchmarks.auto_gold import load_large_sets
from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page
from consensio.analysis.estimation.inference import Outcome, Sample, estimate_means
from consensio.analysis.estimation.sampling import compute_weights
from consensio.analysis.review import draw_sample
from consensio.engine.posterior import NORMAL_HALF_WIDTH

LEVEL = 0.9


def fit_units(data, method="auto"):
    """Return the predictions and truths of the units with a truth, as a share or mean outcome."""
    result = consensio.aggregate(data.labels, data.kind, method, threads=1)
    truth = data.truth.rename({"label": "truth"})
    table = result.items.join(truth, data.keys).sort(data.keys)
    if data.kind == "continuous":
        return table, table.select("label").to_numpy(), table.select("truth").to_numpy() * 1.0
    wide = result.probabilities.pivot("label", index=data.keys, values="probability")
    wide = wide.join(truth, data.keys).sort(data.keys).drop(data.keys).fill_null(0)
    classes = np.array(wide.columns[:-1])
    is_truth = wide["truth"].cast(pl.String).to_numpy()[:, None] == classes
    return table, wide.drop("truth").to_numpy(), is_truth * 1.0


def draw_weights(table, count, design, rng):
    """Return the (units,) weights of one gold sample."""
    weight = np.zeros(len(table))
    if design == "random":
        weight[rng.choice(len(table), count, replace=False)] = 1
        return weight
    measure = table["std" if "std" in table else "confidence"].to_numpy()
    scores = measure if "std" in table else np.sqrt(1 - measure)
    indices, probability = draw_sample(
        scores, [table["label"].rank("dense").to_numpy(), measure], count, rng
    )
    weight[indices] = compute_weights(probability, 0 * indices, np.array([len(table)]))
    return weight


def estimate_columns(prediction, truth, weight, bounds=(0, 1), cell=None):
    """Return the (cells, columns) estimates, lower bounds and upper bounds."""
    cell = np.zeros(len(weight), int) if cell is None else cell
    unit, column = np.indices(prediction.shape).reshape(2, -1)
    outcome = Outcome(unit, column, prediction.ravel(), truth.ravel(), truth.shape[1], bounds)
    means = estimate_means(Sample(cell, cell.max() + 1, weight > 0, weight), outcome, LEVEL)
    estimate = np.where(means.has_gold_basis, means.estimate, np.nan)
    return estimate, estimate - means.margins[0], estimate + means.margins[1]


def run_ppi(prediction, truth, weight):
    """Return PPI++'s estimate and bounds for (units,) values."""
    from ppi_py import ppi_mean_ci

    is_gold = weight > 0
    arguments = truth[is_gold], prediction[is_gold], prediction[~is_gold]
    lower, upper = (float(bound[0]) for bound in ppi_mean_ci(*arguments, alpha=1 - LEVEL))
    return (lower + upper) / 2, lower, upper


def score_draws(draws, truth, count, alone):
    """Return the gain in mean squared error over `count` gold units, the coverage and the width.

    `alone` has the means of the same random samples, which makes the gain less noisy.
    """
    estimate, lower, upper = np.transpose(draws)
    variance, mean = truth.var(ddof=1) * (1 / count - 1 / len(truth)), truth.mean()
    coverage = np.mean((lower - 1e-9 <= mean) & (mean <= upper + 1e-9))
    relative_width = np.mean(upper - lower) / (2 * NORMAL_HALF_WIDTH * np.sqrt(variance))
    error = variance if alone is None else np.mean((alone - mean) ** 2)
    return error / np.mean((estimate - mean) ** 2), coverage, relative_width


def measure_set(data, draw_count):
    """Yield the name of each case, and its scores."""
    table, prediction, truth = fit_units(data)
    rng = np.random.default_rng(0)

    def measure(prediction, truth, count=100, design="random", estimator=None, factor=1):
        bounds = (-np.inf, np.inf) if data.kind == "continuous" else (0, 1)
        column, draws, alone = truth.mean(axis=0).argmax(), [], []
        for _ in range(factor * draw_count):
            weight = draw_weights(table, count, design, rng)
            alone.append(truth[weight > 0, column].mean())
            if estimator:
                draws.append(estimator(prediction[:, column], truth[:, column], weight))
            else:
                draws.append(
                    np.array(estimate_columns(prediction, truth, weight, bounds))[:, 0, column]
                )
        return score_draws(draws, truth[:, column], count, alone if design == "random" else None)

    if data.kind == "continuous":
        yield "Mean of numbers, 30 random", measure(prediction, truth, 30)
        yield "Mean of numbers, 30 from `review`", measure(prediction, truth, 30, "review")
        return
    votes = fit_units(data, "majority")[1]
    yield "Commonest class, 100 random", measure(prediction, truth, factor=3)
    yield "The same, 100 from `review`", measure(prediction, truth, design="review", factor=3)
    yield "The same, ppi_py on the vote share", measure(votes, truth, estimator=run_ppi)
    yield "The same, useless raters", measure(rng.permutation(prediction), truth)
    yield "Commonest class, 30 random", measure(prediction, truth, 30)
    yield "The same, 30 from `review`", measure(prediction, truth, 30, "review")
    # Remove units of the rarest class, until it is at most 2%.
    column = np.where(truth.any(axis=0), truth.mean(axis=0), 1).argmin()
    is_rare = truth[:, column] > 0
    is_kept = ~is_rare | (np.cumsum(is_rare) <= (~is_rare).sum() / 49)
    table, rare = (
        table.filter(is_kept),
        (prediction[is_kept][:, [column]], truth[is_kept][:, [column]]),
    )
    yield "A class of 2% or less, 100 random", measure(*rare)
    yield "The same, from `review`", measure(*rare, design="review")
    yield "The same, ppi_py on the probability", measure(*rare, estimator=run_ppi)


def build_table(directory, draw_count=200):
    scores = {}
    for continuous in False, True:
        for data in load_large_sets(directory, continuous=continuous):
            for name, values in measure_set(data, draw_count):
                scores.setdefault(name, []).append(values)
    rows = []
    for name, values in scores.items():
        gain, coverage, width = np.transpose(values)
        rows.append(
            {
                "Case": name,
                "Sets": len(values),
                "Gain": float(np.exp(np.log(gain).mean())),
                "Coverage": float(coverage.mean()),
                "Worst set": float(coverage.min()),
                "Width": float(width.mean()),
            }
        )
    return rows


def build_group_table(directory, draw_count=200):
    """Estimate each system's mean grade in summeval, where the humans' median is the truth."""
    labels = pl.read_csv(directory / "labels.csv")
    is_human, keys = pl.col("worker").str.starts_with("human"), ["item", "target"]
    units = labels.filter(is_human).group_by(keys).agg(pl.first("system"), truth=pl.median("label"))
    result = consensio.aggregate(
        labels.filter(~is_human).select(*keys, "worker", "label"), "ordinal"
    )
    means = result.probabilities.group_by(keys).agg(mean=pl.col("label").dot("probability"))
    units = units.join(means, keys).join(result.items, keys).sort(keys)
    rows, rng = [], np.random.default_rng(0)
    for count, design in product((100, 480), ("random", "review")):
        coverages = []
        for table in units.partition_by("target"):
            cell = table["system"].rank("dense").to_numpy().astype(int) - 1
            prediction, truth = (table.select(name).to_numpy() for name in ("mean", "truth"))
            expected = np.bincount(cell, truth[:, 0]) / np.bincount(cell)
            weights = (draw_weights(table, count, design, rng) for _ in range(draw_count))
            draws = [estimate_columns(prediction, truth, w, (1, 5), cell) for w in weights]
            _, lower, upper = np.moveaxis(draws, 1, 0)[..., 0]
            is_covered = (lower - 1e-9 <= expected) & (expected <= upper + 1e-9)
            coverages += list(is_covered.sum(axis=0) / np.isfinite(lower).sum(axis=0))
        name = f"{count} random" if design == "random" else f"{count} from `review`"
        rows.append({"Gold": name, "Coverage": np.mean(coverages), "Worst group": min(coverages)})
    return rows


if __name__ == "__main__":
    root = Path(sys.argv[1])
    tables = {
        "estimates": build_table(root),
        "groups": build_group_table(root.parent / "judges" / "summeval"),
    }
    for table_rows in tables.values():
        print_markdown(table_rows)
    update_page(DOCS_DIRECTORY / "estimates.md", tables)
