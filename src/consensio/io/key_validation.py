"""Detect rows that look like a rater's repeats, but belong to different items or questions."""

import re
from contextlib import suppress

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Integers, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import join_list
from consensio.data.column import cast_to_text
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.formats.csv import CsvSource
from consensio.io.formats.dataframe import PandasSource
from consensio.io.inference.item_columns import is_mostly_distinct
from consensio.io.inference.roles import TIME_NAMES, normalize_name

_REPEAT_COUNTER_NAME = re.compile(
    r"(trial|run|rep|repeat|repetition|replicate|attempt|try|pass|round|reading|iteration|seed)"
    r"(id|no|number|index)?"
)
_REPEATS_HINT = (" If the rows are repeats, set ", Option("repeats", "collapse"), ".")


def validate_index(table: LabelTable) -> None:
    """Raise if the item ids come from a pandas index with duplicates, as after `concat`."""
    if table.layout not in ("wide", "slots") or "item" in table.names or "target" in table.columns:
        return
    for source in table.sources:
        if isinstance(source, PandasSource) and not (index := source.frame.index).is_unique:
            duplicate = format_value(index[index.duplicated()].tolist()[0])
            raise InputError(
                f"The index of {source.name} identifies the items, but holds {duplicate} more than "
                "once. If each row is a distinct item, use reset_index(drop=True), or set ",
                Option("item"),
                " to the item column.",
                *_REPEATS_HINT,
            )


def validate_repeats(
    table: LabelTable, rows: Codes, is_vote_start: Mask, raters: pl.Series
) -> None:
    """Raise if an unused column of the input distinguishes most repeats.

    Args:
        table: The table that was read. Only its sources and row locations are used.
        rows: The rows of all votes that have several, ordered by vote.
        is_vote_start: Whether each of `rows` is the first of its vote.
        raters: The rater ids, which are column names in a wide table.
    """
    if table.layout == "export" or (table.layout == "slots" and "label" in table.names):
        return  # An unused column of anonymous votes may be the answer to another question.
    item_names = table.key_names.get("item") or [table.names.get("item", "")]
    used_names = set(table.names.values())
    rater_names = set(cast_to_text(raters).drop_nulls() if table.layout != "long" else ())
    is_wide = table.layout == "wide" and any(
        name in rater_names for name in table.sources[0].header
    )
    if is_wide:  # Numeric roles are the columns that were candidates for raters.
        used_names = {name for role, name in table.names.items() if not role.isdecimal()}
    used_names |= rater_names | {name for names in table.key_names.values() for name in names}
    if all(set(source.header) <= used_names for source in table.sources):
        return
    origins = table.select_columns().gather_rows(rows.astype(np.int64)).source_rows.copy()
    source_indices = table.get_source_indices(rows)
    offsets, frames = np.cumsum([0, *table.source_sizes]), list[pl.DataFrame]()
    for index in np.unique(source_indices):
        is_in_source = source_indices == index
        origins[is_in_source] += sum(map(len, frames)) - offsets[index]
        frames.append(_hash_columns(table.sources[index], used_names - set(item_names)))
    names = [name for name in frames[0].columns if all(name in frame for frame in frames)]
    if not (candidates := [name for name in names if name not in item_names]):
        return
    cells = pl.concat(frame.select(map(pl.selectors.by_name, names)) for frame in frames)
    item_names = [name for name in item_names if name in names]
    item = cells[item_names].hash_rows() if item_names else pl.int_range(len(cells), eager=True)
    vote = pl.Series(np.cumsum(is_vote_start))
    keys = [name for name in candidates if _is_key_column(name, cells[name].gather(origins), vote)]
    if is_wide:
        keys = [
            name
            for name in keys
            if name not in table.names.values() or _has_item_text(table.sources[0], name)
        ]
    elif 2 * len(rows) <= (
        offsets[-1] if table.original_rows is None else len(table.original_rows)
    ):
        keys = [name for name in keys if _is_item_property(cells[name], item, origins)]
    if not keys:
        return
    item_ids = [name for name in keys if _is_determined(item, cells[name]) and not is_wide]
    target_names = table.key_names.get("target") or [*filter(None, [table.names.get("target")])]
    raise InputError(
        f"Rows of {table.name} repeat a rater and an item, but differ in the "
        f"column{'s' * (len(keys) > 1)} {format_list(keys, 4)}. If they are different items, set ",
        Option("item", item_ids[0] if item_ids else join_list([*item_names, *keys])),
        ". If they are different questions, set ",
        Option(
            "target", join_list([*target_names, *keys]) if target_names or keys[1:] else keys[0]
        ),
        ".",
        *_REPEATS_HINT,
    )


def _hash_columns(source: Source, skipped_names: set[str]) -> pl.DataFrame:
    """Return the hashes of the columns that may be part of a key."""
    positions = [
        index
        for index in source.list_scalar_positions()
        if (name := source.header[index])
        and name not in skipped_names
        and normalize_name(name) not in TIME_NAMES
        and not _REPEAT_COUNTER_NAME.fullmatch(normalize_name(name))
    ]
    hashes = {}
    # Each read of a CSV file parses all of it. Other sources are read by column to save memory.
    for batch in [positions] if isinstance(source, CsvSource) else [[i] for i in positions]:
        with suppress(InputError):  # An unused column may be invalid.
            for index, column in zip(batch, source.read(batch) if batch else (), strict=True):
                hashed = column.replace_values(cast_to_text(column.values).hash())
                hashes[source.header[index]] = hashed.to_series()
    return pl.DataFrame(hashes)


def _is_determined(item: pl.Series, cells: pl.Series) -> bool:
    """Whether each value of `cells` occurs with only one item."""
    return pl.DataFrame({"item": item, "cell": cells}).n_unique() == cells.n_unique()


def _is_item_property(cells: pl.Series, item: pl.Series, repeated_rows: Integers) -> bool:
    """Whether the raters of an item without repeats share the value, unlike a session id."""
    is_constant = (
        pl.DataFrame({"item": item, "cell": cells})
        .filter(~item.is_in(item.gather(repeated_rows).implode()))
        .group_by("item")
        .agg(size=pl.len(), is_constant=pl.col("cell").n_unique() == 1)
        .filter(pl.col("size") > 1)["is_constant"]
    )
    return is_constant.sum() >= 0.9 * len(is_constant) > 0


def _has_item_text(source: Source, name: str) -> bool:
    """Whether the column `name` of a wide table has mostly distinct texts, unlike a remark."""
    if name not in source.header:
        return False
    cells = cast_to_text(source.read([source.header.index(name)])[0].to_series())
    return is_mostly_distinct(cells.filter(cells.str.contains(r"\p{L}{2}")).n_unique(), len(cells))


def _is_key_column(name: str, cells: pl.Series, vote: pl.Series) -> bool:
    """Item and question ids recur, unlike durations and serial numbers.

    A column named "id" need not recur, because each item may have a single rater.
    """
    n_votes, n_pairs = vote.n_unique(), pl.DataFrame({"vote": vote, "cell": cells}).n_unique()
    is_recurring = 4 * cells.n_unique() <= 3 * len(cells) or normalize_name(name) == "id"
    return is_recurring and 2 * (n_pairs - n_votes) > len(vote) - n_votes
