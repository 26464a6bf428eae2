"""Rankings in long and wide form, and their expansion into pairs."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Count, Option, Part
from consensio.core.rank_options import RankOptions
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.comparisons import cells, columns
from consensio.io.inference import roles

MAX_RANKING_LENGTH = 200  # A ranking of k candidates has k (k - 1) / 2 pairs.
_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
_NOUNS = "(?:rank|choice|place|position|preference)?"
_RANK_NAME = re.compile(rf"{_NOUNS}#?(?:(\d+)(?:st|nd|rd|th)?|({_ORDINALS})){_NOUNS}")
_WIDE_HINT: tuple[Part, ...] = (
    *(Option("format", "rank-cells"), " if the columns are candidates and the cells are ranks, "),
    *("or ", Option("format", "candidate-cells"), " if the columns are ranks and the cells are "),
    "candidates",
)


def read_rankings(source: Source, options: RankOptions, index: int) -> LabelTable:
    """Return one row for each ranked candidate of source number `index`."""
    if options.format in (None, "long") and not options.columns:
        rank = columns.find_role(source, options, "rank")
        if rank or options.candidate or options.format:
            return _read_long(source, options, rank)
    table = _read_wide(source, options)
    ballots = table.source_rows + (index << 40)
    return cells.assign_array(table, "ballot", ballots)


def _read_long(source: Source, options: RankOptions, positions: dict[str, int]) -> LabelTable:
    positions |= columns.find_role(source, options, "candidate", positions.values())
    if options.item is None and (items := roles.find_columns_by_aliases(source, ["item"])):
        positions.setdefault("candidate", items[0])
    for role in "rank", "candidate":
        if role not in positions:
            raise columns.build_column_error(source, f"{role} column", "Set ", Option(role), ".")
    positions |= columns.find_role(source, options, "ballot", positions.values())
    positions |= columns.find_context(source, options, positions.values())
    if len(positions) == 2 and options.rater != roles.FILE:
        raise columns.build_column_error(
            source, "column that identifies a ranking", "Set ", Option("ballot"), "."
        )
    positions |= columns.find_controls(source, options.control or (), ())
    table = cells.read_table(source, positions, "candidate")
    table = cells.skip_rows(
        table, cells.find_blanks(table["rank"]), "missing-ranks", "row", "without a rank"
    )
    return cells.parse_controls(_parse_ranks(table, options), options)


def _parse_ranks(table: LabelTable, options: RankOptions) -> LabelTable:
    if (column := table["rank"]).values.dtype == pl.String:
        text = column.values.str.replace(r"(?i)^\s*#?(\d+)(st|nd|rd|th)?\s*$", "$1")
        table = table.assign_column("rank", column.replace_values(text))
    remedy = "Leave the cell blank if the candidate is not ranked."
    ranks = cells.parse_numbers(table, "rank", options, remedy)
    if (row := cells.find_first_row(ranks < 0)) is not None:
        raise InputError(f"{table.format_location(row)} has the rank {ranks[row]:g}. {remedy}")
    return cells.assign_array(table, "rank", ranks)


def _parse_rank_name(name: str) -> int | None:
    """Return the rank that a column name such as "rank_2" or "second choice" denotes."""
    if (match := _RANK_NAME.fullmatch(roles.normalize_name(name))) is None:
        return None
    return int(match[1]) if match[1] else _ORDINALS.split("|").index(match[2]) + 1


def _find_slots(source: Source) -> list[tuple[int, int]]:
    """Return the positions of each pair of columns such as "system1Id" and "system1rank"."""
    header = {roles.normalize_name(name): position for position, name in enumerate(source.header)}
    return [
        (header[id_name], position)
        for name, position in header.items()
        if (match := re.fullmatch(r"(.+\d)rank", name))
        and (id_name := next((n for n in (f"{match[1]}id", match[1]) if n in header), None))
    ]


def _read_wide(source: Source, options: RankOptions) -> LabelTable:
    slots = [] if options.format or options.columns else _find_slots(source)
    selected = [position for slot in slots for position in slot] or [
        roles.find_column(source, name, "columns")
        for name in roles.expand_patterns(options.columns or (), source.header)
    ]
    context = columns.find_context(source, options, selected)
    ballot = columns.find_role(source, options, "ballot", selected)
    ranks = [*map(_parse_rank_name, source.header)]
    if not selected:
        ignored = roles.find_columns_by_aliases(source, ["", "id", "unnamed:0", *roles.TIME_NAMES])
        ignored += [*context.values(), *ballot.values()]
        free = [i for i in source.list_scalar_positions() if i not in ignored]
        named = [i for i in free if ranks[i] is not None]
        selected = named if len(named) > 1 and options.format != "rank-cells" else free
    if len(selected) < 2:
        raise build_layout_error(source)
    positions = {f"cell:{position}": position for position in selected}
    table = cells.read_table(source, ballot | context | positions, f"cell:{selected[0]}")
    has_rank_names = all(ranks[position] is not None for position in selected)
    layout = options.format or ("slots" if slots else _infer_layout(table, has_rank_names))
    if options.control:
        raise InputError(Option("control"), " requires pairs, or rankings in long form.")

    def build_constant(value: object) -> DictionaryColumn:
        return DictionaryColumn(pl.Series([value]), np.zeros(len(table), np.uint32))

    entries = []
    for order, position in enumerate([rank for _, rank in slots] or selected):
        cell = table[f"cell:{position}"]
        is_blank = cells.find_blanks(cell)
        if layout == "candidate-cells":
            candidate = cell
            rank = build_constant(ranks[position] if has_rank_names else order + 1)
        elif layout == "rank-cells":
            candidate, rank = build_constant(source.header[position]), cell
        else:  # WMT writes the rank -1 for an unranked system.
            candidate, rank = table[f"cell:{slots[order][0]}"], cell
            is_blank |= cell.expand_to_rows((cast_to_text(cell.values) == "-1").fill_null(False))
        entry = table.select_columns("rater", "item").assign_name("rank", source.header[position])
        entry = entry.assign_column("candidate", candidate).assign_column("rank", rank)
        entries.append(_parse_ranks(entry.filter_rows(~is_blank), options))
    return _stack_entries(table, entries, layout)


def _stack_entries(table: LabelTable, entries: Sequence[LabelTable], layout: str) -> LabelTable:
    """Concatenate `entries`, which are subsets of the rows of `table`."""
    stacked = {
        role: DictionaryColumn.concat_columns([entry[role] for entry in entries])
        for role in entries[0].columns
    }
    rows = np.concatenate([entry.source_rows for entry in entries])
    table = replace(table, columns=stacked, original_rows=rows)
    if layout != "rank-cells":
        return table
    dtypes = {"rater": table.library.dtypes.get("rater")}  # Column names have no dtype.
    return replace(table, library=replace(table.library, dtypes=dtypes))  # type: ignore[type-var]


def _infer_layout(table: LabelTable, has_rank_names: bool) -> str:
    """Return the format that the names and cells of a wide table prove, or raise."""
    numbers, n_cells = [], 0
    for role, column in table.columns.items():
        if role.startswith("cell:"):
            values = cast_to_text(column.values).str.strip_chars().cast(pl.Float64, strict=False)
            numbers.append(column.expand_to_rows(values))
            n_cells += int((~cells.find_blanks(column)).sum())
    ordered = np.sort(np.column_stack(numbers), axis=1)
    is_number = ~np.isnan(ordered)
    if has_rank_names:
        if is_number.sum() < n_cells or (ordered > len(numbers)).any():
            return "candidate-cells"
        raise InputError(f"The cells of {table.name} are ambiguous. Set ", *_WIDE_HINT, ".")
    # Under any convention for ties, a rank is at most the number of cells that do not exceed it.
    is_last_of_tie = is_number & (np.diff(ordered, axis=1, append=np.nan) != 0)
    is_invalid = (ordered < 1) | (is_last_of_tie & (ordered > np.arange(1, len(numbers) + 1)))
    if is_number.sum() < n_cells or is_invalid.any() or not n_cells:
        raise build_layout_error(table.sources[0])
    return "rank-cells"


def build_layout_error(source: Source) -> InputError:
    return columns.build_column_error(
        source,
        "recognized comparisons or rankings",
        *("For pairs, set ", Option("left"), ", ", Option("right"), " and ", Option("winner")),
        *(". For long rankings, set ", Option("candidate"), " and ", Option("rank")),
        *(". For wide rankings, set ", Option("columns"), ", and ", *_WIDE_HINT, "."),
    )


def expand_rankings(table: LabelTable) -> LabelTable:
    """Return all pairs within each ballot, the better candidate first. "item" is the ballot."""
    candidates = cells.encode_ids(table["candidate"])
    keys = {
        role: cells.encode_ids(table[role])
        for role in ("ballot", "rater", "item")
        if role in table.columns
    }
    is_unkeyed = np.logical_and.reduce([key.is_null() for key in keys.values()])
    for noun, is_blank in ("candidate", candidates.is_null()), ("ballot", is_unkeyed):
        if (row := cells.find_first_row(is_blank)) is not None:
            raise InputError(
                f"{table.format_location(row)} has a rank but no {noun}. Fill in or delete the row."
            )
    ranks = cells.get_array(table, "rank")
    entries = pl.DataFrame({role: key.value_indices for role, key in keys.items()})
    entries = entries.with_columns(rank=ranks, candidate=candidates.value_indices)
    entries = entries.with_row_index("row").sort(*keys, "rank", "candidate", "row")
    entries = entries.select("row", "candidate", ballot=pl.struct(*keys).rle_id())
    rows, ballots = entries["row"].to_numpy().astype(np.int64), entries["ballot"].to_numpy()
    sizes = np.bincount(ballots)
    _check_ballots(table, entries, sizes)
    n_below = np.cumsum(sizes)[ballots] - np.arange(len(rows)) - 1
    better = np.repeat(np.arange(len(rows)), n_below)
    worse = better + 1 + np.arange(len(better)) - (np.cumsum(n_below) - n_below)[better]
    left, right, ballots = rows[better], rows[worse], ballots[better]
    pairs = table.select_columns("candidate", "rater").gather_rows(left).drop_columns("candidate")
    pairs = pairs.assign_column("left", candidates.gather_rows(left))
    pairs = pairs.assign_column("right", candidates.gather_rows(right))
    arrays = {
        "outcome": (ranks[left] < ranks[right]).astype(np.int8),
        "weight": 3 / (sizes[ballots] + 1),
        "item": ballots,
    }
    for role in (role for role in table.columns if role.startswith("control:")):
        values = cells.get_array(table, role)
        arrays[role] = values[left] - values[right]
    for role, array in arrays.items():
        pairs = cells.assign_array(pairs, role, array)
    if count := int((sizes == 1).sum()):
        parts = "Skipped ", Count(count, "ranking"), " of only one candidate."
        pairs = pairs.add_diagnostic(Diagnostic("single-candidate-rankings", *parts))
    return pairs


def _check_ballots(table: LabelTable, entries: pl.DataFrame, sizes: np.ndarray) -> None:
    remedy = " If these are several rankings, set ", Option("ballot"), " or ", Option("item"), "."
    repeats = entries.filter(~pl.struct("ballot", "candidate").is_first_distinct())["row"]
    if len(repeats):
        row = int(repeats.sort()[0])
        raise InputError(
            f"{table.format_location(row)} repeats {format_value(table['candidate'][row])} within "
            "one ranking. Delete the repeat.",
            *remedy,
        )
    if sizes.max(initial=0) > MAX_RANKING_LENGTH:
        row = entries.filter(ballot=sizes.argmax())["row"][0]
        raise InputError(
            f"{table.format_location(row)} belongs to a ranking of {sizes.max():,} candidates, and "
            f"the limit is {MAX_RANKING_LENGTH}. Keep its best {MAX_RANKING_LENGTH}.",
            *remedy,
        )
