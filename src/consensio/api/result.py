"""`Result` and `FittedModel`. A result holds its model, and a model predicts results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, Literal, TypeVar, Unpack, cast

import polars as pl

from consensio.api.estimate import EstimateOptions, Estimates, run_estimate
from consensio.api.inputs import FrameT, LabelData
from consensio.api.prediction import predict_labels
from consensio.api.table_provider import TABLE_BUILDERS, LocalTables, TableProvider
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError, build_local_only_error
from consensio.core.fork import check_fork_safety
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.kinds import Kind
from consensio.core.messages import OptionFormatter, format_keyword, render_message
from consensio.core.options import ColumnNames, InputOptions, Options, Values
from consensio.core.version import __version__
from consensio.data.dataset import Dataset, FittedDataset
from consensio.data.state import ModelState
from consensio.engine.executor import Executor
from consensio.engine.loop import Iteration, Loop
from consensio.engine.method import Method
from consensio.io.inputs import Data
from consensio.io.writers.files import Destination
from consensio.persistence.files import save_model
from consensio.tables.details import Details
from consensio.tables.kinds import CLASS_AXES
from consensio.tables.summary import build_summary, collect_fit_diagnostics

T = TypeVar("T")
TableName = Literal["items", "probabilities", "raters", "wide"]


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(ModelState):
    """The fitted rater parameters of a method. It holds no items."""

    def predict(
        self,
        data: LabelData[FrameT],
        *,
        route: str | None = None,
        gold: Data | None = None,
        threads: int | None = None,
        **options: Unpack[InputOptions],
    ) -> "Result[FrameT]":
        """Aggregate new labels without refitting. An unseen rater gets the population's prior.

        Args:
            data: Labels with the model's classes and targets.
            route: For `latent-vb`: "closed-form", "iterative" or "inverse-covariance".
            gold: Known answers, which override the consensus of their items.
            threads: The number of threads. By default, one for each core.
            **options: The input options of `consensio.aggregate`.
        """
        input_options, executor = Options.from_keywords(options), Executor.from_threads(threads)
        return Result(
            predict_labels(self, data, gold, input_options, route, executor), self, Loop()
        )

    def save(self, path: Destination) -> None:
        """Write a file for `consensio.load`. An existing file is replaced only if it is a model."""
        save_model(self, path)

    def __repr__(self) -> str:
        raters = format_count(len(self.codebook.raters), "rater")
        return f"<{self.method.name} model of {raters}>"


class Result(Generic[FrameT]):
    """A consensus. Each table is built on first use, in the dataframe library of the input.

    After a run on a cluster, `items` and `probabilities` collect their table on the driver, and
    `write` does not.

    Attributes:
        kind: The declared or inferred kind of the labels, or of each target if they differ.
        method: The method that ran, with its parameters.
        model: The fitted rater parameters, for `model.predict(new_labels)`.
        converged: False if any stage reached its iteration limit before its stopping criterion.
        history: Every iteration, with its stage and objective.
    """

    def __init__(
        self,
        fitted: FittedDataset,
        model: FittedModel,
        loop: Loop,
        partitioned_tables: TableProvider | None = None,
    ) -> None:
        self.fitted, self._loop = fitted, loop
        self._local_tables, self._partitioned_tables = LocalTables(fitted), partitioned_tables
        self.kind: Kind | dict[Any, Kind] = _get_kinds(fitted.dataset)
        self.method: Method = model.method
        self.model: FittedModel = model
        self.converged: bool = loop.converged
        self.history: Sequence[Iteration] = tuple(loop.history)
        self._summaries: dict[OptionFormatter, str] = {}
        self._estimate_diagnostics: Sequence[Diagnostic] = ()

    @property
    def iterations(self) -> int:
        """The number of iterations, over all stages."""
        return len(self.history)

    @cached_property
    def items(self) -> FrameT:
        """Columns: item, [target], label, confidence, tied, n_labels, source (raters or gold).

        Continuous labels have std, lower and upper (a 90% interval) instead of confidence and tied.
        """
        return self._export_item_table(self.table("items"))

    @cached_property
    def probabilities(self) -> FrameT:
        """Columns: item, [target], label, probability. Not defined for continuous labels."""
        return self._export_item_table(self.table("probabilities"))

    @cached_property
    def raters(self) -> FrameT:
        """Columns: rater, n_labels, quality (from 0 to 1), and others by kind and method."""
        return self._export_table(self.table("raters"))

    @cached_property
    def details(self) -> Mapping[str, FrameT]:
        """The method's other parameters, such as "confusion", as long tables by name."""
        return Details(self.fitted, self._export_table)

    @property
    def summary(self) -> str:
        """A text summary of the input, the diagnostics, the fit and the uncertainty.

        It ends with the diagnostics of the last call of `estimate`.
        """
        return self.format_summary(format_keyword)

    def format_summary(self, format_option: OptionFormatter) -> str:
        """Return `summary`, with the options that it mentions rendered by `format_option`."""
        map_items = partial(self.map_parts, "items")
        if format_option not in self._summaries:
            dataset, fits = self.fitted
            self._summaries[format_option] = build_summary(
                dataset, self.method, fits, self._loop, map_items, format_option
            )
        lines = [render_message(d.parts, format_option) for d in self._estimate_diagnostics]
        return "\n".join([self._summaries[format_option], *lines])

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The diagnostics of `summary` as data, each with a stable `code`."""
        return [
            *self.fitted.dataset.metadata.diagnostics,
            *collect_fit_diagnostics(self.fitted.fits),
            *self._estimate_diagnostics,
        ]

    @property
    def description(self) -> str:
        """A short description of the method and its diagnostics, suitable for a paper."""
        run = f"Labels were aggregated with consensio {__version__}, method {self.method}."
        return " ".join([run, *map(str, collect_fit_diagnostics(self.fitted.fits))])

    def table(self, name: TableName) -> pl.DataFrame:
        """Return a main table as a polars frame, regardless of the library of the input.

        "wide" has one row for each item: a column for each question, with tags as a list, and the
        kept columns.
        """
        return self._get_provider(name).get_table(name)

    def iter_parts(self, name: TableName) -> Iterator[pl.DataFrame]:
        """Iterate over the parts of a table. Parts on a cluster are collected one at a time."""
        return self._get_provider(name).iter_parts(name)

    def map_parts(self, name: TableName, function: Callable[[pl.DataFrame], T]) -> list[T]:
        """Apply `function` to each part of a table, in the process that holds the part."""
        return self._get_provider(name).map_parts(name, function)

    def write(self, name: TableName, destination: Destination, *, escape: bool = True) -> None:
        """Write a table in the format of the file extension."""
        self._get_provider(name).write_table(name, destination, escape)

    def panels(self, cost: Data | Mapping[object, float]) -> FrameT:
        """List the cheapest panels of raters, with their cross-validated error on the gold.

        Args:
            cost: Each rater's cost per label, as a dict, or a table or file of rater and cost.
        """
        from consensio.api.panels import find_panels

        self._require_local("panels")
        return self._export_table(find_panels(self.fitted, cost))

    def next(self, budget: int) -> FrameT:
        """Allocate more labels. Columns: item, [target], n_more, reason and suggested raters.

        Args:
            budget: The maximum total number of labels to request.
        """
        from consensio.analysis.acquisition import plan_labels

        self._require_local("next")
        return self._export_item_table(plan_labels(self.fitted, self.table("raters"), budget))

    def estimate(
        self,
        by: ColumnNames = None,
        passing: Values = None,
        baseline: object = None,
        pair: str | None = None,
        level: float = 0.9,
    ) -> FrameT:
        """Estimate shares, means, pass rates and accuracy, with intervals corrected by gold.

        Columns: the `by` columns, [target], statistic, label, estimate, lower, upper, basis,
        n_items, n_gold, effective_n_gold. Afterwards, `summary` and `diagnostics` state the
        assumptions of the estimates.

        Args:
            by: The columns that define groups of items, from the labels or from `items`. A column
                that is not in `keep` is read from the input, which must be unchanged.
            passing: The labels that count towards the statistic "pass_rate".
            baseline: The group to compare the others with. Adds the columns difference,
                difference_lower, difference_upper and verdict.
            pair: The column that matches items across groups, such as the prompt.
            level: The confidence level of the intervals.
        """
        self._require_local("estimate")
        estimates = self._compute_estimates(by, passing, baseline, pair, level)
        return self._export_item_table(estimates.table)

    def review(
        self,
        budget: int = 100,
        strategy: Literal["sample", "worst"] = "sample",
        seed: int = 0,
        output: Destination | None = None,
        *,
        image: str | None = None,
        audio: str | None = None,
        escape: bool = True,
    ) -> FrameT:
        """Select items for a person to decide. The filled table is valid as `gold`.

        Columns: item, [target], the kept columns, votes, label, confidence or std,
        sample_probability, and an empty decision.

        Args:
            budget: The number of items.
            strategy: "sample" draws items with known probabilities, which `estimate` needs.
                "worst" takes the most uncertain items.
            seed: The seed of the sample and of the row order.
            output: An .html, .xlsx or .csv file to write.
            image: The kept column with each item's image, for the HTML page.
            audio: The kept column with each item's audio, for the HTML page.
            escape: In a CSV file, escape text that a spreadsheet would run as a formula.
        """
        from consensio.api.review import run_review

        self._require_local("review")
        queue = run_review(
            self.fitted, budget, strategy, seed, output, image=image, audio=audio, escape=escape
        )
        return self._export_item_table(queue)

    def report(
        self,
        path: Destination,
        *,
        title: str | None = None,
        pseudonyms: bool = False,
        by: ColumnNames = None,
        passing: Values = None,
        baseline: object = None,
        pair: str | None = None,
    ) -> None:
        """Write a self-contained HTML report.

        Args:
            path: The .html file to write.
            title: The heading of the page.
            pseudonyms: Replace the rater ids with pseudonyms.
            by: As in `estimate`.
            passing: As in `estimate`.
            baseline: As in `estimate`.
            pair: As in `estimate`.
        """
        from consensio.report.page import write_report

        self._require_local("report")
        table, diagnostics, names = self._compute_estimates(by, passing, baseline, pair)
        write_report(
            self,
            self.fitted,
            path,
            title=title,
            pseudonyms=pseudonyms,
            estimates=(table, diagnostics),
            by=names,
        )

    def _compute_estimates(
        self,
        by: ColumnNames,
        passing: Values,
        baseline: object,
        pair: str | None,
        level: float = 0.9,
    ) -> Estimates:
        options = EstimateOptions.from_arguments(by, passing, baseline, pair, level)
        estimates = run_estimate(self.fitted, self.method, self._loop.seed, options)
        self._estimate_diagnostics = estimates.diagnostics
        return estimates

    def _repr_html_(self) -> str | None:
        from consensio.report.notebook import render_notebook_view

        # A notebook falls back to `repr` if this is None.
        return None if self._partitioned_tables else render_notebook_view(self, self.fitted)

    def __repr__(self) -> str:
        return self.summary

    def _require_local(self, operation: str) -> None:
        check_fork_safety()
        if self._partitioned_tables:
            raise build_local_only_error(operation)

    def _get_provider(self, name: TableName) -> TableProvider:
        check_fork_safety()
        if name not in TABLE_BUILDERS:
            choices = format_list([*TABLE_BUILDERS])
            raise InputError(f"There is no table {format_value(name)}, only {choices}.")
        if name == "wide":
            self._require_local("The wide table")
        if name == "probabilities" and self.kind is Kind.CONTINUOUS:
            raise InputError(
                "Continuous labels have no class probabilities. The items have intervals instead."
            )
        if name == "raters" or self._partitioned_tables is None:
            return self._local_tables
        return self._partitioned_tables

    def _export_item_table(self, table: pl.DataFrame) -> FrameT:
        # In these tables, a column named "rater" or "truth" is item metadata and keeps its type.
        return self._export_table(table, ("item", "target"), ("label",))

    def _export_table(
        self,
        table: pl.DataFrame,
        id_columns: Sequence[str] = ("item", "rater", "target"),
        class_columns: Sequence[str] = CLASS_AXES,
    ) -> FrameT:
        """Convert `table` to the library of the input, restoring the types of ids and classes."""
        roles = {name: name for name in id_columns}
        if all(group.label_type.has_classes for group in self.fitted.dataset.groups):
            roles |= dict.fromkeys(class_columns, "label")
        return cast(FrameT, self.fitted.dataset.metadata.library.export_table(table, roles))


def _get_kinds(dataset: Dataset) -> Kind | dict[Any, Kind]:
    kinds = {
        code: group.label_type.kind for group in dataset.groups for code in group.targets.tolist()
    }
    if (targets := dataset.codebook.targets) is None or len(set(kinds.values())) == 1:
        return dataset.groups[0].label_type.kind
    return {targets[code]: kinds[code] for code in sorted(kinds)}
