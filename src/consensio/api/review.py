"""Build a review queue, and write it as a table or an HTML page."""

from pathlib import Path

import polars as pl

from consensio.analysis.review import build_review_queue, list_target_classes
from consensio.data.dataset import FittedDataset
from consensio.io.writers.files import TABLE_SUFFIXES, Destination, check_destinations, write_table
from consensio.report import SUFFIXES as PAGE_SUFFIXES

SUFFIXES = (*PAGE_SUFFIXES, *TABLE_SUFFIXES)


def run_review(
    fitted: FittedDataset,
    budget: int = 100,
    strategy: str = "sample",
    seed: int = 0,
    output: Destination | None = None,
    *,
    image: str | None = None,
    audio: str | None = None,
    escape: bool = True,
) -> pl.DataFrame:
    """Return the review queue, and write it to any `output`. See `Result.review`."""
    check_destinations([output], fitted.dataset.metadata.paths, SUFFIXES)
    queue = build_review_queue(fitted, budget, strategy, seed)
    if output is not None and Path(output).suffix.lower() in PAGE_SUFFIXES:
        from consensio.report.review_page import write_review_page

        write_review_page(queue, fitted, output, image=image, audio=audio)
    elif output is not None:
        choices = list_target_classes(fitted.dataset, queue)
        write_table(queue, output, escape=escape, choices=choices)
    return queue
