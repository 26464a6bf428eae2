"""Hidden form fields, which copy item data into the answer columns."""

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.io.platforms.export import ExportTable

_SAMPLE_ROW_COUNT = 50_000
_MIN_ID_COUNT = 4
_MIN_ID_FRACTION = 0.8  # distinct values per item
_MIN_UNANIMOUS_COUNT = 200  # items without any disagreement, which real questions rarely reach


def drop_hidden_fields(answers: pl.DataFrame, options: Options) -> ExportTable:
    """Drop the questions that vary between items but never within one, if others do vary."""
    if options.label or options.question or not (answers["target"] != answers["target"][:1]).any():
        return ExportTable(answers)
    label = pl.col("label")
    is_sampled = pl.col("item").hash() % (len(answers) // _SAMPLE_ROW_COUNT + 1) == 0
    statistics = (
        answers.filter(is_sampled)
        .group_by("target", "item")
        .agg(label.first(), size=label.count(), is_varying=label.n_unique() > 1)
        .group_by("target")
        .agg(
            pl.col("is_varying").any(),
            value_count=label.n_unique(),
            item_count=pl.len(),
            shared_count=(pl.col("size") > 1).sum(),
        )
    )
    value_count, shared_count = pl.col("value_count"), pl.col("shared_count")
    is_id = (value_count >= _MIN_ID_COUNT) & (value_count > _MIN_ID_FRACTION * pl.col("item_count"))
    is_copied = (is_id & (shared_count > 1)) | (shared_count >= _MIN_UNANIMOUS_COUNT)
    names = statistics.filter(~pl.col("is_varying"), value_count > 1, is_copied)["target"].sort()
    if names.is_empty() or not statistics["is_varying"].any():
        return ExportTable(answers)
    diagnostic = Diagnostic(
        "inferred-data-columns",
        f"Treated {format_list(names.to_list())} as item data: constant within every item. Set ",
        Option("question"),
        " to name the questions.",
    )
    return ExportTable(answers.filter(~pl.col("target").is_in(names.implode())), [diagnostic])
