"""The interface of an opened file or data frame."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from consensio.data.column import DictionaryColumn


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """A table whose header is known and whose columns are read on demand."""

    name: str
    header: Sequence[str]
    path: Path | None = None  # None for a data frame or standard input
    first_row: int = 0  # number of the first data row in messages
    is_typed: bool = True  # False if all values are read as strings
    should_encode_ids: bool = True  # False skips dictionary encoding of high-cardinality columns
    may_overlap: bool = True  # False if no record can occur twice
    default_decimal: str | None = "point"  # None if both decimal marks are common

    @abstractmethod
    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        """Return the columns at these header positions."""

    def read_by_role(
        self, roles: Mapping[str, int], metadata: Mapping[str, int]
    ) -> tuple[dict[str, DictionaryColumn], dict[str, DictionaryColumn]]:
        """Return the columns of `roles` and of the item `metadata`, reading each position once."""
        distinct = list(dict.fromkeys([*roles.values(), *metadata.values()]))
        columns = dict(zip(distinct, self._read_raw(distinct), strict=True))
        return (
            {role: self._prepare_role(columns[index]) for role, index in roles.items()},
            {
                name: self._prepare_metadata(columns[index], index)
                for name, index in metadata.items()
            },
        )

    def _read_raw(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return self.read(positions)

    def _prepare_role(self, column: DictionaryColumn) -> DictionaryColumn:
        return column

    def _prepare_metadata(self, column: DictionaryColumn, position: int) -> DictionaryColumn:
        return column

    def read_frame(self, names: Sequence[str]) -> pl.DataFrame:
        """Return the named columns, with lists preserved and blank strings as null."""
        columns = self.read([self.header.index(name) for name in names])
        return pl.DataFrame(
            dict(zip(names, (column.to_series() for column in columns), strict=True))
        )

    def list_scalar_positions(self) -> list[int]:
        """Return the positions of the columns that `read` accepts."""
        return list(range(len(self.header)))

    def get_row_names(self, size: int) -> DictionaryColumn:
        """Return the item ids to use if there is no item column."""
        return DictionaryColumn(pl.int_range(size, eager=True) + min(self.first_row, 1))

    def format_location(self, row: int) -> str:
        return f"{self.name}, row {self.first_row + row}"
