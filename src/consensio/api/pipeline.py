"""The aggregation pipeline: read, preprocess, fit and write."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from consensio import methods
from consensio.api.datasets import list_input_paths, read_dataset
from consensio.api.extension import extend_fits
from consensio.api.humans import HumanOptions, RaterNames, separate_humans
from consensio.api.inputs import FrameT, LabelData
from consensio.api.model import load
from consensio.api.prediction import predict_labels
from consensio.api.result import FittedModel, Result, TableName
from consensio.api.table_provider import TableProvider
from consensio.core.errors import InputError, build_local_only_error
from consensio.core.kinds import ORDINAL_KINDS, Kind
from consensio.core.messages import Option
from consensio.core.options import InputOptionsWithoutKind, KindOption, Options
from consensio.core.parameters import validate_integer
from consensio.data.dataset import Dataset, FittedDataset
from consensio.engine.executor import Executor
from consensio.engine.loop import Iteration, Loop
from consensio.engine.method import Method
from consensio.io.inputs import Data
from consensio.io.writers.files import (
    ANY_SUFFIX,
    Destination,
    check_destinations,
    check_output_directories,
)
from consensio.persistence.files import check_replaceable
from consensio.tables.kinds import split_dataset


def aggregate(
    data: LabelData[FrameT],
    kind: KindOption = None,
    method: str | Method | None = None,
    gold: Data | None = None,
    seed: int = 0,
    *,
    humans: RaterNames | None = None,
    epsilon: float | None = None,
    set: Mapping[str, object] | None = None,
    model: FittedModel | Destination | None = None,
    threads: int | None = None,
    cluster: object = None,
    callback: Callable[[Iteration], object] | None = None,
    output: Destination | None = None,
    probabilities: Destination | None = None,
    raters: Destination | None = None,
    save: Destination | None = None,
    wide: bool = False,
    escape: bool = True,
    **options: Unpack[InputOptionsWithoutKind],
) -> Result[FrameT]:
    """Estimate the consensus label of every item, its uncertainty, and each rater's quality.

    Args:
        data: A file, a directory, a pandas, polars or pyarrow table, an array, or a list of them.
        kind: "nominal", "ordinal" or "continuous", or one for each question, such as
            `{"safe": "nominal"}`. By default it is inferred from the labels.
        method: A name, or an object from `consensio.methods`. By default, "auto".
        gold: Known answers, as a table or file of item, [target] and label, or a list of them.
        seed: The seed of stochastic methods. Results depend only on it and on the labels.
        humans: The reference raters, as ids or patterns such as "human_*". Their consensus is
            gold, and every other rater gets the alternative annotator test.
        epsilon: The margin of that test, in favour of the other raters. By default, 0.2.
        set: Parameters of the method, by name.
        model: A fitted or saved model, to use in place of a method without fitting.
        threads: The number of threads. By default, one for each core.
        cluster: The address of a Dask scheduler, a Dask client, or "local".
        callback: Called after every iteration.
        output: A file for `Result.items`, in the format of its extension.
        probabilities: A file for `Result.probabilities`.
        raters: A file for `Result.raters`.
        save: A file for `Result.model`.
        wide: Write `Result.table("wide")` to `output`, with one row for each item.
        escape: In CSV and TSV files, escape text that a spreadsheet would run as a formula.
        **options: How to read the labels; see `consensio.InputOptions`.

    Raises:
        InputError: The data or an option is invalid.
    """
    # The probabilities come first, so that nothing is written if they are undefined.
    outputs: dict[TableName, Destination | None]
    outputs = {
        "probabilities": probabilities,
        "wide" if wide else "items": output,
        "raters": raters,
    }
    inputs = list_input_paths(data, gold, model, options.get("items"))
    seed = validate_integer("seed", seed, minimum=0)
    human_options = HumanOptions.from_keywords(humans, epsilon, seed)
    if cluster is not None and humans is not None:
        raise InputError(Option("humans"), " cannot be combined with ", Option("cluster"), ".")
    if cluster is not None and wide:
        raise build_local_only_error("The wide table")
    if cluster is not None and options.get("items") is not None:
        raise InputError(
            Option("items"),
            " cannot be combined with ",
            Option("cluster"),
            ". Join the table to the output instead.",
        )
    _check_outputs(outputs, save, inputs, is_partitioned=cluster is not None)
    if model is None:
        method = methods.resolve_method(method or "auto", set)
        input_options = Options.from_keywords({"kind": kind, **options})
        if isinstance(input_options.kind, str) and input_options.kind in tuple(Kind):
            check_supported_kind(method, Kind(input_options.kind), n_classes=2)
        loop = Loop(seed, callback)
        if cluster is None:
            executor = Executor.from_threads(threads)
            kinds, has_humans = method.supported_kinds, human_options is not None
            dataset = read_dataset(
                data, gold, input_options, kinds, executor, dense_tags=has_humans
            )
            if human_options is None:
                result = fit(dataset, method, loop)
            else:
                dataset, training, _ = separate_humans(dataset, human_options)
                result = fit(training, method, loop)
                result = Result(extend_fits(result.fitted, dataset), result.model, loop)
        else:
            from consensio.cluster.job import fit_on_cluster

            fit_dataset = partial(fit, method=method, loop=loop)
            result = fit_on_cluster(
                cluster, data, gold, input_options, method.supported_kinds, threads, fit_dataset
            )
    elif method is not None or set or cluster is not None:
        raise InputError(
            Option("model"),
            " is not refitted, so it cannot be combined with ",
            Option("method"),
            ", ",
            Option("set"),
            " or ",
            Option("cluster"),
            ".",
        )
    else:
        model = model if isinstance(model, FittedModel) else load(model)
        input_options = Options.from_keywords({"kind": kind, **options})
        executor = Executor.from_threads(threads)
        fitted = predict_labels(model, data, gold, input_options, None, executor, human_options)
        result = Result(fitted, model, Loop())
    for name, destination in outputs.items():
        if destination is not None:
            result.write(name, destination, escape=escape)
    if save is not None:
        result.model.save(save)
    return result


def _check_outputs(
    outputs: Mapping[TableName, Destination | None],
    save: Destination | None,
    inputs: list[Path],
    *,
    is_partitioned: bool,
) -> None:
    """Only a partitioned table can be written as a directory."""
    paths = {name: Path(path) for name, path in outputs.items() if path is not None}
    directories = [
        path
        for name, path in paths.items()
        if is_partitioned and name != "raters" and not path.suffix
    ]
    check_output_directories(directories)
    check_destinations([path for path in paths.values() if path not in directories], inputs)
    check_destinations([save], [*inputs, *paths.values()], ANY_SUFFIX)
    if save is not None:
        check_replaceable(save)


def fit(
    dataset: Dataset,
    method: Method,
    loop: Loop,
    create_tables: Callable[[FittedDataset], TableProvider] | None = None,
) -> Result[Any]:
    """Fit each target group. A cluster passes `create_tables` for its partitioned tables."""
    for label_type, subset in split_dataset(dataset):
        check_supported_kind(method, label_type.kind, subset.max_class_count)
    fitted = FittedDataset(dataset, [method.fit(group.labels, loop) for group in dataset.groups])
    model = FittedModel(
        method,
        replace(dataset.codebook, items=dataset.codebook.items.clear()),
        tuple(group.layout for group in dataset.groups),
        tuple(group_fit.model for group_fit in fitted.fits),
    )
    return Result(fitted, model, loop, create_tables(fitted) if create_tables else None)


def check_supported_kind(method: Method, kind: Kind, n_classes: int) -> None:
    """Raise if `method` does not support labels of `kind` with `n_classes` classes."""
    if method.can_fit(kind, n_classes):
        return
    names = [name for name, other in methods.REGISTRY.items() if other.can_fit(kind, n_classes)]
    alternatives = f"one of {', '.join(names)}."
    if method.supported_kinds == ORDINAL_KINDS and kind is Kind.NOMINAL:
        raise InputError(
            f"{method.name} needs two classes or ordinal grades, but got {n_classes:,} nominal ",
            "classes. If they are grades, set ",
            Option("kind", "ordinal"),
            " or ",
            Option("order"),
            f". Otherwise use {alternatives}",
        )
    raise InputError(f"{method.name} does not fit {kind} labels. Use {alternatives}")
