"""`auto` on continuous labels: error relative to the mean, and coverage of 90% intervals."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import consensio
from benchmarks.datasets import load_label_set

SETS = ("snow_affect", "movie_reviews", "spf_unemployment", "pedestrian_boxes", "calories")
ERROR = pl.col("label") - pl.col("truth")
IS_COVERED = pl.col("truth").is_between(pl.col("lower"), pl.col("upper"))


def join_truth(data, method="auto"):
    """Return the estimates of the units that have a truth, with the truth and the label count."""
    items = consensio.aggregate(data.labels, "continuous", method).items
    rows = items.join(data.truth.rename({"label": "truth"}), on=data.keys)
    return rows.join(data.labels.group_by(data.keys).len("size"), on=data.keys)


def compute_rmse(rows):
    return rows.select((ERROR**2).mean().sqrt()).item()


def compute_coverage(rows):
    return rows.select(IS_COVERED.mean()).item()


def compute_ratio_to_mean(data):
    return compute_rmse(join_truth(data)) / compute_rmse(join_truth(data, "mean"))


def compute_ratio_to_median(data):
    """Return the ratio of mean absolute errors, on the items with at least three labels."""
    auto, median = (
        join_truth(data, method).filter(pl.col("size") >= 3).select(ERROR.abs().mean()).item()
        for method in ("auto", "median")
    )
    return auto / median


def evaluate_cai_design(alpha, seed):
    """Return the mean squared error and the coverage on the simulation of Cai et al."""
    labels, truth, _ = consensio.simulate("continuous", alpha=alpha, seed=seed)
    items = consensio.aggregate(labels, "continuous").items
    rows = items.join(truth.rename({"label": "truth"}), on="item")
    return compute_rmse(rows) ** 2, compute_coverage(rows)


def _build_real_row(data, metric, compute_ratio):
    return {
        "Set": data.name,
        "Measure": metric,
        "Ratio": round(compute_ratio(data), 3),
        "Coverage": round(compute_coverage(join_truth(data)), 2),
    }


def _build_cai_row(alpha, seed_count=20):
    errors, covered = np.transpose([evaluate_cai_design(alpha, seed) for seed in range(seed_count)])
    return {
        "Alpha": alpha,
        "MSE": round(float(errors.mean()), 4),
        "Worst seed": round(float(errors.max()), 4),
        "Coverage": round(float(covered.mean()), 3),
        "Range over seeds": f"{covered.min():.2f}-{covered.max():.2f}",
    }


def build_tables(directory):
    directory = Path(directory)
    real = [
        _build_real_row(
            load_label_set(directory / name), "RMSE over the mean's", compute_ratio_to_mean
        )
        for name in SETS
    ]
    real.append(
        _build_real_row(
            load_label_set(directory / "population"),
            "MAE over the median's",
            compute_ratio_to_median,
        )
    )
    return {
        "numbers-real": real,
        "numbers-cai": [_build_cai_row(alpha) for alpha in (0.0, 0.5, 1.0)],
    }


if __name__ == "__main__":
    for name, rows in build_tables(sys.argv[1]).items():
        print(name, *rows, sep="\n")
