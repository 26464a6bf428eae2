"""consensio raters"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from consensio.cli.fitting import add_fitting_flags, check_output, reject_cluster, run_aggregation
from consensio.cli.options import OUTPUT_PANEL, Escape, Files, Output, build_flag
from consensio.cli.output import print_diagnostic, print_summary, write_output
from consensio.core.errors import InputError
from consensio.core.formatting import format_count

_MAX_ROW_COUNT = 25
# More columns than these would not fit a terminal.
_TERMINAL_COLUMNS = (
    "^(kind|rater|n_labels|quality|lower|upper|bias|gold_.*|median_seconds"
    "|winning_rate|advantage_probability|can_replace|flags)$"
)


@add_fitting_flags
def run_raters(
    files: Files,
    output: Output = None,
    confusion: Annotated[
        Path | None, build_flag(OUTPUT_PANEL, "FILE", "Also write each rater's confusion matrix.")
    ] = None,
    cost: Annotated[
        Path | None,
        build_flag(None, "FILE", "A table of rater and cost. Lists the cheapest panels instead."),
    ] = None,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Estimate each rater's quality, and flag random, adversarial, biased or copying raters.

    A terminal shows the weakest raters. A pipe receives all of them as CSV.

    Example: consensio raters labels.csv --gold known.csv -o raters.csv
    """
    check_output(output, [*files, *filter(None, [cost])], keywords)
    check_output(confusion, [*files, *filter(None, [cost, output])], keywords)
    costs = None
    if cost is not None:
        from consensio.io.costs import read_costs
        from consensio.io.inputs import check_stdin_used_once

        reject_cluster("raters --cost", keywords)
        check_stdin_used_once(files, cost, keywords["gold"])
        costs = read_costs(cost)
    result = run_aggregation(files, **keywords)
    import polars as pl

    from consensio.api.panels import find_panels
    from consensio.cli.terminal import print_table
    from consensio.tables.confusion import NO_CONFUSION_MESSAGE

    panels = None if costs is None else find_panels(result.fitted, costs)
    if confusion is not None:
        if "confusion_counts" not in result.details:
            raise InputError(NO_CONFUSION_MESSAGE)
        write_output(result.details["confusion_counts"], confusion, escape)
    if costs is not None and panels is not None:
        if not write_output(panels, output, escape):
            shown = panels.drop("n_raters", "n_gold")
            print_table(shown, "Panels, cheapest first (-o FILE writes all)", _MAX_ROW_COUNT)
        print_summary(result)
        print_diagnostic(_describe_search(len(costs)))
        return
    table = result.table("raters")
    if not write_output(table, output, escape):
        ranked = table.select(pl.col(_TERMINAL_COLUMNS)).sort("quality", maintain_order=True)
        print_table(ranked, "Raters, weakest first (-o FILE writes all)", _MAX_ROW_COUNT)
        if len(flagged := ranked.slice(_MAX_ROW_COUNT).filter(pl.col("flags") != "")):
            print_table(flagged, "Other flagged raters", _MAX_ROW_COUNT)
    print_summary(result)
    print_diagnostic(
        _describe_flags(
            table.group_by("rater", maintain_order=True).agg("flags")["flags"].to_list()
        )
    )


def _describe_search(rater_count: int) -> str:
    from consensio.analysis.panels import MAX_EXHAUSTIVE_RATER_COUNT, MAX_PANEL_SIZE

    search = f"Compared every panel of the {format_count(rater_count, 'rater')} with a cost."
    if rater_count > MAX_EXHAUSTIVE_RATER_COUNT:
        search = (
            f"Searched {rater_count:,} raters with a cost for panels of up to {MAX_PANEL_SIZE}. "
            f"Above {MAX_EXHAUSTIVE_RATER_COUNT} raters with gold the search is greedy, and may "
            "miss the best panel."
        )
    return (
        f"{search}\nerror is cross-validated, but optimistic: the same gold selected the panels. "
        "nested_error repeats the selection without the test items."
    )


def _describe_flags(rater_flags: list[list[str]]) -> str:
    """`rater_flags` has, for each rater, the cell of "flags" for each kind."""
    texts = [", ".join(filter(None, cells)) for cells in rater_flags]
    flagged = [dict.fromkeys(text.split(", ")) for text in texts if text]
    if not flagged:
        return "No rater is flagged."
    counts = Counter(flag for flags in flagged for flag in flags)
    breakdown = ", ".join(f"{count:,} {flag}" for flag, count in counts.most_common())
    return f"Flagged {len(flagged):,} of {format_count(len(rater_flags), 'rater')}: {breakdown}."
