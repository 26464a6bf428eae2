"""Time reading each export into the long table, against a plain parse of the same file."""

import argparse
import json
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.exports import documents, tables
from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page
from benchmarks.shapes import simulate_scaled, to_integer_ids, to_named_classes
from benchmarks.speed.call import measure_best_time
from consensio.core.options import Options
from consensio.io.inputs import read_labels

WRITERS = tables.WRITERS | documents.WRITERS


def parse_file(path):
    if path.is_dir():
        return [json.loads(file.read_bytes()) for file in path.rglob("*.json")]
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    return pl.read_csv(path, separator="\t" if path.suffix == ".tsv" else ",", infer_schema=False)


def measure_seconds(function, *arguments):
    return measure_best_time(lambda: function(*arguments))[0]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--labels", type=lambda text: int(float(text)), default=10**6)
parser.add_argument("--formats", nargs="+", default=list(WRITERS), choices=list(WRITERS))
arguments = parser.parse_args()
labels = to_named_classes(to_integer_ids(simulate_scaled(arguments.labels))).rename(
    {"task": "item", "worker": "rater"}
)
rows = []
for name in arguments.formats:
    with tempfile.TemporaryDirectory() as directory:
        path = WRITERS[name](labels, Path(directory))
        seconds, parse_seconds = (
            measure_seconds(read_labels, path, Options()),
            measure_seconds(parse_file, path),
        )
    rows.append(
        {
            "Export": name,
            "Seconds": seconds,
            "Plain parse": parse_seconds,
            "Ratio": seconds / parse_seconds,
        }
    )
print_markdown(rows)
if arguments == parser.parse_args([]):
    update_page(DOCS_DIRECTORY / "speed.md", {"exports": rows})
