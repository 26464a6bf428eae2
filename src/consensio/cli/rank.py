"""consensio rank"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from consensio.cli.fitting import set_thread_limit
from consensio.cli.messages import format_flag
from consensio.cli.options import (
    METHOD_PANEL,
    OUTPUT_PANEL,
    Command,
    Escape,
    Files,
    Output,
    Threads,
    add_flags,
    build_flag,
)
from consensio.cli.output import print_diagnostic, write_output
from consensio.cli.progress import report_progress
from consensio.core.messages import Option
from consensio.core.parameters import validate_integer
from consensio.core.rank_options import RANK_OPTION_SPECS
from consensio.report import SUFFIXES

if TYPE_CHECKING:
    import polars as pl

_MAX_ROW_COUNT = 30


def _add_input_flags(command: Command) -> Command:
    """Add a flag for each key of `RankInputOptions`. A flag that takes a list may be repeated."""
    annotations: dict[str, Any] = {}
    for name, spec in RANK_OPTION_SPECS.items():
        panel, text, metavar = spec.help
        flag = build_flag(panel, metavar or "|".join(spec.choices), text, format_flag(Option(name)))
        annotations[name] = Annotated[list[str] | None if spec.is_list else str | None, flag]
    return add_flags(command, annotations)


@_add_input_flags
def run_rank(
    files: Files,
    method: Annotated[
        str,
        build_flag(METHOD_PANEL, "NAME", "auto, or bradley-terry for identical, unbiased raters."),
    ] = "auto",
    level: Annotated[float, build_flag(METHOD_PANEL, "P", "The intervals' level.")] = 0.9,
    scale: Annotated[str, build_flag(METHOD_PANEL, "logit|elo", "The scores' unit.")] = "logit",
    threads: Threads = None,
    output: Output = None,
    raters: Annotated[
        Path | None, build_flag(OUTPUT_PANEL, "FILE", "Also write each rater's effects and flags.")
    ] = None,
    report: Annotated[
        Path | None, build_flag(OUTPUT_PANEL, "FILE.html", "Also write an HTML report.")
    ] = None,
    budget: Annotated[
        int | None,
        build_flag(
            OUTPUT_PANEL, "N", "Output the next N comparisons instead of the ranking.", "--next"
        ),
    ] = None,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Rank candidates from pairwise comparisons or rankings, with intervals.

    A terminal shows the first rows. A pipe receives all of them as CSV.
    A summary goes to standard error.

    Example: consensio rank votes.csv --scale elo --report ranking.html
    """
    set_thread_limit(threads)
    from consensio.api.datasets import list_input_paths
    from consensio.api.ranking import rank
    from consensio.cli.terminal import print_table
    from consensio.io.writers.files import check_destinations

    if budget is not None:
        validate_integer("next", budget, 1)
    inputs = list_input_paths(files)
    check_destinations([output, raters], inputs)
    check_destinations([report], [*inputs, *filter(None, (output, raters))], SUFFIXES)
    for name, value in keywords.items():
        if isinstance(value, list):
            keywords[name] = ",".join(dict.fromkeys(value))
    keywords |= {"method": method, "scale": scale}
    with report_progress() as callback:
        ranking = rank(files, level=level, threads=threads, callback=callback, **keywords)
        table = ranking.table("candidates") if budget is None else ranking.next(budget)
    if report is not None:
        ranking.report(report)
    if raters is not None:
        write_output(ranking.table("raters"), raters, escape)
    if not write_output(table, output, escape):
        title = "Candidates" if budget is None else "Pairs, most informative first"
        preview = _build_preview(table) if budget is None else table
        print_table(preview, f"{title} (-o FILE writes all)", _MAX_ROW_COUNT)
    print_diagnostic(ranking.format_summary(format_flag))


def _build_preview(candidates: "pl.DataFrame") -> "pl.DataFrame":
    """All columns would not fit a terminal."""
    import polars as pl

    return candidates.select(
        *["component"] * (candidates["component"].n_unique() > 1),
        *("rank", "candidate", "score", "lower", "upper"),
        ranks=pl.format("{}-{}", "best_rank", "worst_rank"),
        n="n_comparisons",
    )
