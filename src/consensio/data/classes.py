"""The classes of categorical labels: equivalence of spellings, and class order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn

MAX_CLASS_COUNT = 10_000
ClassKey = int | float | str

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def compute_class_key(value: object, *, keep_case: bool = False) -> ClassKey:
    """Return a key that is equal for labels of one class: 1, 1.0 and "1", or "Yes" and "yes"."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = unicodedata.normalize("NFC", str(value).strip())
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return text if keep_case else text.casefold()


@dataclass(frozen=True, eq=False)
class Classes:
    values: pl.Series  # the output value of each class code
    keep_case: bool
    is_fixed: bool = False  # True if an explicit order or a fitted model rules out other classes

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def from_labels(
        cls, labels: DictionaryColumn, case: str | None, weights: Integers | None = None
    ) -> tuple[Self, list[Diagnostic]]:
        """Build classes from deduplicated `labels`, each with its most frequent spelling.

        `weights`, of shape (rows,), is the number of input rows that each row represents.
        """
        classes = cls(labels.values, keep_case=case == "keep")
        if labels.values.dtype != pl.String:
            return classes, []
        counts = (
            labels.count_values() if weights is None else np.bincount(labels.value_indices, weights)
        )
        spellings: dict[ClassKey, list[str]] = defaultdict(list)
        for value in labels.values.gather(np.argsort(-counts, kind="stable")):
            spellings[classes._compute_key(value)].append(value)
        merged = [
            group for key, group in spellings.items() if len(group) > 1 and isinstance(key, str)
        ]
        for group in merged:
            if case is None and len(group[0]) == 1:
                raise InputError(
                    f"The labels {format_list(group)} may be one class or two. Set ",
                    Option("case", "merge"),
                    " or ",
                    Option("case", "keep"),
                    ".",
                )
        diagnostics = [
            Diagnostic(
                "case-merged",
                f"Merged labels that differ only in letter case, such as {format_list(group, 3)} (",
                Option("case", "keep"),
                " separates them).",
            )
            for group in merged[:1]
        ]
        values = [group[0] for group in spellings.values()]
        return classes._replace_values(values, sort=True), diagnostics

    def get_code(self, value: object) -> int:
        """Return the class code of `value`, or -1."""
        return self._codes.get(self._compute_key(value), -1)

    def encode_column(self, labels: DictionaryColumn) -> Integers:
        """Return the class code of each row, or -1."""
        return labels.expand_to_rows(pl.Series(map(self.get_code, labels.values), dtype=pl.Int32))

    def apply_order(self, order: Sequence[object]) -> Self:
        """Return exactly the classes in `order`, with the spellings of the labels."""
        keys = [self._compute_key(entry) for entry in order]
        if len(set(keys)) < len(keys):
            duplicate = next(entry for entry in order if keys.count(self._compute_key(entry)) > 1)
            raise InputError(Option("order"), f" lists {format_value(duplicate)} twice.")
        if not 0 < len(keys) <= MAX_CLASS_COUNT:
            raise InputError(Option("order"), f" must list from 1 to {MAX_CLASS_COUNT:,} grades.")
        return replace(self._replace_values([*map(self._get_spelling, order)]), is_fixed=True)

    def add_values(self, values: Sequence[object]) -> Self:
        """Return the sorted union of these classes and `values`."""
        spellings = {self._compute_key(value): self._get_spelling(value) for value in values}
        added = [value for key, value in spellings.items() if key not in self._codes]
        return self._replace_values([*self.values, *added], sort=True) if added else self

    @property
    def has_natural_order(self) -> bool:
        is_word = (_get_sort_key(key)[0] for key in self._codes)
        return self.values.dtype == pl.Boolean or not any(is_word)

    @cached_property
    def _codes(self) -> dict[ClassKey, int]:
        return {self._compute_key(value): code for code, value in enumerate(self.values)}

    def _compute_key(self, value: object) -> ClassKey:
        text = str(value).strip()
        if text in self._decimal_codes:
            return text
        return compute_class_key(value, keep_case=self.keep_case)

    @cached_property
    def _decimal_codes(self) -> set[str]:
        """The values, such as "2.10" beside "2.1", that only trailing zeros distinguish."""
        if self.values.dtype != pl.String:
            return set()
        text = self.values.str.strip_chars()
        codes = text.filter(text.str.contains(r"^\d+\.\d*[1-9]0*$")).unique()
        is_ambiguous = codes.str.strip_chars_end("0").is_duplicated()
        return set(codes.filter(is_ambiguous & codes.str.ends_with("0")))

    def _get_spelling(self, entry: object) -> Any:
        key = self._compute_key(entry)
        if key in self._codes:
            return self.values[self._codes[key]]
        if self.values.dtype == pl.Boolean and key in ("true", "false"):
            return key == "true"
        return key if self.values.dtype.is_numeric() and not isinstance(key, str) else str(entry)

    def _replace_values(self, values: list[Any], *, sort: bool = False) -> Self:
        if sort:
            values = sorted(values, key=lambda value: _get_sort_key(self._compute_key(value)))
        if any(isinstance(value, str) for value in values):
            values = [str(value) for value in values]
        return replace(self, values=pl.Series(values, strict=False))


def _get_sort_key(key: ClassKey) -> tuple[bool, ClassKey, str]:
    """Sort numbers by value, including zero-padded codes such as 007, and then words."""
    if not isinstance(key, str):
        return False, key, ""
    return (False, float(key), key) if key.replace(".", "", 1).isdecimal() else (True, key, key)
