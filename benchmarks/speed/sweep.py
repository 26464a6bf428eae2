"""Compare one Dawid-Skene iteration with the memory bandwidth. Argument: FILE."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import consensio
from benchmarks.speed.call import measure_best_time


def measure_bandwidth():
    """Return the bytes per second that all cores read from arrays much larger than the caches."""
    arrays = [np.ones(2**26, np.int64) for _ in range(os.cpu_count())]
    with ThreadPoolExecutor(len(arrays)) as pool:
        seconds, _ = measure_best_time(lambda: [*pool.map(np.max, arrays)])
    return sum(array.nbytes for array in arrays) / seconds


def main(path):
    timestamps = []
    result = consensio.aggregate(
        path,
        "nominal",
        "dawid-skene",
        set={"max_iter": 20, "tol": 0},
        callback=lambda _: timestamps.append(time.perf_counter()),
    )
    seconds, bandwidth = float(np.median(np.diff(timestamps))), measure_bandwidth()
    n_items, n_labels = len(result.items), result.items["n_labels"].sum()
    row_bytes = 8 * result.probabilities["label"].n_unique()
    # An iteration must read each label's cell, and each item's start and target.
    minimum_bytes = 4 * n_labels + 8 * n_items
    # It reads those twice, and for each label reads one row of a table and updates another.
    # Each item's row of scores is written twice and read twice.
    total_bytes = 2 * minimum_bytes + 3 * row_bytes * n_labels + 4 * row_bytes * n_items
    measured = {
        "Labels": f"{n_labels:,}",
        "One round, ms": 1e3 * seconds,
        "Memory, GB/s": bandwidth / 1e9,
        "Labels alone": f"{minimum_bytes / seconds / bandwidth:.0%}",
        "With tables and scores": f"{total_bytes / seconds / bandwidth:.0%}",
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
