"""Exclusion reasons for answers that are not labels, such as spans and boxes."""

import re

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.data.table import LabelTable
from consensio.io.platforms.lookup import find_name

UNSUPPORTED = "unsupported"  # for rankings, free text and unrecognized structures
SPANS, BOXES, REGIONS, FOLLOW_UP = "spans", "boxes", "regions", "follow-up"
_KEY_PATTERNS = {
    SPANS: r'"(start|startOffset)"\s*:',
    REGIONS: r'"(points|vertices|rle|ranges|sequence|pngImageData)"\s*:',
    BOXES: r'"(left|width|w)"\s*:',
}
_DESCRIPTIONS = {
    SPANS: "spans",
    BOXES: "boxes",
    REGIONS: "regions",
    "drawing": "drawings",
    FOLLOW_UP: "follow-up answers about a selected choice",
    UNSUPPORTED: "values of an unsupported type",
}


def classify_shape(json_text: str) -> str:
    """Return the exclusion reason for a JSON value that is not a label."""
    matches = (name for name, pattern in _KEY_PATTERNS.items() if re.search(pattern, json_text))
    return next(matches, UNSUPPORTED)


def find_shape(cells: pl.Series) -> str | None:
    """Return the exclusion reason if the text `cells` hold JSON geometry or lists of objects."""
    objects = cells.filter(cells.str.contains(r'^\[?\s*\{\s*"[^"]*"\s*:\s*[^tf\s]'))
    if objects.is_empty():
        return None
    shape = classify_shape(objects[0])
    return shape if shape != UNSUPPORTED or objects[0].startswith("[") else None


def reject_unsupported_questions(table: LabelTable, options: Options) -> None:
    """Raise if a requested question, or else every question, has only unsupported answers."""
    if not cast_to_text(table["exclusion"].values).is_in([*_DESCRIPTIONS]).any():
        return
    roles = "target", "label", "exclusion"
    answers = pl.DataFrame({role: cast_to_text(table[role].to_series()) for role in roles})
    usable = answers.filter(pl.col("exclusion").is_null(), pl.col("label").is_not_null())["target"]
    unsupported = answers.filter(
        pl.col("exclusion").is_in([*_DESCRIPTIONS]), ~pl.col("target").is_in(usable.implode())
    )
    names = unsupported["target"].unique().sort().to_list()
    if len(usable):
        requested = (find_name(names, str(name)) for name in options.question or ())
        names = [*filter(None, requested)]
    if names:
        reasons = unsupported.filter(pl.col("target").is_in(names))["exclusion"].unique().sort()
        others = f" The other questions are {format_list(usable.unique().sort().to_list())}."
        raise InputError(
            f"The answers to {format_list(names)} in {table.name} are "
            f"{' and '.join(_DESCRIPTIONS[reason] for reason in reasons)}, which cannot be "
            "aggregated. Convert them to a table with one row for each part, rater and label."
            + (others if len(usable) else "")
        )
