"""Layouts with two candidates in each row."""

from dataclasses import replace

import numpy as np

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.rank_options import RankOptions
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.comparisons import cells, columns
from consensio.io.comparisons.verdicts import decode_verdicts, map_verdicts, normalize_verdicts
from consensio.io.inference.roles import find_columns_by_aliases, normalize_name
from consensio.methods.pairwise.comparisons import LEFT, RIGHT, TIE

_FLAG_PATTERNS = "winner{}", "{}wins", "{}win", "{}won", "{}winner", "{}preferred"
_TIE_FLAG_NAMES = "winnertie", "tie", "istie", "draw", "winnertiebothbad", "winnerbothbad"
_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}
_FLAG_OUTCOMES = {"flag:left": LEFT, "flag:right": RIGHT}
_GAMES = {"winner": "g1winner", "swapped": "g2winner"}


def find_pair_roles(source: Source, options: RankOptions) -> dict[str, int]:
    """Return the positions of the candidates and the verdict by role, or `{}`.

    The verdict is "winner", flags, or absent if "left" is the winner; then "loser" is "right".
    """
    sides = {} if options.loser else columns.find_sides(source, options)
    if sides and (verdict := _find_verdict(source, options, sides)):
        return sides | verdict
    choices = {}
    if options.loser:
        configured = replace(options, winner=options.winner or "winner")
        choices = columns.find_configured_pair(source, configured, "winner", "loser")
    elif not options.left:
        names = columns.expand_stems(columns.CHOICE_PATTERNS, columns.STEMS)
        if options.winner:
            names = [pair for pair in names if pair[0] == normalize_name(options.winner)]
        choices = columns.find_column_pair(source, names)
    if choices:
        return choices | {"loser": choices["right"]} | _find_tie_flags(source)
    return sides if options.left else {}


def _find_tie_flags(source: Source) -> dict[str, int]:
    return {f"flag:tie{i}": i for i in find_columns_by_aliases(source, _TIE_FLAG_NAMES)}


def _find_verdict(source: Source, options: RankOptions, sides: dict[str, int]) -> dict[str, int]:
    header = [*map(normalize_name, source.header)]
    if options.winner is None and all(name in header for name in _GAMES.values()):
        return {role: header.index(name) for role, name in _GAMES.items()}
    flags: dict[str, int] = {}
    for (side, position), letter in zip(sides.items(), "ab", strict=True):
        names = [p.format(s) for p in _FLAG_PATTERNS for s in (header[position], side, letter)]
        flags |= {f"flag:{side}": i for i in find_columns_by_aliases(source, names)[:1]}
    if flags and options.winner is None and "winner" not in header:
        return flags | _find_tie_flags(source)
    return columns.find_role(source, options, "winner", sides.values())


def read_pairwise(source: Source, options: RankOptions, positions: dict[str, int]) -> LabelTable:
    """Return the columns "left", "right" and "outcome", with any rater, item and controls."""
    if len(positions) == 2:
        raise columns.build_column_error(
            source,
            "verdict column",
            *("Set ", Option("winner"), ". If one column always holds the winner, set only "),
            *(Option("winner"), " and ", Option("loser"), "."),
        )
    has_sides = "loser" not in positions
    patterns = columns.SIDE_PATTERNS if has_sides else columns.CHOICE_PATTERNS
    if "swapped" in positions and not options.item and {"question_id", "turn"} <= {*source.header}:
        options = replace(options, item="question_id,turn")  # Each turn has its own verdicts.
    context = columns.find_context(source, options, positions.values())
    controls = columns.find_controls(source, options.control or (), patterns)
    table = cells.read_table(source, positions | context | controls, "left").drop_columns("loser")
    if "swapped" in positions:
        return _read_games(table, options)
    if "winner" in positions:
        return _decode_winners(table, options)
    table = _decode_flags(table) if has_sides else _decode_choices(table)
    return cells.parse_controls(table, options)


def _skip_blanks(table: LabelTable, is_blank: np.ndarray) -> LabelTable:
    return cells.skip_rows(table, is_blank, "missing-verdicts", "comparison", "without a verdict")


