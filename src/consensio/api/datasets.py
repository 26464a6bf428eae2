"""Read and preprocess the inputs of a local run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from consensio.api.item_columns import InputReader, attach_reader, get_file_versions
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.kinds import Kinds
from consensio.core.options import Options, join_list
from consensio.data.dataset import Dataset
from consensio.data.state import ModelState
from consensio.data.table import LabelTable
from consensio.engine.executor import Executor, Partitioned
from consensio.io.gold import read_gold
from consensio.io.inputs import Data, list_inputs, list_paths, read_labels
from consensio.io.item_table import find_kept_columns, open_item_table, read_item_table
from consensio.io.key_validation import validate_index, validate_repeats
from consensio.io.known_raters import infer_rater_columns
from consensio.preprocessing.encoding import LabelInput, encode_labels
from consensio.preprocessing.item_metadata import join_item_table
from consensio.preprocessing.model_codebook import resolve_model_options
from consensio.preprocessing.target_metadata import add_tag_metadata


def list_input_paths(*inputs: Data | None) -> list[Path]:
    """List the files of `inputs`, each of which may be a list."""
    return list_paths([part for data in inputs for part in list_inputs(data)])


def read_dataset(
    data: Data,
    gold: Data | None,
    options: Options,
    supported_kinds: Kinds,
    executor: Executor,
    model: ModelState | None = None,
    *,
    dense_tags: bool = False,
) -> Dataset:
    """Read and encode `data`, `gold` and `options.items`, with the codebook of any `model`."""

    def read_with_columns(names: Sequence[str]) -> Dataset:
        extended = replace(options, keep=[*(options.keep or ()), *names]) if names else options
        return _read_dataset(data, gold, extended, supported_kinds, executor, model, dense_tags)

    versions = get_file_versions(list_input_paths(data, gold, options.items))
    return attach_reader(InputReader(read_with_columns(()), versions, read_with_columns))


def _read_dataset(
    data: Data,
    gold: Data | None,
    options: Options,
    supported_kinds: Kinds,
    executor: Executor,
    model: ModelState | None,
    dense_tags: bool,
) -> Dataset:
    item_source = None if options.items is None else open_item_table(options)
    kept = {} if item_source is None else find_kept_columns(item_source, options)
    keep, excluded_paths = options.keep or (), list_input_paths(gold, options.items)
    options = replace(options, items=None, keep=[name for name in keep if name not in kept] or None)
    if model is not None:
        options = resolve_model_options(options, model.codebook)
    try:
        table = _read_table(data, options, excluded_paths, model)
    except InputError as error:
        if item_source is None or "keep" not in error.options:
            raise
        columns = f" The columns of {item_source.name} are {format_list(item_source.header, 40)}."
        raise InputError(*error.parts, columns) from None
    if options.repeats is None:
        validate_index(table)
    items = None if item_source is None else read_item_table(item_source, kept, table)
    questions = table["target"].values.unique() if "target" in table.columns else pl.Series()
    keys: dict[str, Any] = {role: join_list(names) for role, names in table.key_names.items()}
    label_values = None if gold is None else table["label"].values.unique()
    gold_reader = partial(read_gold, gold, replace(options, **keys), label_values=label_values)
    inputs = LabelInput(
        Partitioned([table]),
        gold_reader,
        validate_repeats,
        dense_tags=dense_tags or gold is not None,
    )
    del table  # `encode_labels` releases it before sorting.
    dataset = encode_labels(inputs, options, supported_kinds, executor, model).dataset
    dataset = add_tag_metadata(dataset, questions)
    return dataset if items is None else join_item_table(dataset, *items)


def _read_table(
    data: Data, options: Options, excluded_paths: list[Path], model: ModelState | None
) -> LabelTable:
    if model is None:
        return read_labels(data, options, excluded_paths)
    has_targets, adapt = model.codebook.n_targets > 1, partial(infer_rater_columns, model.codebook)
    return read_labels(data, options, excluded_paths, with_target=has_targets, adapted=adapt)
