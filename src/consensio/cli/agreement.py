"""consensio agreement"""

from typing import TYPE_CHECKING, Annotated, Any

from consensio.cli import options
from consensio.cli.fitting import check_output
from consensio.cli.output import print_summary, write_output
from consensio.cli.progress import report_progress

if TYPE_CHECKING:
    import polars as pl

_MAX_ROW_COUNT = 60


@options.add_input_flags
def run_agreement(
    files: options.Files,
    pairs: Annotated[
        bool,
        options.build_flag(
            options.OUTPUT_PANEL, None, "Measure each pair of raters who share items.", "--pairs"
        ),
    ] = False,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    output: options.Output = None,
    escape: options.Escape = True,
    **keywords: Any,
) -> None:
    """Measure inter-rater agreement: alpha, kappa and others, with 95% intervals.

    Example: consensio agreement labels.csv --kind ordinal
    """
    check_output(output, files, {"threads": threads, **keywords})
    from consensio.api.agreement import compute_agreement, read_agreement_input

    with report_progress():
        dataset = read_agreement_input(files, seed=seed, threads=threads, **keywords)
        table = compute_agreement(dataset, pairs=pairs)
    if not write_output(table, output, escape):
        _print_with_footnotes(table)
    print_summary(dataset)


def _print_with_footnotes(table: "pl.DataFrame") -> None:
    """The values of the `note` column are too long for a cell."""
    import polars as pl
    from rich.console import Console
    from rich.text import Text

    from consensio.cli.terminal import print_table

    notes = table["note"].head(_MAX_ROW_COUNT).drop_nulls().unique(maintain_order=True)
    markers = {note: f"({number})" for number, note in enumerate(notes, 1)}
    table = table.with_columns(pl.col("note").replace(markers)) if markers else table.drop("note")
    if "target" in table.columns:
        table = table.with_columns(pl.col("target").cast(pl.String).fill_null("(overall)"))
    print_table(table, "Agreement, with 95% intervals", _MAX_ROW_COUNT)
    for note, marker in markers.items():
        Console().print(Text(f"{marker} {note}"))
