"""Detection of labels in a wide table that may be failed responses rather than classes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.data.cells import MISSING_WORDS
from consensio.data.column import DictionaryColumn

_FAILURE = r"error|exception|\bfail(ed|ure)\b|time(d )?out|\brefus(ed|al)\b|sorry|rate.?limit"


def check_failed_responses(
    name: str, raters: Sequence[str], labels: Sequence[DictionaryColumn]
) -> None:
    """Raise if a string label looks like a failed response, judged against the other raters.

    Mostly numeric tables are skipped, because number parsing rejects their strings later.
    """
    encoded = [i for i, column in enumerate(labels) if column.values.dtype == pl.String]
    if len(encoded := [i for i in encoded if labels[i].codes is not None]) < 2:
        return
    cells = pl.DataFrame(
        {
            "rater": np.repeat(encoded, [len(labels[i].values) for i in encoded]),
            "text": pl.concat([labels[i].values for i in encoded]),
            "count": np.concatenate([labels[i].count_values() for i in encoded]),
        }
    )
    word, count, n_raters = pl.col("word"), pl.col("count"), pl.col("n_raters")
    cells = cells.with_columns(word=pl.col("text").str.strip_chars().str.to_lowercase())
    cells = cells.filter(count > 0, ~word.is_in(["", "nan", *MISSING_WORDS]))
    words = cells.filter(word.str.replace(",", ".").cast(pl.Float64, strict=False).is_null())
    if 2 * words["count"].sum() <= cells["count"].sum():
        return
    words = words.with_columns(
        n_raters=pl.col("rater").n_unique().over("word"), length=word.str.count_matches(r"\S+")
    )
    max_class_length = pl.col("length").filter(n_raters > 1).max()
    # Other raters would also use a class that fills a quarter of a column (at least 5 cells).
    is_frequent = (count >= 5) & (4 * count >= count.sum().over("rater"))
    is_verbose = pl.col("length") > 2 * max_class_length + 2
    is_error = word.str.contains(_FAILURE)
    has_error_free_rater = pl.col("rater").filter(is_error).n_unique() < pl.col("rater").n_unique()
    is_minority = (n_raters == 1) | (2 * n_raters <= pl.col("rater").n_unique())
    suspects = words.filter(
        ((n_raters == 1) & (is_frequent | is_verbose))
        | (is_error & is_minority & has_error_free_rater)
    )
    if len(suspects):
        texts = suspects.sort("count", descending=True, maintain_order=True)["text"]
        rater_names = [raters[i] for i in suspects["rater"].unique().sort()]
        raise InputError(
            f"In {name}, only {format_list(rater_names)} answered "
            f"{format_list(texts.unique(maintain_order=True).to_list(), 6)}, which may be a class "
            "or a failure. List the failures in ",
            Option("missing", [texts[0]] if len(texts[0]) <= 60 else None),
            ", or set ",
            Option("missing", ""),
            " if all are classes.",
        )
