"""The long table: one row per label, with its location in the input."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers, Mask
from consensio.core.diagnostics import Diagnostic, merge_diagnostics
from consensio.core.errors import InputError
from consensio.data.column import DictionaryColumn
from consensio.data.frame_library import FrameLibrary, PolarsLibrary
from consensio.data.source import Source


@dataclass(frozen=True, eq=False)
class LabelTable:
    """Columns by role: item, rater, label, and optionally target and the roles of `Export`."""

    columns: Mapping[str, DictionaryColumn]
    sources: Sequence[Source]
    source_sizes: Sequence[int]
    original_rows: Integers | None = None  # indices into the concatenated sources; None is 0..n
    layout: Literal["long", "wide", "slots", "export"] = "long"
    item_metadata: Mapping[str, DictionaryColumn] = field(default_factory=dict)  # by column name
    # The source columns of a key of several columns, by role: "item" or "target". Those of the item
    # are also in `item_metadata`, and those of the target in `target_metadata`.
    key_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    target_metadata: pl.DataFrame | None = None  # one row for each target id, in column "target"
    rater_metadata: pl.DataFrame | None = None  # one row for each rater id, in column "rater"
    names: Mapping[str, str] = field(default_factory=dict)  # source column names by role
    library: FrameLibrary = field(default_factory=PolarsLibrary)
    class_order: Sequence[object] | None = None  # class order of an ordered label dtype
    blank_counts: Mapping[str, int] = field(default_factory=dict)  # empty cell counts by rater
    has_text_ids: bool = False  # True if item ids are integers here but not in every partition
    diagnostics: tuple[Diagnostic, ...] = ()

    @classmethod
    def concat_tables(cls, tables: Sequence[Self]) -> Self:
        """Concatenate `tables`. A role that a table lacks is null in its rows."""
        first = tables[0]
        if len(tables) == 1:
            return first
        for table in tables:
            if ("target" in table.columns) != ("target" in first.columns):
                raise InputError(f"Only one of {first.name} and {table.name} has a target column.")
        sizes = [size for table in tables for size in table.source_sizes]
        original_rows = None
        if any(table.original_rows is not None for table in tables):
            offsets = np.cumsum([0, *(sum(table.source_sizes) for table in tables)])
            original_rows = np.concatenate(
                [table.source_rows + offsets[index] for index, table in enumerate(tables)]
            )
        blanks: Counter[str] = Counter()
        for table in tables:
            blanks.update(table.blank_counts)
        targets = [table.target_metadata for table in tables if table.target_metadata is not None]
        return replace(
            first,
            key_names={role: names for table in tables for role, names in table.key_names.items()},
            target_metadata=_merge_target_metadata(targets) if targets else None,
            columns=_concat_by_key([(table.columns, table) for table in tables]),
            item_metadata=_concat_by_key([(table.item_metadata, table) for table in tables]),
            sources=[source for table in tables for source in table.sources],
            source_sizes=sizes,
            original_rows=original_rows,
            blank_counts=blanks,
            diagnostics=tuple(
                merge_diagnostics(entry for table in tables for entry in table.diagnostics)
            ),
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, role: str) -> DictionaryColumn:
        return self.columns[role]

    @property
    def name(self) -> str:
        return self.sources[0].name if len(self.sources) == 1 else f"{len(self.sources)} sources"

    @property
    def is_typed(self) -> bool:
        return all(source.is_typed for source in self.sources)

    @property
    def has_raters(self) -> bool:
        """False for vote slots, whose columns do not identify raters."""
        return self.layout != "slots"

    @property
    def is_deduplicated(self) -> bool:
        """Whether the reader has dropped the records that occur in several sources."""
        return self.layout == "export"

    @property
    def has_implicit_target(self) -> bool:
        """Whether the reader adds a target column even if the input has one question."""
        return self.layout == "export"

    @property
    def row_noun(self) -> str:
        """The noun for a row of this table in messages."""
        return "row" if self.layout == "long" else "answer"

    def get_source_indices(self, rows: NDArray[Any]) -> Integers:
        """Return the index in `sources` of each of `rows`."""
        original = rows if self.original_rows is None else self.original_rows[rows]
        return np.searchsorted(np.cumsum(self.source_sizes), original, side="right")

    def format_location(self, row: int) -> str:
        index = int(self.get_source_indices(np.array([row]))[0])
        original = int(row if self.original_rows is None else self.original_rows[row])
        location = self.sources[index].format_location(original - sum(self.source_sizes[:index]))
        if self.layout == "wide" and (rater := self["rater"][row]) is not None:
            location += f", column {rater!r}"
        return location

    def assign_column(self, role: str, column: DictionaryColumn) -> Self:
        return replace(self, columns={**self.columns, role: column})

    def drop_columns(self, *roles: str) -> Self:
        return replace(
            self,
            columns={role: column for role, column in self.columns.items() if role not in roles},
        )

    def select_columns(self, *roles: str) -> Self:
        """Return only the columns `roles`, without the item metadata."""
        columns = {role: column for role, column in self.columns.items() if role in roles}
        return replace(self, columns=columns, item_metadata={})

    def map_columns(self, transform: Callable[[DictionaryColumn], DictionaryColumn]) -> Self:
        """Apply `transform` to every column, including the item metadata."""
        return replace(
            self,
            columns={role: transform(column) for role, column in self.columns.items()},
            item_metadata={name: transform(column) for name, column in self.item_metadata.items()},
        )

    def assign_name(self, role: str, name: str) -> Self:
        return replace(self, names={**self.names, role: name})

    def add_diagnostic(self, diagnostic: Diagnostic) -> Self:
        return replace(self, diagnostics=(*self.diagnostics, diagnostic))

    def filter_rows(self, mask: Mask) -> Self:
        return self if mask.all() else self.gather_rows(np.flatnonzero(mask))

    def gather_rows(self, rows: Integers) -> Self:
        original = rows if self.original_rows is None else self.original_rows[rows]
        return replace(
            self.map_columns(lambda column: column.gather_rows(rows)), original_rows=original
        )

    @property
    def source_rows(self) -> Integers:
        """The index of each row in the concatenated sources."""
        return np.arange(len(self)) if self.original_rows is None else self.original_rows


def _merge_target_metadata(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return one row for each target id. A column whose dtypes differ becomes text."""
    columns = _concat_by_key(
        [({series.name: DictionaryColumn(series) for series in frame}, frame) for frame in frames]
    )
    merged = pl.DataFrame({name: column.values for name, column in columns.items()})
    return merged.unique("target", keep="first", maintain_order=True)


def _concat_by_key(
    parts: Sequence[tuple[Mapping[str, DictionaryColumn], Sized]],
) -> dict[str, DictionaryColumn]:
    """Concatenate the columns of (columns, table) pairs, with nulls for a missing key."""
    return {
        key: DictionaryColumn.concat_columns(
            [
                columns[key] if key in columns else DictionaryColumn.from_constant(None, len(table))
                for columns, table in parts
            ]
        )
        for key in dict.fromkeys(key for columns, _ in parts for key in columns)
    }
