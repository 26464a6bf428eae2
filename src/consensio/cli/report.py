"""consensio report"""

from pathlib import Path
from typing import Annotated, Any

from consensio.cli.estimate import Baseline, By, Pair, Passing, aggregate_with_columns
from consensio.cli.fitting import add_fitting_flags, check_output, reject_cluster
from consensio.cli.options import OUTPUT_PANEL, Files, build_flag
from consensio.cli.output import print_diagnostic, print_summary
from consensio.report import SUFFIXES


@add_fitting_flags
def run_report(
    files: Files,
    output: Annotated[
        Path, build_flag(OUTPUT_PANEL, "FILE.html", "The page to write.", "--output", "-o")
    ],
    title: Annotated[str | None, build_flag(OUTPUT_PANEL, "TEXT", "The page's heading.")] = None,
    pseudonyms: Annotated[
        bool,
        build_flag(OUTPUT_PANEL, None, "Replace the rater ids with pseudonyms.", "--pseudonyms"),
    ] = False,
    by: By = None,
    passing: Passing = None,
    baseline: Baseline = None,
    pair: Pair = None,
    **keywords: Any,
) -> None:
    """Write an HTML report of the estimates, the items to review and the flagged raters.

    The page is a single file that works offline. Columns named with --keep
    appear beside the items to review.

    Example: consensio report labels.csv --keep text -o report.html
    """
    reject_cluster("report", keywords)
    check_output(output, files, keywords, SUFFIXES)
    from consensio.api.estimate import EstimateOptions

    options = EstimateOptions.from_arguments(by, passing, baseline, pair)
    result = aggregate_with_columns(files, options, keywords)
    result.report(
        output,
        title=title,
        pseudonyms=pseudonyms,
        by=by,
        passing=passing,
        baseline=baseline,
        pair=pair,
    )
    print_summary(result)
    print_diagnostic(f"Wrote {output}.")
