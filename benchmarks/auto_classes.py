"""Accuracy of `auto` on nominal and ordinal labels, on real sets and in simulations."""

import itertools
from unittest import mock

import numpy as np
import polars as pl

import consensio
from benchmarks import panels
from benchmarks.datasets import load_label_sets
from consensio.evaluation.metrics import compute_calibration_bins
from consensio.methods.auto.classes import dependence, members, pooling

METRICS = ("error", "log_loss", "brier", "ece")
MIN_TRUTH_COUNT = 500  # with fewer, the calibration error is dominated by noise
# By metric, the constants that were tuned on the real sets and their candidate values.
CONSTANT_GRIDS = {
    "error": {
        (members, "SUBTYPES_WEIGHT"): (1.0, 1.5, 2.0),
        (members, "PERCEPTION_WEIGHT"): (0.25, 0.5, 1.0),
        (pooling, "BALANCE_EXPONENT"): (0.0, 0.2, 0.4),
    },
    "log_loss": {
        (pooling, "TEMPERING"): (0.3, 0.55, 0.8),
        (pooling, "NOMINAL_BLUR"): (0.2, 0.4, 0.6),
        (pooling, "ORDINAL_BLUR"): (0.7, 1.0),
        (dependence, "PRIOR_UNIT_COUNT"): (350, 700, 1400),
    },
}


def load_discrete_sets(directory):
    return [data for data in load_label_sets(directory) if data.kind != "continuous"]


def compute_metrics(data, method="auto", gold=None):
    """Return the values of `METRICS`, with the error in percent and NaN for a small set's ECE."""
    row = consensio.evaluate(data.labels, data.truth, [method], kind=data.kind, gold=gold)
    scores = np.array(row.select(METRICS).row(0)) * [100, 1, 1, 1]
    return np.where([False, False, False, len(data.truth) < MIN_TRUTH_COUNT], np.nan, scores)


def evaluate_leave_one_set_out(sets, metric):
    """Return each set's scores with the constants that minimize `metric` on the other sets."""
    grid, scores = CONSTANT_GRIDS[metric], []
    for values in itertools.product(*grid.values()):
        patches = [
            mock.patch.object(*attribute, value)
            for attribute, value in zip(grid, values, strict=True)
        ]
        for patch in patches:
            patch.start()
        scores.append([compute_metrics(data) for data in sets])
        mock.patch.stopall()
    scores = np.array(scores)
    criterion = scores[:, :, METRICS.index(metric)]
    best = np.argmin(criterion.sum(axis=1, keepdims=True) - criterion, axis=0)
    return scores[best, np.arange(len(sets))]


def build_summary_row(title, scores):
    error, *others = np.nanmean(scores, axis=0)
    names = "Log loss", "Brier", "ECE"
    row = {name: f"{value:.3f}" for name, value in zip(names, others, strict=True)}
    return {"": title, "Error %": f"{error:.2f}"} | row


def build_real_tables(directory):
    sets, peers = load_discrete_sets(directory), pl.read_csv(directory / "peers.csv")
    method_scores = {
        name: np.array([compute_metrics(data, name) for data in sets])
        for name in ("auto", "mace", "one-coin")
    }
    summary = [build_summary_row(f"`{name}`", scores) for name, scores in method_scores.items()]
    selected = [evaluate_leave_one_set_out(sets, metric) for metric in CONSTANT_GRIDS]
    held_out = np.hstack([selected[0][:, :1], selected[1][:, 1:]])
    summary.insert(1, build_summary_row("`auto`, constants by leave-one-set-out", held_out))
    peers = peers.with_columns(pl.when(pl.col("gold") >= MIN_TRUTH_COUNT).then("ece"))
    for (name,), rows in peers.group_by("method", maintain_order=True):
        summary.append(build_summary_row(name, rows.select(METRICS).to_numpy()))
    by_set = []
    for data, (error, log_loss, *_) in zip(sets, method_scores["auto"], strict=True):
        rows = peers.filter(dataset=data.name)
        row = {"Set": f"`{data.name}`", "Truths": len(data.truth), "auto": f"{error:.1f}"}
        row |= {name.split()[-1]: f"{value:.1f}" for name, value in rows["method", "error"].rows()}
        by_set.append(row | {"auto log loss": log_loss, "Best peer's": rows["log_loss"].min()})
    return {"summary": summary, "sets": by_set}


def compute_reliability_curves(directory):
    """Return each method's reliability curve, pooled over the large sets with equal weights."""
    curves = {}
    large_sets = [
        data for data in load_discrete_sets(directory) if len(data.truth) >= MIN_TRUTH_COUNT
    ]
    for method in "auto", "majority", "dawid-skene", "mace":
        units = [
            consensio.aggregate(data.labels, data.kind, method)
            .items.join(data.truth.sample(MIN_TRUTH_COUNT, seed=0), data.keys)
            .select("confidence", loss=pl.col("label") != pl.col("label_right"))
            for data in large_sets
        ]
        curves[method] = compute_calibration_bins(pl.concat(units)).filter(pl.col("size") >= 50)
    return curves


def compute_error_percent(labels, truth, method):
    return 100 * consensio.evaluate(labels, truth, [method], kind="nominal")["error"][0]


def compute_calibration_error(labels, truth, ordinal):
    kind = "ordinal" if ordinal else "nominal"
    return consensio.evaluate(labels, truth, ["auto"], kind=kind)["ece"][0]


def compute_gap_to_good_raters(labels, truth):
    """Return the error of `auto` minus that of the good raters' majority vote, in points."""
    good = labels.filter(pl.col("rater").str.starts_with("good"))
    return compute_error_percent(labels, truth, "auto") - compute_error_percent(
        good, truth, "majority"
    )


def compute_gap_to_majority(labels, truth):
    """Return the error of `auto` minus that of the majority vote, in points."""
    return compute_error_percent(labels, truth, "auto") - compute_error_percent(
        labels, truth, "majority"
    )


def build_simulation_table():
    def enumerate_cases(*choices):
        return enumerate(itertools.product(*choices))

    class_settings = (2, False), (3, False), (7, False), (3, True), (5, True), (7, True)
    rater_settings, accuracies = (
        ((3, 3), (5, 5), (9, 9), (40, 3), (200, 5)),
        ((0.7, 0.7), (0.7, 0.98), (0.98, 0.98)),
    )
    sizes = (3, 3), (3, 4), (4, 4), (3, 3, 3), (4, 4, 4)
    results = {
        "Independent raters, 70-98% right: ECE": [
            compute_calibration_error(
                *panels.simulate_independent_raters(*classes, *raters, accuracy, 2000, seed),
                classes[1],
            )
            for seed, (classes, raters, accuracy) in enumerate_cases(
                class_settings, rater_settings, accuracies
            )
        ],
        "Families outvote five good judges: points behind those five alone": [
            compute_gap_to_good_raters(*panels.simulate_near_copy_groups(*case, seed=seed))
            for seed, case in enumerate_cases((2, 3, 5), sizes, (0.9, 0.95, 1), (500, 2000))
        ],
        "98% experts among sloppy raters, biased or not: points behind the vote": [
            compute_gap_to_majority(*panels.simulate_experts(*case, seed=seed))
            for seed, case in enumerate_cases(
                (2, 4), (2, 3, 5), (3, 6, 12), (0, 0.2, 0.4), (0.65, 0.85)
            )
        ],
    }
    return [
        {
            "": title,
            "Panels": len(values),
            "Mean": f"{np.mean(values):.3f}",
            "Worst": f"{max(values):.3f}",
        }
        for title, values in results.items()
    ]
