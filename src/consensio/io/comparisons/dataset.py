"""Reading of any supported input into one `ComparisonDataset`."""

from pathlib import Path

import numpy as np
import polars as pl

from consensio.core.arrays import Codes
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Count, Option
from consensio.core.rank_options import RankOptions
from consensio.data.column import DictionaryColumn
from consensio.data.comparisons import ComparisonDataset
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io import directories
from consensio.io.comparisons import cells, pairwise, rankings
from consensio.io.inference.roles import FILE
from consensio.io.inputs import Data, check_stdin_used_once, list_paths
from consensio.methods.pairwise.comparisons import Comparisons


def read_comparisons(data: Data, options: RankOptions) -> ComparisonDataset:
    """Read and concatenate all sources in `data`. Codes follow the sorted ids."""
    check_stdin_used_once(data)
    sources = cells.open_inputs(data, options, "the data")
    is_ranking = options.format not in (None, "pairs") or bool(
        options.candidate or options.rank or options.columns
    )
    tables: list[LabelTable] = []
    entries: list[LabelTable] = []
    has_sides = []
    raters = _derive_file_raters(sources) if options.rater == FILE else None
    for index, source in enumerate(sources):
        positions = {} if is_ranking else pairwise.find_pair_roles(source, options)
        if positions:
            table = pairwise.read_pairwise(source, options, positions)
        elif options.format == "pairs" or options.winner:
            raise rankings.build_layout_error(source)
        else:
            table = rankings.read_rankings(source, options, index)
        if raters:
            rater = DictionaryColumn.from_constant(raters[index], len(table))
            table = table.assign_column("rater", rater)
        (tables if positions else entries).append(table)
        has_sides.append(bool(positions) and "loser" not in positions)
    if entries:
        pairs = rankings.expand_rankings(LabelTable.concat_tables(entries))
        if tables:  # Ballot numbers must not collide with the item ids of other sources.
            ballots = "@ballot:" + pairs["item"].values.cast(str)
            pairs = pairs.assign_column("item", pairs["item"].replace_values(ballots))
        tables.append(pairs)
    table = LabelTable.concat_tables(tables)
    if any(has_sides) and not all(has_sides):
        message = "Position bias is not estimated, because only some of the inputs record sides."
        table = table.add_diagnostic(Diagnostic("mixed-sides", message))
    # `table.name` would count a FastChat file once for each order.
    name = sources[0].name if len(sources) == 1 else f"{len(sources)} sources"
    if not len(table):
        raise InputError(" ".join([f"{name} has no comparisons.", *map(str, table.diagnostics)]))
    return _encode_table(table, options, all(has_sides), name, list_paths(data))


def _derive_file_raters(sources: list[Source]) -> list[str]:
    for source in sources:
        if source.path is None:
            raise InputError(Option("rater", FILE), f" requires named files, unlike {source.name}.")
    return list(directories.derive_rater_names(source.path for source in sources))


def _encode_table(
    table: LabelTable, options: RankOptions, has_sides: bool, name: str, paths: list[Path]
) -> ComparisonDataset:
    table = cells.encode_sides(table, table.is_typed)
    blank = DictionaryColumn.from_constant(None, len(table))
    raters = cells.encode_ids(table.columns.get("rater", blank), table.is_typed)
    has_raters = raters.values.null_count() < len(raters.values)
    if has_raters and (count := int(raters.is_null().sum())):
        parts = "Pooled ", Count(count, "comparison"), " without a rater id as one rater."
        table = table.add_diagnostic(Diagnostic("anonymous-comparisons", *parts))
    names = [*dict.fromkeys(options.control or ())]
    controls = np.empty((len(table), len(names)))
    scales = {}
    for index, control in enumerate(names):
        values = cells.get_array(table, f"control:{control}")
        peak = np.abs(values).max()  # Dividing by it keeps the squares finite.
        scales[control] = float(peak * np.sqrt(np.mean((values / peak) ** 2))) if peak else 1.0
        controls[:, index] = values / scales[control]
    weight = np.ones(len(table))
    if "weight" in table.columns:
        weight = np.nan_to_num(cells.get_array(table, "weight"), nan=1.0)
    comparisons = Comparisons(
        n_candidates=len(table["left"].values),
        n_raters=len(raters.values),
        left=table["left"].value_indices,
        right=table["right"].value_indices,
        outcome=cells.get_array(table, "outcome"),
        rater=raters.value_indices,
        weight=weight,
        controls=controls,
        item=_encode_items(table) if "item" in table.columns else None,
        has_sides=has_sides,
    )
    return ComparisonDataset(
        comparisons=comparisons,
        candidates=table["left"].values.alias("candidate"),
        raters=raters.values.alias("rater") if has_raters else None,
        control_scales=scales,
        name=name,
        paths=paths,
        library=table.library,
        diagnostics=(*table.diagnostics, *_describe_similar_ids(table["left"].values)),
    )


def _describe_similar_ids(candidates: pl.Series) -> list[Diagnostic]:
    """Report the candidates that differ only in letter case, spacing or Unicode form."""
    if candidates.dtype != pl.String:
        return []
    keys = candidates.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    if not (similar := candidates.filter(keys.is_duplicated()).to_list()):
        return []
    message = f"Kept apart candidates that differ only in case or spacing: {format_list(similar)}."
    return [Diagnostic("similar-candidates", message)]


def _encode_items(table: LabelTable) -> Codes | None:
    """Return the item codes. Each row without an item is an item of its own."""
    items = cells.encode_ids(table["item"], table.is_typed)
    codes, is_blank = items.value_indices, items.is_null()
    if is_blank.all():
        return None
    codes[is_blank] += np.arange(is_blank.sum(), dtype=np.uint32)
    return codes
