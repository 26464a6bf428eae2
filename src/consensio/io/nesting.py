"""Detection of JSON documents whose labels are nested below the top-level fields."""

from itertools import islice
from typing import Any

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, is_label
from consensio.io.inference import roles

_SAMPLE_RECORD_COUNT = 20


def check_nested_labels(source: Source, options: Options) -> None:
    """Raise if the top-level fields of `source` are metadata rather than raters.

    That is so if its only record has nested values, or if lists of objects have role names as keys.
    """
    if not isinstance(source, JsonSource):
        return
    records = islice(source.decode_records(dict[str, Any]), _SAMPLE_RECORD_COUNT)
    names = {
        name: None
        for record in records
        for name, value in record.items()
        if not is_label(value) and (len(source.records) == 1 or _has_role_keys(value, options))
    }
    if names:
        raise InputError(
            f"The labels of {source.name} seem to be nested under {format_list(list(names))}. "
            "Flatten it to one record for each label, with an item, a rater and a label. If "
            "top-level fields are the raters, list them in ",
            Option("columns"),
            ".",
        )


def _has_role_keys(value: object, options: Options) -> bool:
    entries = value if isinstance(value, list) else []
    return any(
        roles.is_known(options, key)
        for entry in entries
        if isinstance(entry, dict)
        for key in entry
    )
