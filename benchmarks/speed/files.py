"""Time complete processes, from CSV input to CSV output."""

import os
import tempfile
from pathlib import Path

from benchmarks.speed.processes import (
    CONSENSIO_COMMAND,
    OUTPUT_PATH,
    create_labels_file,
    run_aggregate,
    run_crowd_kit,
    run_polars_baseline,
    run_process,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "tickets.csv"
SHAPES = {
    "text ids": 10**6,
    "UUIDs": 10**6,
    "100,000 raters, heavy-tailed": 10**6,
    "dense panel of 30": 10**6,
    "wide sheet of 30": 10**6,
    "1,500 classes": 1_500_000,
    "1,200 raters, 56 classes": 10**6,
    "an item with 100,000 labels": 10**6,
    "1,000 targets": 10**6,
}


def compare_with_crowd_kit():
    files = {f"{n // 10**6}M": create_labels_file("text ids", n) for n in (10**7, 2 * 10**6)}
    if directory := os.environ.get("CONSENSIO_DATASETS"):
        files["`rte`"] = Path(directory, "rte", "labels.csv").absolute()
    peers = {"majority": "MajorityVote", "dawid-skene": "DawidSkene", "auto": "DawidSkene"}
    for size, path in files.items():
        for method, peer in peers.items():
            own_run = run_aggregate(path, "--kind", "nominal", "--method", method)
            peer_run = run_crowd_kit(path, peer)
            yield {
                "Labels": size,
                "Method": f"`{method}`",
                "consensio": own_run,
                "crowd-kit": peer_run,
                "Times faster": peer_run.seconds / own_run.seconds,
                "polars": run_polars_baseline(path),
            }


def measure_first_run():
    jobs = {
        "`aggregate`, grades": (
            "aggregate",
            EXAMPLE,
            "--order",
            "low,normal,high,urgent",
            "-o",
            OUTPUT_PATH,
        ),
        "`aggregate`, numbers": (
            "aggregate",
            create_labels_file("numbers", 10**4),
            "-o",
            OUTPUT_PATH,
        ),
        "`aggregate`, 1M labels": (
            "aggregate",
            create_labels_file("text ids", 10**6),
            "--kind",
            "nominal",
            "-o",
            OUTPUT_PATH,
        ),
        "`report`": ("report", EXAMPLE, "-o", "out.html"),
    }
    for name, arguments in jobs.items():
        with tempfile.TemporaryDirectory() as cache:
            first, second = (
                run_process(*CONSENSIO_COMMAND, *arguments, NUMBA_CACHE_DIR=cache) for _ in range(2)
            )
        yield {"Command": name, "First run, s": first.seconds, "Second, s": second.seconds}


def measure_shapes():
    for shape, n_labels in SHAPES.items():
        path = create_labels_file(shape, n_labels)
        row = {"Shape": shape}
        for method in "majority", "dawid-skene", "auto":
            row[f"`{method}`"] = run_aggregate(path, "--kind", "nominal", "--method", method)
        yield row | {"polars": run_polars_baseline(path)}
