"""Escape user-supplied text for output to a terminal."""


def escape_control_characters(text: str) -> str:
    """Replace each unprintable character with its Python escape sequence."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
