"""consensio aggregate"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from consensio.cli.fitting import add_fitting_flags, run_aggregation
from consensio.cli.options import OUTPUT_PANEL, Escape, Files, Output, build_flag
from consensio.cli.output import ESCAPE_MESSAGE, print_diagnostic, print_summary

if TYPE_CHECKING:
    from consensio.api.result import Result, TableName

_build_file_flag = partial(build_flag, OUTPUT_PANEL, "FILE")


@add_fitting_flags
def run_aggregate(
    files: Files,
    output: Output = None,
    probabilities: Annotated[
        Path | None, _build_file_flag("Also write each item's class probabilities.")
    ] = None,
    raters: Annotated[Path | None, _build_file_flag("Also write each rater's quality.")] = None,
    save: Annotated[Path | None, _build_file_flag("Save the fitted model.")] = None,
    wide: Annotated[
        bool,
        build_flag(OUTPUT_PANEL, None, "One row per item, with a column per question.", "--wide"),
    ] = False,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Estimate the consensus label of every item, with a confidence.

    A terminal shows the first rows. A pipe receives all of them as CSV.
    A summary goes to standard error.

    Example: consensio aggregate labels.csv --order poor,fair,good -o consensus.csv
    """
    paths: dict[Any, Any] = {"probabilities": probabilities, "raters": raters}
    result = run_aggregation(
        files, output=output, **paths, save=save, wide=wide, escape=escape, **keywords
    )
    from consensio.cli.terminal import print_csv
    from consensio.io.writers.files import has_formulas

    main_table: TableName = "wide" if wide else "items"
    destinations = {name: path for name, path in paths.items() if path}
    if output is None and sys.stdout.isatty():
        _print_preview(result, main_table)
    else:
        destinations[main_table] = output
        for index, partition in enumerate(result.iter_parts(main_table) if output is None else ()):
            print_csv(partition, escape=escape, header=index == 0)
    print_summary(result)
    if escape and any(
        any(result.map_parts(name, partial(has_formulas, destination=path)))
        for name, path in destinations.items()
    ):
        print_diagnostic(ESCAPE_MESSAGE)


def _print_preview(result: "Result", name: "TableName") -> None:
    import polars as pl

    from consensio.cli.terminal import print_table
    from consensio.io.writers.files import has_mixed_labels

    row_count = sum(result.map_parts(name, len))
    table = next(result.iter_parts(name))
    if name == "items":  # All columns would not fit a terminal.
        table = table if "gold" in table["source"] else table.drop("source")
        table = table.drop("lower", "upper", strict=False) if has_mixed_labels(table) else table
    print_table(table, "Items (-o FILE writes all)", total_rows=row_count)
    raters = result.table("raters").select(pl.col("^(kind|rater|n_labels|quality|flags)$"))
    ranked = raters.sort("quality", maintain_order=True)
    print_table(ranked, "Raters, weakest first (see 'consensio raters')", max_rows=5)
