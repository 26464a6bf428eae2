"""Mechanical Turk batch results: one row per assignment, which may cover several items."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.io.formats.json import Label, build_column
from consensio.io.platforms import cells, lookup
from consensio.io.platforms.checkboxes import is_radio_group
from consensio.io.platforms.crowd_html import LABEL_KEYS, RADIO_GROUP_NAME
from consensio.io.platforms.durations import parse_seconds
from consensio.io.platforms.export import Export, ExportTable, MetadataField, get_option_name
from consensio.io.platforms.hidden_fields import drop_hidden_fields
from consensio.io.platforms.shapes import REGIONS, find_shape

_DEFAULT_COLUMNS = {
    "item": "HITId",
    "rater": "WorkerId",
    "exclusion": "AssignmentStatus",
    "rejection": "Reject",
    "record": "AssignmentId",
    "time": "SubmitTime",
    "seconds": "WorkTimeInSeconds",
}
_NUMBERED_NAME = re.compile(r"(.*?)[_ .-]?(\d+)(\D*)")
_FORMS_DECODER = msgspec.json.Decoder(list[dict[str, Any]])
# With a generic name, the number may identify a question and not an item.
_GENERIC_NAME = re.compile(r"\w{0,2}|ans(wer)?|question|task|aspect|criterion", re.IGNORECASE)
_MAX_ITEM_PART_COUNT = 4  # inputs of one item, such as a sentence pair or a few candidates
_MAX_FIELD_COUNT = 2_000


class Question(NamedTuple):
    name: str
    slot: str | None  # the number of the item within its HIT
    labels: DictionaryColumn


def _is_match(source: Source) -> bool:
    has_ids = lookup.has_columns(source, "HITId", "WorkerId")
    return has_ids and bool(lookup.find_by_prefix(source, "Answer."))


def _read_export(source: Source, options: Options) -> ExportTable:
    inputs = _group_numbered_columns(lookup.find_by_prefix(source, "Input."))
    per_slot = {
        role: inputs[stem]
        for role, name in lookup.get_requested_names(options).items()
        if not lookup.find_name(source.header, name, ["Input."])
        and (stem := lookup.find_name(inputs, re.sub(r"(?i)^input\.|[_ .-]$", "", name)))
        is not None
    }
    roles = lookup.find_roles(
        source, options, _DEFAULT_COLUMNS, ("Input.", "Answer."), skipped_roles=per_slot
    )
    answers = lookup.find_by_prefix(source, "Answer.")
    required = {"HITId": roles.get("item"), "WorkerId": roles.get("rater"), "Answer.*": answers}
    lookup.require_columns(source, EXPORT.title, required)
    slot_columns = [name for slots in per_slot.values() for name in slots.values()]
    text = cells.read_text(source, [*roles.values(), *slot_columns, *answers.values()])

    shared = cells.select_roles(
        text,
        roles,
        exclusion=cells.match_keywords("rejected"),
        time=_parse_time,
        seconds=parse_seconds,
    )
    if (rejection := shared.pop("rejection", None)) is not None:
        shared["exclusion"] = _merge_rejections(shared.get("exclusion"), rejection)
    fields: dict[str, DictionaryColumn] = {}
    for field, name in answers.items():
        if field.lower() == "taskanswers":
            fields |= _unpack_forms(source, name, text[name])
        elif name not in (roles["item"], roles["rater"]):
            fields[field] = _parse_column(field, text[name], options)
    fields, shapes = _merge_drawing_fields(fields)
    is_per_item = partial(_is_per_item, source, options, inputs, is_explicit=bool(per_slot))
    questions = _select_questions(source, _build_questions(fields, is_per_item), options.label)
    if per_slot and not any(question.slot for question in questions):
        raise InputError(
            f"The answers in {source.name} are not numbered like {format_list(slot_columns)}. "
            "Give the full name of one of these columns in ",
            Option(get_option_name(next(iter(per_slot)))),
            ".",
        )
    find_unused_rows = cache(partial(_find_unused_rows, source, inputs))
    is_slot_key = any(get_option_name(role) == "item" for role in per_slot)
    parts = []
    for name, slot, labels in questions:
        columns = shared | {"label": labels}
        if slot is not None:
            columns["item"] = shared["item"].replace_values(shared["item"].values + f":{slot}")
            columns |= {role: text[cols[slot]] for role, cols in per_slot.items() if slot in cols}
            if len(lookup.list_item_keys(options)) > 1 and not is_slot_key:
                columns["part"] = DictionaryColumn.from_constant(slot, len(labels))
        for role in columns:
            if isinstance(role, MetadataField):
                columns[role] = cells.map_values(columns[role], _decode_entities)
        part = cells.build_question_frame(
            name, columns, shapes.get(name) or shapes.get(f"{name}{slot}")
        )
        # The last HIT of a batch may have unused slots.
        is_unused = pl.col("item").is_null()
        if slot is not None and labels.is_null().any():
            is_unused |= pl.lit(find_unused_rows(slot)).gather(pl.col("row"))
        parts.append(part.filter(~(is_unused & pl.col("label").is_null())))
    return drop_hidden_fields(pl.concat(parts, how="diagonal_relaxed"), options)


def _find_unused_rows(
    source: Source, inputs: Mapping[str, Mapping[str, str]], slot: str
) -> pl.Series:
    """Return whether all inputs numbered `slot` are blank, for each row."""
    columns = cells.read_text(source, [slots[slot] for slots in inputs.values() if slot in slots])
    return pl.Series(np.logical_and.reduce([column.is_null() for column in columns.values()]))


def _merge_rejections(
    status: DictionaryColumn | None, rejection: DictionaryColumn
) -> DictionaryColumn:
    """Exclude the rows marked in `Reject`, whose status changes only after an upload."""
    reasons = cells.map_values(
        rejection,
        lambda text: pl.when(~text.str.to_lowercase().is_in(["false", "0"])).then(
            pl.lit("rejected")
        ),
    )
    if status is None:
        return reasons
    return DictionaryColumn(status.to_series().fill_null(reasons.to_series()))


def _merge_drawing_fields(
    fields: Mapping[str, DictionaryColumn],
) -> tuple[dict[str, DictionaryColumn], dict[str, str]]:
    """Replace the fields of each drawing element, such as its image size, by one field.

    Also return the exclusion reason of each such element.
    """
    shapes: dict[str, str] = {}
    for field, column in fields.items():
        element, _, part = field.partition(".")
        if shape := part and find_shape(cast_to_text(column.values)):
            shapes[element] = shape
        elif part.startswith("inputImageProperties"):
            shapes.setdefault(element, REGIONS)
    merged = {
        element if (element := field.partition(".")[0]) in shapes else field: column
        for field, column in fields.items()
    }
    return merged, shapes


def _group_numbered_columns(columns: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return {stem: {number: column}} for the names that differ only in a number."""
    stems: dict[str, dict[str, str]] = defaultdict(dict)
    for name, column in columns.items():
        stem, slot = _split_number(name)
        if slot is not None:
            stems[stem][slot] = column
    return {stem: slots for stem, slots in stems.items() if len(slots) > 1}


