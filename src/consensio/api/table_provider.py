"""Access to the main tables of a result, whether they are local or partitioned."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import polars as pl

from consensio.analysis.raters.table import build_rater_table
from consensio.data.dataset import FittedDataset
from consensio.io.writers.files import Destination, check_destinations, write_table
from consensio.tables.items import build_item_table, build_probability_table
from consensio.tables.wide import build_wide_table

T = TypeVar("T")
TABLE_BUILDERS: dict[str, Callable[[FittedDataset], pl.DataFrame]] = {
    "items": build_item_table,
    "probabilities": build_probability_table,
    "raters": build_rater_table,
    "wide": build_wide_table,
}


class TableProvider(Protocol):
    """Implemented by `LocalTables` and by `cluster.tables.PartitionedTables`."""

    def get_table(self, name: str) -> pl.DataFrame: ...
    def iter_parts(self, name: str) -> Iterator[pl.DataFrame]: ...
    def map_parts(self, name: str, function: Callable[[pl.DataFrame], T]) -> list[T]: ...
    def write_table(self, name: str, destination: Destination, escape: bool) -> None: ...


class LocalTables:
    """Builds each table in this process on first use, as a single part."""

    def __init__(self, fitted: FittedDataset) -> None:
        self.fitted = fitted
        self._cache: dict[str, pl.DataFrame] = {}

    def get_table(self, name: str) -> pl.DataFrame:
        if name not in self._cache:
            self._cache[name] = TABLE_BUILDERS[name](self.fitted)
        return self._cache[name]

    def iter_parts(self, name: str) -> Iterator[pl.DataFrame]:
        return iter([self.get_table(name)])

    def map_parts(self, name: str, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return [function(self.get_table(name))]

    def write_table(self, name: str, destination: Destination, escape: bool) -> None:
        check_destinations([destination], self.fitted.dataset.metadata.paths)
        write_table(self.get_table(name), destination, escape=escape)
