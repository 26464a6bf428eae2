"""The encoding sequence, shared by local runs, prediction and clusters.

1. `summarize_partition` reduces each partition to its distinct targets and labels.
2. `split_questions` separates the questions that differ in kind, and `encode_question_sets` infers
   the kind, targets and classes of each set, unless a fitted model supplies them.
3. `encode_partition` encodes the ids and the gold.
4. Repeats are resolved, and the rows are split into target groups and blocks.

A local run has one partition, which is its own summary, so it skips summarizing and merging.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Floats, Mask
from consensio.core.diagnostics import Diagnostic, merge_diagnostics
from consensio.core.kinds import Kinds
from consensio.core.options import Options
from consensio.data.codebook import Codebook, Scale
from consensio.data.column import DictionaryColumn
from consensio.data.dataset import InputMetadata, PartitionedDataset
from consensio.data.state import ModelState
from consensio.data.table import LabelTable
from consensio.engine.executor import Executor, Partitioned
from consensio.preprocessing import filtering, merging
from consensio.preprocessing.grades import count_label_pairs, infer_grades
from consensio.preprocessing.grouping import (
    GroupSchema,
    build_dataset,
    find_used_classes,
    group_targets,
    merge_scales,
)
from consensio.preprocessing.overlap import Overlap, check_single_item, describe_overlap
from consensio.preprocessing.partition import EncodedRows, ScaleLabels, encode_partition
from consensio.preprocessing.question_sets import (
    create_cluster_error,
    split_by_model,
    split_questions,
)
from consensio.preprocessing.repeats import Repeats
from consensio.preprocessing.scales import encode_question_sets
from consensio.preprocessing.summary import LabelLookup, summarize_partition


@dataclass(frozen=True)
class LabelInput:
    """The label tables, and the operations that need access to the input files.

    Attributes:
        tables: One table for each partition. `encode_labels` empties it to release the memory.
        read_gold: Returns the gold table, given the targets of the labels.
        validate_repeats: Raises if repeats are distinct items or questions. Its arguments are the
            table, the fields of `Repeats` and the rater ids.
        partition_items: Returns the partition index of each item id. None in a local run.
        indices: The index of each partition.
        dense_tags: Whether every (item, tag) pair is needed, however few were chosen.
    """

    tables: Partitioned[LabelTable]
    read_gold: Callable[[pl.Series | None], LabelTable | None]
    validate_repeats: Callable[[LabelTable, Codes, Mask, pl.Series], None]
    partition_items: Callable[[DictionaryColumn], Codes] | None = None
    indices: Partitioned[int] = field(default_factory=lambda: Partitioned([0]))
    dense_tags: bool = False

    @property
    def is_local(self) -> bool:
        return self.partition_items is None


@dataclass
class _ScaleRows:
    """The rows of one set of questions. Each step replaces `partitions` to release the memory."""

    partitions: Partitioned[EncodedRows]
    options: Options
    model: ModelState | None


def encode_labels(
    inputs: LabelInput,
    options: Options,
    supported_kinds: Kinds,
    executor: Executor,
    model: ModelState | None = None,
) -> PartitionedDataset:
    """Encode `inputs`, with the kind, targets and classes of `model` if it is given."""
    # The tables are released when this returns, before sorting copies the rows.
    parts, metadata = _encode_rows(inputs, options, supported_kinds, executor, model)
    diagnostics, schemas, scales = [*metadata.diagnostics], [], []
    for part in parts:
        if inputs.is_local:
            codebook = part.partitions.parts[0].codebook
        else:
            codebook, part.partitions = merging.merge_codebooks(part.partitions, executor)
        part.partitions = _resolve_repeats(part.partitions, codebook, inputs, options, executor)
        n_items, part_diagnostics = executor.sum_blocks(
            lambda rows: (len(rows.codebook.items), [*rows.diagnostics]), part.partitions
        )
        diagnostics += part_diagnostics
        if part.model is None:
            part_scales, part_schemas, inferred = _infer_schemas(part, codebook, executor)
            scales += part_scales
            diagnostics += inferred
        else:
            part_schemas = [
                GroupSchema.from_codes(layout.targets, layout.classes, codebook)
                for layout in part.model.layouts
            ]
        schemas.append(part_schemas)
    if model is None:
        codebook = replace(codebook, scales=tuple(scales))
        diagnostics += _check_design(parts, codebook, n_items, executor)
    elif len(model.codebook.scales) > 1:
        fixed = [s.classes and replace(s.classes, is_fixed=True) for s in model.codebook.scales]
        scales = [s._replace(classes=c) for s, c in zip(model.codebook.scales, fixed, strict=True)]
    metadata = replace(metadata, diagnostics=merge_diagnostics(diagnostics))

    if not inputs.is_local:
        if codebook.targets is not None and len(scales) > 1:
            raise create_cluster_error([codebook.targets[s.targets].to_list() for s in scales])
        partitions = parts[0].partitions
        return merging.merge_groups(partitions, codebook, schemas[0], metadata, n_items, executor)
    samples = [s for part in parts if (s := part.partitions.parts[0].gold_sample) is not None]
    if samples:
        metadata = replace(
            metadata, gold_sample=pl.concat(samples).sort("item", "target", "sample")
        )
    datasets = [
        build_dataset(part.partitions.parts[0], codebook, part_schemas, metadata, executor)
        for part, part_schemas in zip(parts, schemas, strict=True)
    ]
    dataset = merge_scales(datasets, scales) if len(scales) > 1 else datasets[0]
    return PartitionedDataset(dataset, Partitioned([dataset]), [[0]] * len(dataset.groups))


def _encode_rows(
    inputs: LabelInput,
    options: Options,
    supported_kinds: Kinds,
    executor: Executor,
    model: ModelState | None,
) -> tuple[list[_ScaleRows], InputMetadata]:
    """Run steps 1 to 3, and return the partitions that have labels, for each set of questions."""
    tables = filtering.filter_raters(inputs.tables, options, executor)
    inputs.tables.parts.clear()
    if inputs.is_local:
        summary = tables.parts.pop()
    else:
        summary = executor.sum_blocks(summarize_partition, tables).to_table()
    if model is None:
        sets = split_questions(summary, options, supported_kinds)
    else:
        sets = split_by_model(summary, options, model.codebook)
    if len(sets) > 1 and not inputs.is_local:
        raise create_cluster_error([question_set.questions for question_set in sets])
    scales, diagnostics = encode_question_sets(sets, supported_kinds, model, inputs.dense_tags)
    del sets
    summary, codebook = scales[0].labels.table, scales[0].codebook
    if inputs.is_local:
        parts = Partitioned[Any]([scales])
    else:
        lookup, template = LabelLookup.from_summary(scales[0].labels, codebook), scales[0][1:]
        parts = executor.map_blocks(
            lambda table: [ScaleLabels(lookup.encode_table(table, template[1]), *template)], tables
        )
    del tables

    gold = inputs.read_gold(codebook.targets)
    row_counts, missing_counts, table_diagnostics = executor.sum_blocks(_get_statistics, parts)
    if missing_counts:
        active_raters = executor.sum_blocks(_list_raters, parts)
        table_diagnostics += filtering.describe_missing_labels(missing_counts, set(active_raters))
    if not inputs.is_local:  # Only the summary was checked against the scale.
        codes = "invalid-labels", "possible-placeholders"
        table_diagnostics += [entry for entry in summary.diagnostics if entry.code in codes]
    sources = [*summary.sources, *(() if gold is None else gold.sources)]
    metadata = InputMetadata(
        name=summary.name,
        paths=[source.path for source in sources if source.path],
        library=summary.library,
        item_metadata=pl.DataFrame(),
        blank_counts=dict(missing_counts),
        diagnostics=[*table_diagnostics, *diagnostics],
        key_names=summary.key_names,
        target_metadata=summary.target_metadata,
        removed_raters=[str(rater) for rater in options.exclude_rater or () if rater != ""],
        rater_metadata=summary.rater_metadata,
    )

    parts = Partitioned([*compress(parts.parts, row_counts)])
    indices = Partitioned[int]([*compress(inputs.indices.parts, row_counts)])
    encoded = executor.map_blocks(encode_partition, parts, indices, gold, inputs.partition_items)
    return [
        _ScaleRows(executor.map_blocks(itemgetter(index), encoded), scale.options, scale.model)
        for index, scale in enumerate(scales)
    ], metadata


def _get_statistics(
    scales: Sequence[ScaleLabels],
) -> tuple[list[int], Counter[str], list[Diagnostic]]:
    tables = [scale.labels.table for scale in scales]
    blank_counts = sum((Counter(table.blank_counts) for table in tables), Counter[str]())
    return [sum(map(len, tables))], blank_counts, [d for t in tables for d in t.diagnostics]


def _list_raters(scales: Sequence[ScaleLabels]) -> list[str]:
    return [name for scale in scales for name in filtering.list_raters(scale.labels.table)]


def _resolve_repeats(
    partitions: Partitioned[EncodedRows],
    codebook: Codebook,
    inputs: LabelInput,
    options: Options,
    executor: Executor,
) -> Partitioned[EncodedRows]:
    class_counts = ambiguous_dates = None
    if codebook.classes is not None:
        class_counts = executor.sum_blocks(EncodedRows.count_classes, partitions)
    if options.needs_time:
        ambiguous_dates = executor.sum_blocks(EncodedRows.list_ambiguous_dates, partitions)
    resolved = executor.map_blocks(
        EncodedRows.resolve_repeats, partitions, class_counts, ambiguous_dates
    )
    if not options.repeats:
        _validate_repeats(resolved, inputs.validate_repeats, executor)
    return executor.map_blocks(itemgetter(0), resolved)


def _validate_repeats(
    resolved: Partitioned[tuple[EncodedRows, Repeats]],
    validate: Callable[[LabelTable, Codes, Mask, pl.Series], None],
    executor: Executor,
) -> None:
    """Validation reads the input again, so it runs only if over 1% of the rows are repeats."""

    def count_repeats(pair: tuple[EncodedRows, Repeats]) -> tuple[Sequence[int], int]:
        return [len(pair[1].rows)], pair[0].repeat_policy.n_rows

    def validate_partition(pair: tuple[EncodedRows, Repeats]) -> None:
        validate(pair[0].repeat_policy.table, *pair[1], pair[0].codebook.raters)

    repeat_counts, n_rows = executor.sum_blocks(count_repeats, resolved)
    if 100 * sum(repeat_counts) > n_rows:
        sample = Partitioned[object]([resolved.parts[np.argmax(repeat_counts)]])
        executor.collect_parts(executor.map_blocks(validate_partition, sample))


def _infer_schemas(
    part: _ScaleRows, codebook: Codebook, executor: Executor
) -> tuple[list[Scale], list[GroupSchema], list[Diagnostic]]:
    """Finalize the kinds, which needs the sorted rows, and group the targets."""

    def count_pairs(*shape: int) -> Floats:
        return executor.sum_blocks(lambda p: count_label_pairs(p.rows, *shape), part.partitions)

    scales, diagnostics = infer_grades(codebook, part.options, count_pairs)
    used_classes = executor.sum_blocks(find_used_classes, part.partitions).values
    schemas = [
        schema
        for scale in scales
        for schema in group_targets(used_classes, replace(codebook, scales=(scale,)))
    ]
    return scales, schemas, diagnostics


def _check_design(
    parts: Sequence[_ScaleRows], codebook: Codebook, n_items: int, executor: Executor
) -> list[Diagnostic]:
    """Diagnose degenerate designs, from the sorted rows."""
    partitions = Partitioned[EncodedRows]([p for part in parts for p in part.partitions.parts])
    diagnostics = []
    if n_items == 1:
        diagnostics += executor.sum_blocks(check_single_item, partitions, parts[0].options)
    overlap = executor.sum_blocks(Overlap.from_partition, partitions)
    return diagnostics + describe_overlap(overlap, codebook, n_items)
