"""The interval charts of the estimates, and the count of wrong answers that gold implies."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from consensio.core.formatting import format_count
from consensio.report.filters import format_number, truncate_text

MAX_CHART_ROW_COUNT = 60
# The title of each statistic, in display order.
_TITLES = {
    "pass_rate": "Pass rate",
    "mean": "Mean",
    "accuracy": "Accuracy of the answers",
    "share": "Share of each class",
}
_BOUNDS = ("estimate", "lower", "upper")
_DIFFERENCE_BOUNDS = ("difference", "difference_lower", "difference_upper")


class ChartRow(NamedTuple):
    label: str
    group: str
    positions: list[float | None]  # of `_BOUNDS`, as fractions of the axis
    texts: list[str]  # of `_BOUNDS`
    difference_texts: list[str]  # of `_DIFFERENCE_BOUNDS`
    verdict: str
    basis: str


class Chart(NamedTuple):
    title: str
    target: str
    ticks: list[str]
    rows: list[ChartRow]
    total_row_count: int
    has_differences: bool
    is_collapsed: bool


class ErrorCount(NamedTuple):
    estimate: int
    lower: int
    upper: int


class EstimateSection:
    """A table of `compute_estimates`, whose group columns are named in `by`."""

    def __init__(self, table: pl.DataFrame, by: Sequence[str], has_targets: bool) -> None:
        # The group columns come first, and are renamed because their names are arbitrary.
        self._by = [f"group_{index}" for index in range(len(by))]
        groups = table[:, : len(by)] if by else pl.DataFrame()
        self.group_title = truncate_text(", ".join(by))
        values = table.select(
            pl.col("target") if has_targets else pl.lit(None, pl.String).alias("target"),
            *("statistic", "label", "basis", "n_items", "n_gold"),
            *(
                pl.when(pl.col(name).is_finite()).then(name)
                if name in table
                else pl.lit(None, pl.Float64).alias(name)
                for name in (*_BOUNDS, *_DIFFERENCE_BOUNDS)
            ),
            pl.col("verdict") if "difference_lower" in table else pl.lit(None).alias("verdict"),
        )
        self._table = values.with_columns(map(pl.Series.alias, groups, self._by))
        self.bases = set(self._table["basis"])
        self.chart_count = self._table.n_unique(["target", "statistic"]) if len(table) else 0
        self.has_differences = self._table["verdict"].count() > 0
        self.baseline = self._find_baseline()

    def iter_charts(self) -> Iterator[Chart]:
        """Yield a chart for each target and statistic."""
        for _, table in self._table.group_by("target", maintain_order=True):
            has_mean = (table["statistic"] == "mean").any()
            classes = table["label"].drop_nulls().cast(pl.String)
            has_named_grades = classes.cast(pl.Float64, strict=False).has_nulls()
            for statistic, title in _TITLES.items():
                if statistic == "mean" and has_named_grades:
                    title = "Mean grade, counting the lowest as 1"
                if len(rows := table.filter(statistic=statistic)):
                    yield self._build_chart(rows, title, has_mean and statistic == "share")

    def count_errors(self, targets: pl.Series | None, answer_count: int) -> ErrorCount | None:
        """Return the wrong answers of `targets`, or None unless all have a gold-based interval."""
        rows = self._table.filter(statistic="accuracy")
        if targets is not None:
            rows = rows.filter(rows["target"].is_in(targets.implode()))
        rows = rows.filter(basis="gold").drop_nulls(_BOUNDS)
        if rows["n_items"].sum() != answer_count:
            return None
        # The margins of disjoint groups add in quadrature. Targets share items, so theirs add up.
        count, estimate = pl.col("n_items"), pl.col("estimate")
        errors, below, above = (
            rows.group_by("target", maintain_order=True)
            .agg(
                errors=(count * (1 - estimate)).sum(),
                below=(count * (pl.col("upper") - estimate)).pow(2).sum().sqrt(),
                above=(count * (estimate - pl.col("lower"))).pow(2).sum().sqrt(),
            )
            .drop("target")
            .sum()
            .row(0)
        )
        return ErrorCount(round(errors), round(errors - below), round(errors + above))

    def _find_baseline(self) -> str | None:
        """Return the name of the only group without a verdict, if other groups have one."""
        if not self._by or not self.has_differences:
            return None
        groups = self._table.group_by(self._by).agg(pl.col("verdict").count()).filter(verdict=0)
        return self._format_group(groups.row(0, named=True)) if len(groups) == 1 else None

    def _format_group(self, row: dict[str, Any]) -> str:
        values = ("(blank)" if row[name] is None else str(row[name]) for name in self._by)
        return truncate_text(", ".join(values))

    def _build_chart(self, table: pl.DataFrame, title: str, is_secondary: bool) -> Chart:
        statistic, total_count = table["statistic"][0], len(table)
        table = table.with_row_index()
        # The largest groups and classes are retained, with the rows of a class adjacent.
        table = table.sort("n_items", "estimate", descending=True, nulls_last=True)
        table = table.head(MAX_CHART_ROW_COUNT).sort("index")
        table = table.sort(pl.col("index").min().over("label"), maintain_order=True)
        values = [value for name in _BOUNDS for value in table[name].drop_nulls()]
        is_fraction = statistic != "mean"
        ticks = compute_ticks([*values, 0] if statistic == "share" else values, is_fraction)
        start, span = ticks[0], ticks[-1] - ticks[0]
        rows = [
            ChartRow(
                truncate_text(row["label"]),
                self._format_group(row),
                [None if row[name] is None else (row[name] - start) / span for name in _BOUNDS],
                format_interval([row[name] for name in _BOUNDS], is_fraction),
                format_interval([row[name] for name in _DIFFERENCE_BOUNDS], is_fraction, True),
                row["verdict"] or ("baseline" if self._format_group(row) == self.baseline else ""),
                f"{row['n_gold']:,} of {row['n_items']:,} known"
                if row["basis"] == "gold"
                else f"{format_count(row['n_items'], 'item')}, raters only",
            )
            for row in table.iter_rows(named=True)
        ]
        return Chart(
            title,
            truncate_text(table["target"][0]),
            [f"{100 * tick:z.6g}%" if is_fraction else f"{tick:z,.8g}" for tick in ticks],
            rows,
            total_count,
            table["verdict"].count() > 0,
            is_secondary and bool(self._by),
        )


def compute_ticks(values: Sequence[float], is_fraction: bool) -> list[float]:
    """Return 2 to 6 evenly spaced round numbers that enclose `values`."""
    low, high = min(values, default=0), max(values, default=1)
    if high - low <= 1e-9 * abs(high):
        low, high = (0, 1) if is_fraction or not high else sorted((0, 2 * high))
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 4 * power * factor >= high - low)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [index * step for index in range(first, last + 1)]


def format_interval(
    values: Sequence[float | None], is_fraction: bool, is_difference: bool = False
) -> list[str]:
    """Format a value and its bounds. A difference of fractions is in percentage points."""
    _, lower, upper = values
    margin = 0 if lower is None or upper is None else (upper - lower) / 2

    def format_value(value: float) -> str:
        sign = "+" if is_difference and value > 0 else ""
        if is_fraction:
            return f"{sign}{100 * value:z.1f}{'' if is_difference else '%'}"
        return sign + format_number(value, margin)

    texts = ["" if value is None else format_value(value) for value in values]
    if is_fraction and is_difference and texts[0]:
        texts[0] += " points"
    return texts
