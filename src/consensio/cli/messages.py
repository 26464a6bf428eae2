"""Render messages with the command line's flags."""

import shlex
from collections.abc import Iterable, Mapping

from consensio.core.messages import Option, Part, render_message
from consensio.core.options import join_list


def format_flag(option: Option) -> str:
    """Return the option as it is typed in a shell."""
    name, value = option.name.replace("_", "-"), option.value
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    if isinstance(value, Mapping):  # `--set` takes one entry and does not split at commas.
        return " ".join(format_flag(Option(name, f"{key}={value[key]}")) for key in value)
    if isinstance(value, list | tuple):
        value = join_list(value)
    return f"--{name} {shlex.quote(str(value))}"


def render_for_terminal(parts: Iterable[Part]) -> str:
    return render_message(parts, format_flag)