def _decode_winners(table: LabelTable, options: RankOptions) -> LabelTable:
    table = table.assign_column("winner", cells.encode_ids(table["winner"]))
    is_blank = cells.find_blanks(table["winner"])
    if is_blank.any():  # A candidate may be named "NA".
        winners = table["winner"].gather_rows(rows := np.flatnonzero(is_blank)).to_series()
        for side in "left", "right":
            names = table[side].gather_rows(rows).to_series()
            is_blank[rows] &= ~(names.cast(str) == winners.cast(str)).fill_null(False).to_numpy()
    table = cells.encode_sides(_skip_blanks(table, is_blank))
    table = table.assign_column("winner", table["winner"].drop_unused_values())
    outcomes = decode_verdicts(table, options.verdicts)
    table = cells.assign_array(table.drop_columns("winner"), "outcome", outcomes)
    return cells.parse_controls(table, options)


def _read_games(table: LabelTable, options: RankOptions) -> LabelTable:
    """FastChat judges both orders, and writes both verdicts in terms of the first order."""
    games = []
    for role in _GAMES:
        game = table.assign_column("winner", table[role]).drop_columns("swapped")
        words = normalize_verdicts(table[role].values)
        is_error = table[role].expand_to_rows(words.eq_missing("error"))
        game = cells.skip_rows(game, is_error, "failed-judgments", "judgment", "with errors")
        games.append(_decode_winners(game, options))
        table = replace(table, diagnostics=())
    first, second = games
    swapped = {"left": second["right"], "right": second["left"]} | {
        role: DictionaryColumn(-column.values)
        for role, column in second.columns.items()
        if role == "outcome" or role.startswith("control:")
    }
    return LabelTable.concat_tables([first, replace(second, columns={**second.columns, **swapped})])


def _parse_flags(table: LabelTable) -> dict[str, np.ndarray]:
    """Return 1, 0 or -1 (blank) for each row of each flag column, by role."""
    flags = {}
    for role in [role for role in table.columns if role.startswith("flag:")]:
        column = cells.encode_ids(table[role])
        flags[role] = np.where(cells.find_blanks(column), -1, map_verdicts(column, _FLAGS))
        if (row := cells.find_first_row(flags[role] > 1)) is not None:
            raise InputError(
                f"{table.format_location(row)} has {format_value(column[row])} in column "
                f"{format_value(table.names[role])}. Write 1 or 0, or set ",
                *(Option("winner"), " and ", Option("verdicts"), "."),
            )
    return flags


def _decode_flags(table: LabelTable) -> LabelTable:
    """Decode one-hot columns. If only one side has a column, 0 means that the other side won."""
    flags = _parse_flags(table)
    counts = sum(flag == 1 for flag in flags.values())
    if (row := cells.find_first_row(np.asarray(counts) > 1)) is not None:
        names = [table.names[role] for role, flag in flags.items() if flag[row] == 1]
        raise InputError(
            f"{table.format_location(row)} sets each of {format_list(names)}. Keep only one."
        )
    sides = {role: outcome for role, outcome in _FLAG_OUTCOMES.items() if role in flags}
    outcomes = np.full(len(table), TIE, np.int8)
    is_blank = counts == 0
    for role, outcome in sides.items():
        outcomes[flags[role] == 1] = outcome
        if len(sides) == 1:
            is_loss = is_blank & (flags[role] == 0)
            outcomes[is_loss] = -outcome
            is_blank = is_blank & ~is_loss
    table = cells.assign_array(table.drop_columns(*flags), "outcome", outcomes)
    return cells.encode_sides(_skip_blanks(table, np.asarray(is_blank)))


def _decode_choices(table: LabelTable) -> LabelTable:
    flags = _parse_flags(table)
    outcomes = np.full(len(table), LEFT, np.int8)
    for flag in flags.values():
        outcomes[flag == 1] = TIE
    table = cells.assign_array(table.drop_columns(*flags), "outcome", outcomes)
    is_blank = table["left"].is_null() & table["right"].is_null()
    return cells.encode_sides(_skip_blanks(table, is_blank))
