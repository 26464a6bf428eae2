"""Measure speed and memory, and rewrite the tables of docs/speed.md."""

import argparse

from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page
from benchmarks.speed import cluster, files, frames, sizes

TABLES = {
    "files": files.compare_with_crowd_kit,
    "first-run": files.measure_first_run,
    "shapes": files.measure_shapes,
    "frames": frames.compare_with_crowd_kit,
    "sweep": frames.measure_iteration,
    "library": sizes.measure_library,
    "process": sizes.measure_processes,
    "cluster": cluster.compare_with_single_process,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
for name in parser.parse_args().tables:
    rows = list(TABLES[name]())
    print_markdown(rows)
    update_page(DOCS_DIRECTORY / "speed.md", {name: rows})
