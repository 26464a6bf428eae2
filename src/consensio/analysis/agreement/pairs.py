"""Agreement of each pair of raters, on the items that both labelled."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from consensio.analysis.agreement.ratings import Ratings
from consensio.analysis.agreement.statistics import compute_pair_statistics
from consensio.analysis.agreement.table import stack_statistics
from consensio.core.arrays import Codes
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.data.dataset import Dataset
from consensio.tables.kinds import collect_targets, concat_kinds, split_dataset

# A comparison is two raters' labels of one unit. A pair is counted once for each target.
MAX_COMPARISON_COUNT, MAX_PAIR_COUNT = 10_000_000, 1_000_000
_BATCH_COMPARISON_COUNT = 250_000
_KEYS = ("rater_a", "rater_b", "target")


def build_pair_table(dataset: Dataset) -> pl.DataFrame:
    """Return [kind], rater_a, rater_b, [target], n_items, statistic, value, lower, upper, note."""
    raters, targets = dataset.codebook.raters, dataset.codebook.targets
    subsets = [subset for _, subset in split_dataset(dataset)]
    ratings = [Ratings.from_dataset(subset) for subset in subsets]
    labels = [_list_named_labels(each, raters) for each in ratings]
    comparison_count = sum(int(each["later_count"].sum()) for each in labels)
    if not comparison_count:
        raise InputError(
            Option("pairs", True), " needs two named raters who labelled the same item."
        )
    _check_limit(comparison_count, MAX_COMPARISON_COUNT, "comparisons of two labels of an item")
    comparisons = [_list_comparisons(each) for each in labels]
    pairs = [_count_shared_items(each) for each in comparisons]
    _check_limit(sum(map(len, pairs)), MAX_PAIR_COUNT, "combinations of two raters and a target")
    tables = {
        subset.groups[0].label_type.kind: pl.concat(
            _iter_batch_tables(subset, ratings[index], comparisons[index], pairs[index])
        )
        for index, subset in enumerate(subsets)
        if len(pairs[index])
    }
    table = concat_kinds(tables, add_kind=True)
    if len(tables) > 1:
        table = table.sort(_KEYS, maintain_order=True)
    elif len(subsets) > 1:
        table = table.select(pl.lit(next(iter(tables)).value).alias("kind"), pl.all())
    table = table.with_columns(raters.gather(table[name]).alias(name) for name in _KEYS[:2])
    if targets is None:
        return table.drop("target")
    return table.with_columns(target=targets.gather(table["target"]))


def _check_limit(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise InputError(
            Option("pairs", True),
            f" allows {limit:,} {description}, but the labels have {count:,}. "
            "Pass a subset of the raters, items or targets.",
        )


def _list_named_labels(ratings: Ratings, raters: pl.Series) -> pl.DataFrame:
    """Return the labels of named raters, each with the count of those after it in its unit."""
    index = np.flatnonzero(raters.is_not_null().to_numpy()[ratings.rater]).astype(np.uint32)
    unit = ratings.repeat_per_label(np.arange(len(ratings.size), dtype=np.uint32))[index]
    rater = ratings.rater[index]
    is_repeat = (unit[1:] == unit[:-1]) & (rater[1:] == rater[:-1])
    if is_repeat.any():
        raise InputError(
            Option("pairs", True),
            " needs one vote per rater and item, but rater "
            f"{format_value(raters[int(rater[is_repeat.argmax()])])} has several. Remove ",
            Option("repeats", "count"),
            ".",
        )
    later_count = np.cumsum(np.bincount(unit))[unit] - np.arange(1, len(unit) + 1)
    columns = {"item": ratings.item[unit], "target": ratings.target[unit], "rater": rater}
    return pl.DataFrame({"index": index, **columns, "later_count": later_count})


def _list_comparisons(labels: pl.DataFrame) -> pl.DataFrame:
    """Return the item and both label indices of each comparison, sorted by `_KEYS` and item."""
    count, rows = labels["later_count"].to_numpy(), np.arange(len(labels), dtype=np.int64)
    first = labels.drop("later_count")[np.repeat(rows, count)]
    second = labels.select("index", "rater")[
        np.repeat(rows + 1 + count - np.cumsum(count), count) + np.arange(len(first))
    ]
    return (
        first.rename({"index": "index_a", "rater": "rater_a"})
        .with_columns(index_b=second["index"], rater_b=second["rater"])
        .sort(_KEYS, maintain_order=True)
    )


def _count_shared_items(comparisons: pl.DataFrame) -> pl.DataFrame:
    """Return `_KEYS` and n_items for each run of the sorted `comparisons`."""
    is_first = pl.any_horizontal(pl.col(_KEYS).ne_missing(pl.col(_KEYS).shift()))
    pairs = comparisons.select(_KEYS).with_row_index("start").filter(is_first)
    n_items = np.diff(pairs["start"].to_numpy().astype(np.int64), append=len(comparisons))
    return pairs.drop("start").with_columns(n_items=n_items)


def _iter_batch_tables(
    dataset: Dataset, ratings: Ratings, comparisons: pl.DataFrame, pairs: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Treat each row of `pairs` as a target with two raters, in batches that bound the memory."""
    pairs = pairs.with_columns(target=collect_targets(dataset)[pairs["target"].to_numpy()])
    starts = np.append(0, np.cumsum(pairs["n_items"].to_numpy()))
    _, boundaries = np.unique(starts[:-1] // _BATCH_COMPARISON_COUNT, return_index=True)
    for start, stop in pairwise([*boundaries.tolist(), len(pairs)]):
        batch, rows = pairs[start:stop], comparisons[int(starts[start]) : int(starts[stop])]
        target: Codes = np.repeat(np.arange(len(batch), dtype=np.uint32), batch["n_items"])
        labels = rows.select("index_a", "index_b").to_numpy(order="c").ravel()
        paired = ratings.gather_pairs(labels, rows["item"].to_numpy(), target, len(batch))
        table = stack_statistics(paired, compute_pair_statistics(dataset, paired))
        table = table.filter(pl.col("target") < len(batch)).sort("target", maintain_order=True)
        yield batch[table["target"]].hstack(table.drop("target"))
