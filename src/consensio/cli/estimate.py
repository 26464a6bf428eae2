"""consensio estimate"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from consensio.cli.fitting import add_fitting_flags, check_output, reject_cluster, run_aggregation
from consensio.cli.messages import render_for_terminal
from consensio.cli.options import OUTPUT_PANEL, Escape, Files, Output, build_flag
from consensio.cli.output import print_diagnostic, print_summary, write_output
from consensio.core.options import split_list

if TYPE_CHECKING:
    import polars as pl

    from consensio.api.estimate import EstimateOptions
    from consensio.api.result import Result
    from consensio.cli.requirements import Outcome

_PANEL = "Estimates"
_MAX_ROW_COUNT = 40
_FAILED_REQUIREMENT_STATUS = 1


def _split_values(values: list[str] | None) -> list[str] | None:
    return [entry for value in values or () for entry in split_list(value) or [value]] or None


def _build_list_flag(text: str) -> Any:
    """Return a flag that may be repeated, and whose values are split at commas."""
    flag = build_flag(_PANEL, "A,B", text)
    flag.callback = _split_values
    return flag


By = Annotated[
    list[str] | None, _build_list_flag("Item columns that define groups, such as the system.")
]
Passing = Annotated[list[str] | None, _build_list_flag("The labels that count as a pass.")]
Baseline = Annotated[
    str | None, build_flag(_PANEL, "GROUP", "The group to compare the other groups with.")
]
Pair = Annotated[
    str | None,
    build_flag(
        _PANEL, "COLUMN", "The column that matches items across groups, such as the prompt."
    ),
]


@add_fitting_flags
def run_estimate(
    files: Files,
    by: By = None,
    passing: Passing = None,
    baseline: Baseline = None,
    pair: Pair = None,
    level: Annotated[float, build_flag(_PANEL, "P", "The confidence level of intervals.")] = 0.9,
    require: Annotated[
        list[str] | None,
        build_flag(
            _PANEL,
            "CONDITION",
            "Exit with status 1 unless this holds, such as 'lower>=0.85', 'verdict!=lower' or "
            "'accuracy.lower>=0.9'. May be repeated.",
        ),
    ] = None,
    as_json: Annotated[
        bool,
        build_flag(
            OUTPUT_PANEL,
            None,
            "Print the estimates, requirements and diagnostics as JSON.",
            "--json",
        ),
    ] = False,
    output: Output = None,
    escape: Escape = True,
    **keywords: Any,
) -> None:
    """Estimate shares, means, pass rates and accuracy, with intervals corrected by gold.

    Without a statistic's name, --require applies to every row of pass_rate if there is --passing,
    otherwise of mean, otherwise of accuracy.

    Example: consensio estimate scores.csv --gold review.csv --by system --passing 4,5
    """
    reject_cluster("estimate", keywords)
    check_output(output, files, keywords)
    from consensio.api.estimate import EstimateOptions
    from consensio.cli.requirements import check_requirement, parse_requirement

    options = EstimateOptions.from_arguments(by, passing, baseline, pair, level)
    requirements = [parse_requirement(text, options) for text in require or ()]
    result = aggregate_with_columns(files, options, keywords)
    table = result.estimate(*options)
    outcomes = [check_requirement(requirement, table, options) for requirement in requirements]
    if (output is not None or not as_json) and not write_output(table, output, escape):
        _print_estimates(table, level)
    if as_json:
        print(_format_json(result, table, level, outcomes))
    print_summary(result)
    for outcome in outcomes:
        print_diagnostic(outcome.format_message())
    if any(outcome.failures for outcome in outcomes):
        raise typer.Exit(_FAILED_REQUIREMENT_STATUS)


def aggregate_with_columns(
    files: list[Path], options: "EstimateOptions", keywords: dict[str, Any]
) -> "Result":
    """Aggregate and keep the columns that `options` names, so that the input is read once."""
    from consensio.api.item_columns import rename_keep_option

    keep = list(dict.fromkeys([*(keywords["keep"] or ()), *options.options_by_column]))
    with rename_keep_option(options.options_by_column):
        return run_aggregation(files, **{**keywords, "keep": keep or None})


def _print_estimates(table: "pl.DataFrame", level: float) -> None:
    """Print the estimates and the differences as two tables, each of which fits a terminal."""
    from consensio.cli.terminal import print_table

    keys = table.columns[: table.columns.index("estimate")]
    title = f"Estimates with {level * 100:g}% intervals (-o FILE writes all)"
    print_table(table.select(*keys, "estimate", "lower", "upper", "basis"), title, _MAX_ROW_COUNT)
    if "difference" in table:
        differences = table.drop_nulls("difference").select(
            *keys,
            "difference",
            lower="difference_lower",
            upper="difference_upper",
            verdict="verdict",
        )
        print_table(differences, "Differences from the baseline", _MAX_ROW_COUNT)


def _format_json(
    result: "Result", table: "pl.DataFrame", level: float, outcomes: list["Outcome"]
) -> str:
    document = {
        "passed": not any(outcome.failures for outcome in outcomes),
        "level": level,
        "estimates": json.loads(table.write_json()),  # NaN and infinity become null.
        "requirements": [
            {**outcome._asdict(), "passed": not outcome.failures} for outcome in outcomes
        ],
        "diagnostics": [
            {"code": diagnostic.code, "message": render_for_terminal(diagnostic.parts)}
            for diagnostic in result.diagnostics
        ],
    }
    return json.dumps(document, indent=2)
