"""The rater table of the report: display names, flags, near-copy groups and row order."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Floats, Integers
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn
from consensio.preprocessing.ids import lookup_ids
from consensio.report.filters import truncate_text
from consensio.report.pseudonyms import get_active_pseudonyms

FLAG_DESCRIPTIONS = {
    "random": "Their labels have little to do with the items.",
    "constant": "Gives nearly the same label to everything.",
    "adversarial": "Disagrees more than guessing would. They may have the scale backwards.",
    "weak": "Is right little or no more often than always giving the most common answer would be.",
    "harsh": "Scores lower than the others do on the same items.",
    "lenient": "Scores higher than the others do on the same items.",
    "fast": "Answers much faster than the other raters do.",
    "near-copy": "Repeats another rater's labels, mistakes included.",
}
_MAX_FLAG_NAME_COUNT, _MAX_GROUP_NAME_COUNT = 4, 12


class RaterSample(NamedTuple):
    """The first few `names` of the `size` raters who share `key`: a flag, a group or a label."""

    key: object
    size: int
    names: list[str]


class RaterSection:
    def __init__(self, raters: pl.DataFrame, codebook: Codebook) -> None:
        self._ids = codebook.raters
        self.has_raters, self.has_gold = len(raters) > 0, "n_gold" in raters.columns
        if "group" not in raters.columns:
            raters = raters.with_columns(group=pl.lit(None, pl.Int64))
        self.table = raters.with_columns(
            code=pl.Series(
                lookup_ids(DictionaryColumn(raters["rater"]), self._ids), dtype=pl.UInt32
            ),
            flags=pl.col("flags").replace("", None).str.split(", "),
        )
        self._ranks = np.arange(len(self._ids))
        if pseudonyms := get_active_pseudonyms():
            # Rows, voters and group numbers must not disclose the order of the ids.
            self._ids = pseudonyms.rename_raters(self._ids)
            self._ranks = self._ids.arg_sort(nulls_last=True).arg_sort().to_numpy()
            table = self.table.with_columns(rater=self._ids.gather(self.table["code"]))
            group = pl.when(pl.col("group").is_not_null()).then(pl.col("rater").min().over("group"))
            self.table = table.sort("rater").with_columns(group=group.rank("dense"))
        self.group_count = self.table["group"].drop_nulls().n_unique()
        self.flagged = self.table.drop_nulls("flags").sort("quality", maintain_order=True)

    @cached_property
    def quality_by_code(self) -> Floats:
        """Anonymous raters get the mean quality."""
        quality = self.table["quality"].to_numpy()
        by_code = np.full(len(self._ids), quality.mean() if len(quality) else 0.5)
        by_code[self.table["code"]] = quality
        return by_code

    @cached_property
    def group_by_code(self) -> Integers:
        """Each rater's near-copy group, or 0."""
        by_code = np.zeros(len(self._ids), np.int64)
        by_code[self.table["code"]] = self.table["group"].fill_null(0)
        return by_code

    @cached_property
    def flags_by_code(self) -> dict[int, list[str]]:
        return dict(self.flagged.select("code", "flags").iter_rows())

    def get_name(self, code: int) -> str:
        rater = self._ids[int(code)]
        return "unnamed" if rater is None else truncate_text(rater)

    def sort_codes(self, codes: Codes) -> Codes:
        """Return `codes` in the order of the displayed names."""
        return codes[np.argsort(self._ranks[codes], kind="stable")]

    def sample_flags(self) -> list[RaterSample]:
        """Return each flag's raters with the most labels, who affect the result most."""
        flagged = self.flagged.sort("n_labels", descending=True, maintain_order=True)
        return [
            self._sample_raters(flag, codes, _MAX_FLAG_NAME_COUNT)
            for flag in FLAG_DESCRIPTIONS
            if (codes := flagged.filter(pl.col("flags").list.contains(flag))["code"].to_list())
        ]

    def sample_groups(self, limit: int) -> list[RaterSample]:
        """Return the `limit` largest near-copy groups."""
        groups = self.table.drop_nulls("group").group_by("group").agg("code")
        groups = groups.sort(pl.col("code").list.len(), "group", descending=[True, False])
        return [
            self._sample_raters(group, codes, _MAX_GROUP_NAME_COUNT)
            for group, codes in groups.head(limit).iter_rows()
        ]

    def select_rows(self, limit: int) -> pl.DataFrame:
        """Return `limit` rows, flagged raters first and then by descending label count."""
        sort_keys = [pl.col("flags").is_not_null(), pl.col("n_labels")]
        return self.table.sort(sort_keys, descending=True, maintain_order=True).head(limit)

    def _sample_raters(self, key: object, codes: list[int], limit: int) -> RaterSample:
        return RaterSample(key, len(codes), [self.get_name(code) for code in codes[:limit]])
