"""The HTML representation of a result in a notebook cell."""

from consensio.data.dataset import FittedDataset
from consensio.report.templating import render_template
from consensio.report.views import KindView, Reportable, split_result
from consensio.tables.summary import describe_input

_ROW_COUNT = 5


def render_notebook_view(result: Reportable, fitted: FittedDataset) -> str:
    """Return HTML that has no script or style sheet, and inherits the notebook's text colour."""
    return "".join(_render_view(result, view) for view in split_result(result, fitted))


def _render_view(result: Reportable, view: KindView) -> str:
    label_type, fitted, summary, raters = view
    return render_template(
        "notebook.html",
        input_description=str(describe_input(fitted.dataset)[0]),
        kind=label_type.kind,
        method_name=result.method.name,
        is_converged=result.converged,
        summary=summary,
        flagged_count=len(raters.flagged),
        uncertain_answers=summary.items[summary.select_review_rows(_ROW_COUNT)].to_dicts(),
        worst_raters=raters.table.sort("quality", maintain_order=True).head(_ROW_COUNT).to_dicts(),
    )