def _split_number(name: str) -> tuple[str, str | None]:
    """Return `name` without its last number, and that number."""
    match = _NUMBERED_NAME.fullmatch(name)
    return (match[1] + match[3], match[2].lstrip("0") or "0") if match else (name, None)


def _parse_column(field: str, column: DictionaryColumn, options: Options) -> DictionaryColumn:
    column = cells.map_values(
        column, lambda text: _decode_entities(pl.when(text != "{}").then(text))
    )
    column = cells.parse_json_choices(column)
    if options.tags is not None:
        return column
    column = cells.split_choices(column, "|")
    if field.lower().endswith(".labels"):
        return cells.assign_lists(column, column.values.str.split("|"))
    return column


def _unpack_forms(
    source: Source, name: str, column: DictionaryColumn
) -> dict[str, DictionaryColumn]:
    """Expand JSON forms into one column per field, named as in the non-JSON export."""
    forms = cells.parse_json_values(source, name, column, _parse_form)
    fields = dict.fromkeys(field for form in forms for field in form or ())
    if len(fields) > _MAX_FIELD_COUNT:
        raise InputError(
            f"Column {format_value(name)} of {source.name} has {len(fields):,} distinct fields "
            f"(limit {_MAX_FIELD_COUNT:,}). Name each field after a question, not after an item."
        )
    return {
        field: build_column([form.get(field) if form else None for form in forms]).gather_rows(
            column.value_indices
        )
        for field in fields
    }


def _parse_form(text: str) -> dict[str, Label]:
    forms = _FORMS_DECODER.decode(text)
    return dict(_flatten_form(forms[0])) if forms else {}


def _flatten_form(form: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Label]]:
    for key, value in form.items():
        if isinstance(value, dict):
            yield from _flatten_form(value, f"{prefix}{key}.")
        else:
            yield prefix + key, cells.to_cell_label(value)


def _build_questions(
    fields: Mapping[str, DictionaryColumn], is_per_item: Callable[[str, Mapping[str, str]], bool]
) -> list[Question]:
    answers: dict[str, DictionaryColumn] = {}
    groups: dict[str, dict[str, DictionaryColumn]] = defaultdict(dict)
    for field, column in fields.items():
        name, _, part = field.partition(".")
        if part.lower() in LABEL_KEYS:
            answers[name] = column
        elif part and column.values.str.to_lowercase().is_in(["true", "false"]).all():
            groups[name][part] = column
        else:
            answers[field] = column
    for name, buttons in groups.items():
        first, *others = buttons.values()
        answers[name] = _combine_buttons(buttons) if others else first

    name_slots: dict[str, tuple[str, str | None]] = {name: (name, None) for name in answers}
    for stem, slots in _group_numbered_columns({name: name for name in answers}).items():
        if is_per_item(stem, slots):
            name_slots |= {name: (stem or "answer", slot) for slot, name in slots.items()}
    questions: list[Question] = []
    singles: list[Question] = []
    for name, column in answers.items():
        is_single = len(groups.get(name, ())) == 1
        (singles if is_single else questions).append(Question(*name_slots[name], column))
    return questions + _merge_radio_buttons(singles)


