"""Validate the arguments of `Result.estimate`, and look up the item columns that they name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import polars as pl

from consensio.api.item_columns import read_item_columns
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.options import ColumnNames, Values, split_list
from consensio.core.parameters import validate_level
from consensio.data.dataset import FittedDataset
from consensio.engine.method import Method


class EstimateOptions(NamedTuple):
    """The validated arguments of `Result.estimate`."""

    by: list[str]
    passing: list[object] | None
    baseline: object
    pair: str | None
    level: float

    @classmethod
    def from_arguments(
        cls,
        by: ColumnNames,
        passing: Values,
        baseline: object,
        pair: str | None,
        level: float = 0.9,
    ) -> Self:
        names = list(dict.fromkeys(map(str, _list_values(by))))
        level = validate_level(level)
        if passing is not None and not (passing := _list_values(passing)):
            raise InputError(Option("passing"), " needs at least one label.")
        if baseline is not None and not names:
            raise InputError(Option("baseline"), " names a group, so it needs ", Option("by"), ".")
        if isinstance(baseline, str) and len(split_list(baseline)) == len(names) > 1:
            baseline = split_list(baseline)
        if pair is not None and baseline is None:
            raise InputError(
                Option("pair"), " applies to differences, so it needs ", Option("baseline"), "."
            )
        if pair is not None and (pair := str(pair)) in names:
            raise InputError(
                Option("pair"),
                f" names a column that the groups share, but {format_value(pair)} is in ",
                Option("by"),
                ".",
            )
        return cls(names, passing, baseline, pair, level)

    @property
    def options_by_column(self) -> dict[str, str]:
        """For each item column that the estimates need, the option that names it."""
        return dict.fromkeys(self.by, "by") | ({} if self.pair is None else {self.pair: "pair"})


class Estimates(NamedTuple):
    table: pl.DataFrame
    diagnostics: Sequence[Diagnostic]
    by: list[str]  # the group columns, as `table` names them


def run_estimate(
    fitted: FittedDataset, method: Method, seed: int, options: EstimateOptions
) -> Estimates:
    """Return the estimates for `fitted`. `method` and `seed` are those of its fit."""
    from consensio.analysis.estimation import compute_estimates

    columns = read_item_columns(fitted.dataset, options.options_by_column)
    pair = None if options.pair is None else columns.pop()
    groups = pl.DataFrame({column.name: column for column in columns})
    table, diagnostics = compute_estimates(
        fitted,
        method,
        seed,
        groups=groups if columns else None,
        pair=pair,
        passing=options.passing,
        baseline=options.baseline,
        level=options.level,
    )
    return Estimates(table, diagnostics, table.columns[: groups.width])


def _list_values(values: Values) -> list[object]:
    """Split a string at commas, and convert NumPy scalars to Python values."""
    if values is None:
        return []
    if isinstance(values, str):
        return [*split_list(values)]
    entries = values if isinstance(values, Iterable) else [values]
    return [entry.item() if hasattr(entry, "item") else entry for entry in entries]
