"""consensio review"""

from pathlib import Path
from typing import Annotated, Any

from consensio.cli.fitting import (
    add_fitting_flags,
    check_output,
    reject_cluster,
    run_aggregation,
    set_thread_limit,
)
from consensio.cli.options import OUTPUT_PANEL, Escape, Files, build_flag
from consensio.cli.output import ESCAPE_MESSAGE, print_diagnostic, print_summary, write_output
from consensio.core.formatting import format_count
from consensio.report import SUFFIXES as PAGE_SUFFIXES


@add_fitting_flags
def run_review(
    files: Files,
    budget: Annotated[int, build_flag(None, "N", "The number of items to review.")] = 100,
    strategy: Annotated[
        str,
        build_flag(
            None,
            "sample|worst",
            "A random sample that favours uncertain items and supports estimates, or the most "
            "uncertain items.",
        ),
    ] = "sample",
    output: Annotated[
        Path | None,
        build_flag(
            OUTPUT_PANEL,
            "FILE",
            "Write an .html page, or an .xlsx or .csv table, instead of standard output.",
            "--output",
            "-o",
        ),
    ] = None,
    image: Annotated[
        str | None, build_flag(OUTPUT_PANEL, "COLUMN", "Image paths or URLs to show on the page.")
    ] = None,
    audio: Annotated[
        str | None, build_flag(OUTPUT_PANEL, "COLUMN", "Audio paths or URLs to play on the page.")
    ] = None,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Choose items for a person to decide. The filled file is the gold of any command.

    Columns named with --keep appear beside each item. Items that have gold are not chosen.

    Example: consensio review labels.csv --keep text --budget 100 -o review.html
    """
    reject_cluster("review", keywords)
    set_thread_limit(keywords["threads"])
    from consensio.analysis.review.queue import validate_review_options
    from consensio.api import review
    from consensio.io.writers.files import has_formulas

    validate_review_options(budget, strategy, keywords["seed"])
    check_output(output, files, keywords, review.SUFFIXES)
    kept = [*(keywords["keep"] or ()), *filter(None, (image, audio))]
    keywords["keep"] = list(dict.fromkeys(kept)) or None
    result = run_aggregation(files, **keywords)
    queue = review.run_review(
        result.fitted,
        budget,
        strategy,
        keywords["seed"],
        output,
        image=image,
        audio=audio,
        escape=escape,
    )
    if output is None and not write_output(queue, None, escape):
        from consensio.cli.terminal import print_table

        print_table(queue, "Items to review (-o FILE writes all)")
    elif output is not None and escape and has_formulas(queue, output):
        print_diagnostic(ESCAPE_MESSAGE)
    print_summary(result)
    count = format_count(queue["item"].n_unique(), "item")
    is_page = output is not None and output.suffix.lower() in PAGE_SUFFIXES
    action = "Open the page and download the decisions" if is_page else "Fill in 'decision'"
    print_diagnostic(
        (f"Sampled {count}" if strategy == "sample" else f"Chose the {count} of most uncertainty")
        + (f" and wrote {output}" if output else "")
        + f". {action}, then pass that file as --gold."
        + (" Estimates need --strategy sample." if strategy == "worst" else "")
    )
