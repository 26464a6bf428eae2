"""Measure inter-rater agreement."""

from typing import Any, Unpack, cast

import polars as pl

from consensio.analysis.agreement.pairs import build_pair_table
from consensio.analysis.agreement.table import build_agreement_table
from consensio.api.datasets import list_input_paths, read_dataset
from consensio.api.inputs import FrameT, LabelData
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.kinds import ALL_KINDS
from consensio.core.messages import Option
from consensio.core.options import InputOptionsWithoutKind, KindOption, Options
from consensio.core.parameters import validate_integer
from consensio.data.dataset import Dataset
from consensio.engine.executor import Executor
from consensio.io.inputs import Data
from consensio.io.writers.files import Destination, check_destinations, write_table
from consensio.tables.keys import add_target_keys


def agreement(
    data: LabelData[FrameT],
    kind: KindOption = None,
    *,
    pairs: bool = False,
    seed: int = 0,
    threads: int | None = None,
    output: Destination | None = None,
    escape: bool = True,
    **options: Unpack[InputOptionsWithoutKind],
) -> FrameT:
    """Measure inter-rater agreement, overall and on each target.

    Args:
        data: The labels, as for `consensio.aggregate`, whose keywords for reading also apply.
        kind: "nominal", "ordinal" or "continuous", or one for each question, such as
            `{"safe": "nominal"}`. By default it is inferred from the labels.
        pairs: Measure each pair of raters instead, on the items that both labelled.
        seed: Has no effect, since the statistics are deterministic.
        threads: By default, one for each core.
        output: A file for the table, in the format that its extension names.
        escape: In CSV and TSV files, keep text from running as a formula.

    Returns:
        [target], statistic, value, lower, upper (95%) and note. Overall rows have a null target.
        With `pairs`: rater_a, rater_b, [target], n_items and the same, without overall rows.
        The manual's page on agreement defines the statistics.

    Raises:
        InputError: The data or an option is invalid.
    """
    if not isinstance(pairs, bool):
        raise InputError(Option("pairs"), f" must be True or False, not {format_value(pairs)}.")
    check_destinations([output], list_input_paths(data, options.get("items")))
    dataset = read_agreement_input(data, seed=seed, threads=threads, kind=kind, **options)
    table = compute_agreement(dataset, pairs=pairs)
    if output is not None:
        write_table(table, output, escape=escape)
    roles = {"target": "target", "rater_a": "rater", "rater_b": "rater"}
    return cast(FrameT, dataset.metadata.library.export_table(table, roles))


def compute_agreement(dataset: Dataset, *, pairs: bool) -> pl.DataFrame:
    """Return the table of `agreement`."""
    build_table = build_pair_table if pairs else build_agreement_table
    return add_target_keys(build_table(dataset), dataset)


def read_agreement_input(data: Data, *, seed: int, threads: int | None, **options: Any) -> Dataset:
    """Validate the arguments of `agreement`, and read and encode `data`."""
    validate_integer("seed", seed, minimum=0)
    return read_dataset(
        data,
        None,
        Options.from_keywords(options),
        ALL_KINDS,
        Executor.from_threads(threads),
        dense_tags=True,
    )
