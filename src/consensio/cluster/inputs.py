"""Read label files on workers, as input for the encoding sequence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from consensio.cluster.executor import DaskExecutor
from consensio.cluster.shuffle import drop_unused_values, shuffle_by_item
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.questions import list_questions
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.engine.executor import Partitioned
from consensio.io import directories
from consensio.io.files import format_path, open_file
from consensio.io.gold import read_gold
from consensio.io.headerless import resolve_header
from consensio.io.inference import roles
from consensio.io.inputs import Data, read_source
from consensio.io.key_validation import validate_repeats
from consensio.io.questions import drop_target, has_varying_target, select_questions
from consensio.preprocessing.encoding import LabelInput
from consensio.preprocessing.filtering import validate_cell_sizes

BYTES_PER_TASK = 32_000_000  # Smaller files are read together, to limit the number of tasks.


@dataclass(frozen=True, kw_only=True, eq=False)
class _FileReference(Source):
    """A source without its content, which is cheap to send. Reading reopens the file."""

    options: Options

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        source = _open_source(Path(self.path or ""), self.options)
        return resolve_header(source, self.options).read(positions)

    def list_scalar_positions(self) -> list[int]:
        return _open_source(Path(self.path or ""), self.options).list_scalar_positions()


def read_partitions(
    files: Sequence[Path], gold: Data | None, options: Options, executor: DaskExecutor
) -> LabelInput:
    """Read `files` into partitions that each hold all labels of a range of items."""
    named_files = list(zip(files, directories.derive_rater_names(files), strict=True))
    task_indices = np.cumsum([file.stat().st_size for file in files]) // BYTES_PER_TASK
    bounds = [*np.unique(task_indices, return_index=True)[1], len(files)]
    tasks = executor.submit_values([named_files[start:stop] for start, stop in pairwise(bounds)])
    batches = executor.map_blocks(_read_batch, tasks, options, len(files))
    n_rows, item_types, is_rater_file, skipped = executor.sum_blocks(lambda pair: pair[1], batches)
    if not n_rows:
        raise InputError("There are no labels in these files.")
    if len(set(is_rater_file)) > 1:
        raise InputError("Some of the files have a rater column, and some have none.")
    if any(is_rater_file):
        directories.check_rater_file_names(
            [file for file in files if format_path(file) not in skipped]
        )
    raters = [name for file, name in named_files if format_path(file) not in skipped]
    diagnostics = directories.describe_file_selection(any(is_rater_file), skipped, raters)

    tables = Partitioned[LabelTable | None](executor.select_element(batches.parts, 0))
    partitions, ranges = shuffle_by_item(tables, n_rows, len(set(item_types)) > 1, executor)
    partitions = _select_targets(partitions, options, executor)
    partitions = executor.map_blocks(_finalize_partition, partitions, diagnostics)

    def read_gold_table(targets: pl.Series | None) -> LabelTable | None:
        table = read_gold(gold, options, targets)
        return None if table is None else _strip_sources(table, options)

    indices = executor.submit_values(range(len(partitions.parts)))
    return LabelInput(
        partitions, read_gold_table, validate_repeats, ranges.partition_items, indices
    )


def _open_source(path: Path, options: Options) -> Source:
    return open_file(path, options, partial(roles.is_known, options))


def _strip_sources(table: LabelTable, options: Options) -> LabelTable:
    sources = [
        _FileReference(
            name=source.name,
            header=source.header,
            path=source.path,
            first_row=source.first_row,
            is_typed=source.is_typed,
            default_decimal=source.default_decimal,
            options=options,
        )
        for source in table.sources
    ]
    return replace(drop_unused_values(table), sources=sources)


def _read_batch(
    files: Sequence[tuple[Path, str]], options: Options, n_files: int
) -> tuple[LabelTable | None, tuple[int, list[str], list[bool], list[str]]]:
    """Return the table, and additive statistics about the (path, rater name) pairs in `files`."""
    tables, is_rater_file, skipped = [], [], []
    for path, name in files:
        source = _open_source(path, options)
        if n_files > 1 and directories.is_gold_or_result(source):
            skipped.append(source.name)
            continue
        is_rater_file.append(n_files > 1 and roles.is_single_rater(source, options))
        tables.append(read_source(source, name if is_rater_file[-1] else None, options, n_files))
        if tables[-1].layout != "long":
            raise InputError(f"A cluster reads only long tables, and {source.name} is not one.")
    item_types = [str(table["item"].values.dtype) for table in tables if len(table)]
    statistics = sum(map(len, tables)), item_types, is_rater_file, skipped
    if not tables:
        return None, statistics
    return _strip_sources(
        validate_cell_sizes(LabelTable.concat_tables(tables)), options
    ), statistics


def _select_targets(
    tables: Partitioned[LabelTable], options: Options, executor: DaskExecutor
) -> Partitioned[LabelTable]:
    """Apply the rules of `settle_questions` for long tables across all partitions."""
    has_target = executor.sum_blocks(lambda table: "target" in table.columns, tables)
    is_inferred = has_target and options.target is None
    if is_inferred and not executor.sum_blocks(has_varying_target, tables):
        tables, has_target = executor.map_blocks(drop_target, tables), False
    if not options.question:
        return tables
    questions = sorted(set(executor.sum_blocks(list_questions, tables))) if has_target else []
    return executor.map_blocks(select_questions, tables, options.question, questions)


def _finalize_partition(table: LabelTable, diagnostics: Sequence[Diagnostic]) -> LabelTable:
    if table["label"].is_list().any():
        raise InputError("A cluster does not support multiple choice. Use one row for each tag.")
    return replace(table, diagnostics=(*diagnostics, *table.diagnostics))
