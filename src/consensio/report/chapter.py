"""The sections of the report for the targets of one kind."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl
from markupsafe import Markup

from consensio.core.formatting import format_list
from consensio.data.dataset import FittedDataset
from consensio.label_types.categorical import MIN_CONFIDENCE
from consensio.report.agreement_section import AgreementSection
from consensio.report.case_section import CaseBuilder
from consensio.report.confusion_matrices import ConfusionMatrices
from consensio.report.estimate_section import EstimateSection
from consensio.report.filters import truncate_text
from consensio.report.overturned import find_overturned
from consensio.report.rater_section import FLAG_DESCRIPTIONS, RaterSection
from consensio.report.review_summary import ReviewSummary
from consensio.report.templating import RenderedList, render_list, render_template
from consensio.report.unit_index import UnitIndex
from consensio.report.views import KindView, Reportable
from consensio.tables.kinds import collect_targets

# Limits of each list. The chapters share the bytes, and the rest of the page is bounded.
_MAX_RATER_COUNT, _MAX_RATER_BYTES = 2_000, 2_600_000
_MAX_CASE_COUNT, _MAX_CASE_BYTES = 500, 700_000
_MAX_TARGET_COUNT, _MAX_TARGET_BYTES = 200, 150_000
_MAX_GROUP_COUNT, _MAX_GROUP_BYTES = 50, 100_000


class Chapter(NamedTuple):
    title: str  # empty if it is the only chapter
    id_suffix: str
    review_count: int
    html: Markup


def render_chapter(
    result: Reportable,
    view: KindView,
    chapter_count: int,
    item_metadata: pl.DataFrame,
    estimates: EstimateSection | None,
) -> Chapter:
    label_type, fitted, summary, raters = view
    dataset, title, id_suffix = fitted.dataset, "", ""
    targets = collect_targets(dataset)
    if (names := dataset.codebook.targets) is not None:
        names = names.gather(targets)
    if chapter_count > 1 and names is not None:
        title = f"{format_list(list(map(truncate_text, names)), 3)} ({label_type.kind})"
        id_suffix = f"-{label_type.kind}"
    agreement, units = AgreementSection(dataset), UnitIndex(fitted)
    builder = CaseBuilder(summary.items, item_metadata, units, raters)
    review_cases = map(builder.build_case, summary.select_review_rows(_MAX_CASE_COUNT).tolist())
    overturned_rows, overturned_count = find_overturned(summary, units, _MAX_CASE_COUNT)
    overturned_cases = map(builder.build_overturned_case, overturned_rows.tolist())
    groups = raters.sample_groups(_MAX_GROUP_COUNT)

    def render_rows(macro: str, rows: Iterable[object], count: int, max_bytes: int) -> RenderedList:
        return render_list(macro, rows, count, max_bytes // chapter_count)

    target_rows = _list_targets(summary, agreement) if summary.has_targets else []
    html = render_template(
        "chapter.html",
        error_count=estimates.count_errors(names, summary.total_count) if estimates else None,
        title=title,
        id_suffix=id_suffix,
        method_name=result.method.name,
        is_converged=result.converged,
        target_count=len(targets),
        confidence_threshold=MIN_CONFIDENCE,
        flag_descriptions=FLAG_DESCRIPTIONS,
        summary=summary,
        raters=raters,
        agreement=agreement,
        target_list=render_rows(
            "render_target", target_rows[:_MAX_TARGET_COUNT], len(target_rows), _MAX_TARGET_BYTES
        ),
        rater_list=render_rows(
            "render_rater", _iter_raters(raters, fitted), len(raters.table), _MAX_RATER_BYTES
        ),
        group_list=render_rows("render_group", groups, raters.group_count, _MAX_GROUP_BYTES),
        review_list=render_rows("render_case", review_cases, summary.review_count, _MAX_CASE_BYTES),
        overturned_list=render_rows(
            "render_case", overturned_cases, overturned_count, _MAX_CASE_BYTES
        ),
    )
    return Chapter(title, id_suffix, summary.review_count, Markup(html))


def _iter_raters(raters: RaterSection, fitted: FittedDataset) -> Iterable[dict[str, object]]:
    table = raters.select_rows(_MAX_RATER_COUNT)
    matrices = ConfusionMatrices(fitted, table["code"])
    constants: dict[str, object] = {"has_groups": raters.group_count > 0}
    if "spread" in table.columns:
        constants["median_spread"] = table["spread"].median()
    for row in table.iter_rows(named=True):
        yield row | constants | {"matrices": matrices.build_matrices(row["code"])}


def _list_targets(summary: ReviewSummary, agreement: AgreementSection) -> list[dict[str, object]]:
    rows = summary.summarize_targets().iter_rows(named=True)
    return [row | {"alpha": agreement.alpha_by_target.get(row["target"])} for row in rows]
