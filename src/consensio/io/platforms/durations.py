"""The duration of submissions: each rater's median, and the raters who are unusually fast."""

from dataclasses import replace

import numpy as np
import polars as pl

from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable
from consensio.io.platforms.cells import Transform
from consensio.io.platforms.export import Role

_MIN_SPEED_RATIO = 3  # the median rater's duration over a fast rater's
_MIN_ITEM_SPEED_RATIO = 2  # the same, against the other raters of one item
_Z_THRESHOLD = 2.6
_STD_PER_MAD = 1.4826  # of a normal distribution


def parse_seconds(values: pl.Expr) -> pl.Expr:
    """Return null for a value that is not a number: a duration never invalidates an export."""
    return values.cast(pl.Float64, strict=False)


def parse_timestamps(text: pl.Expr, time_format: str) -> pl.Expr:
    """Return Unix seconds, or null for text that is not in `time_format`."""
    times = text.str.to_datetime(time_format, time_unit="ms", strict=False, cache=False)
    return times.dt.epoch("ms") / 1000


def parse_iso_timestamps(text: pl.Expr) -> pl.Expr:
    """Ignore a final "Z". Other time zones do not occur in exports."""
    return parse_timestamps(text.str.strip_suffix("Z"), "%Y-%m-%dT%H:%M:%S%.f")


def compute_durations(
    started: DictionaryColumn, finished: DictionaryColumn, parse: Transform
) -> dict[Role, DictionaryColumn]:
    """Return the roles "started" and "seconds". `parse` converts text to Unix seconds."""
    frames = [
        column.values.to_frame("text").lazy().select(parse(pl.col("text")))
        for column in (started, finished)
    ]
    start, finish = (
        DictionaryColumn(frame.to_series(), column.codes).to_series()
        for frame, column in zip(pl.collect_all(frames), (started, finished), strict=True)
    )
    seconds = (finish - start).round(3)
    return {"started": DictionaryColumn(start), "seconds": DictionaryColumn(seconds)}


def summarize_durations(table: LabelTable) -> LabelTable:
    """Replace the roles "seconds" and "started" by `median_seconds` and `is_fast` for each rater.

    A submission is a rater's rows with one start time, or without that, with one source row.
    """
    result = table.drop_columns("seconds", "started")
    if "seconds" not in table.columns:
        return result
    raters = table["rater"].deduplicate_values()
    columns = {"rater": raters.value_indices, "submission": table.source_rows}
    rows = pl.DataFrame(columns).with_columns(seconds=table["seconds"].to_series())
    if "started" in table.columns:
        rows = rows.with_columns(submission=pl.coalesce(table["started"].to_series(), "submission"))
    # Imported annotations have a duration of 0.
    is_timed = pl.col("seconds").is_between(0, np.inf, closed="none")
    submissions = rows.filter(is_timed)
    if (np.diff(submissions["submission"].to_numpy()) <= 0).any():
        submissions = submissions.unique()
    medians = submissions.group_by("rater").agg(median_seconds=pl.col("seconds").median())
    ids = cast_to_text(raters.values.gather(medians["rater"]))
    medians, ids = medians.filter(ids.is_not_null()), ids.drop_nulls()
    if medians.is_empty():
        return result
    fast = medians["rater"].filter(_is_low_outlier(medians["median_seconds"]))
    if len(fast):
        fast = _confirm_on_items(
            rows.with_columns(item=table["item"].to_series()).filter(is_timed), fast
        )
    is_fast = medians["rater"].is_in(fast.implode())
    metadata = medians.with_columns(rater=ids, is_fast=is_fast).sort("rater")
    return replace(result, rater_metadata=metadata)


def _is_low_outlier(seconds: pl.Series) -> pl.Series:
    logs = np.log(seconds.to_numpy())
    deviations = logs - np.median(logs)
    std = _STD_PER_MAD * np.median(np.abs(deviations))
    return pl.Series(deviations < -max(np.log(_MIN_SPEED_RATIO), _Z_THRESHOLD * std))


def _confirm_on_items(rows: pl.DataFrame, candidates: pl.Series) -> pl.Series:
    """Return the `candidates` that pass a sign test against the other raters of their items.

    This excludes raters who have few submissions, or whose items are short.
    """
    is_candidate = pl.col("rater").is_in(candidates.implode())
    own = rows.filter(is_candidate)
    others = rows.filter(~is_candidate).join(own, on="item", how="semi")
    references = others.group_by("item").agg(reference=pl.col("seconds").median())
    is_faster = _MIN_ITEM_SPEED_RATIO * pl.col("seconds") < pl.col("reference")
    scores = (
        own.join(references, on="item")
        .group_by("rater", "submission", "seconds")
        .agg(pl.col("reference").median())
        .group_by("rater")
        .agg(z=(2.0 * is_faster.sum() - pl.len()) / pl.len().sqrt())
    )
    return scores.filter(pl.col("z") > _Z_THRESHOLD)["rater"]
