"""The kinds of label."""

from enum import StrEnum


class Kind(StrEnum):
    NOMINAL = "nominal"
    ORDINAL = "ordinal"
    CONTINUOUS = "continuous"


Kinds = frozenset[Kind]
ALL_KINDS = Kinds(Kind)
CATEGORICAL_KINDS = Kinds({Kind.NOMINAL, Kind.ORDINAL})
ORDINAL_KINDS = Kinds({Kind.ORDINAL})
CONTINUOUS_KINDS = Kinds({Kind.CONTINUOUS})


def format_kinds(kinds: Kinds) -> str:
    """Return a method's supported kinds as the manual and `consensio methods` list them."""
    names = ", ".join(kind for kind in Kind if kind in kinds)
    return {ALL_KINDS: "any", ORDINAL_KINDS: f"two classes, {names}"}.get(kinds, names)
