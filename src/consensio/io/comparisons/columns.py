"""Lookup of the columns of comparisons by name. All aliases are normalized names."""

from collections.abc import Collection, Iterable, Sequence

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.core.rank_options import RankOptions
from consensio.data.source import Source
from consensio.io.inference import roles

NamePair = tuple[str, str]

SIDE_PATTERNS = (
    *(("left{}", "right{}"), ("{}left", "{}right"), ("{}a", "{}b"), ("{}1", "{}2")),
    *(("first{}", "second{}"), ("a{}", "b{}"), ("{}aid", "{}bid"), ("{}1id", "{}2id")),
)
CHOICE_PATTERNS = (
    *(("chosen{}", "rejected{}"), ("{}chosen", "{}rejected"), ("chosen{}", "notchosen{}")),
    *(("winner{}", "loser{}"), ("{}winner", "{}loser")),
)
# In order of precedence: a table may have both the ids and the texts of the candidates.
STEMS = (
    *("model", "system", "candidate", "", "id", "player", "team", "method", "condition"),
    *("item", "option", "image", "a", "name", "response", "answer", "output", "text"),
)
# Each role has tiers of aliases. The first tier that matches must match one column.
_ALIASES: dict[str, Sequence[Sequence[str]]] = {
    "rater": (
        roles.STANDARD_NAMES["rater"],
        ("voter", "voterid", "participant", "participantid", "respondent", "respondentid"),
        ("evaluator", "reviewer", "observer", "user", "userid"),
    ),
    "item": (
        *(("itemid",), ("item",), ("questionid", "promptid"), ("taskid",), ("task",)),
        *(("prompt", "question"), ("srcindex",)),
    ),
    "winner": (
        ("winner", "winnerid"),
        ("verdict", "preference", "preferred", "choice", "chosen", "vote", "outcome"),
        *(("label",), ("result", "selected", "answer")),
    ),
    "ballot": (("ballot", "ballotid", "rankingid"),),
    "candidate": (("candidate", "candidateid"), ("model", "system", "option", "alternative")),
    "rank": (("rank",), ("ranking", "place")),
}


def find_role(
    source: Source, options: RankOptions, role: str, used: Collection[int] = ()
) -> dict[str, int]:
    """Return `{role: position}`, or `{}` if no column outside `used` has the role."""
    if (name := getattr(options, role)) is not None:
        if (position := roles.find_column(source, name, role)) in used:
            raise InputError(f"Column {format_value(name)} is given for two roles.")
        return {role: position}
    for aliases in _ALIASES[role]:
        matches = [i for i in roles.find_columns_by_aliases(source, aliases) if i not in used]
        if len(matches) > 1:
            raise InputError(
                f"{source.name} has several columns that could be the {role}: "
                f"{format_list([source.header[i] for i in matches])}. Set ",
                Option(role),
                ".",
            )
        if matches:
            return {role: matches[0]}
    return {}


def find_context(source: Source, options: RankOptions, used: Collection[int]) -> dict[str, int]:
    """Return the positions of the rater and the item. Key column i has the role "item:i"."""
    found = {} if options.rater == roles.FILE else find_role(source, options, "rater", used)
    if keys := roles.find_composite_keys(source, Options(item=options.item)):
        return found | {f"item:{index}": position for index, position in enumerate(keys["item"])}
    return found | find_role(source, options, "item", [*used, *found.values()])


def expand_stems(patterns: Sequence[NamePair], stems: Iterable[str]) -> list[NamePair]:
    return [(left.format(stem), right.format(stem)) for stem in stems for left, right in patterns]


def find_column_pair(source: Source, names: Iterable[NamePair]) -> dict[str, int]:
    """Return the "left" and "right" positions of the first of `names` in the header, or `{}`."""
    header = [*map(roles.normalize_name, source.header)]
    for left, right in names:
        if left in header and right in header and not left.isdecimal():
            return {
                side: roles.find_column(source, name, side)
                for side, name in (("left", left), ("right", right))
            }
    return {}


def find_configured_pair(
    source: Source, options: RankOptions, first: str, second: str
) -> dict[str, int]:
    """Return the columns of the options `first` and `second` as "left" and "right"."""
    if getattr(options, first) is None or getattr(options, second) is None:
        raise InputError("Set both ", Option(first), " and ", Option(second), ".")
    left = find_role(source, options, first)[first]
    return {"left": left, "right": find_role(source, options, second, [left])[second]}


def find_sides(source: Source, options: RankOptions) -> dict[str, int]:
    """Return the positions of the candidates in the order of presentation, or `{}`."""
    names = expand_stems(SIDE_PATTERNS, STEMS)
    if options.left is None and options.right is None:
        return find_column_pair(source, names)
    sides = find_configured_pair(source, options, "left", "right")
    left, right = (source.header[position] for position in sides.values())
    if (roles.normalize_name(right), roles.normalize_name(left)) in names:
        raise InputError(
            "Verdicts and covariates are ambiguous if the sides contradict the column names. Set ",
            Option("left", right),
            " and ",
            Option("right", left),
            ".",
        )
    return sides


def find_controls(
    source: Source, names: Iterable[str], patterns: Sequence[NamePair]
) -> dict[str, int]:
    """Return positions by role: "control:NAME" is a minuend, and "subtrahend:NAME" is optional."""
    positions = {}
    for name in names:
        if roles.find_columns_by_name(source, name) or not patterns:
            positions[f"control:{name}"] = roles.find_column(source, name, "control")
        elif pair := find_column_pair(source, expand_stems(patterns, [roles.normalize_name(name)])):
            positions |= {f"control:{name}": pair["left"], f"subtrahend:{name}": pair["right"]}
        else:
            example = [pattern.format(f"_{name}") for pattern in patterns[0]]
            raise build_column_error(
                source,
                f"column {format_value(name)}, nor a pair such as {format_list(example)}",
                *("Check ", Option("control"), "."),
            )
    return positions


def build_column_error(source: Source, missing: str, *remedy: Part) -> InputError:
    return InputError(
        f"{source.name} has no {missing}. Its columns are {format_list(source.header, 40)}. ",
        *remedy,
    )
