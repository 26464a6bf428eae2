"""Simulate pairwise comparisons, and time one library's warm call on them.

Arguments: NAME CANDIDATES COMPARISONS, where NAME is consensio, arena-rank or a crowd-kit class.
Prints JSON. The libraries are imported on use, so that arena-rank can have its own environment.
"""

import json
import resource
import sys
import time
from typing import NamedTuple

import numpy as np

PROMPT_COUNT = 50


class Scenario(NamedTuple):
    candidate_count: int = 30
    rater_count: int = 40
    row_count: int = 3000
    score_std: float = 1.0
    spammer_share: float = 0.0  # Half are random, and half choose left about 95% of the time.
    prompt_std: float = 0.0  # of a candidate's score between prompts
    tie_weight: float = 0.3
    has_baseline: bool = False  # If true, candidate 0 is on the left in every comparison.


def simulate_columns(scenario, seed):
    """Return a dict of columns, and the true scores."""
    generator, n, size = np.random.default_rng(seed), scenario.candidate_count, scenario.row_count
    scores = generator.normal(0, scenario.score_std, n)
    left = generator.integers(1 if scenario.has_baseline else n, size=size)
    right = (left + generator.integers(1, n, size=size)) % n
    rater = generator.integers(scenario.rater_count, size=size)
    columns = {"rater": rater, "left": left, "right": right}
    logit = scores[left] - scores[right] + generator.normal(0, 0.2, scenario.rater_count)[rater]
    if scenario.prompt_std:
        columns["item"] = item = generator.integers(PROMPT_COUNT, size=size)
        effects = generator.normal(0, scenario.prompt_std, (PROMPT_COUNT, n))
        logit += effects[item, left] - effects[item, right]
    is_spammer = rater < scenario.spammer_share * scenario.rater_count
    logit = np.where(is_spammer, np.where(rater % 2, 0, 3), logit)
    weights = np.array([np.exp(-logit / 2), np.full(size, scenario.tie_weight), np.exp(logit / 2)])
    outcome = np.sum(weights.cumsum(axis=0) < generator.random(size) * weights.sum(axis=0), axis=0)
    return columns | {"winner": np.array(["right", "tie", "left"])[outcome]}, scores


def simulate_comparisons(scenario, seed):
    """Return a polars frame, and the true scores."""
    import polars as pl

    columns, scores = simulate_columns(scenario, seed)
    return pl.DataFrame(columns), scores


def create_frame(name, candidate_count, row_count):
    """Return a pandas frame with string ids and no ties, in the layout of the library `name`."""
    import pandas as pd

    scenario = Scenario(candidate_count, max(row_count // 500, 1), row_count, tie_weight=0)
    columns, _ = simulate_columns(scenario, seed=0)
    ids = np.array([f"id{index}" for index in range(max(scenario[:2]))], object)
    rater, left, right = (ids[columns[key]] for key in ("rater", "left", "right"))
    is_left = columns["winner"] == "left"
    if name == "arena-rank":
        winner = np.where(is_left, "model_a", "model_b")
        return pd.DataFrame({"model_a": left, "model_b": right, "winner": winner})
    label = np.where(is_left, left, right)
    return pd.DataFrame({"worker": rater, "left": left, "right": right, "label": label})


def run_call(name, frame):
    if name == "consensio":
        import consensio

        return consensio.rank(frame).candidates
    if name == "arena-rank":
        from arena_rank.models.bradley_terry import BradleyTerry
        from arena_rank.utils.data_utils import PairDataset

        dataset = PairDataset.from_pandas(frame)
        results = BradleyTerry(len(dataset.competitors)).compute_ratings_and_cis(dataset, 0.1)
        return np.asarray(results["rating_upper"])  # Waits for JAX's asynchronous computation.
    from crowdkit import aggregation

    return getattr(aggregation, name)(n_iter=100).fit_predict(frame)


def main(name, candidate_count, row_count):
    run_call(name, create_frame(name, 10, 200))
    frame, runs = create_frame(name, int(candidate_count), int(row_count)), []
    while len(runs) < 5 and sum(run[0] for run in runs) < 8:
        start, cpu_start = time.perf_counter(), time.process_time()
        run_call(name, frame)
        runs.append((time.perf_counter() - start, time.process_time() - cpu_start))
    seconds, cpu_seconds = np.min(runs, axis=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "megabytes": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
