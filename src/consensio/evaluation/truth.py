"""Read the truth to score against, in the ids and classes that results use."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.kinds import Kind
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.dataset import Dataset
from consensio.data.table import LabelTable
from consensio.io.gold import read_known_answers
from consensio.io.inputs import Data
from consensio.label_types import Categorical, Continuous, LabelType
from consensio.preprocessing.kind_inference import encode_classes, encode_numbers
from consensio.preprocessing.matching import match_answers


class Truth(NamedTuple):
    table: pl.DataFrame  # item, [target], truth, and for ordinal labels the numeric truth_grade
    grades: pl.DataFrame | None = None  # label, numeric grade and [target], for each ordinal class

    @property
    def keys(self) -> list[str]:
        return [name for name in ("item", "target") if name in self.table.columns]


def read_truth(data: Data, options: Options, dataset: Dataset) -> dict[Kind, Truth]:
    """Return the truth of the labelled units that are not gold, for each kind that has any."""
    codebook, parts = dataset.codebook, defaultdict[Kind, list[Truth]](list)
    table = read_known_answers(data, options, codebook.targets, "the truth")
    for index, scale in enumerate(codebook.scales):
        groups = [g for g in dataset.groups if codebook.get_scale_index(g.targets[0]) == index]
        order = None if scale.classes is None else scale.classes.values.to_list()
        scale_options = replace(options, order=order) if len(codebook.scales) > 1 else options
        answers = match_answers(table, scale_options, codebook.select_scale(index))
        if not groups or not len(answers.keys):
            continue
        values, truth = _PARSERS[type(groups[0].label_type)](answers.table, codebook, index)
        rows = answers.select_first_rows(values)
        rows = rows[np.isin(answers.keys[rows], _list_scored_keys(replace(dataset, groups=groups)))]
        item, target = np.divmod(answers.keys[rows], codebook.n_targets)
        ids = {"item": codebook.items.gather(item)}
        if codebook.targets is not None:
            ids["target"] = codebook.targets.gather(target)
        if len(rows):
            parts[scale.kind].append(Truth(truth.table[rows].with_columns(**ids), truth.grades))
    if not parts:
        raise InputError("The truth has no answer for any item that has labels and is not gold.")
    return {kind: _concat_truths(truths) for kind, truths in parts.items()}


def _concat_truths(truths: Sequence[Truth]) -> Truth:
    table = pl.concat([truth.table for truth in truths], how="vertical_relaxed")
    grades = [truth.grades for truth in truths if truth.grades is not None]
    return Truth(table, pl.concat(grades, how="vertical_relaxed") if grades else None)


def _parse_continuous(
    table: LabelTable, codebook: Codebook, index: int
) -> tuple[NDArray[Any], Truth]:
    values = encode_numbers(table["label"])
    return values, Truth(pl.DataFrame({"truth": values}))


def _parse_categorical(
    table: LabelTable, codebook: Codebook, index: int
) -> tuple[NDArray[Any], Truth]:
    labels, (kind, classes, targets) = table["label"], codebook.scales[index]
    assert classes is not None
    assert codebook.classes is not None
    output_values = codebook.classes.values.slice(codebook.class_offsets[index], len(classes))
    extended = classes if classes.is_fixed else classes.add_values(labels.values.to_list())
    codes = encode_classes(table, extended)
    # A true class that no rater chose becomes null, which matches no label.
    truth = output_values.gather(pl.Series(classes.encode_column(labels)).replace(-1, None))
    if kind is not Kind.ORDINAL:
        return codes, Truth(pl.DataFrame({"truth": truth}))
    is_numeric = extended.values.dtype.is_numeric()
    grades = extended.values.cast(pl.Float64) if is_numeric else pl.Series(np.arange(len(extended)))
    class_grades = grades.gather([extended.get_code(value) for value in classes.values])
    lookup = pl.DataFrame({"label": output_values, "grade": class_grades})
    if codebook.targets is not None:
        lookup = lookup.join(codebook.targets.gather(targets).to_frame("target"), how="cross")
    return codes, Truth(pl.DataFrame({"truth": truth, "truth_grade": grades.gather(codes)}), lookup)


def _list_scored_keys(dataset: Dataset) -> Integers:
    keys = []
    for group in dataset.groups:
        for block, items in group.iter_blocks_with_items():
            unit_keys = items * np.int64(dataset.codebook.n_targets) + group.targets[block.target]
            keys.append(np.delete(unit_keys, block.gold_units))
    return np.concatenate(keys)


# Each takes the index of a scale, and returns every row's encoded value and a `Truth` without ids.
_PARSERS: dict[
    type[LabelType], Callable[[LabelTable, Codebook, int], tuple[NDArray[Any], Truth]]
] = {Categorical: _parse_categorical, Continuous: _parse_continuous}
