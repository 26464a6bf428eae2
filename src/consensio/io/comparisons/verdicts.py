"""Decoding of a verdict column into outcomes."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import join_list
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable
from consensio.io.comparisons.columns import SIDE_PATTERNS, STEMS, expand_stems
from consensio.methods.pairwise.comparisons import LEFT, RIGHT, TIE

Outcomes = NDArray[np.int8]

_INVALID = 2
_TIES = dict.fromkeys(
    (
        *("tie", "tied", "draw", "equal", "same", "both", "neither", "=", "a=b", "nopreference"),
        *("bothbad", "bothgood", "tiebothbad", "tiebothgood", "tieinconsistent"),
    ),
    TIE,
)
_SIDE_WORDS = {
    word + suffix: outcome
    for pair in [*expand_stems(SIDE_PATTERNS, STEMS), ("l", "r"), ("a>b", "b>a")]
    for word, outcome in zip(pair, (LEFT, RIGHT), strict=True)
    for suffix in ("", "wins", "better", "isbetter", "vote")
    if not word.isdecimal()
}
_NUMBERS = {"1": LEFT, "2": RIGHT, "1.5": TIE}
# Encodings that the values cannot prove, as (left, right, tie). Messages suggest one that fits.
_CONVENTIONS = (
    *(("1", "0"), ("1", "2"), ("true", "false"), ("1", "0", "0.5"), ("1", "-1", "0")),
    *(("1", "2", "0"), ("1", "2", "3"), ("a", "b"), ("yes", "no")),
)
# If the verdicts are ids in all but this share of rows, those rows may be typing errors.
_MAX_MISMATCH_SHARE = 0.1


def normalize_verdicts(values: pl.Series) -> pl.Series:
    """Lowercase, and remove spaces, punctuation between words and a zero fraction."""
    text = cast_to_text(values).str.to_lowercase().str.replace_all(r"[\s_()\[\]]|\b-", "")
    return text.str.replace(r"^\+?(-?\d+)([.,]0+)?$", "$1").str.replace(r"^(\d),5$", "$1.5")


def map_verdicts(column: DictionaryColumn, outcomes: Mapping[str, int]) -> Outcomes:
    """Return the outcome of each row, or `_INVALID` if its verdict is not in `outcomes`."""
    words = normalize_verdicts(column.values)
    return column.expand_to_rows(
        words.replace_strict(outcomes, default=_INVALID, return_dtype=pl.Int8)
    )


def decode_verdicts(table: LabelTable, verdicts: Sequence[str] | None) -> Outcomes:
    """Decode the column "winner". All columns are encoded, and the sides share a dictionary."""
    column = table["winner"]
    is_declared_ids = [word.lower() for word in verdicts or ()] == ["ids"]
    if verdicts is not None and not is_declared_ids:
        return _require_valid(table, map_verdicts(column, _parse_option(verdicts)))
    by_id = _match_ids(table)
    if is_declared_ids:
        return _require_valid(table, by_id)
    names = normalize_verdicts(pl.Series([table.names["left"], table.names["right"]]))
    words = _TIES | _SIDE_WORDS | dict(zip(names, (LEFT, RIGHT), strict=True))
    observed = set(normalize_verdicts(column.values)) - set(_TIES)
    is_numeric = len(observed & set(_NUMBERS)) > len(observed & set(words))
    by_side = map_verdicts(column, _TIES | _NUMBERS if is_numeric else words)
    n_id_errors, n_side_errors = (int((o == _INVALID).sum()) for o in (by_id, by_side))
    convention = next((entry for entry in _CONVENTIONS if observed <= set(entry)), None)
    is_flag = observed <= {"0", "1"} and bool(observed)  # A column of ones may be 1/0 or 1/2.
    is_side_valid = not n_side_errors and not is_flag
    if not n_id_errors:
        if not (is_flag or (is_side_valid and (by_id != by_side).any())):
            return by_id
    elif is_side_valid:
        n_matches = np.count_nonzero(np.abs(by_id) == 1)
        limit = max(_MAX_MISMATCH_SHARE * (n_matches + n_id_errors), not is_numeric)
        if not n_matches or n_id_errors > limit:
            return by_side
        return _require_valid(table, by_id, convention)
    elif convention is None or not (by_id == _INVALID).mean() > _MAX_MISMATCH_SHARE:
        return _require_valid(table, by_id if n_id_errors <= n_side_errors else by_side)
    raise _build_ambiguity_error(table, by_id, sorted(observed), convention)


def _parse_option(verdicts: Sequence[str]) -> dict[str, int]:
    words = normalize_verdicts(pl.Series(verdicts, dtype=pl.String)).to_list()
    if len(words) < 2 or len(set(words)) < len(words):
        raise InputError(
            Option("verdicts"),
            " must be 'ids', or distinct values for a left win, a right win and any ties, "
            f"not {format_value(join_list(verdicts))}.",
        )
    return _TIES | dict.fromkeys(words[2:], TIE) | {words[0]: LEFT, words[1]: RIGHT}


def _match_ids(table: LabelTable) -> Outcomes:
    """Read each verdict as a candidate's id. An exact match precedes one in another case."""
    winner, candidates = table["winner"], table["left"].values
    outcomes = map_verdicts(winner, _TIES)
    text = pl.concat([cast_to_text(candidates), cast_to_text(winner.values)]).str.strip_chars()
    folded = text.str.to_lowercase().str.replace(r"^(-?\d+)\.0+$", "$1")
    for keys in text, folded:
        codes = DictionaryColumn.from_series(keys).value_indices
        candidate_keys, winner_keys = np.split(codes, [len(candidates)])
        if np.isin(winner_keys, candidate_keys).any():
            winners = winner_keys[winner.value_indices]
            is_left, is_right = (
                (candidate_keys[table[side].value_indices] == winners).view(np.int8)
                for side in ("left", "right")
            )
            outcomes = np.where(is_left != is_right, is_left - is_right, outcomes)
        if not (outcomes == _INVALID).any():
            break
    return outcomes


