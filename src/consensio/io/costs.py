"""Read the cost of each rater."""

from collections.abc import Mapping

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import cast_to_text
from consensio.io.inference import roles
from consensio.io.inputs import Data, open_sources


def read_costs(data: Data | Mapping[object, float]) -> pl.DataFrame:
    """Return the columns "rater", as text, and "cost", from a table, a file or a mapping."""
    if isinstance(data, Mapping):
        columns = {"rater": [*map(str, data)], "cost": [*map(str, data.values())]}
        data = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    source, *others = open_sources(data, Options(), "the cost table")
    raters = roles.find_columns_by_aliases(source, roles.STANDARD_NAMES["rater"])
    costs = roles.find_columns_by_name(source, "cost")
    if others or len(raters) != 1 or len(costs) != 1:
        raise InputError(
            Option("cost"),
            f" takes one table with the columns 'rater' and 'cost', but {source.name} has "
            f"{format_list(source.header, 40)}.",
        )
    rater, text = (cast_to_text(column.to_series()) for column in source.read([*raters, *costs]))
    table = pl.DataFrame({"rater": rater, "cost": text.cast(pl.Float64, strict=False)})
    is_blank = rater.is_null() & text.is_null()
    is_valid = table["cost"].is_between(0, float("inf"), closed="left").fill_null(False)
    for is_invalid, values, requirement in (
        (rater.is_null() | ~rater.is_first_distinct(), rater, "'rater' must be a unique id"),
        (~is_valid, text, "'cost' must be a non-negative number"),
    ):
        if len(rows := (is_invalid & ~is_blank).arg_true()):
            raise InputError(
                f"{source.format_location(rows[0])}: {requirement}, but got "
                f"{format_value(values[rows[0]] or '')}."
            )
    return table.filter(~is_blank)
