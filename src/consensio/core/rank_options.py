"""Options for reading comparisons: keywords of `rank` and flags of its command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self, TypedDict, get_type_hints

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_suggestion, format_value
from consensio.core.messages import Option
from consensio.core.options import (
    OPTION_SPECS,
    ColumnNames,
    Help,
    Options,
    OptionSpec,
    Values,
    split_list,
)

_COLUMNS, _RANKINGS, _FILES = "Columns", "Rankings", "Files"


class RankInputOptions(TypedDict, total=False):
    """Keywords that control how comparisons and rankings are read.

    An option that is omitted or None is inferred. A list may also be given as one comma-separated
    string. Each key's `Help` annotation describes it.
    """

    left: Annotated[
        str | None,
        Help(_COLUMNS, "The candidate shown first. Inferred if named left or model_a.", "COLUMN"),
    ]
    right: Annotated[str | None, Help(_COLUMNS, "The candidate shown second.", "COLUMN")]
    winner: Annotated[
        str | None, Help(_COLUMNS, "The verdict: a side, a tie or the winner's id.", "COLUMN")
    ]
    loser: Annotated[
        str | None, Help(_COLUMNS, "The loser's id, if the sides were not recorded.", "COLUMN")
    ]
    verdicts: Annotated[
        Values,
        Help(_COLUMNS, "The values for a left win, a right win and any ties, or ids.", "A,B,TIE"),
    ]
    rater: Annotated[
        str | None,
        Help(_COLUMNS, "The rater id, or @file. Inferred if named rater or judge.", "COLUMN"),
    ]
    item: Annotated[
        ColumnNames,
        Help(_COLUMNS, "The prompt's key columns. Inferred if named item or prompt.", "A,B"),
    ]
    control: Annotated[
        ColumnNames,
        Help(
            _COLUMNS,
            "Covariates: a column of left minus right, or a stem such as length for length_a "
            "and length_b.",
            "A,B",
        ),
    ]
    ballot: Annotated[str | None, Help(_RANKINGS, "The id of a ranking in long form.", "COLUMN")]
    candidate: Annotated[str | None, Help(_RANKINGS, "The candidate in long form.", "COLUMN")]
    rank: Annotated[str | None, Help(_RANKINGS, "The rank in long form; 1 is best.", "COLUMN")]
    columns: Annotated[ColumnNames, Help(_RANKINGS, "The columns of a wide ranking.", "A,B")]
    format: Annotated[
        Literal["pairs", "long", "rank-cells", "candidate-cells"] | None,
        Help(_FILES, "The layout: pairs, long, rank-cells or candidate-cells.", "NAME"),
    ]
    sheet: Annotated[str | int | None, OPTION_SPECS["sheet"].help]
    decimal: Annotated[Literal["point", "comma"] | None, OPTION_SPECS["decimal"].help]
    encoding: Annotated[str | None, OPTION_SPECS["encoding"].help]


@dataclass(frozen=True, kw_only=True)
class RankOptions:
    """Validated `RankInputOptions`: choices are lowercase, lists are tuples of strings."""

    left: str | None = None
    right: str | None = None
    winner: str | None = None
    loser: str | None = None
    verdicts: Sequence[str] | None = None
    rater: str | None = None
    item: str | None = None  # one name, or a CSV list as in `Options`
    control: Sequence[str] | None = None
    ballot: str | None = None
    candidate: str | None = None
    rank: str | None = None
    columns: Sequence[str] | None = None
    format: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name in RANK_OPTION_SPECS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _normalize_value(name, value))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords:
            if name not in RANK_OPTION_SPECS:
                suggestion = format_suggestion(name, [*RANK_OPTION_SPECS])
                raise InputError(f"There is no option {format_value(name)}.{suggestion}")
        return cls(**keywords)


_ANNOTATIONS = get_type_hints(RankInputOptions, include_extras=True)
RANK_OPTION_SPECS = {
    attribute.name: OptionSpec.from_annotation(_ANNOTATIONS[attribute.name])
    for attribute in fields(RankOptions)
}


def _normalize_value(name: str, value: Any) -> object:
    spec = RANK_OPTION_SPECS[name]
    if name == "item":
        return Options(item=value).item
    if spec.is_list:
        is_iterable = not isinstance(value, str | int | float)
        return tuple(map(str, value) if is_iterable else split_list(str(value)))
    if not spec.choices:
        return str(value)
    if (choice := str(value).lower()) not in spec.choices:
        raise InputError(
            Option(name),
            f" must be one of {format_list(spec.choices)}, not {format_value(choice)}.",
        )
    return choice
