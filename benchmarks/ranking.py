"""Measure the accuracy, coverage and speed of `consensio.rank`, and update ranking-model.md."""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import kendalltau

import consensio
from benchmarks.comparisons import Scenario, simulate_comparisons
from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page
from benchmarks.speed.processes import run_process

# Sets of rankings are excluded from the log loss, because pairs of one ranking are dependent.
RANKING_SETS = {"dots", "gec", "hardness", "population", "presidents", "puzzle", "wmt13"}
MIN_CANDIDATE_COUNT, SEED_COUNT, REPLICATE_COUNT = 10, 5, 50
COLUMNS = {
    ("tau", "all"): "Tau",
    ("tau", "sub10"): "Tau, 10% of rows",
    ("tau", "biased"): "Tau, biased",
    ("log_loss", "holdout"): "Log loss",
    ("log_loss", "biased"): "Log loss, biased",
}
PEERS = {
    "crowdkit_noisy": "crowd-kit `NoisyBradleyTerry`",
    "crowdkit_bt": "crowd-kit `BradleyTerry`",
    "arena_rank": "arena-rank",
    "choix_ilsr": "choix I-LSR",
    "evalica_bt": "evalica Bradley-Terry",
    "evalica_newman": "evalica Newman",
    "evalica_elo": "evalica Elo",
    "win_rate": "Win rate",
}
METHODS = {"auto": "**consensio**", "bradley-terry": "consensio `bradley-terry`"}
SCENARIOS = {
    "30 candidates, 40 raters, 3,000 comparisons": Scenario(),
    "200 candidates, 1,500 comparisons": Scenario(candidate_count=200, row_count=1500),
    "1,000 candidates, 15,000 comparisons": Scenario(candidate_count=1000, row_count=15_000),
    "30% spammers": Scenario(spammer_share=0.3),
    "400 raters, 30% spammers": Scenario(rater_count=400, spammer_share=0.3),
    "3,000 raters": Scenario(rater_count=3000),
    "1 rater": Scenario(rater_count=1),
    "Prompt effects": Scenario(prompt_std=0.5),
    "Prompt effects, one baseline always on the left": Scenario(prompt_std=0.5, has_baseline=True),
    "Score deviation 3": Scenario(score_std=3),
    "90% ties": Scenario(tie_weight=20),
}
SPEED_CASES = [
    ("arena-rank", 100, 1_000_000),
    ("BradleyTerry", 10_000, 1_000_000),
    ("NoisyBradleyTerry", 100, 20_000),
    (None, 100_000, 1_000_000),
]


def add_biased_raters(frame, generator):
    """Add raters, 30% of the total, who choose left 95% of the time in pairs drawn from `frame`."""
    row_count, rater_count = len(frame) * 3 // 7, round(frame["rater"].n_unique() * 3 / 7)
    is_swapped = pl.Series(generator.random(row_count) < 0.5)
    added = frame[generator.integers(len(frame), size=row_count)].with_columns(
        left=pl.when(is_swapped).then("right").otherwise("left"),
        right=pl.when(is_swapped).then("left").otherwise("right"),
        rater="biased" + pl.Series(generator.integers(rater_count, size=row_count)).cast(str),
        winner=np.where(generator.random(row_count) < 0.95, "left", "right"),
    )
    return pl.concat([frame, added])


def measure_tau(frame, truth, method):
    """A candidate that is absent from `frame` has the mean score, 0."""
    scores = consensio.rank(frame, method=method).candidates.select("candidate", estimate="score")
    joined = truth.join(scores, on="candidate", how="left").fill_null(0)
    return kendalltau(joined["score"], joined["estimate"]).statistic


def measure_log_loss(train, test, method):
    """A pair without a prediction has the probability 1/2."""
    ranking = consensio.rank(train, method=method)
    known = ranking.candidates["candidate"].implode()
    pairs = test.filter(pl.col("left").is_in(known), pl.col("right").is_in(known))
    predicted = ranking.predict(pairs.select("rater", "left", "right"))
    left = (predicted["p_left"] + predicted["p_tie"] / 2).fill_null(0.5).clip(0.001, 0.999)
    target = pairs["winner"].replace_strict({"left": 1.0, "tie": 0.5, "right": 0.0})
    total = -(target * left.log() + (1 - target) * (1 - left).log()).sum()
    return (total + (len(test) - len(pairs)) * np.log(2)) / len(test)


