"""The fitting step of the commands that need a consensus, and the checks that precede it."""

import inspect
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from consensio.cli import options
from consensio.cli.options import METHOD_PANEL, Command, build_flag
from consensio.cli.progress import report_progress
from consensio.core.errors import build_local_only_error
from consensio.core.options import split_list

if TYPE_CHECKING:
    from consensio.api.result import Result


def run_aggregation(
    files: list[Path],
    *,
    method: Annotated[
        str | None,
        build_flag(METHOD_PANEL, "NAME", "auto by default. See 'consensio methods'.", "--method"),
    ] = None,
    settings: options.Settings = None,
    gold: options.Gold = None,
    humans: Annotated[
        list[str] | None,
        build_flag(
            METHOD_PANEL,
            "A,B",
            "Reference raters, or patterns. Their consensus is gold; the others are tested.",
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        build_flag(METHOD_PANEL, "X", "The margin of the test against --humans. 0.2 by default."),
    ] = None,
    model: Annotated[
        Path | None, build_flag(METHOD_PANEL, "FILE", "Apply a saved model instead of fitting.")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    cluster: Annotated[
        str | None,
        build_flag(
            METHOD_PANEL, "ADDRESS", "Run on this Dask scheduler, or on local workers with 'local'."
        ),
    ] = None,
    **keywords: Any,
) -> "Result":
    set_thread_limit(threads)
    with report_progress() as callback:
        from consensio.api.pipeline import aggregate

        return aggregate(
            files,
            method=method,
            set=options.parse_settings(settings),
            gold=gold or None,
            humans=[name for text in humans for name in split_list(text)] if humans else None,
            epsilon=epsilon,
            model=model,
            seed=seed,
            threads=threads,
            cluster=cluster,
            callback=callback,
            **keywords,
        )


def add_fitting_flags(command: Command) -> Command:
    """Add the keyword parameters of `run_aggregation` and the input flags to `command`."""
    parameters = inspect.signature(run_aggregation).parameters.values()
    keyword_only = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    return options.add_input_flags(options.add_parameters(command, keyword_only))


def set_thread_limit(threads: int | None) -> None:
    """Must precede the first import of polars, which sizes its thread pool then."""
    if threads is not None and threads > 0:
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))


def reject_cluster(command_name: str, keywords: dict[str, Any]) -> None:
    if keywords["cluster"] is not None:
        raise build_local_only_error(command_name)


def check_output(
    output: Path | None,
    files: list[Path],
    keywords: dict[str, Any],
    suffixes: Collection[str] | None = None,
) -> None:
    """Raise before fitting, which may be slow, if `output` is unwritable or is an input."""
    set_thread_limit(keywords["threads"])
    from consensio.api.datasets import list_input_paths
    from consensio.io.writers.files import check_destinations

    inputs = list_input_paths(files, *map(keywords.get, ("gold", "model", "items")))
    check_destinations([output], inputs, suffixes)
