"""The summary text: the input, the fit and the uncertainty of the consensus."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_count, format_list
from consensio.core.messages import Option, OptionFormatter, format_keyword, render_message
from consensio.data.dataset import Dataset
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.label_types.base import ItemMapper
from consensio.tables.kinds import collect_classes, collect_targets, split_dataset

_MAX_DIAGNOSTIC_COUNT = 6


def build_summary(
    dataset: Dataset,
    method: Method,
    fits: Sequence[Fit],
    loop: Loop,
    map_items: ItemMapper,
    format_option: OptionFormatter = format_keyword,
) -> str:
    """Return the summary. `format_option` renders the options that it mentions."""
    diagnostics = collect_fit_diagnostics(fits)
    lines = [
        *describe_input(dataset, format_option),
        _describe_fit(method, loop, format_option),
        *_render_diagnostics(diagnostics[:_MAX_DIAGNOSTIC_COUNT], format_option),
    ]
    if (omitted_count := len(diagnostics) - _MAX_DIAGNOSTIC_COUNT) > 0:
        lines.append(f"And {format_count(omitted_count, 'such note')} for other targets.")
    return "\n".join([*lines, *_describe_uncertainty(dataset, map_items)])


def collect_fit_diagnostics(fits: Sequence[Fit]) -> list[Diagnostic]:
    """Return the distinct diagnostics of `fits`, in order."""
    return list(dict.fromkeys(diagnostic for fit in fits for diagnostic in fit.diagnostics))


def describe_input(dataset: Dataset, format_option: OptionFormatter = format_keyword) -> list[str]:
    """Return a line for the input's size, one for each diagnostic, and one for each kind."""
    codebook = dataset.codebook
    labels = format_count(sum(group.labels.n_labels for group in dataset.groups), "label")
    if rater_count := codebook.raters.count():
        labels += f" by {format_count(rater_count, 'rater')}"
    items = format_count(dataset.n_items, "item")
    if codebook.targets is not None:
        items += f" and {format_count(len(codebook.targets), 'target')}"
    lines = [f"Read {labels} on {items} from {dataset.metadata.name}."]
    lines += _render_diagnostics(dataset.metadata.diagnostics, format_option)
    for label_type, subset in (subsets := list(split_dataset(dataset))):
        line = f"Kind: {label_type.kind}"
        if len(subsets) > 1 and codebook.targets is not None:
            line += (
                f" for {format_list(codebook.targets.gather(collect_targets(subset)).to_list())}"
            )
        if classes := collect_classes(subset)[1].to_list():
            line += f", with {format_count(len(classes), 'class')} ({format_list(classes, 8)})"
        lines.append(f"{line}.")
    return lines


def _render_diagnostics(
    diagnostics: Iterable[Diagnostic], format_option: OptionFormatter
) -> Iterator[str]:
    for diagnostic in diagnostics:
        yield render_message(diagnostic.parts, format_option)


def _describe_fit(method: Method, loop: Loop, format_option: OptionFormatter) -> str:
    line = f"Method: {method.name}"
    if loop.history:
        line += f", {format_count(len(loop.history), 'iteration')}"
    if not loop.converged:
        option = format_option(Option("set", {"max_iter": "N"}))
        line += f", stopped before it converged ({option} allows more)"
    return f"{line}."


def _describe_uncertainty(dataset: Dataset, map_items: ItemMapper) -> Iterator[str]:
    targets = dataset.codebook.targets
    for label_type, subset in split_dataset(dataset):
        noun, map_subset = "item" if targets is None else "answer", map_items
        if targets is not None and len(subset.groups) < len(dataset.groups):
            noun = f"{label_type.kind} {noun}"
            map_subset = partial(_map_targets, map_items, targets.gather(collect_targets(subset)))
        total = format_count(sum(group.labels.n_units for group in subset.groups), noun)
        yield f"Of {total}, {label_type.describe_uncertainty(map_subset)}."


def _map_targets(
    map_items: ItemMapper, targets: pl.Series, function: Callable[[pl.DataFrame], Any]
) -> list[Any]:
    return map_items(lambda items: function(items.filter(items["target"].is_in(targets.implode()))))
