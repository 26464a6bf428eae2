"""Parse the conditions of `consensio estimate --require`, and check them against the estimates."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from consensio.analysis.estimation.groups import encode_groups
from consensio.api.estimate import EstimateOptions
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import split_list
from consensio.data.column import cast_to_text

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_PATTERN = re.compile(
    r"(?:(?P<statistic>\w*)(?:\[(?P<filters>.*)\])?\.)?(?P<column>\w+)\s*"
    rf"(?P<operator>{'|'.join(_OPERATORS)})\s*(?P<value>.+)"
)
# By default, a requirement applies to the first of these that the table has.
_HEADLINE_STATISTICS = ("pass_rate", "mean", "accuracy")
_STATISTICS = (*_HEADLINE_STATISTICS, "share")
_VERDICTS = ("higher", "lower", "unclear")
_DIFFERENCE_COLUMNS = ("difference", "difference_lower", "difference_upper", "verdict")
_INTERVAL_COLUMNS = ("lower", "upper", *_DIFFERENCE_COLUMNS[1:])
_COLUMNS = (
    *("estimate", "lower", "upper", "n_items", "n_gold", "effective_n_gold"),
    *_DIFFERENCE_COLUMNS,
)
_MAX_FAILURE_COUNT = 10


class Requirement(NamedTuple):
    """A parsed `[STATISTIC][[COLUMN=VALUE,...]].COLUMN OPERATOR VALUE`."""

    text: str
    statistic: str | None
    filters: Mapping[str, str]
    column: str
    operator: str
    value: float | str


class Outcome(NamedTuple):
    """The result of one requirement. It holds if `failures` is empty."""

    requirement: str
    statistic: str
    n_rows: int
    failures: Sequence[str]

    def format_message(self) -> str:
        subject = f"Requirement {self.requirement!r}"
        rows = f"{format_count(self.n_rows, 'row')} of {self.statistic}"
        if not self.failures:
            return f"{subject} passed on {rows}."
        lines = [*self.failures[:_MAX_FAILURE_COUNT]]
        if omitted_count := len(self.failures) - len(lines):
            lines.append(f"And {omitted_count:,} more.")
        scope = f" on {len(self.failures):,} of {rows}" if self.n_rows else ""
        return "\n  ".join([f"{subject} failed{scope}:", *lines])


def parse_requirement(text: str, options: EstimateOptions) -> Requirement:
    """Parse `text`. Raise if it is invalid, or needs an option that `options` lacks."""
    if (match := _PATTERN.fullmatch(text.strip())) is None:
        raise _build_error(
            text,
            "expected a comparison such as 'lower>=0.85', 'verdict!=lower' or "
            "'share[spam].upper<0.05'. Quote it, because a shell treats > as a redirection.",
        )
    statistic, column = match["statistic"] or None, match["column"]
    if statistic is not None:
        _validate_choice(text, "statistic", statistic, _STATISTICS)
    _validate_choice(text, "column", column, _COLUMNS)
    if statistic == "pass_rate" and options.passing is None:
        raise _build_error(text, "pass_rate needs ", Option("passing"), ".")
    if column in _DIFFERENCE_COLUMNS and options.baseline is None:
        raise _build_error(text, f"{column} needs ", Option("baseline"), ".")
    filters: dict[str, str] = {}
    for entry in split_list(match["filters"] or ""):
        name, value = map(str.strip, entry.split("=", 1)) if "=" in entry else ("label", entry)
        if filters.setdefault(name, value) != value:
            raise _build_error(text, f"{format_value(name)} takes one value.")
    threshold = _parse_value(text, column, match["operator"], match["value"].strip())
    return Requirement(text, statistic, filters, column, match["operator"], threshold)


def check_requirement(
    requirement: Requirement, table: pl.DataFrame, options: EstimateOptions
) -> Outcome:
    """Check each row of `table` that `requirement` selects. Without a row, it fails."""
    available = table["statistic"].unique(maintain_order=True).to_list()
    headline = next((name for name in _HEADLINE_STATISTICS if name in available), "accuracy")
    statistic = requirement.statistic or ("pass_rate" if options.passing else headline)
    if statistic not in available:
        reason = f"There is no estimate of {statistic}, only of {format_list(available)}."
        hint = " accuracy needs --gold." if statistic == "accuracy" else ""
        return Outcome(requirement.text, statistic, 0, [reason + hint])
    keys = [
        name for name in table.columns[: table.columns.index("estimate")] if name != "statistic"
    ]
    rows = _filter_rows(requirement, _select_statistic(table, statistic, keys), keys)
    if requirement.column in _DIFFERENCE_COLUMNS:
        rows = _drop_baseline(rows, table, options)
        if rows.is_empty():
            raise _build_error(requirement.text, "it selects no group other than the baseline.")
    failures = [
        f"{_format_row(statistic, row, keys)}: {reason}."
        for row in rows.iter_rows(named=True)
        if (reason := _describe_failure(requirement, row))
    ]
    return Outcome(requirement.text, statistic, len(rows), failures)


def _parse_value(text: str, column: str, operator_text: str, value: str) -> float | str:
    if column == "verdict":
        if _OPERATORS[operator_text] not in (operator.eq, operator.ne):
            raise _build_error(text, f"verdict takes == or !=, not {operator_text}.")
        _validate_choice(text, "verdict", value := value.strip("'\""), _VERDICTS)
        return value
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise _build_error(text, f"expected a number such as 0.85, not {format_value(value)}.")
    return number


def _filter_rows(requirement: Requirement, rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    for name, value in requirement.filters.items():
        _validate_choice(requirement.text, "column in brackets", name, keys)
        values = cast_to_text(rows[name])
        choices = values.drop_nulls().unique(maintain_order=True).to_list()
        if not choices:
            raise _build_error(requirement.text, f"no selected row has a {name}.")
        _validate_choice(requirement.text, name, value, choices)
        rows = rows.filter(values == value)
    return rows


def _select_statistic(table: pl.DataFrame, statistic: str, keys: Sequence[str]) -> pl.DataFrame:
    """A group without enough gold has no row of accuracy. It gets a row of nulls, which fails."""
    rows = table.filter(statistic=statistic)
    if statistic != "accuracy":
        return rows
    cells = table.filter(statistic="share").select(keys)
    cells = cells.with_columns(cells["label"].clear(len(cells))).unique(maintain_order=True)
    return cells.join(rows, keys, "left", nulls_equal=True, maintain_order="left")


def _drop_baseline(
    rows: pl.DataFrame, table: pl.DataFrame, options: EstimateOptions
) -> pl.DataFrame:
    """Remove the rows of the groups that other groups of `table` are compared with."""
    groups = table[:, : len(options.by)]
    keys, _, baselines, _ = encode_groups(groups, None, options.baseline, len(groups))
    assert baselines is not None
    return rows.join(
        keys[baselines[baselines >= 0]],
        keys.columns,
        "anti",
        nulls_equal=True,
        maintain_order="left",
    )


def _describe_failure(requirement: Requirement, row: Mapping[str, Any]) -> str | None:
    column, value = requirement.column, row[requirement.column]
    # A verdict is also "unclear" if the baseline has no interval.
    has_no_bounds = column == "verdict" and row["difference_lower"] is None
    if column in _INTERVAL_COLUMNS and (row["basis"] != "gold" or has_no_bounds):
        return f"{column} has no valid interval, which needs a random sample of --gold"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return f"{column} has no value"
    if _OPERATORS[requirement.operator](value, requirement.value):
        return None
    return f"{column} is {value:.6g}" if isinstance(value, float) else f"{column} is {value}"


def _format_row(statistic: str, row: Mapping[str, Any], keys: Sequence[str]) -> str:
    cells = [f"{name}={format_value(row[name])}" for name in keys if row[name] is not None]
    return f"{statistic}[{', '.join(cells)}]" if cells else statistic


def _validate_choice(text: str, noun: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        expected = f"one of {format_list(choices)}"
        raise _build_error(text, f"the {noun} must be {expected}, not {format_value(value)}.")


def _build_error(text: str, *reason: Part) -> InputError:
    return InputError("Invalid ", Option("require"), f" {format_value(text)}: ", *reason)
