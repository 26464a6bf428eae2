"""Read the table of the option `items`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io import join_columns
from consensio.io.files import get_suffix
from consensio.io.inference import name_hints, roles
from consensio.io.inputs import list_paths, open_sources


class ItemTable(NamedTuple):
    table: LabelTable  # the role "item", and the kept columns as item metadata
    partial_key: Sequence[str]  # the key columns that form its ids, if it lacks the others


def open_item_table(options: Options) -> Source:
    """Open `options.items`. Of a workbook, this prefers the sheet "items"."""
    options = replace(join_columns.remove_layout_options(options), sheet=None)
    if [*map(get_suffix, list_paths(options.items))] == [".xlsx"]:
        with suppress(InputError):
            return open_sources(options.items, replace(options, sheet="items"), "the items")[0]
    sources = open_sources(options.items, options, "the item table")
    if len(sources) > 1:
        raise InputError(Option("items"), f" takes one table, but got {len(sources):,}.")
    return sources[0]


def find_kept_columns(source: Source, options: Options) -> dict[str, int]:
    """Return the header position of each name in `options.keep` that `source` has."""
    names = [name for name in options.keep or () if roles.find_columns_by_name(source, name)]
    return {name: roles.find_column(source, name, "keep") for name in names}


def read_item_table(source: Source, kept: Mapping[str, int], labels: LabelTable) -> ItemTable:
    """Read the ids that match those of `labels`, and the columns at the positions in `kept`."""
    key_names = labels.key_names.get("item") or [*filter(None, [labels.names.get("item")])]
    positions = join_columns.find_key_columns(source, key_names)
    partial_key = [] if len(positions) == len(key_names) else [*positions]
    if partial_key or not positions or join_columns.is_item_output(source):
        candidates = roles.find_columns_by_aliases(source, roles.STANDARD_NAMES["item"])
        if not candidates and not positions:
            candidates = [
                index
                for index, name in enumerate(source.header)
                if name_hints.is_id(name) and not name_hints.is_row_number(name)
            ]
        if len(candidates) == 1 and (not partial_key or candidates[0] not in positions.values()):
            positions, partial_key = {"item": candidates[0]}, []
    metadata = {source.header[position]: position for position in kept.values()}
    columns, metadata_columns = source.read_by_role(positions or {"item": 0}, metadata)
    ids = join_columns.join_key_columns([*columns.values()])
    if not positions:
        has_row_ids = key_names in ([], ["@row"]) and labels.layout != "export"
        if not has_row_ids or [len(ids)] != list(labels.source_sizes):
            raise InputError(
                f"{source.name} (",
                Option("items"),
                f") needs one column named 'item', or the item's key columns. Its columns are "
                f"{format_list(source.header, 40)}.",
            )
        ids = source.get_row_names(len(ids))
    table = LabelTable({"item": ids}, [source], [len(ids)], item_metadata=metadata_columns)
    label_columns = {name for other in labels.sources for name in other.header}
    if shared := sorted(metadata.keys() & label_columns - {*key_names}):
        message = f"Kept {format_list(shared)} from {source.name}, not from the labels."
        table = table.add_diagnostic(Diagnostic("item-columns-preferred", message))
    return ItemTable(table, partial_key)
