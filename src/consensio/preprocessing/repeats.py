"""Resolve repeats: several labels by one rater for the same item and target."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Integers, Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.data.table import LabelTable
from consensio.preprocessing.rows import Rows, find_run_starts
from consensio.preprocessing.times import rank_times


class RepeatPolicy(NamedTuple):
    rule: str  # a value of the option `repeats`, "mode" or "slots"
    table: LabelTable  # the locations of the rows, and only the time column
    n_rows: int

    @classmethod
    def from_options(cls, options: Options, table: LabelTable, splits_votes: bool) -> Self:
        if not table.has_raters:
            return cls("slots", table.select_columns(), len(table))
        if options.needs_time and "time" not in table.columns:
            raise InputError(
                Option("repeats", options.repeats), " requires a column in ", Option("time"), "."
            )
        rule = options.repeats or "collapse"
        rule = "mode" if rule == "collapse" and not splits_votes else rule
        return cls(rule, table.select_columns("time"), len(table))


class Repeats(NamedTuple):
    """The rows of all votes that have several, ordered by vote."""

    rows: Codes  # indices into the table
    is_vote_start: Mask


def resolve_repeats(
    rows: Rows, policy: RepeatPolicy, class_counts: Integers | None, ambiguous_dates: Sequence[str]
) -> tuple[Rows, Repeats, list[Diagnostic]]:
    """Sort `rows` and apply `policy`. `class_counts` (classes,) is None for continuous labels."""
    rows, order = rows.sort_by_keys()
    repeated, (rule, table, _), diagnostics = _find_repeated_rows(rows), policy, list[Diagnostic]()
    repeats = Repeats(order[repeated], rows.select_rows(repeated).find_vote_starts())
    if not len(repeated):
        return rows, repeats, diagnostics
    is_kept = np.ones(len(order), bool)
    if len(table.sources) > 1 and not table.is_deduplicated:
        is_duplicate = _find_file_duplicates(rows.select_rows(repeated), order[repeated], table)
        is_kept[repeated[is_duplicate]] = False
        if n_duplicates := int((~is_kept).sum()):
            parts = "Skipped ", Count(n_duplicates, "label"), " that another file also holds."
            diagnostics.append(Diagnostic("file-duplicates", *parts))
    repeated = repeated[is_kept[repeated]]
    is_start = rows.select_rows(repeated).find_vote_starts()
    if rule in ("first", "last"):
        vote = np.cumsum(is_start) - 1
        times = table["time"].gather_rows(order[repeated].astype(np.int64))
        rank = rank_times(times, vote, ambiguous_dates)
        last_rank = np.maximum.reduceat(rank, np.flatnonzero(is_start))[vote]
        is_kept[repeated] = rank == (1 if rule == "first" else last_rank)
    if (n_repeats := int((~is_start).sum())) and rule != "slots":
        diagnostics.append(_describe_repeats(rule, n_repeats, is_continuous=class_counts is None))
    rows = rows if is_kept.all() else rows.select_rows(is_kept)
    rows = _combine_repeats(rows, class_counts, collapse=rule not in ("count", "slots"))
    if rule == "mode":  # The first row of a split vote has its most frequent class.
        rows = rows.select_rows(rows.find_vote_starts())._replace(share=None)
    return rows, repeats, diagnostics


def _find_repeated_rows(rows: Rows) -> Integers:
    """Return the indices of the sorted rows that belong to a vote with several rows."""
    if (is_start := rows.find_vote_starts()).all():
        return np.zeros(0, np.int64)
    return np.flatnonzero(~(is_start & np.append(is_start[1:], True)))


def _find_file_duplicates(rows: Rows, table_rows: Codes, table: LabelTable) -> Mask:
    """Mark the copies of each row beyond its highest count in any one file."""
    keys = pl.DataFrame(rows._asdict()).drop("share")
    if "time" in table.columns:
        keys = keys.with_columns(
            time=table["time"].gather_rows(table_rows.astype(np.int64)).to_series()
        )
    copy = pl.int_range(pl.len()).over(*keys.columns, "source")
    keys = keys.with_columns(source=table.get_source_indices(table_rows)).select(
        *keys.columns, copy=copy
    )
    return ~keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()


def _describe_repeats(rule: str, n_repeats: int, *, is_continuous: bool) -> Diagnostic:
    repeats = Count(n_repeats, "repeat"), " by the same rater on the same item"
    if rule == "count":
        return Diagnostic("repeats-counted", "Counted ", *repeats, " as separate votes.")
    if rule in ("first", "last"):
        ending = f", only that rater's {rule} answer counts."
        return Diagnostic("repeats-dropped", "Of ", *repeats, ending)
    result = "one vote, split among that rater's answers"
    if is_continuous or rule == "mode":
        result = f"that rater's {'mean' if is_continuous else 'mode'}"
    hint = Option("repeats", "count"), " keeps them)."
    return Diagnostic("repeats-collapsed", "Collapsed ", *repeats, f" into {result} (", *hint)


def _combine_repeats(rows: Rows, class_counts: Integers | None, *, collapse: bool) -> Rows:
    """Collapse the repeats of each vote, or else sort them by value."""
    if not len(repeated := _find_repeated_rows(rows)):
        return rows
    is_start = rows.find_vote_starts()
    vote = np.cumsum(is_start[repeated]) - 1
    values = rows.value.copy()
    answers = values[repeated][np.lexsort((values[repeated], vote))]
    if not collapse:
        values[repeated] = answers
        return rows._replace(value=values)
    if class_counts is not None:
        return _split_votes(rows, repeated, vote, answers, class_counts)
    minimum = answers[find_run_starts(vote)]  # Centering keeps the mean of equal answers exact.
    means = minimum + np.bincount(vote, answers - minimum[vote]) / np.bincount(vote)
    values[repeated] = means[vote]
    return rows._replace(value=values).select_rows(is_start)


def _split_votes(
    rows: Rows, repeated: Integers, vote: Integers, answers: NDArray[Any], class_counts: Integers
) -> Rows:
    """Return one row for each class of each vote, with its share, the most frequent class first.

    A tie goes to the class with the highest count in `class_counts`, and then to the lowest code.
    `repeated` indexes the rows of the repeats, whose `answers` are sorted within each `vote`.
    """
    starts = np.flatnonzero(find_run_starts(vote) | find_run_starts(answers))
    counts = np.diff(starts, append=len(vote))
    order = np.lexsort((-class_counts[answers[starts]], -counts, vote[starts]))
    value, share = rows.value.copy(), np.ones(len(rows.value))
    share[repeated] = 0
    value[repeated[starts]] = answers[starts][order]
    share[repeated[starts]] = counts[order] / np.bincount(vote)[vote[starts]]
    rows = rows._replace(value=value, share=share).select_rows(share > 0)
    return rows._replace(share=None) if len(starts) == vote[-1] + 1 else rows
