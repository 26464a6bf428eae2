"""The item tables of a result whose partitions are on workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from consensio.cluster.executor import DaskExecutor
from consensio.cluster.output import write_parts
from consensio.core.arrays import Integers
from consensio.data.dataset import Dataset, FittedDataset, PartitionedDataset
from consensio.engine.executor import Partitioned
from consensio.engine.method import Fit
from consensio.engine.posterior import Posterior
from consensio.io.writers.files import Destination, check_destinations
from consensio.tables.items import build_item_table, build_probability_table, count_class_votes

T = TypeVar("T")


@dataclass(eq=False)
class PartitionedTables:
    """Provides "items" and "probabilities". Only `get_table` collects a table on the driver."""

    partitioned: PartitionedDataset
    executor: DaskExecutor
    fitted: FittedDataset

    def get_table(self, name: str) -> pl.DataFrame:
        return pl.concat(self.iter_parts(name))

    def iter_parts(self, name: str) -> Iterator[pl.DataFrame]:
        return self.executor.iter_parts(self._get_parts(name))

    def map_parts(self, name: str, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return self.executor.collect_parts(
            self.executor.map_blocks(function, self._get_parts(name))
        )

    def write_table(self, name: str, destination: Destination, escape: bool) -> None:
        if Path(destination).suffix:
            check_destinations([destination], self.fitted.dataset.metadata.paths)
        write_parts(self._get_parts(name), destination, escape, self.executor)

    def _get_parts(self, name: str) -> Partitioned[pl.DataFrame]:
        return self._item_parts if name == "items" else self._build_parts(name)

    @cached_property
    def _item_parts(self) -> Partitioned[pl.DataFrame]:
        return self._build_parts("items")

    def _build_parts(self, name: str) -> Partitioned[pl.DataFrame]:
        dataset, fits = self.fitted
        arguments = [[partition] for partition in self.partitioned.partitions.parts]
        for members, fit in zip(self.partitioned.members, fits, strict=True):
            for index, posterior in zip(members, fit.posteriors.parts, strict=True):
                arguments[index].append(posterior)
        votes = {int(group.targets[0]): count_class_votes(group) for group in dataset.groups}
        template = replace(fits[0], model=None, posteriors=Partitioned([]), unit_details={})  # type: ignore[arg-type]
        return self.executor.map_groups(partial(_build_part, name, votes, template), arguments)


def _build_part(
    name: str, votes: dict[int, Integers], template: Fit, partition: Dataset, *posteriors: Posterior
) -> pl.DataFrame:
    """`votes` maps the first target of each group to its class counts over all partitions."""
    fits = [replace(template, posteriors=Partitioned([posterior])) for posterior in posteriors]
    fitted = FittedDataset(partition, fits)
    if name == "probabilities":
        return build_probability_table(fitted)
    return build_item_table(fitted, [votes[int(group.targets[0])] for group in partition.groups])
