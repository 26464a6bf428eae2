"""Clean and encode the labels of each set of questions, with target codes common to all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.kinds import Kinds
from consensio.core.messages import Count
from consensio.data.column import DictionaryColumn
from consensio.data.state import ModelState
from consensio.data.table import LabelTable
from consensio.preprocessing.filtering import filter_labels
from consensio.preprocessing.ids import encode_ids, lookup_ids
from consensio.preprocessing.kind_inference import build_codebook, get_declared_kind
from consensio.preprocessing.model_codebook import (
    apply_model_codebook,
    list_possible_tags,
    select_model_scale,
)
from consensio.preprocessing.partition import ScaleLabels
from consensio.preprocessing.question_options import qualify_errors, qualify_parts
from consensio.preprocessing.question_sets import QuestionSet


def encode_question_sets(
    sets: Sequence[QuestionSet], supported_kinds: Kinds, model: ModelState | None, dense_tags: bool
) -> tuple[list[ScaleLabels], list[Diagnostic]]:
    """Return one scale for each of `sets`."""
    scales, diagnostics = [], []
    for table, options, questions, scale_index in sets:
        with qualify_errors(questions):
            if model is None:
                state, kind = None, get_declared_kind(options, supported_kinds)
                table = filter_labels(table, options, kind, [], dense_tags=dense_tags)
                codebook, labels, inferred = build_codebook(table, options, supported_kinds)
                diagnostics += [
                    Diagnostic(d.code, *qualify_parts(d.parts, questions)) if questions else d
                    for d in inferred
                ]
            else:
                state = select_model_scale(model, scale_index)
                known_tags = list_possible_tags(state.codebook)
                table = filter_labels(
                    table, options, state.codebook.kind, known_tags, dense_tags=dense_tags
                )
                codebook, labels = apply_model_codebook(table, state)
        scales.append(ScaleLabels(labels, codebook, options, state))
    if len(scales) > 1:
        scales = _recount_unlabeled_items(scales, [question_set.table for question_set in sets])
        scales = _merge_targets(scales) if model is None else scales
    return scales, diagnostics


def _merge_targets(scales: Sequence[ScaleLabels]) -> list[ScaleLabels]:
    """Give every scale's codebook the targets of all scales."""
    columns = [
        DictionaryColumn(s.codebook.targets) for s in scales if s.codebook.targets is not None
    ]
    names = replace(
        scales[0].labels.table, columns={"target": DictionaryColumn.concat_columns(columns)}
    )
    targets, merged = encode_ids(names, "target").values, []
    for scale, column in zip(scales, columns, strict=True):
        codes = lookup_ids(column, targets).astype(np.uint32)
        recoded = scale.codebook.scales[0]._replace(targets=np.sort(codes))
        codebook = replace(scale.codebook, targets=targets, scales=(recoded,))
        labels = scale.labels._replace(target=codes[scale.labels.target])
        merged.append(scale._replace(labels=labels, codebook=codebook))
    return merged


def _recount_unlabeled_items(
    scales: Sequence[ScaleLabels], inputs: Sequence[LabelTable]
) -> list[ScaleLabels]:
    """Cleaning counts the items without a label in one set, but another set may label them."""
    code, tables = "unlabeled-items", [scale.labels.table for scale in scales]
    if all(diagnostic.code != code for table in tables for diagnostic in table.diagnostics):
        return [*scales]

    def count_items(parts: Sequence[LabelTable]) -> int:
        items = pl.concat(part["item"].drop_unused_values().values for part in parts)
        return items.drop_nulls().n_unique()

    count = count_items(inputs) - count_items(tables)
    earlier = [diagnostic for diagnostic in inputs[0].diagnostics if diagnostic.code == code]
    if count:
        earlier.append(Diagnostic(code, "Skipped ", Count(count, "item"), " without a label."))
    recounted = []
    for scale, table in zip(scales, tables, strict=True):
        kept = [diagnostic for diagnostic in table.diagnostics if diagnostic.code != code]
        table, earlier = replace(table, diagnostics=(*kept, *earlier)), []
        recounted.append(scale._replace(labels=scale.labels._replace(table=table)))
    return recounted
