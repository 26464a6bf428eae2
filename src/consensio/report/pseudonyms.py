"""Pseudonyms for raters, and the replacement of rater ids within other text."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256

import polars as pl

from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset

# A shorter id is indistinguishable from an ordinary word or number within a text.
_MIN_EMBEDDED_LENGTH, _MIN_EMBEDDED_DIGIT_COUNT = 2, 4
_TOKEN_START = re.compile(r"(?<![A-Za-z0-9])\S")
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]")

_active: ContextVar["Pseudonyms | None"] = ContextVar("pseudonyms", default=None)


class Pseudonyms:
    """Names such as "R07", numbered by a hash of each id that is salted with all the ids."""

    def __init__(self, dataset: Dataset) -> None:
        ids = sorted(_collect_rater_ids(dataset))
        salt = sha256(repr(ids).encode()).digest()
        ids.sort(key=lambda rater: sha256(salt + rater.encode()).digest())
        prefix, width, lowercase_ids = "R", len(str(len(ids))), [rater.lower() for rater in ids]
        while any(re.fullmatch(rf"{prefix.lower()}\d+", rater) for rater in lowercase_ids):
            prefix += "X"
        self._name_by_id = {rater: f"{prefix}{n:0{width}}" for n, rater in enumerate(ids, 1)}
        self._name_by_lowercase_id = dict(
            zip(lowercase_ids, self._name_by_id.values(), strict=True)
        )
        self._lengths_by_prefix: dict[str, set[int]] = defaultdict(set)
        for rater in ids:
            if len(rater) >= (
                _MIN_EMBEDDED_DIGIT_COUNT if rater.isdigit() else _MIN_EMBEDDED_LENGTH
            ):
                self._lengths_by_prefix[rater[:_MIN_EMBEDDED_LENGTH].lower()].add(len(rater))

    def rename_raters(self, ids: pl.Series) -> pl.Series:
        return cast_to_text(ids).replace_strict(
            self._name_by_id, default=None, return_dtype=pl.String
        )

    def is_rater_column(self, column: pl.Series) -> bool:
        """Return whether at least half of the non-null values of `column` are rater ids."""
        if isinstance(column.dtype, pl.List):
            column = column.explode()
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
            return False
        names = self.rename_raters(column.drop_nulls())
        return 0 < len(names) <= 2 * names.count()

    def replace_ids(self, text: str) -> str:
        """Replace the ids that are whole tokens of `text`, ignoring case, longest first."""
        parts: list[str] = []
        offset = 0
        for match in _TOKEN_START.finditer(text):
            if (start := match.start()) < offset:
                continue
            prefix = text[start : start + _MIN_EMBEDDED_LENGTH].lower()
            for length in sorted(self._lengths_by_prefix.get(prefix, ()), reverse=True):
                name = self._name_by_lowercase_id.get(text[start : start + length].lower())
                if name and not _ALPHANUMERIC.match(text, start + length):
                    parts += text[offset:start], name
                    offset = start + length
                    break
        return "".join([*parts, text[offset:]])


@contextmanager
def use_pseudonyms(pseudonyms: Pseudonyms | None) -> Iterator[None]:
    """Activate `pseudonyms` for `truncate_text`, which all text from the input passes through."""
    token = _active.set(pseudonyms)
    try:
        yield
    finally:
        _active.reset(token)


def get_active_pseudonyms() -> Pseudonyms | None:
    return _active.get()


def _collect_rater_ids(dataset: Dataset) -> set[str]:
    metadata = dataset.metadata
    ids = {*cast_to_text(dataset.codebook.raters).drop_nulls(), *metadata.blank_counts}
    if metadata.rater_metadata is not None:
        ids.update(cast_to_text(metadata.rater_metadata["rater"]).drop_nulls())
    ids.update(metadata.removed_raters)
    return ids
