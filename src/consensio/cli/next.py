"""consensio next"""

from typing import Annotated, Any

from consensio.cli.fitting import add_fitting_flags, check_output, reject_cluster, run_aggregation
from consensio.cli.options import Escape, Files, Output, build_flag
from consensio.cli.output import print_diagnostic, print_summary, write_output
from consensio.core.formatting import format_count
from consensio.core.parameters import validate_integer


@add_fitting_flags
def run_next(
    files: Files,
    budget: Annotated[int, build_flag(None, "N", "The maximum number of labels to request.")],
    output: Output = None,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Choose the items that gain most from more labels, and the raters to assign.

    A budget is more effective in several rounds: collect part of it, add those labels, and rerun.

    Example: consensio next labels.csv --budget 500 -o to-label.csv
    """
    validate_integer("budget", budget, 0)
    reject_cluster("next", keywords)
    check_output(output, files, keywords)
    result = run_aggregation(files, **keywords)
    plan = result.next(budget)
    if not write_output(plan, output, escape):
        from consensio.cli.terminal import print_table

        print_table(plan, "Most valuable first (-o FILE writes all)")
    print_summary(result)
    label_count, item_count = int(plan["n_more"].sum()), plan["item"].n_unique()
    unspent_count = budget - label_count
    print_diagnostic(
        f"Planned {format_count(label_count, 'more label')} on {format_count(item_count, 'item')}."
        + (f" The other {unspent_count:,} would add little for now." if unspent_count > 0 else "")
    )
