"""Encoded labels, with the codebook and the metadata that results need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from consensio.core.arrays import Codes
from consensio.core.diagnostics import Diagnostic
from consensio.data.codebook import Codebook, Layout
from consensio.data.frame_library import FrameLibrary
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.method import Fit
from consensio.label_types.base import LabelType


@dataclass(frozen=True, eq=False)
class TargetGroup:
    """The labels of targets that share a label type, with group-local codes.

    `raters`, `targets` and `classes` map the local codes to those of the codebook.
    """

    labels: Labels
    items: Codes  # (units,)
    raters: Codes
    targets: Codes
    classes: Codes
    label_type: LabelType

    @property
    def layout(self) -> Layout:
        return Layout(self.raters, self.targets, self.classes)

    def iter_blocks_with_items(self) -> Iterator[tuple[Block, Codes]]:
        """Yield each block with the item code of each of its units."""
        start = 0
        for block in self.labels.executor.collect_parts(self.labels.blocks):
            yield block, self.items[start : start + block.n_units]
            start += block.n_units


@dataclass(frozen=True)
class InputMetadata:
    """The properties of the input, other than its labels, that results need."""

    name: str
    paths: list[Path]  # input files, which outputs must not overwrite
    library: FrameLibrary
    item_metadata: pl.DataFrame  # item metadata: one row for each item, or no columns
    blank_counts: dict[str, int]  # the number of missing labels by rater
    diagnostics: list[Diagnostic] = field(default_factory=list)
    key_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in `LabelTable`
    target_metadata: pl.DataFrame | None = None
    removed_raters: Sequence[str] = ()  # the ids of excluded and reference raters
    rater_metadata: pl.DataFrame | None = None  # further columns of the rater table, by "rater"
    # How the gold of review files was sampled: the codes "item" and "target" (0 without targets),
    # the index "sample" of the file, and the inclusion "probability", null if it was not random.
    gold_sample: pl.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    codebook: Codebook
    groups: list[TargetGroup]
    metadata: InputMetadata
    n_items: int  # On a cluster, the codebook has no items.

    @property
    def max_class_count(self) -> int:
        return max(len(group.classes) for group in self.groups)


class PartitionedDataset(NamedTuple):
    """A dataset, and the same items as one `Dataset` for each partition."""

    dataset: Dataset
    partitions: Partitioned[Dataset]
    members: Sequence[Sequence[int]]  # for each target group, the partitions that have its labels


class FittedDataset(NamedTuple):
    """A dataset with one `Fit` for each of its target groups."""

    dataset: Dataset
    fits: Sequence[Fit]
