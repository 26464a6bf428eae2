"""Split a dataset by kind of label, and concatenate the tables of its parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.arrays import Codes
from consensio.core.kinds import Kind
from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset, FittedDataset
from consensio.label_types.base import LabelType

CLASS_AXES = ("label", "truth", "above")


def split_dataset(dataset: Dataset) -> Iterator[tuple[LabelType, Dataset]]:
    """Yield the target groups of each kind, with the first one's label type. Codes are kept."""
    for kind in dict.fromkeys(group.label_type.kind for group in dataset.groups):
        groups = [group for group in dataset.groups if group.label_type.kind is kind]
        yield groups[0].label_type, replace(dataset, groups=groups)


def split_fitted(fitted: FittedDataset) -> Iterator[tuple[LabelType, FittedDataset]]:
    """Yield the parts of `split_dataset` with their fits."""
    fits = dict(zip(fitted.dataset.groups, fitted.fits, strict=True))
    for label_type, subset in split_dataset(fitted.dataset):
        yield label_type, FittedDataset(subset, [fits[group] for group in subset.groups])


def concat_kinds(tables: Mapping[Kind, pl.DataFrame], *, add_kind: bool = False) -> pl.DataFrame:
    """Concatenate diagonally. With several kinds, `add_kind` prepends a "kind" column."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    table = concat_tables(
        [table.select(pl.lit(kind.value).alias("kind"), pl.all()) for kind, table in tables.items()]
    )
    return table if add_kind else table.drop("kind")


def concat_tables(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate diagonally. Classes of different dtypes become text, unless all are numbers."""
    for name in CLASS_AXES:
        dtypes = {table[name].dtype for table in tables if name in table}
        if len(dtypes) > 1 and not all(dtype.is_numeric() for dtype in dtypes):
            tables = [
                table.with_columns(cast_to_text(table[name])) if name in table else table
                for table in tables
            ]
    return pl.concat(tables, how="diagonal_relaxed", rechunk=True)


def collect_targets(dataset: Dataset) -> Codes:
    """Return the sorted target codes of the dataset's groups."""
    return np.sort(np.concatenate([group.targets for group in dataset.groups]))


def collect_classes(dataset: Dataset) -> tuple[Codes, pl.Series]:
    """Return the sorted class codes of a dataset of one kind, and their values."""
    all_codes = np.concatenate([group.classes for group in dataset.groups])
    codes, index = np.unique(all_codes, return_index=True)
    return codes, pl.concat([group.label_type.classes for group in dataset.groups]).gather(index)