def iter_scores(directory, method, seed):
    """Yield (metric, condition, value) for the set in `directory`."""
    frame = pl.read_csv(directory / "comparisons.csv", infer_schema=False)
    generator = np.random.default_rng(seed)
    if (path := directory / "truth.csv").exists():
        truth = pl.read_csv(path, schema_overrides={"candidate": pl.String})
        if len(truth) >= MIN_CANDIDATE_COUNT:
            sample = frame.filter(generator.random(len(frame)) < 0.1)
            yield "tau", "all", measure_tau(frame, truth, method)
            yield "tau", "sub10", measure_tau(sample, truth, method)
            yield "tau", "biased", measure_tau(add_biased_raters(frame, generator), truth, method)
    if directory.name not in RANKING_SETS:
        is_train = generator.random(len(frame)) < 0.8
        train, test = frame.filter(is_train), frame.filter(~is_train)
        biased = add_biased_raters(train, generator)
        yield "log_loss", "holdout", measure_log_loss(train, test, method)
        yield "log_loss", "biased", measure_log_loss(biased, test, method)


def build_accuracy_table(arguments):
    keys = ["set", "metric", "condition"]
    records = [
        (method, path.parent.name, *score)
        for path in sorted(arguments.directory.glob("*/comparisons.csv"))
        for method in METHODS
        for seed in range(SEED_COUNT)
        for score in iter_scores(path.parent, method, seed)
    ]
    scores = pl.DataFrame(records, ["method", *keys, "value"], orient="row")
    peers = pl.read_csv(arguments.directory / "peers.csv").unpivot(
        ["tau", "log_loss"], index=["method", "set", "condition"], variable_name="metric"
    )
    scores = pl.concat([scores, peers.join(scores, on=keys, how="semi")], how="diagonal")
    means = scores.group_by("method", "metric", "condition").agg(pl.col("value").mean())
    values = {row[:-1]: row[-1] for row in means.rows()}
    return [
        {"Method": title} | {column: values[method, *key] for key, column in COLUMNS.items()}
        for method, title in (METHODS | PEERS).items()
    ]


def measure_coverage(scenario, seed):
    frame, scores = simulate_comparisons(scenario, seed)
    candidates = consensio.rank(frame).candidates
    truth = scores[candidates["candidate"].to_numpy()]
    truth -= truth.mean()
    return np.mean(
        (candidates["lower"].to_numpy() <= truth) & (truth <= candidates["upper"].to_numpy())
    )


def build_coverage_table(_):
    rows = []
    for title, scenario in SCENARIOS.items():
        coverage = [measure_coverage(scenario, seed) for seed in range(REPLICATE_COUNT)]
        error = np.std(coverage, ddof=1) / np.sqrt(REPLICATE_COUNT)
        rows.append({"Scenario": title, "Coverage": f"{np.mean(coverage):.1%} ± {error:.1%}"})
    return rows


def time_call(python, name, candidate_count, row_count):
    """Return the measurements of `benchmarks.comparisons`, from a subprocess."""
    search_path = [str(DOCS_DIRECTORY.parent / name) for name in ("", "src")]
    command = "-W", "ignore", "-m", "benchmarks.comparisons", name, candidate_count, row_count
    run = run_process(python, *command, PYTHONPATH=os.pathsep.join(search_path))
    return json.loads(run.output.splitlines()[-1])


def build_speed_table(arguments):
    rows = []
    for peer, candidate_count, row_count in SPEED_CASES:
        own = time_call(sys.executable, "consensio", candidate_count, row_count)
        row = {
            "Candidates": f"{candidate_count:,}",
            "Comparisons": f"{row_count:,}",
            "consensio, s": own["seconds"],
        }
        if peer:
            python = arguments.arena_python if peer == "arena-rank" else sys.executable
            other = time_call(python, peer, candidate_count, row_count)
            row |= {
                "Peer": peer if peer == "arena-rank" else f"crowd-kit `{peer}`",
                "Peer, s": other["seconds"],
                "Ratio": other["seconds"] / own["seconds"],
                "Ratio of CPU time": other["cpu_seconds"] / own["cpu_seconds"],
            }
        rows.append(row | {"consensio, MB": round(own["megabytes"])})
    return rows


def main():
    builders = {
        "accuracy": build_accuracy_table,
        "coverage": build_coverage_table,
        "speed": build_speed_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", help="contains the sets and peers.csv")
    parser.add_argument("--tables", nargs="+", choices=builders, default=list(builders))
    parser.add_argument(
        "--arena-python", default=sys.executable, help="an interpreter that has arena-rank"
    )
    arguments = parser.parse_args()
    if "accuracy" in arguments.tables and arguments.directory is None:
        parser.error("the accuracy table requires the directory argument")
    for name in arguments.tables:
        print_markdown(rows := builders[name](arguments))
        update_page(DOCS_DIRECTORY / "ranking-model.md", {name: rows})


if __name__ == "__main__":
    main()
