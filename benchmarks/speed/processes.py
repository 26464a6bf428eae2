"""Run whole processes, and measure their time and peak memory.

Imports nothing large, because a child's peak memory starts at its parent's size.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
OUTPUT_PATH = WORK_DIRECTORY / "out.csv"
CONSENSIO_COMMAND = (sys.executable, "-m", "consensio")
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
ENVIRONMENT["PYTHONPATH"] = str(Path(__file__).parents[2])

CROWD_KIT_SCRIPT = """
import sys, pandas
from crowdkit import aggregation
labels = pandas.read_csv(sys.argv[1]).rename(columns={"item": "task"})
getattr(aggregation, sys.argv[3])().fit_predict(labels).to_csv(sys.argv[2])
"""
POLARS_SCRIPT = """
import sys, polars
labels = polars.read_csv(sys.argv[1])
labels.group_by(labels.columns[0]).agg(polars.last().first()).write_csv(sys.argv[2])
"""


class ProcessRun(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    is_rejected: bool

    def __str__(self):
        seconds = f"{self.seconds:#.3g}".rstrip(".")
        return "refuses" if self.is_rejected else f"{seconds} s, {self.megabytes:,.0f} MB"


def run_process(*command, **environment):
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command)],
            stdout=output,
            stderr=output,
            env=ENVIRONMENT | environment,
            cwd=WORK_DIRECTORY,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode not in (0, 2) or text.startswith("Usage"):
        raise RuntimeError(f"{command} failed: {text}")
    peak = usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    return ProcessRun(seconds, peak, text, process.returncode == 2)


def run_fastest(*command, budget_seconds=3):
    """Repeat the command for `budget_seconds`, and return the fastest run."""
    runs = [run_process(*command)]
    while sum(run.seconds for run in runs) < budget_seconds:
        runs.append(run_process(*command))
    return min(runs)


@cache
def create_labels_file(shape, n_labels):
    path = WORK_DIRECTORY / f"{len([*WORK_DIRECTORY.iterdir()])}.csv"
    run_process(sys.executable, "-m", "benchmarks.shapes", shape, n_labels, path)
    return path


def run_aggregate(path, *options):
    return run_fastest(*CONSENSIO_COMMAND, "aggregate", path, "-o", OUTPUT_PATH, *options)


@cache
def run_crowd_kit(path, name):
    return run_fastest(sys.executable, "-c", CROWD_KIT_SCRIPT, path, OUTPUT_PATH, name)


def run_polars_baseline(path):
    return run_fastest(sys.executable, "-c", POLARS_SCRIPT, path, OUTPUT_PATH, budget_seconds=1)


def run_library_call(path, name, **settings):
    """Time a library call. Peak memory covers the process; `output` has the first labels."""
    run = run_process(
        sys.executable,
        "-W",
        "ignore",
        "-m",
        "benchmarks.speed.call",
        path,
        name,
        json.dumps(settings),
    )
    seconds, _, labels = run.output.partition("\n")
    return run if run.is_rejected else run._replace(seconds=float(seconds), output=labels)


@cache
def list_methods():
    """Return (name, kind) for each method, from a subprocess to keep this process small."""
    listing = csv.DictReader(run_process(*CONSENSIO_COMMAND, "methods").output.splitlines())
    kinds = {"any": ["nominal", "ordinal", "continuous"], "continuous": ["continuous"]}
    return [
        (row["method"], kind) for row in listing for kind in kinds.get(row["kinds"], ["ordinal"])
    ]


def format_title(name, kind):
    return f"`{name}`, {kind}" if name == "auto" else f"`{name}`"
