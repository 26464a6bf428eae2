"""Render the report and write it to a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.version import __version__
from consensio.data.dataset import FittedDataset
from consensio.io.writers.files import Destination, check_destinations
from consensio.report import SUFFIXES
from consensio.report.case_section import MAX_METADATA_COLUMN_COUNT, MAX_METADATA_LENGTH
from consensio.report.chapter import render_chapter
from consensio.report.confusion_matrices import MAX_MATRIX_COUNT
from consensio.report.distribution_section import iter_distributions
from consensio.report.estimate_section import EstimateSection
from consensio.report.filters import MAX_NAME_LENGTH
from consensio.report.pseudonyms import Pseudonyms, get_active_pseudonyms, use_pseudonyms
from consensio.report.templating import render_asset, render_list, render_template, write_page
from consensio.report.views import Reportable, split_result
from consensio.tables.summary import describe_input

_MAX_CHART_BYTES, _MAX_DISTRIBUTION_BYTES = 200_000, 80_000


def write_report(
    result: Reportable,
    fitted: FittedDataset,
    path: Destination,
    *,
    title: str | None = None,
    pseudonyms: bool = False,
    estimates: tuple[pl.DataFrame, Sequence[Diagnostic]] | None = None,
    by: Sequence[str] = (),
) -> None:
    """Write one self-contained HTML page to `path`, which must not be an input file.

    `estimates` is the result of `compute_estimates`, and `by` names its group columns.
    """
    check_destinations([path], fitted.dataset.metadata.paths, SUFFIXES)
    with use_pseudonyms(Pseudonyms(fitted.dataset) if pseudonyms else None):
        page = _render_page(result, fitted, title, estimates, by)
    write_page(page, path)


def _render_page(
    result: Reportable,
    fitted: FittedDataset,
    title: str | None,
    estimates: tuple[pl.DataFrame, Sequence[Diagnostic]] | None,
    by: Sequence[str],
) -> str:
    dataset, metadata, views = fitted.dataset, fitted.dataset.metadata, split_result(result, fitted)
    # Reports are shared, so they must not disclose local directories.
    source, description = Path(metadata.name).name or metadata.name, result.description
    item_metadata = metadata.item_metadata
    if pseudonyms := get_active_pseudonyms():
        # File names, diagnostics and method parameters can name raters in any form, even those
        # who are not in the dataset, so they are omitted.
        source = ""
        dataset = replace(dataset, metadata=replace(metadata, name="the input", diagnostics=[]))
        description = f"Aggregated with consensio {__version__}, method {result.method.name}."
        item_metadata = item_metadata.drop(
            column.name for column in item_metadata if pseudonyms.is_rater_column(column)
        )
    section, chart_list, notes = None, None, []
    if estimates is not None:
        section = EstimateSection(estimates[0], by, dataset.codebook.targets is not None)
        charts, notes = section.iter_charts(), list(map(str, estimates[1]))
        chart_list = render_list("render_chart", charts, section.chart_count, _MAX_CHART_BYTES)
    input_lines = describe_input(dataset)
    return render_template(
        "page.html",
        style=render_asset("page.css", "percentages.css"),
        script=render_asset("page.js"),
        title=title,
        source=source if metadata.paths else "",
        has_pseudonyms=pseudonyms is not None,
        estimates=section,
        chart_list=chart_list,
        estimate_notes=notes,
        distribution_list=render_list(
            "render_distribution",
            iter_distributions(views),
            sum(len(group.targets) for group in dataset.groups),
            _MAX_DISTRIBUTION_BYTES,
        ),
        chapters=[
            render_chapter(result, view, len(views), item_metadata, section) for view in views
        ],
        input_lines=[
            line.replace(dataset.metadata.name, source or "the input") for line in input_lines
        ],
        method_description=description,
        target_group_count=len(dataset.groups),
        metadata_column_count=item_metadata.width,
        max_name_length=MAX_NAME_LENGTH,
        max_metadata_length=MAX_METADATA_LENGTH,
        max_metadata_column_count=MAX_METADATA_COLUMN_COUNT,
        max_matrix_count=MAX_MATRIX_COUNT,
    )
