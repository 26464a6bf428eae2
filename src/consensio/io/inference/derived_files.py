"""Detection of a file or sheet that holds the consensus of the other raters' files."""

from collections.abc import Sequence
from itertools import takewhile

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.data.table import LabelTable
from consensio.io.inference.name_hints import is_derived

_SAMPLE_ROW_COUNT = 30_000
_MIN_COVERAGE = 0.9  # share of the units with three or more labels
_MIN_EXPECTED_COUNT = 10  # A typical rater has none of 10 expected deviations once in 22,000.
_MIN_AFFIX_LENGTH = 3
_ROUNDING_TOLERANCE = 0.05


def check_derived_raters(table: LabelTable, options: Options) -> LabelTable:
    """Raise if one rater's labels are the majority, median or mean of the others' labels.

    If `options.exclude_rater` is set, the user has chosen the raters, and a diagnostic is added.
    """
    if len(table.sources) < 3 or (name := _find_derived_rater(table, options)) is None:
        return table
    message = f"The labels of {format_value(name)} never deviate from the other raters' consensus"
    if options.exclude_rater is not None:
        return table.add_diagnostic(Diagnostic("derived-rater", f"{message}."))
    raise InputError(
        f"{message}, as if adjudicated or computed. If it is an independent rater, set ",
        Option("exclude_rater", ""),
        ". Otherwise set ",
        Option("exclude_rater", [name]),
        ".",
    )


def _find_derived_rater(table: LabelTable, options: Options) -> str | None:
    votes = _sample_votes(table, [*map(str, options.exclude_rater or ())])
    number, count = pl.col("label").cast(pl.Float64, strict=False), pl.col("count")
    top_count = count.max().over("unit")
    is_sole_top = (count == top_count) & ((count == count.max()).sum().over("unit") == count)
    deviations = {"majority": ~is_sole_top & (top_count > 1)}
    if not votes.select(number).to_series().has_nulls():
        deviations["median"] = number != number.median().over("unit")
        deviations["mean"] = (number - number.mean().over("unit")).abs() > _ROUNDING_TOLERANCE
    raters = (
        votes.with_columns(count=pl.len().over("unit", "label"))
        .with_columns(**deviations)
        .group_by("rater")
        .agg(pl.col(*deviations).mean(), size=pl.len())
        .sort("rater")
    )
    complete = raters.filter(pl.col("size") >= _MIN_COVERAGE * votes["unit"].n_unique())
    for rule in deviations:
        for name, size in complete.filter(pl.col(rule) == 0).select("rater", "size").iter_rows():
            others = raters.filter(pl.col("rater") != name)
            if not others[rule].sum():
                continue
            names = others["rater"].to_list()
            expected_count = size * (others[rule].quantile(0.5, "lower") or 0)
            if (is_derived(name) and not any(map(is_derived, names))) or expected_count >= (
                1 if _breaks_name_pattern(name, names) else _MIN_EXPECTED_COUNT
            ):
                return str(name)
    return None


def _sample_votes(table: LabelTable, excluded_raters: list[str]) -> pl.DataFrame:
    """Return unit, rater and label for a sample of the units with three or more labels."""
    item = table["item"]
    is_sampled = cast_to_text(item.values).hash() % (len(table) // _SAMPLE_ROW_COUNT + 1) == 0
    table = table.filter_rows(item.expand_to_rows(is_sampled))
    keys = [role for role in ("item", "target") if role in table.columns]
    return (
        pl.DataFrame(
            {role: cast_to_text(table[role].to_series()) for role in (*keys, "rater", "label")}
        )
        .drop_nulls()
        .filter(~pl.col("rater").is_in(excluded_raters))
        .select("rater", pl.col("label").str.to_lowercase(), unit=pl.struct(keys).hash())
        .filter(pl.col("rater").n_unique().over("unit") >= 3)
    )


def _breaks_name_pattern(name: str, others: Sequence[str]) -> bool:
    """Whether `others` share a prefix or suffix that `name` lacks, as in coder1, coder2, merged."""

    def measure_prefix(names: Sequence[str]) -> int:
        distinct_counts = map(len, map(set, zip(*names, strict=False)))
        return sum(takewhile(lambda count: count == 1, distinct_counts))

    def measure_affixes(names: Sequence[str]) -> tuple[int, int]:
        return measure_prefix(names), measure_prefix([entry[::-1] for entry in names])

    lengths = zip(measure_affixes(others), measure_affixes([name, *others]), strict=True)
    return any(without - with_name >= _MIN_AFFIX_LENGTH for without, with_name in lengths)
