"""Inference of the header row, which may follow title rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

MAX_HEADER_ROW_COUNT = 50  # rows
# A header may leave a few columns unnamed, such as the ids or comments.
_MIN_WIDTH_RATIO = 0.75


class Header(NamedTuple):
    """A candidate header row. The greater of two candidates is the more likely."""

    n_known_names: int
    width: int
    negated_row: int

    @property
    def row(self) -> int:
        return -self.negated_row


def find_header(rows: Sequence[Sequence[str]], is_known: Callable[[str], bool]) -> Header:
    """Return the most likely header. `is_known` tests whether a cell is a recognized name."""
    candidates = [
        Header(len({cell for cell in row if is_known(cell)}), _count_columns(row), -index)
        for index, row in enumerate(rows[:MAX_HEADER_ROW_COUNT])
    ]
    max_width = max((header.width for header in candidates), default=0)
    if not max_width:
        return Header(0, 0, 0)
    if (best := max(candidates)).n_known_names > 1:
        return best
    # One recognized name is weak evidence: it can also occur in a title or a label.
    full_width = [header for header in candidates if header.width >= _MIN_WIDTH_RATIO * max_width]
    wider = next(
        (
            header
            for header in full_width[:3]
            if header.n_known_names and header.width > full_width[0].width
        ),
        None,
    )
    return (wider or full_width[0])._replace(n_known_names=0)


def _count_columns(row: Sequence[str]) -> int:
    filled = [bool(cell.strip()) for cell in row]
    return sum(filled) + (sum(filled) > 1 and not filled[0])
