"""The table of `next`."""

import polars as pl

from consensio.analysis.acquisition.allocation import allocate_labels
from consensio.analysis.acquisition.assignment import suggest_raters
from consensio.analysis.acquisition.uncertainty import describe_reasons, list_candidates
from consensio.core.parameters import validate_integer
from consensio.data.dataset import FittedDataset
from consensio.tables.items import decode_ids


def plan_labels(fitted: FittedDataset, raters: pl.DataFrame, budget: int) -> pl.DataFrame:
    """Return item, [target], n_more, reason, raters, label, and confidence or std.

    Rows are sorted by descending gain. `raters` is the rater table.
    """
    budget = validate_integer("budget", budget, minimum=0)
    dataset, candidates = fitted.dataset, list_candidates(fitted)
    priority, n_labels = candidates["priority"].to_numpy(), candidates["n_labels"].to_numpy()
    rows, n_more = allocate_labels(priority, n_labels, budget)
    selected = candidates[rows]
    table = selected.select(
        "item",
        "target",
        pl.Series("n_more", n_more),
        describe_reasons(dataset).alias("reason"),
        suggest_raters(dataset, raters, selected["item"].to_numpy(), n_more).alias("raters"),
        "label",
        *dict.fromkeys(group.label_type.uncertainty_column for group in dataset.groups),
    )
    return decode_ids(table, dataset)
