"""Item and rater ids that depend on all sources of an input."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.messages import Count, Option
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable

# Label Studio prepends the project id and a random token to the name of an uploaded file.
_UPLOAD_PREFIX = r"/data/upload/(\d+/)?[0-9a-f]{8}-"


def split_item_parts(table: LabelTable) -> LabelTable:
    """Give each `part` the id ITEM:PART, if any question is about several parts of one item."""
    if "part" not in table.columns:
        return table
    frame = _build_text_frame(table, "item", "target", "part")
    table = table.drop_columns("part")
    parts = frame.drop_nulls("part").unique()
    if not parts.select("item", "target").is_duplicated().any():
        return table
    ids = frame.select(pl.coalesce(pl.concat_str("item", "part", separator=":"), "item"))
    count = Count(parts.n_unique(["item", "part"]), "part")
    diagnostic = Diagnostic("item-parts", "Read ", count, " of items as items, named ITEM:PART.")
    table = table.assign_column("item", DictionaryColumn.from_series(ids.to_series()))
    return table.add_diagnostic(diagnostic)


def strip_upload_prefixes(table: LabelTable) -> LabelTable:
    """Identify uploads by file name, if that joins sources and is unambiguous within each."""
    if not cast_to_text(table["item"].values).str.contains(_UPLOAD_PREFIX).any():
        return table
    item, name = pl.col("item"), pl.col("name")
    frame = _build_text_frame(table, "item").with_columns(
        source=table.get_source_indices(np.arange(len(table))),
        name=item.str.replace_all(_UPLOAD_PREFIX, ""),
    )
    frame = frame.with_columns(is_ambiguous=item.n_unique().over("source", "name") > 1)
    is_stripped = ~pl.col("is_ambiguous").any().over("name")
    ids = frame.select(pl.when(is_stripped).then(name).otherwise(item)).to_series()
    if ids.n_unique() == frame["item"].n_unique():
        return table
    metadata = dict(table.item_metadata)
    for key in table.key_names.get("item", ()):
        if (values := metadata[key].values).dtype == pl.String:
            metadata[key] = metadata[key].replace_values(values.str.replace(_UPLOAD_PREFIX, ""))
    table = replace(table, item_metadata=metadata)
    diagnostic = Diagnostic("upload-prefix-removed", "Matched uploaded items by file name.")
    return table.assign_column("item", DictionaryColumn.from_series(ids)).add_diagnostic(diagnostic)


def has_colliding_raters(table: LabelTable) -> bool:
    """Return whether each source has one numeric rater id, and sources reuse it on one item.

    Each installation numbers its users from 1. Sources that share records are one installation.
    """
    if "record" not in table.columns:
        return False
    frame = _build_text_frame(table, "item", "rater", "record").with_columns(
        source=table.get_source_indices(np.arange(len(table)))
    )
    raters = frame.select("source", "rater").unique()
    if raters["source"].is_duplicated().any() or not raters["rater"].str.contains(r"^\d+$").all():
        return False
    votes = frame.group_by("item", "rater").agg(pl.col("source", "record").n_unique())
    shared = votes.filter(pl.col("source") > 1)
    return 2 * (shared["record"] >= shared["source"]).sum() > len(shared)


def assign_file_raters(table: LabelTable) -> LabelTable:
    """Use the name of each source as its rater id."""
    paths = [Path(source.name.removesuffix(".gz")) for source in table.sources]
    names = [path.stem for path in paths]
    if len({*names}) < len(names):
        names = [path.with_suffix("").as_posix() for path in paths]
    if len({*names}) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, 1)]
    codes = table.get_source_indices(np.arange(len(table))).astype(np.uint32)
    diagnostic = Diagnostic(
        "rater-from-file-name",
        "Used each file name as the rater id (",
        Option("rater"),
        " selects a field instead).",
    )
    raters = DictionaryColumn(pl.Series(names), codes)
    return table.assign_column("rater", raters).add_diagnostic(diagnostic)


def _build_text_frame(table: LabelTable, *roles: str) -> pl.DataFrame:
    return pl.DataFrame({role: cast_to_text(table[role].to_series()) for role in roles})
