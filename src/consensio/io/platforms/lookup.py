"""Lookup of columns, fields and questions by name, for all platforms.

Stricter than `io.inference.roles`, which ignores underscores: Appen's `_city` is personal data
while `city` is not, and a plain table with `unit_id` must not match its `_unit_id`.
"""

from collections.abc import Iterable, Mapping, Sequence

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options, split_list
from consensio.data.source import Source
from consensio.io.platforms.export import MetadataField, Role, get_option_name

MAX_LISTED_COUNT = 40


def find_name(names: Iterable[str], name: str, prefixes: Sequence[str] = ()) -> str | None:
    """Return the entry of `names` equal to `name`, optionally prefixed or in another case."""
    exact = [prefix + name for prefix in ("", *prefixes)]
    index = {entry.casefold(): entry for entry in names} | {entry: entry for entry in names}
    return next((index[key] for key in (*exact, *map(str.casefold, exact)) if key in index), None)


def has_columns(source: Source, *names: str) -> bool:
    return all(find_name(source.header, name) for name in names)


def has_keys(source: Source, *keys: str) -> bool:
    """Case-sensitive, as the JSON decoders are."""
    return all(key in source.header for key in keys)


def find_by_prefix(source: Source, prefix: str) -> dict[str, str]:
    """Return the columns that start with `prefix`, keyed by the rest of the name."""
    size = len(prefix)
    return {name[size:]: name for name in source.header if name[:size].lower() == prefix.lower()}


def find_all_columns(source: Source, *names: str) -> list[str]:
    """Return the column of each of `names`, or an empty list if any is missing."""
    columns = [column for name in names if (column := find_name(source.header, name))]
    return columns if len(columns) == len(names) else []


def require_columns(source: Source, title: str, matches: Mapping[str, object]) -> None:
    """Raise if any value of `matches`, which maps required names to their matches, is empty."""
    if missing := [name for name, match in matches.items() if not match]:
        raise InputError(
            f"{source.name} is missing {format_list(missing)}, required in {title} exports. "
            f"Available columns: {format_list(source.header, MAX_LISTED_COUNT)}. Check ",
            Option("format"),
            ".",
        )


def require_keys(source: Source, title: str, *keys: str) -> None:
    require_columns(source, title, {key: key in source.header for key in keys})


def build_name_error(
    source: Source, noun: str, name: str, role: Role, available: Iterable[str]
) -> InputError:
    """Return the error for an unknown `name`, given in the option that fills `role`."""
    return InputError(
        f"{source.name} has no {noun} {format_value(name)} (",
        Option(get_option_name(role)),
        f"). Available: {format_list([*dict.fromkeys(available)], MAX_LISTED_COUNT)}.",
    )


def resolve_column(source: Source, name: str, role: Role, prefixes: Sequence[str] = ()) -> str:
    if (column := find_name(source.header, name, prefixes)) is None:
        raise build_name_error(source, "column", name, role, source.header)
    return column


def list_item_keys(options: Options) -> list[str]:
    """Return the column names in `options.item`, which may be a CSV list."""
    if options.item is None:
        return []
    return split_list(options.item) if "," in options.item else [options.item]


def get_requested_names(options: Options) -> dict[Role, str]:
    """Return the column names given in `options`, keyed by role."""
    time = options.time if options.needs_time else None
    keys = list_item_keys(options)
    names: dict[Role, str | None] = (
        {"item": keys[0]} if len(keys) == 1 else {MetadataField(key, "item"): key for key in keys}
    )
    names |= {"rater": options.rater, "time": time}
    names |= {MetadataField(name): name for name in options.keep or ()}
    return {role: name for role, name in names.items() if name is not None}


def find_roles(
    source: Source,
    options: Options,
    defaults: Mapping[str, str],
    prefixes: Sequence[str] = (),
    skipped_roles: Iterable[Role] = (),
    has_anonymous_raters: bool = False,
) -> dict[Role, str]:
    """Map roles to columns, from `defaults` and from `options` except for `skipped_roles`.

    With `has_anonymous_raters`, the record id is always read: it groups one person's answers.
    """
    roles: dict[Role, str] = {
        role: match for role, name in defaults.items() if (match := find_name(source.header, name))
    }
    if not options.needs_time:
        roles.pop("time", None)
    if not source.may_overlap and "rater" in roles and not has_anonymous_raters:
        roles.pop("record", None)
    for role, name in get_requested_names(options).items():
        if role not in skipped_roles:
            roles[role] = resolve_column(source, name, role, prefixes)
    return roles
