"""`auto` on 20 to 50 items sampled from each real set."""

from dataclasses import replace

import numpy as np
import polars as pl

import consensio
from benchmarks.auto_gold import list_units
from benchmarks.auto_numbers import SETS, compute_ratio_to_mean
from benchmarks.datasets import load_label_set, load_label_sets


def sample_items(data, count, seed):
    items = data.truth["item"].unique().sort()
    is_sampled = pl.col("item").is_in(items.sample(min(count, len(items)), seed=seed).implode())
    return replace(data, labels=data.labels.filter(is_sampled), truth=data.truth.filter(is_sampled))


def measure_calibration(directory, draw_count=10, item_count=50):
    """Return mean confidence minus accuracy, and the error rate at 90% confidence or more."""
    gaps, confident = [], []
    for data in load_label_sets(directory):
        for seed in range(draw_count * (data.kind != "continuous")):
            job = sample_items(data, item_count, seed)
            units = list_units(job, consensio.aggregate(job.labels, job.kind))
            gaps.append((units["loss"] / 100 - units["uncertainty"]).mean())
            confident.append(units.filter(pl.col("uncertainty") <= 0.1)["loss"] / 100)
    return float(np.mean(gaps)), pl.concat(confident).mean()


def measure_rmse_ratios(directory, draw_count=10):
    """Return each set's mean ratio of RMSE to the plain mean's, on 20 and on 50 items."""
    return [
        np.mean(
            [
                compute_ratio_to_mean(sample_items(data, count, seed))
                for count in (20, 50)
                for seed in range(draw_count)
            ]
        )
        for data in (load_label_set(directory / name) for name in SETS)
    ]


def build_table(directory):
    gap, error_rate = measure_calibration(directory)
    ratios = measure_rmse_ratios(directory)
    rows = {
        "Classes, 50 items: mean confidence less accuracy": gap,
        "Classes, 50 items: error rate of answers stated at 90% or more": error_rate,
        "Numbers, 20 and 50 items: RMSE over the plain mean's": float(np.mean(ratios)),
        "The same, worst set": float(max(ratios)),
    }
    return [{"": name, "Value": f"{value:.3f}"} for name, value in rows.items()]