def _describe_mismatch(table: LabelTable, outcomes: Outcomes) -> str:
    row = int((outcomes == _INVALID).argmax())
    winner, left, right = (format_value(table[role][row]) for role in ("winner", "left", "right"))
    return (
        f"{table.format_location(row)} has the winner {winner}, which is neither {left} nor "
        f"{right}."
    )


def _describe_convention(convention: Sequence[str] | None) -> list[Part]:
    if convention is None:
        return [Option("verdicts"), " to the values for a left win, a right win and any ties"]
    meanings = zip(convention, ("a left win", "a right win", "a tie"), strict=False)
    text = " and ".join(f"{value} is {meaning}" for value, meaning in meanings)
    return [Option("verdicts", ",".join(convention)), f" if {text} (or reorder these values)"]


def _require_valid(
    table: LabelTable, outcomes: Outcomes, convention: Sequence[str] | None = None
) -> Outcomes:
    if (outcomes == _INVALID).any():
        raise InputError(
            f"{_describe_mismatch(table, outcomes)} Correct the row, or set ",
            *_describe_convention(convention),
            ".",
        )
    return outcomes


def _build_ambiguity_error(
    table: LabelTable, by_id: Outcomes, observed: Sequence[str], convention: Sequence[str] | None
) -> InputError:
    parts: list[Part] = [
        f"The verdicts {format_list(observed)} in column {format_value(table.names['winner'])} of "
        f"{table.name} are ambiguous. Set ",
        *_describe_convention(convention or (observed if len(observed) == 2 else None)),
    ]
    if (by_id == _INVALID).any():
        return InputError(*parts, f". They are not ids: {_describe_mismatch(table, by_id)}")
    return InputError(*parts, ", or ", Option("verdicts", "ids"), " if they are the winners' ids.")
