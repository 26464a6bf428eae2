"""Shared by the readers of LLM evaluations, whose item is an example as answered by one system."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.core.options import Options, split_list
from consensio.data.keys import join_keys
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, format_json_value
from consensio.io.platforms.export import ExportTable
from consensio.io.platforms.fields import FieldResolver

FAILED = "failed"  # the exclusion reason for a judge or a system that returned an error
_MAX_NAME_LENGTH = 80


def build_judgment_table(
    answers: pl.DataFrame,
    fields: FieldResolver,
    options: Options,
    keys: Mapping[str, str],
    *,
    time: str | None = None,
    diagnostics: Sequence[Diagnostic] = (),
) -> ExportTable:
    """Apply `options` to `answers`, and join its key columns into the item id.

    `keys` maps each key column to its field in the file. The first identifies the example, and
    `options.item` replaces only that one, so that the outputs of two systems are never one item.
    """
    if options.target is not None:
        raise InputError(
            f"{fields.source.name} defines its own questions. Replace ",
            Option("target"),
            " by ",
            Option("question"),
            " to select some.",
        )
    key_names = _resolve_key_names(keys, options)
    names = list(dict.fromkeys([*key_names, *(options.keep or ())]))
    field_options = replace(options, item=None, keep=[name for name in names if name not in keys])
    answers = fields.apply_options(answers, field_options, item=None, time=time)
    metadata = pl.DataFrame(answers.select(*keys).to_dict() | ExportTable(answers).item_metadata)
    answers = answers.drop(*keys).with_columns(
        item=join_keys([metadata[name] for name in key_names]),
        item_metadata=metadata.select(names).to_struct(),
    )
    return ExportTable(answers, diagnostics, key_names={"item": key_names})


def build_skipped_table(
    source: Source, options: Options, keys: Mapping[str, str], reason: str
) -> ExportTable:
    """Return the empty table of a file without judgments, which a results directory may contain."""
    schema = dict.fromkeys(("row", "item", "rater", "target", "label"), pl.String)
    diagnostic = Diagnostic("files-skipped", f"Skipped {source.name}: {reason}.")
    key_names = {"item": _resolve_key_names(keys, options)}
    return ExportTable(pl.DataFrame(schema=schema), [diagnostic], key_names=key_names)


def _resolve_key_names(keys: Mapping[str, str], options: Options) -> list[str]:
    key_names = list(keys)
    requested = split_list(options.item or "")
    if example_names := [name for name in requested if name not in {*keys, *keys.values()}]:
        has_example = not {key_names[0], keys[key_names[0]]}.isdisjoint(requested)
        key_names = example_names + key_names[0 if has_example else 1 :]
    return key_names


def decode_document(source: JsonSource, document_type: type[Any]) -> Any:
    """Decode the only record of `source`."""
    if len(source.records) > 1:
        raise InputError(f"{source.name} holds several evaluations. Save each to its own file.")
    return next(source.decode_records(document_type))


def open_nested_records(
    source: JsonSource, records: Sequence[msgspec.Raw], header: Sequence[str]
) -> JsonSource:
    """Return a source of the `records` inside `source`. Options may name the fields `header`."""
    return replace(source, records=records, header=header, lines=None)


def has_list_field(source: Source, key: str) -> bool:
    """Whether `source` is JSON whose first record has a list under `key`."""
    return (
        isinstance(source, JsonSource)
        and key in source.header
        and isinstance(next(source.decode_records(dict[str, Any])).get(key), list)
    )


def format_name(value: object) -> str:
    """Format a JSON value as a name. A long one is truncated, and a hash keeps it distinct."""
    if isinstance(value, dict):
        value = msgspec.json.encode(value, order="sorted").decode()
    text = (format_json_value(value) or "").strip()
    if len(text) <= _MAX_NAME_LENGTH and text.isprintable():
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{' '.join(text[: _MAX_NAME_LENGTH - 20].split())}... {digest}"


def get_model_name(model: object) -> str | None:
    """Return the name of a model that is configured as a string, an object or a list of those."""
    if isinstance(model, list):
        return "+".join(filter(None, map(get_model_name, model))) or None
    if isinstance(model, dict):
        names = (model.get(key) for key in ("label", "id", "model", "modelName", "name", "text"))
        model = next(filter(None, map(get_model_name, names)), model)
    return format_name(model) if model else None
