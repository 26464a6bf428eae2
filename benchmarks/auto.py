"""Regenerate the tables and the figure of docs/auto.md."""

import argparse
from pathlib import Path

from benchmarks import auto_classes, auto_gold, auto_numbers, random_panels, small_jobs
from benchmarks.figures import create_figure
from benchmarks.report import DOCS_DIRECTORY, update_page

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", type=Path, help="contains the label sets and peers.csv")
directory = parser.parse_args().directory

with create_figure("reliability", size=(4.6, 4.2)) as axes:
    axes.plot([0.2, 1], [0.2, 1], color="0.7", linewidth=1)
    for method, bins in auto_classes.compute_reliability_curves(directory).items():
        width = 2.5 if method == "auto" else 1
        axes.plot(bins["confidence"], bins["right"], ".-", linewidth=width, label=method)
    axes.set(xlabel="confidence", ylabel="share that is right", aspect="equal")
    axes.legend()
tables = auto_classes.build_real_tables(directory) | {
    "simulations": auto_classes.build_simulation_table()
}
tables |= {"panels": random_panels.build_table(), "small": small_jobs.build_table(directory)}
tables |= auto_gold.build_tables(directory)
update_page(DOCS_DIRECTORY / "auto.md", tables | auto_numbers.build_tables(directory))
