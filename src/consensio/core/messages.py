"""Messages as data, so that the command line can show flags where the library shows keywords."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from consensio.core.formatting import format_count


class Option(NamedTuple):
    """A reference to an option by its keyword, with the value to give it if there is one."""

    name: str
    value: object = None


class Count(NamedTuple):
    """A number with its singular noun. Counts add up when equal diagnostics are merged."""

    value: int
    noun: str


Part = str | Option | Count
OptionFormatter = Callable[[Option], str]


def format_keyword(option: Option) -> str:
    """Return the option as a caller of the library writes it."""
    return f"`{option.name}`" if option.value is None else f"{option.name}={option.value!r}"


def render_message(parts: Iterable[Part], format_option: OptionFormatter = format_keyword) -> str:
    def render_part(part: Part) -> str:
        if isinstance(part, Option):
            return format_option(part)
        return format_count(int(part.value), part.noun) if isinstance(part, Count) else part

    return "".join(map(render_part, parts))
