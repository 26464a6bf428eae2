"""Split a table into sets of questions whose labels are cleaned and encoded together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.kinds import ALL_KINDS, Kinds
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.questions import list_questions, mask_questions
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import get_row_weights
from consensio.preprocessing.kind_inference import MAX_INTEGER_CLASS_COUNT, get_declared_kind
from consensio.preprocessing.model_codebook import list_possible_tags, resolve_scale_options
from consensio.preprocessing.question_options import (
    resolve_question_options,
    select_question_options,
)

# Two ranges of numbers are one scale if their intersection is this share of their union.
_MIN_RANGE_OVERLAP = 0.5
# With fewer labels, a question's range says little about the ends of its scale.
_MIN_RANGE_LABEL_COUNT = 10


class QuestionSet(NamedTuple):
    table: LabelTable
    options: Options  # with a plain `kind` and `order`
    questions: Sequence[str] = ()  # empty if the set is the entire input
    scale_index: int = 0  # in the codebook of a fitted model


class _Profile(NamedTuple):
    """Statistics of the labels of one question."""

    has_words: bool  # in at least half of the labels, or any multiple-choice answer
    has_fractions: bool
    number_count: int
    distinct_count: int
    minimum: float
    maximum: float


def split_questions(
    table: LabelTable, options: Options, supported_kinds: Kinds
) -> list[QuestionSet]:
    """Split by the declared kind and order, and by the type of the labels."""
    has_target = "target" in table.columns
    if options.kind_by_question or options.order_by_question or options.order:
        questions = list_questions(table) if has_target else options.question or []
        options = resolve_question_options(options, questions, table["label"].values)
    if not has_target:
        return [QuestionSet(table, select_question_options(options, (options.question or [""])[0]))]
    named = {*options.kind_by_question, *options.order_by_question}
    default = select_question_options(options, "")
    has_tags = bool(options.tags) and _has_choices(table, options)
    is_inferred = get_declared_kind(default, supported_kinds) is None
    is_inferred &= table.class_order is None and (has_tags or not options.tags)
    if not named and (not is_inferred or _has_one_type(table, options)):
        return [QuestionSet(table, options)]

    profiles = _profile_questions(table, options)
    fractional = [p for p in profiles.values() if p.has_fractions and not p.has_words]
    keys: dict[str, Hashable] = {}
    for question, profile in profiles.items():
        if question in named:
            selected = select_question_options(options, question)
            keys[question] = selected.kind, selected.order, profile.has_words
        else:
            keys[question] = is_inferred and _classify_labels(profile, fractional, supported_kinds)
    sets = []
    for part, questions in _split_table(table, keys):
        selected = select_question_options(options, questions[0]) if questions else default
        if part is not table and has_tags and not _has_choices(part, options):
            selected = replace(selected, tags=None)
        sets.append(QuestionSet(part, selected, questions if part is not table else ()))
    return sets


def split_by_model(table: LabelTable, options: Options, codebook: Codebook) -> list[QuestionSet]:
    """Split by the scales of a fitted model's `codebook`."""
    if len(codebook.scales) == 1 or codebook.targets is None or "target" not in table.columns:
        return [QuestionSet(table, options)]
    targets = cast_to_text(codebook.targets).to_list()
    keys: dict[str, Any] = {}
    for question in _profile_questions(table, options):
        tags = (code for code, target in enumerate(targets) if target.startswith(f"{question}:"))
        code = targets.index(question) if question in targets else next(tags, -1)
        keys[question] = codebook.get_scale_index(code) if code >= 0 else -1
    if unknown := [question for question, key in keys.items() if key < 0]:
        raise InputError(
            f"The model has the targets {format_list(targets)}, but not {format_list(unknown)}. ",
            "Select its targets with ",
            Option("question"),
            ".",
        )
    sets = []
    for part, questions in _split_table(table, keys):
        index = keys[questions[0]] if questions else 0
        selected = resolve_scale_options(options, codebook.scales[index])
        if not list_possible_tags(codebook.select_scale(index)):
            selected = replace(selected, tags=None)
        sets.append(QuestionSet(part, selected, questions, index))
    return sets


def create_cluster_error(question_sets: Sequence[Sequence[object]]) -> InputError:
    listed = "; ".join(map(format_list, question_sets))
    return InputError(
        f"The questions differ in kind or order ({listed}), which ",
        Option("cluster"),
        " does not support. Run each set separately, as in ",
        Option("question", [*map(str, question_sets[0])]),
        ".",
    )


def _split_table(
    table: LabelTable, keys: dict[str, Hashable]
) -> list[tuple[LabelTable, list[str]]]:
    """Return the rows and questions of each distinct key. The first part has all other rows."""
    groups: dict[Hashable, list[str]] = {}
    for question, key in keys.items():
        groups.setdefault(key, []).append(question)
    first, *others = [*groups.values()] or [[]]
    if not others:
        return [(table, first)]
    masks = [mask_questions(table, questions) for questions in others]
    empty = replace(table, diagnostics=(), blank_counts={})
    parts = [table.filter_rows(~np.any(masks, axis=0)), *map(empty.filter_rows, masks)]
    return [*zip(parts, groups.values(), strict=True)]


