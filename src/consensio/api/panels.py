"""Find the cheapest panels of raters for each level of error."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from consensio.analysis.panels import build_panel_table
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn
from consensio.data.dataset import FittedDataset
from consensio.io.costs import read_costs
from consensio.io.inputs import Data
from consensio.preprocessing.ids import lookup_ids


def find_panels(fitted: FittedDataset, cost: Data | Mapping[object, float]) -> pl.DataFrame:
    """Return the cost-error frontier of the raters in `cost`, for the dataset of a local run.

    `cost` is a table or file with the columns rater and cost, or a mapping from rater to cost.
    """
    dataset, table = fitted.dataset, read_costs(cost)
    if not any(group.labels.n_gold for group in dataset.groups):
        raise InputError(
            Option("cost"),
            " needs reference answers. Set ",
            Option("gold"),
            " or ",
            Option("humans"),
            ".",
        )
    codes = lookup_ids(DictionaryColumn(table["rater"]), dataset.codebook.raters)
    if unknown := table["rater"].filter(codes < 0).to_list():
        raise InputError(
            Option("cost"),
            f" lists {format_list(unknown)}, but the raters are "
            f"{format_list(dataset.codebook.raters.drop_nulls().to_list())}.",
        )
    costs = np.full(len(dataset.codebook.raters), np.nan)
    costs[codes] = table["cost"].to_numpy()
    return build_panel_table(dataset, costs)
