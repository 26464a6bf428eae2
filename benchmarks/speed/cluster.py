"""Two worker processes on loopback and a driver with capped memory, against one process."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from benchmarks.speed.processes import (
    CONSENSIO_COMMAND,
    ENVIRONMENT,
    OUTPUT_PATH,
    WORK_DIRECTORY,
    run_process,
)

LABELS_PER_FILE = 2_000_000
DRIVER_MEMORY_LIMIT = 800 * 2**20  # bytes of heap, including thread stacks

# An item's labels are spread over two files.
WRITE_SCRIPT = """
import sys, polars
from benchmarks.shapes import simulate_labels
rows = simulate_labels(2 * int(sys.argv[1]), seed=int(sys.argv[2]))
for half, part in enumerate(rows.iter_slices(len(rows) // 2)):
    part.write_csv(f"{sys.argv[3]}/{sys.argv[2]}-{half}.csv")
"""
LIMIT_MEMORY_SCRIPT = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({DRIVER_MEMORY_LIMIT}, {DRIVER_MEMORY_LIMIT}))
os.execv(sys.executable, sys.argv[1:])
"""


@contextmanager
def start_cluster():
    """Start a scheduler and two workers, and yield the scheduler's address."""
    scheduler_file = WORK_DIRECTORY / "scheduler.json"
    scheduler_file.unlink(missing_ok=True)
    common = "--scheduler-file", scheduler_file, "--host", "127.0.0.1", "--no-dashboard"
    common += "--dashboard-address", "127.0.0.1:0"
    worker = "worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0"
    with ExitStack() as cleanup:
        for role in ("scheduler", "--port", "0"), worker, worker:
            command = sys.executable, "-m", "dask", *role, *common
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=ENVIRONMENT)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
        time.sleep(5)
        yield json.loads(scheduler_file.read_text())["address"]


def compare_with_single_process():
    labels, parts = WORK_DIRECTORY / "labels", WORK_DIRECTORY / "parts"
    labels.mkdir()
    for n_files in 2, 20:
        for pair in range(len([*labels.iterdir()]) // 2, n_files // 2):
            run_process(sys.executable, "-c", WRITE_SCRIPT, LABELS_PER_FILE, pair, labels)
        size = sum(file.stat().st_size for file in labels.iterdir())
        for method in "dawid-skene", "auto":
            job = *CONSENSIO_COMMAND, "aggregate", labels, "--kind", "nominal", "--method", method
            shutil.rmtree(parts, ignore_errors=True)
            with start_cluster() as address:
                cluster_run = run_process(
                    sys.executable,
                    "-c",
                    LIMIT_MEMORY_SCRIPT,
                    *job,
                    "--cluster",
                    address,
                    "-o",
                    parts,
                )
            yield {
                "Labels": f"{n_files * LABELS_PER_FILE // 10**6}M",
                "Files, MB": f"{size / 2**20:,.0f}",
                "Method": f"`{method}`",
                "One process": run_process(*job, "-o", OUTPUT_PATH.with_suffix(".parquet")),
                "Driver of two workers": cluster_run,
            }
