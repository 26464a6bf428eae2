"""consensio evaluate"""

from pathlib import Path
from typing import Annotated, Any

from consensio.cli import options
from consensio.cli.fitting import check_output
from consensio.cli.options import METHOD_PANEL, build_flag
from consensio.cli.output import print_diagnostic
from consensio.cli.progress import report_progress
from consensio.core.formatting import format_count

_METHODS_HELP = "The methods to compare, or all. By default, auto and the standard baselines."


@options.add_input_flags
def run_evaluate(
    files: options.Files,
    truth: Annotated[
        list[Path],
        build_flag(None, "FILE", "The ground truth, as item and label. May be repeated."),
    ],
    methods: Annotated[
        list[str] | None, build_flag(METHOD_PANEL, "A,B", _METHODS_HELP, "--method", "--methods")
    ] = None,
    settings: options.Settings = None,
    gold: options.Gold = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    output: options.Output = None,
    **keywords: Any,
) -> None:
    """Compare methods on your data against the ground truth.

    Example: consensio evaluate labels.csv --truth checked.csv --method all
    """
    check_output(output, files, {"threads": threads, **keywords})
    with report_progress() as callback:
        from consensio.api.evaluate import evaluate
        from consensio.cli.terminal import print_table_or_csv

        table = evaluate(
            files,
            truth,
            ",".join(methods) if methods else None,
            gold=gold or None,
            seed=seed,
            set=options.parse_settings(settings),
            threads=threads,
            callback=callback,
            output=output,
            **keywords,
        )
    if output is None:
        print_table_or_csv(table, "Scores", len(table), csv_only=("n_scored", "converged", "brier"))
    best = table.filter(verdict="best").row(0, named=True)
    print_diagnostic(
        f"On {format_count(best['n_scored'], 'known answer')}, {best['method']} has the least "
        f"error, and {(table['verdict'] == 'within noise').sum()} of the others are within noise "
        "of it."
    )
