"""Format values, lists and counts for messages and summaries."""

from collections.abc import Sequence
from difflib import get_close_matches

_MAX_VALUE_LENGTH = 60


def format_value(value: object) -> str:
    """Return a user's value truncated and, unless it is a number, quoted and escaped."""
    text = str(value)
    if len(text) > _MAX_VALUE_LENGTH:
        return repr(text[:_MAX_VALUE_LENGTH] + "...")
    return text if isinstance(value, int | float) else repr(text)


def format_list(values: Sequence[object], max_count: int = 12) -> str:
    """Join the leading values with commas, and count the omitted ones."""
    text = ", ".join(format_value(value) for value in values[:max_count])
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_suggestion(name: str, valid_names: Sequence[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or "" if none is close."""
    matches = get_close_matches(name.lower(), valid_names, n=1)
    return f" Did you mean {format_value(matches[0])}?" if matches else ""
