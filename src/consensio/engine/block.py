"""A contiguous range of items with their labels, which is the input of a kernel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.numerics.segments import sum_groups, sum_segments

# Up to this count, a dense (units, classes) array costs little more than the labels.
MAX_DENSE_CLASS_COUNT = 16
_CHUNK_LABEL_COUNT = 1 << 14
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SHARED_ARRAYS: WeakValueDictionary[tuple[object, int], NDArray[Any]] = WeakValueDictionary()


class Candidates(NamedTuple):
    """The candidate classes of each unit: all classes if there are few, else those it received."""

    starts: Codes  # (units + 1,) offsets into `classes`
    classes: Codes  # (slots,)
    slot: Codes  # (labels,) the index in `classes` of each label


class Splits(NamedTuple):
    """The classes of the votes whose repeats differ. Each array has shape (entries,)."""

    label_index: Codes  # sorted, with one entry for each class of a split vote
    value: Codes
    share: Floats  # sums to 1 over the entries of one vote

    def select_labels(self, is_selected: Mask) -> Self:
        """Return the entries of the labels where `is_selected` is true, indexed among those."""
        is_kept = is_selected[self.label_index]
        new_index = np.cumsum(is_selected)[self.label_index[is_kept]] - 1
        return type(self)(new_index.astype(np.uint32), self.value[is_kept], self.share[is_kept])

    def slice_labels(self, labels: slice) -> Self:
        """Return the entries of a range of labels, indexed from its start."""
        entries = slice(*np.searchsorted(self.label_index, [labels.start, labels.stop]))
        new_index = self.label_index[entries] - np.uint32(labels.start)
        return type(self)(new_index, self.value[entries], self.share[entries])

    def expand_labels(self, values: Codes) -> tuple[Integers, Codes, Floats]:
        """Return the label index, class and share of every entry, unsplit labels included."""
        is_split = np.zeros(len(values), bool)
        is_split[self.label_index] = True
        counts = np.maximum(np.bincount(self.label_index, minlength=len(values)), 1)
        label_index = np.repeat(np.arange(len(values)), counts)
        value, share = values[label_index], np.ones(len(label_index))
        value[is_split[label_index]], share[is_split[label_index]] = self.value, self.share
        return label_index, value, share


@dataclass(frozen=True, eq=False)
class Block:
    """Labels sorted by item, target, rater and value.

    A unit has one consensus label. It is an item, or an (item, target) pair.
    """

    index: int
    first_label: int  # the offset of this block within its target group
    n_raters: int
    n_targets: int
    n_classes: int  # 0 for continuous labels
    item_starts: Codes  # (items + 1,) offsets into the units
    starts: Codes  # (units + 1,) offsets into the labels
    target: Codes  # (units,)
    rater: Codes  # (labels,)
    value: NDArray[Any]  # (labels,) class codes, or float64 numbers
    gold_units: Codes  # (gold,) sorted unit indices
    gold_values: NDArray[Any]  # (gold,)
    splits: Splits | None = None  # `value` holds the most frequent class of each split vote
    share: Floats | None = None  # (labels,) set only by `expand_splits`

    @property
    def n_units(self) -> int:
        return len(self.target)

    @cached_property
    def sizes(self) -> Codes:
        """The (units,) label counts."""
        return np.diff(self.starts)

    @cached_property
    def cell(self) -> Codes:
        """The (labels,) flat indices into a (raters, classes) array."""
        return np.asarray(self.rater * np.uint32(self.n_classes) + self.value, np.uint32)

    @cached_property
    def candidates(self) -> Candidates:
        if self.n_classes <= MAX_DENSE_CLASS_COUNT:
            starts, classes = list_all_classes(self.n_units, self.n_classes)
            return Candidates(starts, classes, self.repeat_per_label(starts[:-1]) + self.value)
        bounds = np.arange(self.n_units + 1) * self.n_classes
        keys, slot = np.unique(self.repeat_per_label(bounds[:-1]) + self.value, return_inverse=True)
        parts = np.searchsorted(keys, bounds), keys % self.n_classes, slot
        return Candidates(*(part.astype(np.uint32) for part in parts))

    @property
    def gold_classes(self) -> Integers:
        """The (units,) gold classes, with -1 where there is none."""
        classes = np.full(self.n_units, -1)
        classes[self.gold_units] = self.gold_values
        return classes

    @property
    def is_gold(self) -> Mask:
        """The (units,) mask of units with a gold label."""
        is_gold = np.zeros(self.n_units, bool)
        is_gold[self.gold_units] = True
        return is_gold

    def drop_gold(self) -> Self:
        return replace(self, gold_units=self.gold_units[:0], gold_values=self.gold_values[:0])

    def expand_splits(self) -> Self:
        """Return a block with one label for each class of a split vote, weighted by `share`."""
        if self.splits is None:
            return self
        label_index, value, share = self.splits.expand_labels(self.value)
        starts = np.searchsorted(label_index, self.starts).astype(np.uint32)
        rater = self.rater[label_index]
        return replace(self, starts=starts, rater=rater, value=value, splits=None, share=share)

    def get_shares(self) -> Floats:
        """Return each label's share of its rater's vote, as a read-only (labels,) array."""
        return self.get_ones() if self.share is None else self.share

    def select_labels(self, is_selected: Mask) -> Self:
        """Return a continuous block with a subset of the labels. Every unit must keep one."""
        starts = np.append(0, np.cumsum(is_selected))[self.starts].astype(np.uint32)
        rater, value = self.rater[is_selected], self.value[is_selected]
        return replace(self, starts=starts, rater=rater, value=value)

    def sample_units(self, rate: float) -> Mask:
        """Select about `rate` of the units, by a low-discrepancy hash of their label offsets."""
        offsets = self.first_label + self.starts[:-1].astype(float)
        return np.asarray(offsets * _INVERSE_GOLDEN_RATIO % 1 < rate)

    def iter_chunks(self) -> Iterator[tuple[Self, slice, slice]]:
        """Yield cache-sized sub-blocks, each with its unit and label slices in this block."""
        label_offsets = np.arange(0, len(self.value), _CHUNK_LABEL_COUNT)
        boundaries = np.searchsorted(self.starts[self.item_starts], label_offsets)
        for first_item, end_item in pairwise(np.union1d(boundaries, [len(self.item_starts) - 1])):
            units = slice(*self.item_starts[[first_item, end_item]])
            labels = slice(*self.starts[[units.start, units.stop]])
            yield self.slice_items(first_item, end_item), units, labels

    def slice_items(self, first_item: int, end_item: int) -> Self:
        """Return the items in `[first_item, end_item)` as a block of views."""
        first_unit, end_unit = self.item_starts[first_item], self.item_starts[end_item]
        labels = slice(self.starts[first_unit], self.starts[end_unit])
        gold = slice(*np.searchsorted(self.gold_units, [first_unit, end_unit]))
        return replace(
            self,
            first_label=self.first_label + int(self.starts[first_unit]),
            item_starts=self.item_starts[first_item : end_item + 1] - first_unit,
            starts=self.starts[first_unit : end_unit + 1] - self.starts[first_unit],
            target=self.target[first_unit:end_unit],
            rater=self.rater[labels],
            value=self.value[labels],
            gold_units=self.gold_units[gold] - first_unit,
            gold_values=self.gold_values[gold],
            splits=self.splits and self.splits.slice_labels(labels),
            share=None if self.share is None else self.share[labels],
        )

    def get_ones(self) -> Floats:
        """Return (labels,) ones. Blocks share the memory, so callers must not write to it."""
        return _get_shared_array("ones", len(self.value), np.ones)

    def repeat_per_label(self, per_unit: NDArray[Any]) -> NDArray[Any]:
        """Expand a (units, ...) array to (labels, ...)."""
        return np.repeat(per_unit, self.sizes, axis=0)

    def sum_by_unit(self, per_label: Floats) -> Floats:
        return sum_segments(self.starts, per_label)

    def sum_by_rater(self, per_label: Floats) -> Floats:
        return sum_groups(self.rater, per_label, self.n_raters)

    def sum_by_target(self, per_unit: Floats) -> Floats:
        return sum_groups(self.target, per_unit, self.n_targets)

    def draw_noise(self, seed: int) -> Floats:
        """Return (labels,) standard normal draws that do not depend on block boundaries."""
        rng = np.random.Generator(np.random.PCG64(seed).advance(2 * self.first_label))
        radius, angle = rng.random((len(self.value), 2)).T
        return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle))

    def create_rng(self, seed: int, *stream: int) -> np.random.Generator:
        """Return a generator for this block and `stream`, independent of scheduling."""
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self.index, *stream)))


def list_all_classes(n_units: int, n_classes: int) -> tuple[Codes, Codes]:
    """Return `Candidates.starts` and `Candidates.classes` when every unit lists every class."""
    starts = np.arange(0, (n_units + 1) * n_classes, n_classes, dtype=np.uint32)
    classes = np.arange(n_classes, dtype=np.uint32)

    def create_class_array(size: int) -> Codes:
        # The weak cache needs an array that owns its data: views reference only the owner.
        return np.tile(classes, size // n_classes + 1).copy()

    return starts, _get_shared_array(n_classes, n_units * n_classes, create_class_array)


def _get_shared_array(
    key: object, length: int, create: Callable[[int], NDArray[Any]]
) -> NDArray[Any]:
    """Return the first `length` entries of a weakly cached array that similar sizes share."""
    step = 1 << max(int(length).bit_length() - 3, 0)
    size = length + -length % step
    if (array := _SHARED_ARRAYS.get((key, size))) is None:
        array = _SHARED_ARRAYS[key, size] = create(size)
    return array[:length]
