"""Encode new labels with the targets and classes of a fitted model."""

from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.arrays import Codes
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.codebook import Codebook, Scale
from consensio.data.column import cast_to_text
from consensio.data.state import ModelState
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import format_examples
from consensio.preprocessing.ids import lookup_ids
from consensio.preprocessing.kind_inference import EncodedLabels, encode_numbers
from consensio.preprocessing.matching import Answers
from consensio.preprocessing.multilabel import TAG_CLASSES
from consensio.preprocessing.question_options import (
    qualify_errors,
    resolve_question_options,
    select_question_options,
)


def resolve_model_options(options: Options, codebook: Codebook) -> Options:
    """Validate `kind` and `order` against a model's codebook, and set `order` to its classes."""
    targets = [] if codebook.targets is None else cast_to_text(codebook.targets).to_list()
    labels = pl.Series(dtype=pl.String) if codebook.classes is None else codebook.classes.values
    options = resolve_question_options(options, targets or options.question or [], labels)
    is_named = options.kind_by_question or options.order_by_question
    for code, question in enumerate(targets or options.question or [""]):
        if is_named or code == 0 or len(codebook.scales) > 1:
            scale = codebook.scales[codebook.get_scale_index(code) if targets else 0]
            with qualify_errors([question] if is_named or len(codebook.scales) > 1 else []):
                _validate_options(select_question_options(options, question), scale)
    options = replace(options, kind_by_question={}, order_by_question={})
    if len(codebook.scales) > 1:
        return replace(options, kind=None, order=None)
    return resolve_scale_options(options, codebook.scales[0])


def resolve_scale_options(options: Options, scale: Scale) -> Options:
    """Set `order` to the classes of `scale`, so that none is treated as missing, not even "NA"."""
    return replace(options, order=None if scale.classes is None else scale.classes.values.to_list())


def _validate_options(options: Options, scale: Scale) -> None:
    if options.kind not in (None, scale.kind):
        raise InputError(
            f"The model is for {scale.kind} labels, but got ", Option("kind", options.kind), "."
        )
    if (classes := scale.classes) is None or not options.order:
        return
    if [*map(classes.get_code, options.order)] != [*range(len(classes))]:
        values = format_list(classes.values.to_list())
        raise InputError(
            Option("order"), f" cannot change the model's classes, which are {values}."
        )


def select_model_scale(model: ModelState, index: int) -> ModelState:
    """Return the target groups of one scale, in the codes of `Codebook.select_scale`."""
    codebook, offset = model.codebook, np.uint32(model.codebook.class_offsets[index])
    groups = [
        (layout._replace(classes=layout.classes - offset), record)
        for layout, record in zip(model.layouts, model.models, strict=True)
        if codebook.get_scale_index(layout.targets[0]) == index
    ]
    layouts, models = zip(*groups, strict=True)
    return replace(model, codebook=codebook.select_scale(index), layouts=layouts, models=models)


def list_possible_tags(codebook: Codebook) -> list[str]:
    """Return a model's targets if they may have come from multiple-choice answers."""
    if codebook.targets is None or codebook.classes is None:
        return []
    has_tag_class = max(map(codebook.classes.get_code, TAG_CLASSES)) >= 0
    targets = codebook.targets.gather(codebook.scales[0].targets)
    return cast_to_text(targets).to_list() if has_tag_class else []


def apply_model_codebook(table: LabelTable, model: ModelState) -> tuple[Codebook, EncodedLabels]:
    """Encode a cleaned table as `build_codebook` does, with the codebook of `model`."""
    codebook = model.codebook
    target = _encode_targets(table, codebook)
    if codebook.classes is None:
        return codebook, EncodedLabels(table, target, encode_numbers(table["label"]))
    codebook = codebook.replace_classes(replace(codebook.classes, is_fixed=True))
    return codebook, EncodedLabels(table, target, _encode_classes(table, target, model))


def validate_gold_classes(answers: Answers, model: ModelState) -> None:
    if model.codebook.classes is not None and len(answers.keys):
        target = (answers.keys % model.codebook.n_targets).astype(np.uint32)
        _encode_classes(answers.table, target, model, " in the gold")


def _encode_targets(table: LabelTable, codebook: Codebook) -> Codes:
    has_target = "target" in table.columns
    if codebook.targets is None or (codebook.n_targets == 1 and not has_target):
        if has_target and table["target"].drop_unused_values().values.n_unique() > 1:
            raise InputError(f"{table.name} has several targets, but the model has none.")
        return np.zeros(len(table), np.uint32)
    expected = format_list(codebook.targets.to_list())
    if not has_target:
        raise InputError(
            f"The model has the targets {expected}. Set ", Option("target"), " to their column."
        )
    codes = lookup_ids(table["target"], codebook.targets)
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"The target {format_value(table['target'][row])} ({table.format_location(row)}) is "
            f"not one of the model's targets: {expected}."
        )
    return codes.astype(np.uint32)


def _encode_classes(
    table: LabelTable, target: Codes, model: ModelState, context: str = ""
) -> Codes:
    """Return each row's class code, which must belong to the target group of the row."""
    classes = model.codebook.classes
    assert classes is not None
    codes = classes.encode_column(table["label"].deduplicate_values())
    target_group = np.zeros(model.codebook.n_targets, np.uint32)
    is_allowed = np.zeros((len(model.layouts), len(classes) + 1), bool)  # The last column is -1.
    for index, layout in enumerate(model.layouts):
        target_group[layout.targets], is_allowed[index, layout.classes] = index, True
    if (is_invalid := ~is_allowed[target_group[target], codes]).any():
        layout = model.layouts[target_group[target[is_invalid.argmax()]]]
        expected = format_list(classes.values.gather(layout.classes).to_list())
        raise InputError(
            f"{format_examples(table, is_invalid)}{context}, outside the model's classes "
            f"{expected}. Fit a new model to add a class."
        )
    return codes.astype(np.uint32)
