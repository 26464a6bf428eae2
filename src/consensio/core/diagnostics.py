"""Non-fatal messages about a run, such as the number of rows that were skipped."""

from collections.abc import Iterable

from consensio.core.messages import Count, Part, render_message


class Diagnostic:
    """A message about a run. `str` renders it with the library's keywords.

    Attributes:
        code: A stable kebab-case identifier.
        parts: The message, as strings, counts and references to options.
    """

    def __init__(self, code: str, *parts: Part) -> None:
        self.code, self.parts = code, parts

    def __str__(self) -> str:
        return render_message(self.parts)

    def __repr__(self) -> str:
        return f"Diagnostic({self.code!r}, {str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diagnostic) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def count(self) -> int | None:
        """The value of the first `Count`, if there is one."""
        return next((int(part.value) for part in self.parts if isinstance(part, Count)), None)


def merge_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Deduplicate `diagnostics`, adding the counts of those that are otherwise equal."""
    merged: dict[object, Diagnostic] = {}
    for diagnostic in diagnostics:
        parts = diagnostic.parts
        key = diagnostic.code, render_message(p.noun if isinstance(p, Count) else p for p in parts)
        if key in merged:
            parts = tuple(map(_add_counts, merged[key].parts, parts))
        merged[key] = Diagnostic(diagnostic.code, *parts)
    return list(merged.values())


def _add_counts(left: Part, right: Part) -> Part:
    if isinstance(left, Count) and isinstance(right, Count):
        return Count(left.value + right.value, left.noun)
    return left
