"""Lookup of the item, rater, label and target columns by name."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import Options, split_list
from consensio.data.source import Source

STANDARD_NAMES = {
    "item": ("item", "task", "itemid", "taskid"),
    "rater": (
        *("rater", "worker", "annotator", "judge"),
        *("raterid", "workerid", "annotatorid", "judgeid"),
    ),
    "label": ("label", "rating", "answer", "score"),
    "target": ("target",),
}
ROW, FILE, SHEET = "@row", "@file", "@sheet"  # option values that name no column
KEY_ROLES = "item", "target"
_CROWD_KIT_NAMES = {"item": "task", "rater": "worker", "label": "label"}
_SIDE_NAMES = ("left", "right"), ("modela", "modelb"), ("chosen", "rejected")
GOLD_NAMES = ("gold", "truth", "goldlabel", "truelabel", "groundtruth")
TIME_NAMES = (
    *("time", "timestamp", "datetime", "date", "created", "createdat"),
    *("submitted", "submittedat", "submittime"),
)
LONG_TABLE_HINT: tuple[Part, ...] = (
    *("name the columns of a long table with ", Option("item"), ", ", Option("rater")),
    *(" and ", Option("label")),
)


def normalize_name(name: str) -> str:
    """Casefold `name`, and remove whitespace, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", name).casefold()


def is_known(options: Options, name: str) -> bool:
    """Whether `name` is the standard or the configured column name of a role."""
    configured = [
        normalize_name(alias)
        for role in STANDARD_NAMES
        if (value := getattr(options, role))
        for alias in (value, *(split_list(value) if role in KEY_ROLES else ()))
    ]
    standard = [alias for names in STANDARD_NAMES.values() for alias in names]
    return normalize_name(name) in {*configured, *standard, *GOLD_NAMES}


def find_long_roles(source: Source, options: Options, *, with_rater: bool) -> dict[str, int]:
    """Return the header position of each role of a long table.

    The target is only a candidate. There is no label role if `options.question` names columns.
    Each column of a key of several columns has the role that `format_key_role` returns.
    """
    required = {"item", "rater", "label"} if with_rater else {"item", "label"}
    keys = find_composite_keys(source, options)
    skipped = {*keys, *(() if with_rater else ["rater"]), *["item"] * (options.item == ROW)}
    roles = _find_configured_roles(source, options, [r for r in STANDARD_NAMES if r not in skipped])
    key_positions = [position for positions in keys.values() for position in positions]
    for position in key_positions:
        if position in roles.values():
            raise InputError(f"Column {format_value(source.header[position])} is given twice.")
        roles[format_key_role(source.header[position])] = position
    questions = expand_patterns(options.question or (), source.header)
    if questions and all(find_columns_by_name(source, name) for name in questions):
        skipped |= {"label", "target"}
    for role, names in STANDARD_NAMES.items():
        if role in roles or role in skipped:
            continue
        matches = [i for i in find_columns_by_aliases(source, names) if i not in roles.values()]
        if role == "item" and not matches:
            matches = find_columns_by_aliases(source, ["id"]) if not with_rater else []
        if has_crowd_kit_columns(source):
            name = _CROWD_KIT_NAMES.get(role)
            matches = [i for i in matches if source.header[i] == name] or matches
        if matches or role in required:
            roles[role] = _require_one_match(
                source, role, matches, _describe_other_layout(source, options, role, with_rater)
            )
    return roles | _find_time_role(source, options)


def has_crowd_kit_columns(source: Source) -> bool:
    """Whether the header has crowd-kit's exact names, which take precedence over other aliases."""
    return all(name in source.header for name in _CROWD_KIT_NAMES.values())


def find_composite_keys(source: Source, options: Options) -> dict[str, list[int]]:
    """Return the header positions of each key of several columns, by role."""
    return {
        role: [find_column(source, name, role) for name in names]
        for role in KEY_ROLES
        if (value := getattr(options, role))
        and not find_columns_by_name(source, value)
        and len(names := split_list(value)) > 1
    }


def format_key_role(name: str) -> str:
    """Return the role of the column `name` in a key of several columns."""
    return f"key:{name}"


def expand_patterns(patterns: Iterable[object], names: Sequence[str]) -> list[str]:
    """Replace each pattern with `*` by the `names` that match it, if it is not itself a name."""
    expanded = []
    for pattern in map(str, patterns):
        is_pattern = "*" in pattern and pattern not in names
        escaped = re.sub(r"[\[?]", r"[\g<0>]", pattern)
        matches = [name for name in names if is_pattern and fnmatchcase(name, escaped)]
        expanded += matches or [pattern]
    return list(dict.fromkeys(expanded))


def find_question_columns(
    source: Source, options: Options, used_positions: Iterable[int] = ()
) -> dict[str, int]:
    """Return the position of each question by role. Patterns do not match `used_positions`."""
    used = set(used_positions)
    free_names = [name for position, name in enumerate(source.header) if position not in used]
    return {
        f"question:{name}": find_column(source, name, "question")
        for name in expand_patterns(options.question or (), free_names)
    }


