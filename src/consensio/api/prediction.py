"""Score new items with the parameters of a fitted model."""

from dataclasses import replace

import numpy as np

from consensio.api.datasets import read_dataset
from consensio.api.humans import HumanOptions, separate_humans
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Count, Part
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.dataset import FittedDataset
from consensio.data.state import ModelState
from consensio.engine.executor import Executor
from consensio.engine.method import Fit, Model
from consensio.io.inputs import Data
from consensio.preprocessing.ids import lookup_ids


def predict_labels(
    state: ModelState,
    data: Data,
    gold: Data | None,
    options: Options,
    route: str | None,
    executor: Executor,
    humans: HumanOptions | None = None,
) -> FittedDataset:
    """Read `data`, and compute its posteriors. Unseen raters get the population's prior."""
    models = {
        int(layout.targets[0]): (layout.raters, _select_route(model, route, state.method.name))
        for layout, model in zip(state.layouts, state.models, strict=True)
    }
    kinds, has_humans = state.method.supported_kinds, humans is not None
    dataset = read_dataset(data, gold, options, kinds, executor, state, dense_tags=has_humans)
    n_judges = len(dataset.codebook.raters)
    if humans is not None:
        dataset, _, n_judges = separate_humans(dataset, humans)
    rater_codes = lookup_ids(DictionaryColumn(dataset.codebook.raters), state.codebook.raters)
    parts: list[Part] = ["Used the fitted model without refitting."]
    if n_unseen := int((rater_codes[:n_judges] < 0).sum()):
        parts += [" ", Count(n_unseen, "new rater"), " got the population's prior."]
    diagnostics = (Diagnostic("model-reused", *parts),)
    fits = []
    for group in dataset.groups:
        raters, model = models[int(group.targets[0])]
        local_codes = np.full(len(state.codebook.raters) + 1, -1)  # The last element maps -1.
        local_codes[raters] = np.arange(len(raters))
        model = model.select_raters(local_codes[rater_codes[group.raters]])
        fits.append(replace(Fit.from_model(model, group.labels), diagnostics=diagnostics))
    return FittedDataset(dataset, fits)


def _select_route(model: Model, route: str | None, method_name: str) -> Model:
    if route is None:
        return model
    if route not in model.routes:
        choices = f"It has {format_list(model.routes)}." if model.routes else "It has only one."
        raise InputError(f"{method_name} has no route {format_value(route)}. {choices}")
    return replace(model, route=route)  # type: ignore[type-var]
