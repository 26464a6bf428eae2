"""Simulate a labelling job."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.kinds import Kind
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.core.parameters import validate_integer
from consensio.evaluation.design import (
    CATEGORICAL_SETTINGS,
    CONTINUOUS_DEFAULTS,
    CONTINUOUS_SETTINGS,
    Design,
)
from consensio.evaluation.simulation import assign_raters, draw_categorical, draw_continuous
from consensio.io.writers.files import Destination, check_destinations, write_table


class Simulation(NamedTuple):
    labels: pl.DataFrame  # item, rater, label
    truth: pl.DataFrame  # item, label
    raters: pl.DataFrame  # rater, and the true role and family, or own_std


def simulate(
    kind: str = "nominal",
    *,
    seed: int = 0,
    output: Destination | None = None,
    truth: Destination | None = None,
    **settings: Any,
) -> Simulation:
    """Draw labels from a crowd whose truth and raters are known.

    Args:
        kind: "nominal" or "ordinal" for a crowd with experts, spammers, adversaries and families
            of near-copies; "continuous" for the design of Cai et al.
        seed: The same seed and settings give the same labels.
        output: A file for the labels.
        truth: A file for the truth.
        **settings: Any field of `consensio.evaluation.design.Design`, such as `items` or `alpha`.
    """
    label_kind = Kind(Options(kind=kind).kind or Kind.NOMINAL)
    is_continuous = label_kind is Kind.CONTINUOUS
    for name in settings.keys() & (CATEGORICAL_SETTINGS if is_continuous else CONTINUOUS_SETTINGS):
        raise InputError(
            Option(name), " does not apply with ", Option("kind", label_kind.value), "."
        )
    design = Design(**(CONTINUOUS_DEFAULTS if is_continuous else {}) | settings)
    check_destinations([output, truth], [])
    random = np.random.default_rng(validate_integer("seed", seed, minimum=0))
    rater = assign_raters(design, random)
    if is_continuous:
        sample = draw_continuous(design, rater, random)
    else:
        sample = draw_categorical(design, rater, label_kind is Kind.ORDINAL, random)
    item = np.arange(design.items)
    rows = {"item": item.repeat(design.per_item), "rater": rater.ravel()}
    simulation = Simulation(
        pl.DataFrame(rows | {"label": sample.labels.ravel()}),
        pl.DataFrame({"item": item, "label": sample.truth}),
        pl.DataFrame({"rater": np.arange(design.raters)} | sample.raters),
    )
    for table, destination in (simulation.labels, output), (simulation.truth, truth):
        if destination is not None:
            write_table(table, destination)
    return simulation