def find_wide_roles(source: Source, options: Options) -> dict[str, int]:
    """Return the header positions of the known non-rater columns of a wide table."""
    roles = _find_configured_roles(source, options, ("item", "target"))
    for role in ("item", "target"):
        if role not in roles and (matches := find_columns_by_aliases(source, STANDARD_NAMES[role])):
            roles[role] = _require_one_match(source, role, matches)
    return roles | _find_time_role(source, options)


def can_be_wide(source: Source, options: Options) -> bool:
    return not (
        options.rater or options.label or find_columns_by_aliases(source, STANDARD_NAMES["rater"])
    )


def is_single_rater(source: Source, options: Options) -> bool:
    """Whether the source is declared as one rater's, or has labels but no rater column."""
    if options.rater in (FILE, SHEET):
        return True
    if options.rater or find_columns_by_aliases(source, STANDARD_NAMES["rater"]):
        return False
    return bool(
        options.label
        or options.question
        or find_columns_by_aliases(source, STANDARD_NAMES["label"])
    )


def find_column(source: Source, name: str, option: str) -> int:
    """Return the position of the one column that matches `name`, the value of `option`."""
    if not (matches := find_columns_by_name(source, str(name))):
        raise InputError(
            f"{source.name} has no column {format_value(name)} (",
            Option(option),
            f"). {_describe_columns(source)}",
        )
    return _require_one_match(source, option, matches)


def _find_configured_roles(
    source: Source, options: Options, role_names: Iterable[str]
) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role in role_names:
        if (name := getattr(options, role)) is not None:
            if (position := find_column(source, name, role)) in roles.values():
                raise InputError(f"Column {format_value(name)} is given for two roles.")
            roles[role] = position
    return roles


def find_metadata_columns(source: Source, options: Options) -> dict[str, int]:
    """Return the header position of each column in `options.keep`, by its name in the header."""
    positions = (find_column(source, name, "keep") for name in options.keep or ())
    return {source.header[position]: position for position in positions}


def _find_time_role(source: Source, options: Options) -> dict[str, int]:
    roles = {}
    if options.time is not None:
        roles["time"] = find_column(source, options.time, "time")
    elif options.needs_time:
        roles["time"] = _require_one_match(
            source, "time", find_columns_by_aliases(source, TIME_NAMES)
        )
    elif (
        options.repeats == "count"
        and len(matches := find_columns_by_aliases(source, TIME_NAMES)) == 1
    ):
        roles["time"] = matches[0]  # Distinguishes repeated labels from overlapping files.
    return roles


def find_columns_by_name(source: Source, name: str) -> list[int]:
    """Return the positions that match `name` exactly or, failing that, after normalization."""
    exact = [i for i, column in enumerate(source.header) if column == name]
    return exact or find_columns_by_aliases(source, [normalize_name(name)])


def find_columns_by_aliases(source: Source, names: Sequence[str]) -> list[int]:
    """Return the positions of the columns whose normalized name is in `names`."""
    return [i for i, column in enumerate(source.header) if normalize_name(column) in names]


def _describe_other_layout(
    source: Source, options: Options, role: str, with_rater: bool
) -> list[Part]:
    """Suggest another layout. A wide table has two or more raters and no label column."""
    if role == "label":
        return [", or list several in ", Option("question")]
    n_free = (
        len(source.header)
        - (role != "item")
        - len(find_columns_by_aliases(source, STANDARD_NAMES["label"]))
    )
    if with_rater and options.format is None and can_be_wide(source, options) and n_free > 1:
        return [", or ", Option("format", "wide"), " if each rater has a column"]
    has_label = options.label or find_columns_by_aliases(source, STANDARD_NAMES["label"])
    if role == "item" and with_rater and options.format is None and n_free > 2 and not has_label:
        return [", or ", Option("format", "rater-rows"), " if each rater has a row"]
    return []


def _require_one_match(
    source: Source, role: str, matches: list[int], alternative: Sequence[Part] = ()
) -> int:
    if not matches:
        if any(
            all(find_columns_by_aliases(source, [name]) for name in pair) for pair in _SIDE_NAMES
        ):
            alternative = [*alternative, ". If its rows are pairwise comparisons, use rank"]
        raise InputError(
            f"{source.name} has no {role} column. {_describe_columns(source)} Set ",
            Option(role),
            *alternative,
            ".",
        )
    if len(matches) > 1:
        names = [source.header[i] for i in matches]
        remedy: list[Part] = (
            ["Set ", Option(role)] if len(set(names)) > 1 else ["Rename all but one"]
        )
        raise InputError(
            f"{source.name} has several columns that could be the {role}: {format_list(names)}. "
            f"{_describe_columns(source)} ",
            *remedy,
            ".",
        )
    return matches[0]


def _describe_columns(source: Source) -> str:
    return f"Its columns are {format_list(source.header, 40)}."