def _is_per_item(
    source: Source,
    options: Options,
    inputs: Mapping[str, Mapping[str, str]],
    stem: str,
    slots: Mapping[str, str],
    *,
    is_explicit: bool,
) -> bool:
    """Return whether numbered answers refer to separate items, as opposed to separate questions.

    `is_explicit` means that an option names numbered inputs by their stem.
    """
    matching = {name: group for name, group in inputs.items() if slots.keys() <= group.keys()}
    if is_explicit or not matching:
        return bool(matching)
    requested = {*map(_normalize_name, filter(None, (options.label, *(options.question or ()))))}
    # A key that names several numbered inputs in full makes them parts of one item.
    keys = lookup.list_item_keys(options)
    key_columns = {lookup.find_name(source.header, key, ["Input."]) for key in keys}
    is_hit_item = _normalize_name(options.item or "") == "hitid" or any(
        len(key_columns & {*group.values()}) > 1 for group in matching.values()
    )
    if is_hit_item or not requested.isdisjoint(map(_normalize_name, slots.values())):
        return False
    is_generic = len(slots) <= _MAX_ITEM_PART_COUNT and _GENERIC_NAME.fullmatch(stem)
    if requested or (not is_generic and len(slots) in map(len, matching.values())):
        return True
    name, columns = next(iter(matching.items()))
    raise InputError(
        f"Cannot infer whether the answers {format_list([*slots.values()], 4)} in {source.name} "
        f"each refer to one of {format_list([*columns.values()], 4)} or to all of them. Use ",
        Option("item", name),
        " if each input is an item, or ",
        Option("item", "HITId"),
        " if each HIT is an item.",
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"^answer\.|\.labels?$", "", name.lower())


def _merge_radio_buttons(buttons: Iterable[Question]) -> list[Question]:
    """Merge individually named buttons into one question, if they are a radio group."""
    slots: dict[str | None, dict[str, DictionaryColumn]] = defaultdict(dict)
    for name, slot, column in buttons:
        slots[slot][name] = column
    merged = {slot: _combine_buttons(group) for slot, group in slots.items() if len(group) > 1}
    if any(column.lists is not None for column in merged.values()):
        merged = {}
    return [
        Question(name, slot, column)
        for slot, group in slots.items()
        for name, column in ({RADIO_GROUP_NAME: merged[slot]} if slot in merged else group).items()
    ]


def _combine_buttons(buttons: Mapping[str, DictionaryColumn]) -> DictionaryColumn:
    """Combine boolean columns into one label column, multiple-choice unless they are a radio group.

    Each distinct selection pattern is parsed once.
    """
    states = pl.DataFrame(
        {
            name: cells.map_values(column, cells.is_true).to_series()
            for name, column in buttons.items()
        }
    )
    bits = states.select(pl.concat_str(pl.all().cast(pl.UInt8))).to_series()
    pattern = DictionaryColumn.from_series(bits).drop_unused_values()
    selections = [
        [name for name, bit in zip(buttons, row, strict=True) if bit == "1"]
        for row in pattern.values
    ]
    is_missing = np.logical_and.reduce([column.is_null() for column in buttons.values()])
    if is_radio_group(states.select(pl.sum_horizontal(pl.all())).to_series().filter(~is_missing)):
        labels = [selection[0] if selection else None for selection in selections]
        return pattern.replace_values(pl.Series(labels, dtype=pl.String))
    codes = np.where(is_missing, len(selections), pattern.value_indices)
    return build_column([*selections, None]).gather_rows(codes)


def _select_questions(
    source: Source, questions: list[Question], label: str | None
) -> list[Question]:
    if not questions:
        raise InputError(f"{source.name} contains no answers.")
    requested = _normalize_name(label or "")
    if label is None or requested == "taskanswers":
        return questions
    selected = [
        question
        for question in questions
        if question.name.lower() == requested
        or (question.name.lower(), question.slot) == _split_number(requested)
    ]
    if not selected:
        raise lookup.build_name_error(source, "answer", label, "label", (q.name for q in questions))
    return selected


def _decode_entities(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many({"&#44;": ",", "&#34;": '"'})


def _parse_time(text: pl.Expr) -> pl.Expr:
    zones = {" PST ": " -0800 ", " PDT ": " -0700 ", " UTC ": " +0000 ", " GMT ": " +0000 "}
    return cells.to_iso_time(text.str.replace_many(zones), "%a %b %d %H:%M:%S %z %Y")


EXPORT: Export = Export("mturk", "MTurk", _is_match, _read_export, has_blank_selections=True)
