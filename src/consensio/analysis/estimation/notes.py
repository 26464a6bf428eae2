"""The diagnostics that say what the estimates rest on."""

from collections.abc import Sequence

import polars as pl

from consensio.analysis.estimation.inference import MIN_SAMPLE_SIZE
from consensio.analysis.estimation.sampling import GoldCounts
from consensio.core.diagnostics import Diagnostic
from consensio.core.messages import Count, Option

_SMALL_SAMPLE_SIZE = 10
_ADVICE = (
    " Draw a random sample with review (",
    Option("strategy", "sample"),
    "), and pass the filled file as ",
    Option("gold"),
    ".",
)


def describe_estimates(
    table: pl.DataFrame, counts: Sequence[GoldCounts], is_model_reused: bool
) -> list[Diagnostic]:
    """`table` has the estimates with their "target" and "group" codes and "sample_size"."""
    assumed_count, selected_count = map(sum, zip(*counts, strict=True))
    table = table.filter(pl.col("statistic") != "accuracy")
    cells = table.unique(["target", "group"], keep="first")
    corrected, notes = cells.filter(basis="gold"), []
    if not cells["n_gold"].sum():
        text = (
            "Without gold, these figures are the raters' view. The intervals cover the sampling of "
            "items, but not the raters' errors."
        )
        return [Diagnostic("raters-view", text, *_ADVICE)]
    if selected_count:
        opening = "Not a random sample: ", Count(selected_count, "gold answer")
        text = ". Such gold fixes its own items, and says nothing about the others."
        ending: tuple[str | Option, ...] = ()
        if corrected.is_empty():
            ending = (" The figures are the raters' view, without intervals.", *_ADVICE)
        notes.append(Diagnostic("gold-not-sampled", *opening, text, *ending))
    if len(corrected) < len(cells) and (len(corrected) or not selected_count):
        count = Count(len(cells) - len(corrected), "group")
        text = f" had fewer than {MIN_SAMPLE_SIZE} sampled gold answers: those figures are the "
        notes.append(Diagnostic("groups-without-gold", count, text + "raters' view.", *_ADVICE))
    sampled = corrected.filter(pl.col("n_gold") < pl.col("n_items"))
    if sampled.is_empty():
        return notes
    if assumed_count:
        count = Count(assumed_count, "gold answer")
        text = " without sampling probabilities as a random sample. The intervals depend on that."
        notes.append(Diagnostic("gold-assumed-random", "Took ", count, text))
    if small_count := int((sampled["sample_size"] < _SMALL_SAMPLE_SIZE).sum()):
        text = f" had fewer than {_SMALL_SAMPLE_SIZE} sampled gold answers, so intervals are wide."
        notes.append(Diagnostic("little-gold", Count(small_count, "group"), text))
    if is_model_reused:
        text = "The intervals assume that the model was fitted without this gold."
        notes.append(Diagnostic("gold-assumed-unseen", text))
    return [*notes, _describe_gain(table.join(sampled, ["target", "group"], "semi"))]


def _describe_gain(table: pl.DataFrame) -> Diagnostic:
    """Sum over the cells, each by its pass rate, else its mean, else its commonest class."""
    order = pl.col("statistic").replace_strict({"share": 0, "mean": 1, "pass_rate": 2})
    rows = table.sort(order, "estimate").unique(["target", "group"], keep="last")
    size, effective_size = int(rows["sample_size"].sum()), round(rows["effective_n_gold"].sum())
    if effective_size <= size:
        text = " alone would be as precise: the raters add nothing."
        return Diagnostic("effective-gold", Count(size, "gold answer"), text)
    return Diagnostic(
        "effective-gold",
        "The raters are worth about ",
        Count(effective_size - size, "human label"),
        f": with them, {size:,} gold answers are as precise as {effective_size:,} alone.",
    )
