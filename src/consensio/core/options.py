"""Input options: keywords of the library functions and flags of the commands."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Self,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
)

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_suggestion, format_value
from consensio.core.kinds import Kind
from consensio.core.messages import Option

KindName = Literal["nominal", "ordinal", "continuous"]
KindOption = KindName | Kind | Mapping[Any, str] | str | None
FormatName = Literal[
    "long", "wide", "slots", "rater-rows", "counts",
    "alpaca-eval", "doccano", "fastchat", "inspect", "promptfoo",
    "appen", "argilla", "label-studio", "mturk", "prodigy", "sagemaker", "toloka", "zooniverse",
]  # fmt: skip
ColumnNames = str | Iterable[str] | None
Values = str | float | Iterable[object] | None

FORMATS: tuple[str, ...] = get_args(FormatName)
# These name one column or several. Only the header shows whether a comma is part of a name.
_KEY_OPTIONS = "item", "target"
_COLUMNS, _LABELS, _FILES = "Columns", "Labels", "Files"


class Help(NamedTuple):
    """An option's entry in `--help`. An empty `metavar` lists the choices."""

    panel: str
    text: str
    metavar: str = ""


class InputOptionsWithoutKind(TypedDict, total=False):
    """Keywords that control how labels are read, for functions with their own `kind` parameter.

    An option that is omitted or None is inferred or takes its default. A list may also be given as
    one comma-separated string. Each key's `Help` annotation describes it.
    """

    item: Annotated[
        ColumnNames,
        Help(_COLUMNS, "The item's key columns, or @row. Inferred if named item or task.", "A,B"),
    ]
    rater: Annotated[
        str | None,
        Help(
            _COLUMNS,
            "The rater id, @file or @sheet. Inferred if named rater, worker, annotator or judge.",
            "COLUMN",
        ),
    ]
    label: Annotated[
        str | None,
        Help(_COLUMNS, "The label. Inferred if named label, rating, answer or score.", "COLUMN"),
    ]
    target: Annotated[ColumnNames, Help(_COLUMNS, "The question, if each item has several.", "A,B")]
    time: Annotated[
        str | None, Help(_COLUMNS, "The timestamp that selects the first or last repeat.", "COLUMN")
    ]
    columns: Annotated[ColumnNames, Help(_COLUMNS, "The rater columns of a wide table.", "A,B")]
    keep: Annotated[
        ColumnNames, Help(_COLUMNS, "Item columns, such as the text, to copy to the output.", "A,B")
    ]
    items: Annotated[Any | None, Help(_COLUMNS, "A table about the items, joined by id.", "FILE")]
    question: Annotated[Values, Help(_COLUMNS, "Use only these questions.", "A,B")]
    exclude_rater: Annotated[Values, Help(_COLUMNS, "Fit without these raters.", "A,B")]
    order: Annotated[
        Values | Mapping[Any, Values],
        Help(
            _LABELS,
            "The ordinal classes, from low to high. QUESTION=A,B,C applies to one question.",
            "A,B,C",
        ),
    ]
    repeats: Annotated[
        Literal["collapse", "count", "first", "last"] | None,
        Help(
            _LABELS,
            "A rater's repeated labels of an item: collapse to one vote (default), count all, "
            "or keep one.",
        ),
    ]
    missing: Annotated[
        Values,
        Help(_LABELS, "Labels to treat as missing, besides blanks. '' means no others.", "A,B"),
    ]
    invalid: Annotated[
        Literal["error", "missing"] | None,
        Help(
            _LABELS, "Raise an error for a label off the scale (default), or treat it as missing."
        ),
    ]
    case: Annotated[
        Literal["merge", "keep"] | None,
        Help(_LABELS, "Merge labels that differ only in letter case, or keep them distinct."),
    ]
    tags: Annotated[
        str | None, Help(_LABELS, "The separator of multiple choices in one label.", "SEPARATOR")
    ]
    format: Annotated[
        FormatName | None,
        Help(_FILES, f"The layout, if it is not detected: {', '.join(FORMATS)}.", "NAME"),
    ]
    sheet: Annotated[
        str | int | None, Help(_FILES, "The worksheet's name or 1-based index.", "NAME")
    ]
    decimal: Annotated[
        Literal["point", "comma"] | None, Help(_FILES, "The decimal mark, if it is ambiguous.")
    ]
    encoding: Annotated[
        str | None, Help(_FILES, "The encoding of text files that are not UTF-8.", "NAME")
    ]


