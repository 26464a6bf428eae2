"""The consensus with one row for each item and one column for each question."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset, FittedDataset
from consensio.data.tags import QUESTION_COLUMN, TAG_COLUMN
from consensio.tables.items import stack_item_columns
from consensio.tables.keys import add_item_columns

_DEFAULT_NAME = "label"  # of the only question of an input without a target column


def build_wide_table(fitted: FittedDataset) -> pl.DataFrame:
    """Return item, a column for each question, and the kept columns. No answer is null."""
    dataset = fitted.dataset
    targets = _describe_targets(dataset)
    answers, tag_rows = {}, []
    for units in _iter_group_labels(fitted):
        rows = units.join(targets, "target")
        scalars = rows.filter(pl.col("tag").is_null()).select("question", "item", "label")
        for (question,), part in scalars.partition_by("question", as_dict=True).items():
            answers[question] = part
        rows = rows.drop_nulls("tag")
        is_selected = cast_to_text(rows["label"]).str.to_lowercase() == "yes"
        tag_rows.append(rows.select("question", "item", "target", "tag", is_selected=is_selected))
    tags = pl.concat(tag_rows).sort("target").group_by("question", "item")
    lists = tags.agg(label=pl.col("tag").filter("is_selected"))
    for (question,), part in lists.partition_by("question", as_dict=True).items():
        answers[question] = part

    items = pl.int_range(dataset.n_items, dtype=pl.UInt32, eager=True).to_frame("item")
    columns = {"item": items["item"]}
    for question in targets["question"].unique(maintain_order=True):
        if question in answers:
            name = question
            while name in columns:
                name += "_label"
            rows = items.join(answers[question], "item", "left", maintain_order="left")
            columns[name] = rows["label"]
    return add_item_columns(pl.DataFrame(columns), dataset)


def _describe_targets(dataset: Dataset) -> pl.DataFrame:
    """Return the target code, question and tag of each target, in the order of the codes."""
    targets, metadata = dataset.codebook.targets, dataset.metadata.target_metadata
    names = pl.Series([_DEFAULT_NAME]) if targets is None else cast_to_text(targets)
    table = names.to_frame("question").with_row_index("target")
    if metadata is None or TAG_COLUMN not in metadata.columns:
        return table.with_columns(tag=pl.lit(None, pl.String))
    table = table.join(metadata, left_on="question", right_on="target", maintain_order="left")
    question = pl.col(QUESTION_COLUMN).fill_null(_DEFAULT_NAME)
    return table.select("target", question=question, tag=TAG_COLUMN)


def _iter_group_labels(fitted: FittedDataset) -> Iterator[pl.DataFrame]:
    """Yield the item code, target code and label of the units of each target group."""
    for group, fit in zip(fitted.dataset.groups, fitted.fits, strict=True):
        units = stack_item_columns(FittedDataset(replace(fitted.dataset, groups=[group]), [fit]))
        label = units["label"]
        if len(fitted.fits) > 1 and _has_integer_classes(group.label_type.classes):
            label = cast_to_text(label).cast(pl.Int64)
        yield units.select(pl.col("item", "target").cast(pl.UInt32), label)


def _has_integer_classes(classes: pl.Series) -> bool:
    """Integers are stored as floats or text if the labels of other questions need that dtype."""
    if classes.is_empty() or classes.dtype.is_integer():
        return False
    text = cast_to_text(classes)
    return text.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(text).all()
