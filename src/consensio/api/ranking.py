"""Rank candidates from pairwise comparisons or rankings."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Generic, Literal, Unpack, cast, get_args

import numpy as np
import polars as pl
from typing_extensions import TypeVar

from consensio.analysis.ranking import (
    FittedRanking,
    RankMethod,
    ScoreScale,
    build_candidate_table,
    build_control_table,
    find_components,
)
from consensio.analysis.ranking_raters import build_rater_table
from consensio.analysis.ranking_summary import describe_ranking
from consensio.api.datasets import list_input_paths
from consensio.api.inputs import Frame, FrameT, LabelData
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.fork import check_fork_safety
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option, OptionFormatter, format_keyword, render_message
from consensio.core.parameters import validate_level
from consensio.core.rank_options import RankInputOptions, RankOptions
from consensio.engine.executor import Executor
from consensio.engine.loop import Iteration, Loop
from consensio.io.comparisons import Pairs, read_comparisons, read_pairs
from consensio.io.writers.files import Destination, check_destinations, write_table
from consensio.methods.pairwise.fit import fit_pairwise
from consensio.methods.pairwise.prediction import predict_outcomes

Choice = TypeVar("Choice", bound=str)
PairsT = TypeVar("PairsT", bound=Frame, default=pl.DataFrame)
RankingTableName = Literal["candidates", "raters", "controls"]

_TABLE_BUILDERS = {
    "candidates": build_candidate_table,
    "raters": build_rater_table,
    "controls": build_control_table,
}
_ROLES = {"rater": "rater", **dict.fromkeys(("candidate", "left", "right"), "candidate")}


def rank(
    data: LabelData[FrameT],
    *,
    method: RankMethod = "auto",
    level: float = 0.9,
    scale: ScoreScale = "logit",
    threads: int | None = None,
    callback: Callable[[Iteration], object] | None = None,
    output: Destination | None = None,
    raters: Destination | None = None,
    escape: bool = True,
    **options: Unpack[RankInputOptions],
) -> "Ranking[FrameT]":
    """Score and rank candidates from pairwise comparisons or rankings, with intervals.

    Args:
        data: A file, a directory, a pandas, polars or pyarrow table, or a list of them.
        method: "auto" also fits each rater's discrimination and position bias. "bradley-terry"
            treats all raters as identical and unbiased.
        level: The confidence level of the intervals.
        scale: "logit" scores average 0, and differences are log odds. "elo" scores average 1000,
            and a difference of 400 means odds of 10 to 1.
        threads: The number of threads. By default, one for each core.
        callback: Called after every iteration.
        output: A file for `Ranking.candidates`, in the format of its extension.
        raters: A file for `Ranking.raters`.
        escape: In CSV and TSV files, escape text that a spreadsheet would run as a formula.
        **options: How to read the comparisons; see `RankInputOptions`.

    Raises:
        InputError: The data or an option is invalid.
    """
    method = _validate_choice("method", method, get_args(RankMethod))
    scale = _validate_choice("scale", scale, get_args(ScoreScale))
    level = validate_level(level)
    input_options, executor = RankOptions.from_keywords(options), Executor.from_threads(threads)
    check_destinations([output, raters], list_input_paths(data))
    dataset, loop = read_comparisons(data, input_options), Loop(callback=callback)
    model = fit_pairwise(dataset.comparisons, executor, loop, rater_effects=method == "auto")
    component = find_components(dataset.comparisons)
    fitted = FittedRanking(dataset, model, component, level, scale, method, loop.converged)
    ranking = Ranking[FrameT](fitted, input_options)
    if output is not None:
        write_table(ranking.table("candidates"), output, escape=escape)
    if raters is not None:
        write_table(ranking.table("raters"), raters, escape=escape)
    return ranking


class Ranking(Generic[FrameT]):
    """A ranking. Each table is built on first use, in the dataframe library of the input.

    Attributes:
        converged: False if the fit reached its iteration limit before its stopping criterion.
    """

    def __init__(self, fitted: FittedRanking, options: RankOptions) -> None:
        self.fitted, self._options = fitted, options
        self.converged: bool = fitted.converged
        self._tables: dict[str, pl.DataFrame] = {}

    @cached_property
    def candidates(self) -> FrameT:
        """Columns: candidate, score, lower, upper, rank, best_rank, worst_rank, component and
        n_comparisons.

        Scores and ranks apply only within a component, a group that comparisons connect.
        Component 1 is the largest.
        """
        return self._export_table(self.table("candidates"))

    @cached_property
    def raters(self) -> FrameT:
        """Columns: rater, n_comparisons, discrimination, position_bias, flip_rate, flags."""
        return self._export_table(self.table("raters"))

    @cached_property
    def controls(self) -> FrameT:
        """Columns: control, slope, lower, upper. A slope is in scores per unit of the covariate."""
        return self._export_table(self.table("controls"))

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """The lines of `summary` as data, each with a stable `code`."""
        return list(describe_ranking(self.fitted))

    @property
    def summary(self) -> str:
        """A text summary of the input, the fit and the limits of the ranking."""
        return self.format_summary(format_keyword)

    def format_summary(self, format_option: OptionFormatter) -> str:
        """Return `summary`, with the options that it mentions rendered by `format_option`."""
        return "\n".join(render_message(entry.parts, format_option) for entry in self.diagnostics)

    def table(self, name: RankingTableName) -> pl.DataFrame:
        """Return a table as a polars frame, regardless of the library of the input."""
        check_fork_safety()
        if name not in _TABLE_BUILDERS:
            choices = format_list([*_TABLE_BUILDERS])
            raise InputError(f"There is no table {format_value(name)}, only {choices}.")
        if name not in self._tables:
            self._tables[name] = _TABLE_BUILDERS[name](self.fitted)
        return self._tables[name].clone()

    def predict(self, pairs: LabelData[PairsT], **options: Unpack[RankInputOptions]) -> PairsT:
        """Return `pairs` with the columns p_left, p_right and p_tie.

        A known rater's effects apply if `pairs` has a rater column. The probabilities of a pair
        from two components are null.

        Args:
            pairs: A table or file with a left and a right candidate in each row.
            **options: The input options that differ from those of `consensio.rank`.

        Raises:
            InputError: A candidate is not in the ranking.
        """
        check_fork_safety()
        input_options = RankOptions.from_keywords({**vars(self._options), **options})
        data = read_pairs(pairs, input_options, self.fitted.dataset)
        outcomes = predict_outcomes(
            self.fitted.model, data.left, data.right, data.rater, data.controls
        )
        outcomes[:, self.fitted.component[data.left] != self.fitted.component[data.right]] = np.nan
        columns = [
            pl.Series(name, values, nan_to_null=True)
            for name, values in zip(("p_left", "p_right", "p_tie"), outcomes, strict=True)
        ]
        return cast(PairsT, _append_columns(pairs, data, columns))

    def next(self, budget: int) -> FrameT:
        """Suggest the most informative pairs to compare. Columns: left, right, n_more.

        Args:
            budget: The total number of comparisons to request.
        """
        from consensio.analysis.ranking_pairs import select_pairs

        check_fork_safety()
        ids = self.fitted.dataset.candidates
        left, right, counts = select_pairs(self.fitted.model, self.fitted.component, budget)
        return self._export_table(
            pl.DataFrame({"left": ids.gather(left), "right": ids.gather(right), "n_more": counts})
        )

    def report(self, path: Destination, *, title: str | None = None) -> None:
        """Write a self-contained HTML report.

        Args:
            path: The .html file to write.
            title: The heading of the page.
        """
        from consensio.report.ranking_page import write_ranking_report

        tables = self.table("candidates"), self.table("raters")
        write_ranking_report(self.fitted, *tables, list(map(str, self.diagnostics)), path, title)

    def __repr__(self) -> str:
        return self.summary

    def _export_table(self, table: pl.DataFrame) -> FrameT:
        return cast(FrameT, self.fitted.dataset.library.export_table(table, _ROLES))


def _append_columns(source: object, pairs: Pairs, columns: list[pl.Series]) -> object:
    """Extend a frame `source` itself if possible, which keeps its index and nested columns."""
    if isinstance(source, pl.DataFrame) and len(source) == len(pairs.frame):
        return source.with_columns(columns)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame) and len(source) == len(pairs.frame):
        return source.assign(**{column.name: column.to_numpy() for column in columns})
    return pairs.library.export_table(pairs.frame.with_columns(columns), {})


def _validate_choice(name: str, value: object, choices: tuple[Choice, ...]) -> Choice:
    if (choice := str(value).lower()) not in choices:
        raise InputError(
            Option(name), f" must be one of {format_list(choices)}, not {format_value(value)}."
        )
    return choice