def _find_choices(table: LabelTable, options: Options) -> pl.Series:
    """Return whether each label value is a multiple-choice answer."""
    is_list = table["label"].get_lists().is_not_null()
    if not options.tags:
        return is_list
    text = cast_to_text(table["label"].values)
    return is_list | text.str.contains(options.tags, literal=True).fill_null(False)


def _has_choices(table: LabelTable, options: Options) -> bool:
    return bool(table["label"].expand_to_rows(_find_choices(table, options)).any())


def _parse_labels(table: LabelTable, options: Options) -> pl.DataFrame:
    """Return number and is_word for each label value. This only approximates `clean_labels`."""
    values = table["label"].values
    missing = [str(value).lower() for value in options.missing or ()]
    if values.dtype.is_numeric():
        numbers, is_word = values.cast(pl.Float64).fill_nan(None), pl.lit(False)
    else:
        text = cast_to_text(values).str.strip_chars()
        numbers = parse_decimals(text, options.decimal or "point").fill_nan(None)
        if options.decimal is None and any(s.default_decimal is None for s in table.sources):
            numbers = numbers.fill_null(parse_decimals(text, "comma").fill_nan(None))
        words = missing if options.missing is not None else [w.lower() for w in MISSING_WORDS]
        is_blank = text.str.to_lowercase().is_in(["", "nan", *words]).fill_null(True)
        is_word = pl.lit(numbers.is_null() & ~is_blank)
    sentinels = pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    number = pl.col("number")
    return numbers.to_frame("number").select(
        pl.when(~number.is_in(sentinels.implode())).then(number), is_word=is_word
    )


def _has_one_type(table: LabelTable, options: Options) -> bool:
    """Return whether the distinct labels show that no split is needed, without a pass over rows."""
    values = table["label"].values
    if values.dtype.is_numeric():
        if values.head(1000).n_unique() > MAX_INTEGER_CLASS_COUNT:
            return False
        table = replace(table, columns={"label": DictionaryColumn(values.unique())})
    numbers, is_word = _parse_labels(table, options)
    if (numbers := numbers.drop_nulls()).is_empty():
        return True
    is_short_scale = numbers.n_unique() <= MAX_INTEGER_CLASS_COUNT and (numbers % 1 == 0).all()
    return is_short_scale and not is_word.any()


def _profile_questions(table: LabelTable, options: Options) -> dict[str, _Profile]:
    """Return the profile of each question that has a label, sorted by name."""
    label, target, weights = table["label"], table["target"], get_row_weights(table)
    rows = _parse_labels(table, options).with_columns(is_list=_find_choices(table, options))
    rows = rows if label.codes is None else rows[label.codes]
    if target.codes is None:
        codes, names = target.values, None
    else:  # A name may occur several times in the dictionary.
        names = cast_to_text(target.values)
        codes = pl.Series(target.expand_to_rows(names.rank("dense").fill_null(0)))
    number, weight = pl.col("number"), pl.col("weight")
    word_count, number_count = (
        (weight * pl.col("is_word")).sum(),
        (weight * number.is_not_null()).sum(),
    )
    statistics = (
        rows.with_columns(question=codes, weight=1 if weights is None else pl.Series(weights))
        .group_by("question")
        .agg(
            has_words=(word_count >= number_count) | pl.col("is_list").any(),
            has_fractions=(number != number.floor()).any(),
            number_count=number_count,
            distinct_count=number.drop_nulls().n_unique(),
            minimum=number.min(),
            maximum=number.max(),
            label_count=word_count + number_count,
        )
        .filter(pl.col("label_count") > 0)
        .drop("label_count")
    )
    question = statistics["question"]
    if names is not None:
        question = pl.concat([names.clear(1), names.drop_nulls().unique().sort()]).gather(question)
    statistics = statistics.with_columns(question=cast_to_text(question)).drop_nulls("question")
    return {name: _Profile(*row) for name, *row in statistics.sort("question").iter_rows()}


def _classify_labels(
    profile: _Profile, fractional: Sequence[_Profile], supported_kinds: Kinds
) -> str:
    """Return the type of a question's labels. `fractional` are the questions with fractions."""
    if profile.has_words:
        return "words"
    has_many_values = profile.distinct_count > MAX_INTEGER_CLASS_COUNT
    if profile.has_fractions or any(
        has_many_values or _has_same_scale(profile, other) for other in fractional
    ):
        return "measurements"
    return "many integers" if has_many_values and supported_kinds == ALL_KINDS else "integers"


def _has_same_scale(integers: _Profile, other: _Profile) -> bool:
    if integers.minimum >= 0 and integers.maximum <= 1 and other.maximum <= 1:
        return False  # a binary question beside a proportion
    union = max(integers.maximum, other.maximum) - min(integers.minimum, other.minimum)
    overlap = min(integers.maximum, other.maximum) - max(integers.minimum, other.minimum)
    if integers.number_count < _MIN_RANGE_LABEL_COUNT and overlap > 0:
        return overlap >= _MIN_RANGE_OVERLAP**2 * union
    return overlap >= _MIN_RANGE_OVERLAP * union
