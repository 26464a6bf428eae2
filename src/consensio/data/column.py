"""Dictionary-encoded columns, so that cleaning processes each distinct value once."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Integers, Mask
from consensio.numerics.factorize import Interner
from consensio.numerics.jit import kernel
from consensio.numerics.segments import gather_values

CHOICES_DTYPE = pl.List(pl.String)


@dataclass(frozen=True, eq=False)
class DictionaryColumn:
    """Row r holds `values[codes[r]]`, or `values[r]` if there are no codes.

    Values may be null, repeated or unused until `deduplicate_values` is called.

    A column can mix scalars and lists, such as multiple-choice answers. `lists` is parallel to
    `values` and null for scalars. The entry of a list in `values` is its JSON text, which serves
    for comparison and display only.
    """

    values: pl.Series
    codes: Codes | None = None
    lists: pl.Series | None = None

    @classmethod
    def from_lists(cls, lists: pl.Series, scalars: pl.Series | None = None) -> Self:
        """Dictionary-encode `lists`, using the text `scalars` in the rows where it is null."""
        is_list = lists.is_not_null()
        text = pl.repeat(None, len(lists), dtype=pl.String, eager=True)
        if not is_list.any():
            return cls.from_series(text if scalars is None else scalars)
        text = text if scalars is None else cast_to_text(scalars).clone()
        if (rows := (is_list & text.is_null()).arg_true()).len():
            text = text.scatter(rows, format_json(lists.gather(rows).cast(CHOICES_DTYPE)))
        column = cls.from_series(text)
        keys = 2 * column.value_indices + is_list.to_numpy().astype(np.uint32)
        used_keys, codes = compact_codes(keys, 2 * len(column.values))
        representatives = np.empty(len(used_keys), np.int64)
        representatives[codes] = np.arange(len(codes))
        return cls(text, None, lists)._gather_values(representatives, codes)

    @classmethod
    def from_series(cls, series: pl.Series) -> Self:
        """Dictionary-encode a string or categorical series. In float series, NaN becomes null."""
        if series.dtype == pl.List:
            return cls.from_lists(series)
        if series.dtype == pl.String or series.dtype == pl.Null:
            interner = Interner()
            interner.add_strings(series.cast(pl.String))
            return cls(*interner.get_dictionary())
        if isinstance(series.dtype, pl.Enum):
            values = series.dtype.categories
        elif isinstance(series.dtype, pl.Categorical):
            last: Any = series.to_physical().max()
            every_code = pl.int_range(-1 if last is None else last + 1, eager=True)
            values = every_code.cast(series.dtype.categories.physical()).cat.to(series.dtype)
            values = values.cast(pl.String)
        else:
            return cls(series.fill_nan(None) if series.dtype.is_float() else series)
        codes = series.to_physical().cast(pl.UInt32)
        if codes.has_nulls():
            codes, values = codes.fill_null(len(values)), values.extend_constant(None, 1)
        return cls(values, codes.to_numpy(writable=True))

    @classmethod
    def from_constant(cls, value: str | None, size: int) -> Self:
        return cls(pl.Series([value], dtype=pl.String), np.zeros(size, np.uint32))

    @classmethod
    def concat_columns(cls, columns: Sequence[Self]) -> Self:
        """Concatenate `columns`, casting to strings if their dtypes differ."""
        if len(columns) == 1:
            return columns[0]
        parts = [column.values for column in columns]
        types = {part.dtype for part in parts if part.null_count() < len(part)}
        parts = [part.cast(*types) if len(types) == 1 else cast_to_text(part) for part in parts]
        lists = None
        if any(column.lists is not None for column in columns):
            frames = [column.get_lists().to_frame("_") for column in columns]
            lists = pl.concat(frames, how="vertical_relaxed").to_series()
        if all(column.codes is None for column in columns):
            return cls(pl.concat(parts), None, lists)
        offsets = np.cumsum([0, *map(len, parts[:-1])], dtype=np.uint32)
        codes = [
            column.value_indices + offset for column, offset in zip(columns, offsets, strict=True)
        ]
        return cls(pl.concat(parts), np.concatenate(codes), lists)

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, row: int) -> Any:
        return self.values[int(row if self.codes is None else self.codes[row])]

    @property
    def value_indices(self) -> Codes:
        return np.arange(len(self), dtype=np.uint32) if self.codes is None else self.codes

    def to_series(self) -> pl.Series:
        return self.values if self.codes is None else self.values.gather(self.codes)

    def get_lists(self) -> pl.Series:
        """Return `lists`, or nulls if the column has only scalars."""
        if self.lists is not None:
            return self.lists
        return pl.Series(dtype=pl.List(pl.Null)).extend_constant(None, len(self.values))

    def get_typed_values(self) -> pl.Series:
        """Return `lists` if every non-null value is a list, and otherwise `values`."""
        if self.lists is not None and self.lists.null_count() == self.values.null_count():
            return self.lists
        return self.values

    def to_typed_series(self) -> pl.Series:
        return self.replace_values(self.get_typed_values()).to_series()

    def is_list(self) -> Mask:
        if self.lists is None:
            return np.zeros(len(self), bool)
        return self.expand_to_rows(self.lists.is_not_null())

    def explode_choices(self, separator: str | None = None) -> pl.DataFrame:
        """Return (value index, tag) for each non-blank choice, also splitting on `separator`.

        A scalar is a selection of one choice.
        """
        lists = self.get_lists().cast(CHOICES_DTYPE)
        choices = pl.select(tag=pl.coalesce(lists, pl.concat_list(cast_to_text(self.values))))
        pairs, tag = choices.with_row_index("value"), pl.col("tag")
        pairs = pairs.explode("tag", empty_as_null=True)
        if separator:
            pairs = pairs.with_columns(tag.str.split(separator)).explode("tag", empty_as_null=True)
        return pairs.with_columns(tag.str.strip_chars()).filter(tag != "")

    def _gather_values(self, indices: NDArray[Any], codes: Codes | None) -> Self:
        lists = None if self.lists is None else self.lists.gather(indices)
        return type(self)(self.values.gather(indices), codes, lists)

    def replace_values(self, values: pl.Series) -> Self:
        """Return a column of the scalars `values`, with the same codes."""
        return type(self)(values, self.codes)

    def expand_to_rows(self, per_value: pl.Series) -> NDArray[Any]:
        """Expand `per_value`, of shape (n_values,), to shape (n_rows,)."""
        array = per_value.to_numpy(writable=True)
        return array if self.codes is None else gather_values(array, self.codes)

    def is_null(self) -> Mask:
        if not self.values.has_nulls():
            return np.zeros(len(self), bool)
        return self.expand_to_rows(self.values.is_null())

    def count_values(self) -> Integers:
        """Return the row count of each value, shape (n_values,)."""
        return count_codes(self.value_indices, len(self.values))

    def filter_rows(self, mask: Mask) -> Self:
        if mask.all():
            return self
        if self.codes is None:
            lists = None if self.lists is None else self.lists.filter(mask)
            return type(self)(self.values.filter(mask), None, lists)
        return type(self)(self.values, self.codes[mask], self.lists)

    def gather_rows(self, rows: Integers | Codes) -> Self:
        if self.codes is None:
            return self._gather_values(rows, None)
        return type(self)(self.values, self.codes[rows], self.lists)

    def drop_unused_values(self) -> Self:
        """Drop the values that no row references."""
        if self.codes is None:
            return self
        return self._gather_values(*compact_codes(self.codes, len(self.values)))

    def deduplicate_values(self, keys: pl.Series | None = None) -> Self:
        """Deduplicate and sort the values, by `keys` if given. Rows must not be null."""
        if keys is None:
            column = self.drop_unused_values()
            if (
                column.values.dtype.is_integer()
                and (dense := column._encode_as_range()) is not None
            ):
                return dense.drop_unused_values()
            return column.deduplicate_values(column.values)
        ranks = _compute_dense_ranks(keys)
        representatives = np.empty(int(ranks.max()) + 1, np.uint32)
        representatives[ranks] = np.arange(len(ranks))
        return self._gather_values(representatives, self.expand_to_rows(pl.Series(ranks)))

    def _encode_as_range(self) -> Self | None:
        """Encode densely spaced integers as offsets from their minimum, which avoids a sort."""
        minimum: Any = self.values.min()
        maximum: Any = self.values.max()
        if maximum - minimum > 4 * len(self) or max(-minimum, maximum) >= 2**62:
            return None
        # Unsigned wraparound preserves every difference that fits in 32 bits.
        offsets = self.values.cast(pl.Int64).to_numpy().astype(np.uint32)
        offsets -= np.uint32(minimum % 2**32)
        values = pl.int_range(minimum, maximum + 1, eager=True).cast(self.values.dtype)
        return type(self)(
            values, offsets if self.codes is None else gather_values(offsets, self.codes)
        )


def collect_batches(
    batches: Iterable[pl.DataFrame], should_encode: Sequence[bool]
) -> list[DictionaryColumn]:
    """Concatenate string batches, dictionary-encoding column i on the fly if `should_encode[i]`."""
    interners = {index: Interner() for index, is_encoded in enumerate(should_encode) if is_encoded}
    unencoded = {
        index: [pl.Series(dtype=pl.String)]
        for index, is_encoded in enumerate(should_encode)
        if not is_encoded
    }
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        pending: Iterable[None] = ()
        for batch in batches:  # The next batch is parsed while this one is encoded.
            list(pending)
            pending = pool.map(
                Interner.add_strings, interners.values(), map(batch.to_series, interners)
            )
            for index, parts in unencoded.items():
                parts.append(batch.to_series(index))
        list(pending)
    return [
        DictionaryColumn(*interners.pop(index).get_dictionary())
        if is_encoded
        else DictionaryColumn(pl.concat(unencoded.pop(index)))
        for index, is_encoded in enumerate(should_encode)
    ]


def _compute_dense_ranks(keys: pl.Series) -> Codes:
    """Return dense ranks from 0. Sorting strings by an integer prefix is ten times faster."""
    sort_keys = [keys.alias("key")]
    if keys.dtype == pl.String and len(keys) > 1000:
        extremes = zip(str(keys.min()), str(keys.max()), strict=False)
        prefix_length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], extremes))
        head = (keys.str.slice(prefix_length, 8) + "\0" * 8).cast(pl.Binary).bin.head(8)
        sort_keys.insert(0, head.bin.reinterpret(dtype=pl.UInt64, endianness="big").alias("head"))
    order = (
        pl.DataFrame(sort_keys).select(pl.arg_sort_by([key.name for key in sort_keys])).to_series()
    )
    ranks = np.empty(len(keys), np.uint32)
    ranks[order.to_numpy()] = keys.gather(order).rle_id().to_numpy()
    return ranks


def compact_codes(codes: Codes, size: int) -> tuple[Codes, Codes]:
    """Return the codes in `range(size)` that occur, and `codes` renumbered to index them."""
    is_used = count_codes(codes, size) > 0
    used_codes = np.flatnonzero(is_used).astype(np.uint32)
    if len(used_codes) == size:
        return used_codes, codes
    return used_codes, gather_values(np.cumsum(is_used, dtype=np.uint32) - np.uint32(1), codes)


def count_codes(codes: Codes, size: int) -> Integers:
    """Return `np.bincount(codes, minlength=size)` without copying `codes` to 64 bits."""
    counts = np.zeros(size, np.int64)
    _accumulate_counts(codes, counts)
    return counts


@kernel
def _accumulate_counts(codes: Codes, counts: Integers) -> None:
    """Add the occurrences in `codes` (n_rows,) to `counts` (n_values,)."""
    for row in range(len(codes)):
        counts[codes[row]] += 1


def format_json(values: pl.Series) -> pl.Series:
    """Return the JSON text of each of the nested `values`, or null."""
    wrapped = values.to_frame("_").to_struct(values.name).struct.json_encode()
    return wrapped.str.strip_prefix('{"_":').str.strip_suffix("}").replace("null", None)


def cast_to_text(values: pl.Series) -> pl.Series:
    """Cast to strings. Whole floats lose ".0", since NaN turns integer columns into floats."""
    text = values.bin.encode("hex") if values.dtype == pl.Binary else values.cast(pl.String)
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text
