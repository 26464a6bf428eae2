"""Columns about the items that were not kept, read from the input on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import starmap, zip_longest
from pathlib import Path
from stat import S_ISREG
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Count, Option, render_message
from consensio.data.column import DictionaryColumn
from consensio.data.dataset import Dataset, InputMetadata
from consensio.io.inference.roles import normalize_name
from consensio.preprocessing.ids import lookup_ids

FileVersions = dict[Path, tuple[int, int] | None]


@dataclass(frozen=True, eq=False)
class InputReader:
    """Reads the input of `dataset` again."""

    dataset: Dataset
    file_versions: FileVersions
    read_dataset: Callable[[Sequence[str]], Dataset]  # takes further columns to keep

    def read_with_columns(self, names: Sequence[str]) -> Dataset:
        """Return `dataset` with the item columns `names`. Raise if the input has changed."""
        for path, version in get_file_versions([*self.file_versions]).items():
            if version is None or version != self.file_versions[path]:
                state = "has changed" if version else "is no longer available"
                raise _build_reread_error(names, f"{format_value(path)} {state}")
        dataset = self.read_dataset(names)
        if not _has_equal_labels(dataset, self.dataset):
            raise _build_reread_error(names, "the labels differ from those that were aggregated")
        return dataset


@dataclass(frozen=True, kw_only=True)
class RereadableMetadata(InputMetadata):
    """The metadata of a local run."""

    reader: InputReader

    def __reduce__(self) -> tuple[object, ...]:
        """Omit `reader` from a pickle, which must not contain the whole input."""
        return InputMetadata, tuple(value for name, value in vars(self).items() if name != "reader")


def attach_reader(reader: InputReader) -> Dataset:
    """Return `reader.dataset`, with `reader` in its metadata."""
    metadata = RereadableMetadata(**vars(reader.dataset.metadata), reader=reader)
    return replace(reader.dataset, metadata=metadata)


def get_file_versions(paths: Sequence[Path]) -> FileVersions:
    """Return the size and modification time of each path, or None unless it is a regular file."""
    versions: FileVersions = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError, ValueError):
            if str(path) != "-" and S_ISREG((status := path.stat()).st_mode):
                versions[path] = status.st_size, status.st_mtime_ns
    return versions


def read_item_columns(dataset: Dataset, options_by_name: Mapping[str, str]) -> list[pl.Series]:
    """Return each named column, with one row for each item code.

    `options_by_name` has, for each column, the option that names it.
    """
    source, metadata = dataset, dataset.metadata
    if missing := [name for name in options_by_name if _find_kept_column(dataset, name) is None]:
        if not isinstance(metadata, RereadableMetadata):
            raise _build_reread_error(missing, "the input is no longer available")
        with rename_keep_option(options_by_name):
            source = metadata.reader.read_with_columns(missing)
    columns = [_get_constant_column(source, *entry) for entry in options_by_name.items()]
    if source.codebook.items.equals(dataset.codebook.items):
        return columns
    rows = lookup_ids(DictionaryColumn(dataset.codebook.items), source.codebook.items)
    return [column.gather(rows) for column in columns]


@contextmanager
def rename_keep_option(options_by_name: Mapping[str, str]) -> Iterator[None]:
    """In an error about a column of `options_by_name`, name its option instead of `keep`."""
    try:
        yield
    except InputError as error:
        if Option("keep") in error.parts:
            subject = render_message(error.parts[: error.parts.index(Option("keep"))])
            for name, option in options_by_name.items():
                if format_value(name) in subject:
                    parts = (Option(option) if p == Option("keep") else p for p in error.parts)
                    raise InputError(*parts) from None
        raise


def _find_kept_column(dataset: Dataset, name: str) -> pl.Series | None:
    kept = dataset.metadata.item_metadata
    if name in kept:
        return kept[name]
    return next((c for c in kept if normalize_name(c.name) == normalize_name(name)), None)


def _get_constant_column(dataset: Dataset, name: str, option: str) -> pl.Series:
    """Return the kept column `name`. Raise if it has several values for one item."""
    if (column := _find_kept_column(dataset, name)) is None:
        raise InputError(f"The items have no column {format_value(name)} (", Option(option), ").")
    for diagnostic in dataset.metadata.diagnostics:
        is_conflict = diagnostic.code == "item-metadata-conflict"
        if is_conflict and str(diagnostic).endswith(f" {format_value(column.name)}."):
            keys = dataset.metadata.key_names.get("item") or ["ID"]
            raise InputError(
                f"{format_value(column.name)} (",
                Option(option),
                ") has several values within ",
                Count(diagnostic.count or 0, "item"),
                ". If each value is a separate item, use a key of several columns, as in ",
                Option("item", [*keys, column.name]),
                ".",
            )
    return column


def _has_equal_labels(left: Dataset, right: Dataset) -> bool:
    def list_arrays(dataset: Dataset) -> list[NDArray[Any]]:
        return [
            array
            for group in dataset.groups
            for block, items in group.iter_blocks_with_items()
            for array in (items, block.starts, block.rater, block.value)
        ]

    pairs = zip_longest(list_arrays(left), list_arrays(right), fillvalue=np.empty(0))
    return left.codebook.items.equals(right.codebook.items) and all(starmap(np.array_equal, pairs))


def _build_reread_error(names: Sequence[str], reason: str) -> InputError:
    return InputError(
        f"Cannot read {format_list(names)} from the input: {reason}. Aggregate again with ",
        Option("keep", list(names)),
        ".",
    )
