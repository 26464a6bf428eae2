"""Compare methods on labels for which some truth is known."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple, Unpack, cast

import polars as pl

from consensio.api.datasets import list_input_paths, read_dataset
from consensio.api.inputs import FrameT, LabelData
from consensio.api.pipeline import check_supported_kind, fit
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.kinds import ALL_KINDS, Kind
from consensio.core.messages import Option
from consensio.core.options import InputOptions, Options
from consensio.core.parameters import validate_integer
from consensio.data.dataset import Dataset
from consensio.engine.executor import Executor
from consensio.engine.loop import Iteration, Loop
from consensio.engine.method import Method
from consensio.evaluation.metrics import compute_scores
from consensio.evaluation.significance import SIGNIFICANCE_LEVEL, compute_holm_p_values
from consensio.evaluation.truth import Truth, read_truth
from consensio.io.inputs import Data, check_stdin_used_once, exclude_files, list_paths
from consensio.io.writers.files import Destination, check_destinations, write_table
from consensio.methods import REGISTRY, resolve_method
from consensio.numerics.jit import measure_runtime
from consensio.tables.kinds import concat_kinds, split_dataset, split_fitted

# The default method and the fast, widely known ones. Those that do not fit the kind are skipped.
DEFAULT_METHODS = ("auto", "majority", "dawid-skene", "mace", "mean", "median", "independent-vb")


def evaluate(
    data: LabelData[FrameT],
    truth: Data,
    methods: Sequence[str | Method] | str | Method | None = None,
    *,
    gold: Data | None = None,
    seed: int = 0,
    set: Mapping[str, object] | None = None,
    threads: int | None = None,
    callback: Callable[[Iteration], object] | None = None,
    output: Destination | None = None,
    **options: Unpack[InputOptions],
) -> FrameT:
    """Score methods against known answers, which none of them sees.

    Args:
        data: The labels, as for `consensio.aggregate`, whose other keywords also apply.
        truth: A table or file of item, [target] and label. It may cover only some items.
        methods: One or more names or objects, or "all" for every method that supports the
            labels. By default, "auto" and the common baselines.
        gold: Known answers that the methods do see. Those items are not scored.
        set: Parameters, each for those of the methods that have it.

    Returns:
        A row for each method: its scores, its time, and whether it is significantly worse than
        the best. The manual's page on evaluation defines the columns.
    """
    input_options, seed = Options.from_keywords(options), validate_integer("seed", seed, minimum=0)
    check_destinations([output], list_input_paths(data, truth, gold, input_options.items))
    if isinstance(methods, str | Method):
        methods = methods.split(",") if isinstance(methods, str) else [methods]
    is_all = list(methods or ()) == ["all"]
    requested = [] if is_all else [resolve_method(method) for method in methods or ()]
    supported_kinds = next(
        (m.supported_kinds for m in requested if m.supported_kinds != ALL_KINDS), ALL_KINDS
    )
    check_stdin_used_once(data, truth, gold)
    data = exclude_files(data, list_paths(truth))  # In a directory of raters it would count as one.
    dataset = read_dataset(
        data, gold, input_options, supported_kinds, Executor.from_threads(threads), dense_tags=True
    )
    truths = read_truth(truth, input_options, dataset)
    kinds = [
        (label_type.kind, subset.max_class_count) for label_type, subset in split_dataset(dataset)
    ]
    selected = requested or [
        method
        for method in map(resolve_method, REGISTRY if is_all else DEFAULT_METHODS)
        if all(method.can_fit(*kind) for kind in kinds)
    ]
    selected = _apply_parameters(selected, set or {})
    for method, kind in product(selected, kinds):
        check_supported_kind(method, *kind)
    runs, failures = [], []
    for method in selected:
        try:
            runs.append(_run_method(dataset, method, Loop(seed, callback), truths))
        except InputError as error:
            if requested:
                raise
            failures.append({"method": method.name, "note": str(error)})
    tables = {kind: _compare_methods([run[kind] for run in runs]) for kind in truths}
    table = concat_kinds(tables, add_kind=True)
    if failures:
        table = pl.concat([table, pl.DataFrame(failures)], how="diagonal")
    if output is not None:
        write_table(table, output)
    return cast(FrameT, dataset.metadata.library.export_table(table, {}))


class _Evaluation(NamedTuple):
    row: dict[str, object]
    unit_losses: pl.DataFrame


def _run_method(
    dataset: Dataset, method: Method, loop: Loop, truths: Mapping[Kind, Truth]
) -> dict[Kind, _Evaluation]:
    evaluations = {}
    with measure_runtime() as get_seconds:
        result = fit(dataset, method, loop)
    status = {"seconds": get_seconds(), "converged": result.converged}
    for label_type, subset in split_fitted(result.fitted):
        if (truth := truths.get(label_type.kind)) is not None:
            scores = compute_scores(subset, truth)
            row = {"method": str(method), "n_scored": len(truth.table), **scores.overall, **status}
            evaluations[label_type.kind] = _Evaluation(row, scores.units)
    return evaluations


def _compare_methods(evaluations: Sequence[_Evaluation]) -> pl.DataFrame:
    p_values = compute_holm_p_values([evaluation.unit_losses for evaluation in evaluations])
    verdicts = [
        "best" if p_value is None else "worse" if p_value < SIGNIFICANCE_LEVEL else "within noise"
        for p_value in p_values
    ]
    return pl.DataFrame([evaluation.row for evaluation in evaluations]).with_columns(
        p_value=pl.Series(p_values, dtype=pl.Float64), verdict=pl.Series(verdicts)
    )


def _apply_parameters(methods: list[Method], parameters: Mapping[str, object]) -> list[Method]:
    parameters = {name.replace("-", "_"): value for name, value in parameters.items()}
    for name in parameters:
        if not any(name in method.get_parameter_specs() for method in methods):
            raise InputError(
                f"None of the methods has a parameter {format_value(name)}. Remove it from ",
                Option("set"),
                ".",
            )
    return [
        method.replace_parameters(
            {name: parameters[name] for name in parameters.keys() & method.get_parameter_specs()}
        )
        for method in methods
    ]
