"""Replay `next` on real label sets, and regenerate the tables and the figure of docs/next.md."""

import argparse
from bisect import bisect_left
from pathlib import Path

import numpy as np
import polars as pl

import consensio
from benchmarks.datasets import load_label_sets
from benchmarks.figures import create_figure
from benchmarks.report import DOCS_DIRECTORY, update_page
from consensio.analysis.acquisition.allocation import MAX_NEW_LABEL_COUNT
from consensio.evaluation.metrics import compute_scores
from consensio.evaluation.truth import Truth

MIN_MEAN_LABEL_COUNT = 5  # per item
INITIAL_LABEL_COUNT = 2
ROUND_COUNT = 4  # to reach half of the labels, and the same number again to reach all


class Replay:
    """Reveals a label set in random order. A state, `counts`, has each unit's label count."""

    def __init__(self, data, seed):
        self.data, self.rng = data, np.random.default_rng(seed)
        self.units = data.labels.group_by(data.keys).len().sort(data.keys).with_row_index("unit")
        self.sizes = self.units["len"].to_numpy().astype(int)
        self.labels = data.labels[self.rng.permutation(len(data.labels))]
        units = self.labels.join(self.units, data.keys, maintain_order="left")
        self.unit = units["unit"].to_numpy()
        self.label_rank = units.select(pl.int_range(pl.len()).over("unit")).to_series().to_numpy()
        self.start = np.minimum(self.sizes, INITIAL_LABEL_COUNT)
        self.baseline = "mean" if data.kind == "continuous" else "majority"
        half, full = len(self.labels) // 2, len(self.labels)
        steps = np.arange(1, 2 * ROUND_COUNT + 1)
        totals = np.interp(steps, [0, ROUND_COUNT, 2 * ROUND_COUNT], [self.start.sum(), half, full])
        self.totals = totals.astype(int)

    def fit(self, counts, method="auto"):
        collected = self.labels.filter(self.label_rank < counts[self.unit])
        return consensio.aggregate(collected, self.data.kind, method)

    def compute_error(self, result):
        truth = self.data.truth.rename({"label": "truth"})
        overall = compute_scores(result.fitted, Truth(truth)).overall
        return overall["rmse"] if "rmse" in overall else 100 * overall["error"]

    def allocate_evenly(self, counts, total):
        """Add labels up to `total`, each to a random unit among those with the fewest labels."""
        unused = np.flatnonzero(self.label_rank >= counts[self.unit])
        order = np.argsort(self.label_rank[unused] + self.rng.random(len(unused)))
        selected = unused[order[: total - counts.sum()]]
        return counts + np.bincount(self.unit[selected], minlength=len(counts))

    def apply_plan(self, counts, result, budget):
        """Return the counts after applying a plan, limited to the labels that the set has."""
        plan, requested = result.next(budget).join(self.units, self.data.keys), counts.copy()
        requested[plan["unit"].to_numpy()] += plan["n_more"].to_numpy()
        return np.minimum(requested, self.sizes)

    def allocate_with_replanning(self, counts, result, total):
        """Pass unfulfillable requests to the next best units, by planning a larger budget."""

        def count_fulfilled(budget):
            return self.apply_plan(counts, result, budget).sum()

        lower_bound, upper_bound = total - counts.sum(), MAX_NEW_LABEL_COUNT * len(counts)
        budget = bisect_left(range(upper_bound), total, lo=lower_bound, key=count_fulfilled)
        return self.allocate_evenly(self.apply_plan(counts, result, budget), total)

    def allocate_without_replanning(self, counts, result, total):
        """Plan once, and allocate the unfulfillable requests uniformly."""
        return self.allocate_evenly(self.apply_plan(counts, result, total - counts.sum()), total)

    def compute_error_curve(self, allocate, totals, method="auto"):
        """Return the error at the start and after each round."""
        counts, result = self.start, self.fit(self.start, method)
        errors = [self.compute_error(result)]
        for total in totals:
            counts = allocate(counts, result, total)
            assert counts.sum() == total
            result = self.fit(counts, method)
            errors.append(self.compute_error(result))
        return errors

    def compute_curves(self):
        def allocate_uniformly(counts, _, total):
            return self.allocate_evenly(counts, total)

        return {
            "share": np.append(self.start.sum(), self.totals) / len(self.labels),
            "baseline": self.compute_error_curve(allocate_uniformly, self.totals, self.baseline),
            "even": self.compute_error_curve(allocate_uniformly, self.totals),
            "next": self.compute_error_curve(self.allocate_with_replanning, self.totals),
            "once": self.compute_error_curve(
                self.allocate_with_replanning, [self.totals[ROUND_COUNT - 1]]
            ),
            "blind": self.compute_error_curve(
                self.allocate_without_replanning, self.totals[:ROUND_COUNT]
            ),
        }


def average_curves(curves):
    return {name: np.mean([run[name] for run in curves], axis=0) for name in curves[0]}


def measure_curves(data, seed_count):
    """Return mean error curves: in percent, or as RMSE relative to the mean of all labels."""
    curves = average_curves([Replay(data, seed).compute_curves() for seed in range(seed_count)])
    unit = curves["baseline"][-1] if data.kind == "continuous" else 1
    return {name: curve if name == "share" else curve / unit for name, curve in curves.items()}


def build_table(sets, baseline):
    rows = {f"`{name}`": curves for name, curves in sets.items()}
    return [
        {
            "Set": name,
            f"All: {baseline}": curves["baseline"][-1],
            "All: `auto`": curves["even"][-1],
            "Half: even": curves["even"][ROUND_COUNT],
            "Half: `next`": curves["next"][ROUND_COUNT],
            "One shot": curves["once"][-1],
            "Blind": curves["blind"][-1],
        }
        for name, curves in (rows | {"**Mean**": average_curves(list(sets.values()))}).items()
    ]


def plot_curves(axes, sets, baseline, metric):
    curves = average_curves(list(sets.values()))
    share = 100 * curves["share"]
    axes.axvline(50, color="0.85", linewidth=1)
    axes.axhline(
        curves["baseline"][-1], color="0.5", linestyle=":", label=f"{baseline} of all labels"
    )
    axes.plot(share, curves["baseline"], ".-", color="0.5", linewidth=1, label=f"{baseline}, even")
    axes.plot(share, curves["even"], ".-", color="C1", label="auto, even")
    axes.plot(share, curves["next"], ".-", color="C0", linewidth=2.5, label="auto + next")
    axes.plot(50, curves["once"][-1], "D", color="C0", fillstyle="none", label="in one shot")
    axes.set(xlabel="labels used, % of all", ylabel=metric)
    axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the label sets")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    classes, numbers = {}, {}
    for data in load_label_sets(arguments.directory):
        if len(data.labels) >= MIN_MEAN_LABEL_COUNT * data.labels.n_unique(data.keys):
            sets = numbers if data.kind == "continuous" else classes
            sets[data.name] = measure_curves(data, arguments.seeds)
            print(data.name, flush=True)
    with create_figure("next", columns=2, size=(4.4, 3.5)) as (left, right):
        plot_curves(left, classes, "vote", "error, %")
        plot_curves(right, numbers, "mean", "RMSE over that of the mean of all labels")
        left.set_title(f"Categories and grades, {len(classes)} sets")
        right.set_title(f"Numbers, {len(numbers)} sets")
    tables = {"classes": build_table(classes, "vote"), "numbers": build_table(numbers, "mean")}
    update_page(DOCS_DIRECTORY / "next.md", tables)


if __name__ == "__main__":
    main()