class InputOptions(InputOptionsWithoutKind, total=False):
    """All keywords that control how labels are read."""

    kind: Annotated[
        KindOption | Iterable[str],
        Help(
            _LABELS,
            "nominal (categories), ordinal (grades) or continuous (numbers). "
            "QUESTION=KIND applies to one question.",
            "KIND",
        ),
    ]


class OptionSpec(NamedTuple):
    """What validation and the command line derive from one annotation of `InputOptions`."""

    help: Help
    choices: tuple[str, ...]
    is_list: bool

    @classmethod
    def from_annotation(cls, annotation: Any) -> Self:
        union, metadata = get_args(annotation)
        arguments = {get_origin(member): get_args(member) for member in get_args(union)}
        return cls(metadata, arguments.get(Literal, ()), Iterable in arguments)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Validated `InputOptions`: choices are lowercase, lists are tuples, the rest are strings.

    Type checkers cannot derive attributes from a TypedDict, so the names are repeated here, in the
    order of `--help`. `kind` and `order` are plain: a mapping moves to `kind_by_question` or
    `order_by_question`.
    """

    item: str | None = None
    rater: str | None = None
    label: str | None = None
    target: str | None = None
    time: str | None = None
    columns: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    items: Any = None  # a path or a frame
    question: Sequence[str] | None = None
    exclude_rater: Sequence[object] | None = None
    kind: str | None = None
    order: Sequence[object] | None = None
    repeats: str | None = None
    missing: Sequence[object] | None = None
    invalid: str | None = None
    case: str | None = None
    tags: str | None = None
    format: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    kind_by_question: Mapping[str, str] = field(default_factory=dict, hash=False)
    order_by_question: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, (plain, named) in {
            "kind": _split_kinds(self.kind),
            "order": (None, self.order) if isinstance(self.order, Mapping) else (self.order, {}),
        }.items():
            named = {**getattr(self, f"{name}_by_question"), **named}
            named = {str(q): _normalize_value(name, v) for q, v in named.items() if v is not None}
            object.__setattr__(self, name, plain)
            object.__setattr__(self, f"{name}_by_question", named)
        for name in OPTION_SPECS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _normalize_value(name, value))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords:
            if name not in OPTION_SPECS:
                suggestion = format_suggestion(name, [*OPTION_SPECS])
                raise InputError(f"There is no option {format_value(name)}.{suggestion}")
        return cls(**keywords)

    @property
    def needs_time(self) -> bool:
        return self.repeats in ("first", "last")


_ANNOTATIONS = get_type_hints(InputOptions, include_extras=True)
OPTION_SPECS = {
    attribute.name: OptionSpec.from_annotation(_ANNOTATIONS[attribute.name])
    for attribute in fields(Options)
    if attribute.name in _ANNOTATIONS
}


def split_list(text: str) -> list[str]:
    """Parse `text` as a CSV row, so that a value in double quotes may contain a comma."""
    row = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [cell.strip() for cell in row if cell.strip()]


def join_list(values: Iterable[object]) -> str:
    """Return the text that `split_list` parses into `values`."""
    csv.writer(row := io.StringIO(), lineterminator="").writerow(values)
    return row.getvalue()


def _split_kinds(value: Any) -> tuple[object, Mapping[Any, object]]:
    """Return the kind of unnamed questions and the kinds by name, as in "ordinal,a=nominal"."""
    if isinstance(value, Mapping):
        return None, value
    if not isinstance(value, list | tuple) and "=" not in str(value):
        return value, {}
    kinds: dict[str, str] = {}
    for entry in split_list(value) if isinstance(value, str) else value:
        question, _, kind = (part.strip() for part in str(entry).rpartition("="))
        if kinds.setdefault(question, kind) != kind:
            raise InputError(
                Option("kind"),
                f" has both {format_list([kinds[question], kind])} for one question.",
            )
    return kinds.pop("", None), kinds


def _normalize_value(name: str, value: object) -> object:
    spec = OPTION_SPECS[name]
    if name == "items":
        return value
    if spec.choices:
        if (choice := str(value).lower()) in spec.choices:
            return choice
        raise InputError(
            Option(name),
            f" must be one of {format_list(spec.choices)}, not {format_value(choice)}.",
        )
    if not spec.is_list:
        return str(value)
    if name in _KEY_OPTIONS:
        names = value if isinstance(value, list | tuple) else [value]
        return str(names[0]) if len(names) == 1 else join_list(names)
    if isinstance(value, str):
        return tuple(split_list(value))
    entries = value if isinstance(value, Iterable) else [value]
    return tuple(entry.item() if hasattr(entry, "item") else entry for entry in entries)
