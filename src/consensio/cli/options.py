"""The arguments and flags that several commands share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import typer

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import OPTION_SPECS, split_list

Command = TypeVar("Command", bound=Callable[..., None])

METHOD_PANEL, OUTPUT_PANEL = "Method", "Output"


def build_flag(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """Return a Typer option. Without `names`, the flag is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Tables, exports or directories. - is standard input."),
]
Settings = Annotated[
    list[str] | None,
    build_flag(METHOD_PANEL, "NAME=VALUE", "A parameter of the method. May be repeated.", "--set"),
]
Gold = Annotated[
    list[Path] | None,
    build_flag(METHOD_PANEL, "FILE", "Known answers, as item and label. May be repeated."),
]
Seed = Annotated[int, build_flag(METHOD_PANEL, "N", "The random seed of stochastic methods.")]
Threads = Annotated[
    int | None, build_flag(METHOD_PANEL, "N", "One per core by default. Does not affect results.")
]
Output = Annotated[
    Path | None,
    build_flag(
        OUTPUT_PANEL,
        "FILE",
        "Write to a .csv, .tsv, .xlsx, .parquet or .jsonl file instead of standard output.",
        "--output",
        "-o",
    ),
]
Escape = Annotated[
    bool,
    build_flag(
        OUTPUT_PANEL,
        None,
        "In CSV and TSV, put ' before text that a spreadsheet would run as a formula.",
    ),
]


def add_parameters(command: Command, parameters: Sequence[inspect.Parameter]) -> Command:
    """Replace `**keywords` with `parameters` in the signature that Typer reads from `command`."""
    signature = inspect.signature(command)
    named = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    command.__annotations__.update({p.name: p.annotation for p in parameters})
    command.__signature__ = signature.replace(parameters=[*named, *parameters])  # type: ignore[attr-defined]
    return command


def add_flags(command: Command, annotations: Mapping[str, Any]) -> Command:
    """Add one keyword parameter that defaults to None for each entry of `annotations`."""
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]
    return add_parameters(command, parameters)


def add_input_flags(command: Command) -> Command:
    """Add a flag for each key of `InputOptions`. A flag that takes a list may be repeated."""
    annotations: dict[str, Any] = {}
    for name, spec in OPTION_SPECS.items():
        panel, text, metavar = spec.help
        flag_name = f"--{name.replace('_', '-')}"
        flag = build_flag(panel, metavar or "|".join(spec.choices), text, flag_name)
        if name == "kind":
            flag.callback = _check_kinds
        elif spec.is_list:
            flag.callback = _join_keys if name in ("item", "target") else _flatten_lists
        annotations[name] = Annotated[list[str] | None if flag.callback else str | None, flag]

    @wraps(command)
    def run_command(kind: list[str] | None = None, **keywords: Any) -> None:
        command(kind=",".join(dict.fromkeys(kind)) if kind else None, **keywords)

    return add_flags(cast(Command, run_command), annotations)


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for setting in settings or ():
        name, separator, value = setting.partition("=")
        if not separator:
            raise InputError(Option("set"), f" takes NAME=VALUE, not {format_value(setting)}.")
        name, value = name.strip().replace("-", "_"), value.strip()
        if parameters.setdefault(name, value) != value:
            values = format_list([parameters[name], value])
            raise InputError(Option("set"), f" takes one value of {name}, but got {values}.")
    return parameters


def _check_kinds(values: list[str] | None) -> list[str] | None:
    """Only entries of the form QUESTION=KIND accumulate."""
    if len(kinds := [value for value in dict.fromkeys(values or ()) if "=" not in value]) > 1:
        raise InputError(
            Option("kind"),
            f" takes one kind, or QUESTION=KIND for each question, but got {format_list(kinds)}.",
        )
    return values


def _join_keys(values: list[str] | None) -> list[str] | None:
    values = list(dict.fromkeys(values or ()))
    return _flatten_lists(values) if values and len(values) > 1 else values or None


def _flatten_lists(values: list[str] | None) -> list[str] | None:
    return [entry for value in values for entry in split_list(value)] if values else None
