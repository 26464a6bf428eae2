"""Reading of the pairs whose outcomes a fitted ranking predicts."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.rank_options import RankOptions
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.comparisons import ComparisonDataset
from consensio.data.frame_library import FrameLibrary
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io.comparisons import cells, columns
from consensio.io.inference.roles import find_columns_by_name
from consensio.io.inputs import Data


@dataclass(frozen=True, eq=False)
class Pairs:
    """Each array has one row for each row of `frame`."""

    frame: pl.DataFrame
    left: Codes
    right: Codes
    rater: Integers  # -1 if the rater is unknown or absent
    controls: Floats | None  # divided by the dataset's scales; None if the input has none
    library: FrameLibrary


def read_pairs(data: Data, options: RankOptions, dataset: ComparisonDataset) -> Pairs:
    """Encode `data` with the codes of `dataset`. Column names in `options` may be absent."""
    sources = cells.open_inputs(data, options, "the pairs")
    tables = [_read_source(source, options, dataset) for source in sources]
    frames = [
        source.read_frame([source.header[i] for i in source.list_scalar_positions()])[rows]
        for source, rows in zip(sources, (table.source_rows for table in tables), strict=True)
    ]
    table = cells.encode_sides(LabelTable.concat_tables(tables))
    left, right = (_find_codes(table[side], dataset.candidates) for side in ("left", "right"))
    if (row := cells.find_first_row((left < 0) | (right < 0))) is not None:
        candidate = format_value(table["left" if left[row] < 0 else "right"][row])
        raise InputError(
            f"{table.format_location(row)} has the candidate {candidate}, which does not occur in "
            f"{dataset.name}. Correct or delete the row."
        )
    rater = np.full(len(table), -1)
    if "rater" in table.columns and dataset.raters is not None:
        rater = _find_codes(cells.encode_ids(table["rater"]), dataset.raters)
    controls = None
    if any(role.startswith("control:") for role in table.columns):
        controls = np.zeros((len(table), len(dataset.control_scales)))
        for index, (name, scale) in enumerate(dataset.control_scales.items()):
            if (role := f"control:{name}") in table.columns:
                controls[:, index] = np.nan_to_num(cells.get_array(table, role)) / scale
    frame = pl.concat(frames, how="diagonal_relaxed")
    return Pairs(
        frame, left.astype(np.uint32), right.astype(np.uint32), rater, controls, table.library
    )


def _read_source(source: Source, options: RankOptions, dataset: ComparisonDataset) -> LabelTable:
    absent = {
        role: None
        for role in ("left", "right", "rater", "winner", "loser")
        if not find_columns_by_name(source, getattr(options, role) or "")
    }
    options = replace(options, **absent)
    patterns: tuple[columns.NamePair, ...] = columns.SIDE_PATTERNS
    if not (positions := columns.find_sides(source, options)):
        patterns = columns.CHOICE_PATTERNS
        positions = (
            columns.find_configured_pair(source, options, "winner", "loser")
            if options.loser
            else columns.find_column_pair(source, columns.expand_stems(patterns, columns.STEMS))
        )
    if not positions:
        raise columns.build_column_error(
            source, "pair of candidate columns", "Name them 'left' and 'right'."
        )
    positions |= columns.find_role(source, options, "rater", positions.values())
    for name in dataset.control_scales:
        with suppress(InputError):  # An absent covariate is equal on both sides.
            positions |= columns.find_controls(source, [name], patterns)
    return cells.parse_controls(cells.read_table(source, positions, "left"), options)


def _find_codes(column: DictionaryColumn, ids: pl.Series) -> Integers:
    """Return the index in `ids` of each row, or -1. Ids are compared as text."""
    known = cast_to_text(ids).drop_nulls()
    codes = cast_to_text(column.values).replace_strict(
        known, pl.int_range(len(known), eager=True), default=-1, return_dtype=pl.Int64
    )
    return column.expand_to_rows(codes)
