"""Regenerate the tables and figures of docs/papers.md."""

import argparse
from pathlib import Path

from benchmarks.papers import cai, chen
from benchmarks.papers.kernel import compare_kernels
from benchmarks.report import DOCS_DIRECTORY, update_page

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path, help="contains bird, rte, trec, web and age")
parser.add_argument("--draws", type=int, default=10, help="seeds or simulations for each figure")
arguments = parser.parse_args()
page = DOCS_DIRECTORY / "papers.md"
for paper in chen, cai:
    update_page(page, paper.build_tables(arguments.directory, arguments.draws))
update_page(page, {"kernel": compare_kernels(arguments.draws)})
print(f"Rewrote the tables and figures of {page}.")
