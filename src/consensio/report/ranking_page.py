"""Render the report of a ranking and write it to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.analysis.ranking import FittedRanking
from consensio.core.formatting import format_count
from consensio.data.column import DictionaryColumn
from consensio.io.writers.files import Destination, check_destinations
from consensio.methods.pairwise.prediction import predict_outcomes
from consensio.preprocessing.ids import lookup_ids
from consensio.report import SUFFIXES
from consensio.report.estimate_section import (
    MAX_CHART_ROW_COUNT,
    Chart,
    ChartRow,
    compute_ticks,
    format_interval,
)
from consensio.report.filters import MAX_NAME_LENGTH, truncate_text
from consensio.report.templating import render_asset, render_template, write_page

# Names are truncated, so these limits bound the page size for any input.
_MAX_COMPONENT_COUNT, _MAX_MATRIX_SIZE, _MAX_TABLE_ROW_COUNT = 10, 10, 1_000
_BOUNDS = ("score", "lower", "upper")


class _WinMatrix(NamedTuple):
    title: str
    names: list[str]
    probabilities: list[list[float]]  # that the row's candidate beats the column's


def write_ranking_report(
    fitted: FittedRanking,
    candidates_table: pl.DataFrame,
    raters_table: pl.DataFrame,
    summary_lines: Sequence[str],
    path: Destination,
    title: str | None = None,
) -> None:
    """Write one self-contained HTML page to `path`, which must not be an input file."""
    check_destinations([path], fitted.dataset.paths, SUFFIXES)
    page = _render_page(fitted, candidates_table, raters_table, summary_lines, title)
    write_page(page, path)


def _render_page(
    fitted: FittedRanking,
    candidates: pl.DataFrame,
    raters: pl.DataFrame,
    summary_lines: Sequence[str],
    title: str | None,
) -> str:
    dataset, component_count = fitted.dataset, candidates["component"].n_unique()
    # Reports are shared, so they must not disclose local directories.
    source = Path(dataset.name).name if dataset.paths else ""
    for name in (*map(str, dataset.paths), dataset.name) if dataset.paths else ():
        summary_lines = [line.replace(name, Path(name).name) for line in summary_lines]
    candidates = candidates.sort(
        [pl.len().over("component"), "component", "rank"],
        descending=[True, False, False],
        maintain_order=True,
    )
    charts, matrices = [], []
    for component in candidates["component"].unique(maintain_order=True)[:_MAX_COMPONENT_COUNT]:
        table = candidates.filter(component=component)
        heading = f"Component {component}" if component_count > 1 else ""
        charts.append(_build_chart(table, heading))
        matrices.append(_build_win_matrix(fitted, table.head(_MAX_MATRIX_SIZE), heading))
    raters = raters.with_columns(pl.col("flags").replace("", None).str.split(", ")).sort(
        pl.col("flags").is_not_null(), "n_comparisons", descending=True, maintain_order=True
    )
    return render_template(
        "ranking.html",
        style=render_asset("page.css", "percentages.css", "ranking.css"),
        script=render_asset("page.js"),
        title=title,
        source=source,
        fitted=fitted,
        component_count=component_count,
        charts=charts,
        matrices=matrices,
        candidates=candidates,
        contender_count=len(candidates.filter(best_rank=1)),
        raters=raters,
        summary_lines=summary_lines,
        max_row_count=_MAX_TABLE_ROW_COUNT,
        max_name_length=MAX_NAME_LENGTH,
    )


def _build_chart(component: pl.DataFrame, title: str) -> Chart:
    """Return the chart of the first rows of one `component`, with an axis of its own."""
    table = component.head(MAX_CHART_ROW_COUNT)
    ticks = compute_ticks([value for name in _BOUNDS for value in table[name]], is_fraction=False)
    rows = []
    for row in table.iter_rows(named=True):
        bounds, best, worst = [row[name] for name in _BOUNDS], row["best_rank"], row["worst_rank"]
        rows.append(
            ChartRow(
                label="",
                group=f"{row['rank']}. {truncate_text(row['candidate'])}",
                positions=[(value - ticks[0]) / (ticks[-1] - ticks[0]) for value in bounds],
                texts=format_interval(bounds, is_fraction=False),
                difference_texts=[],
                verdict="",
                basis=f"rank {best:,}" if best == worst else f"rank {best:,} to {worst:,}",
            )
        )
    size = format_count(len(component), "candidate")
    return Chart(
        title=title or "Scores",
        target=size if len(rows) == len(component) else f"top {len(rows)} of {size}",
        ticks=[f"{tick:z,.8g}" for tick in ticks],
        rows=rows,
        total_row_count=len(rows),
        has_differences=False,
        is_collapsed=False,
    )


def _build_win_matrix(fitted: FittedRanking, table: pl.DataFrame, title: str) -> _WinMatrix:
    """Predict for a new rater. A tie is half a win, and the two orders are averaged."""
    indices = lookup_ids(DictionaryColumn(table["candidate"]), fitted.dataset.candidates)
    codes, size = indices.astype(np.uint32), len(indices)
    left_win, right_win, _ = predict_outcomes(
        fitted.model, codes.repeat(size), np.tile(codes, size), np.full(size**2, -1)
    )
    margin = (left_win - right_win).reshape(size, size)
    names = [truncate_text(name) for name in table["candidate"]]
    return _WinMatrix(title, names, (0.5 + (margin - margin.T) / 4).tolist())
