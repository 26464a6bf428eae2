"""The entry point: command registration and exit status."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from consensio.cli.aggregate import run_aggregate
from consensio.cli.agreement import run_agreement
from consensio.cli.command import StrictCommand
from consensio.cli.estimate import run_estimate
from consensio.cli.evaluate import run_evaluate
from consensio.cli.messages import render_for_terminal
from consensio.cli.methods import run_methods
from consensio.cli.next import run_next
from consensio.cli.output import print_diagnostic
from consensio.cli.rank import run_rank
from consensio.cli.raters import run_raters
from consensio.cli.report import run_report
from consensio.cli.review import run_review
from consensio.cli.simulate import run_simulate
from consensio.core.errors import InputError
from consensio.core.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("aggregate", cls=StrictCommand)(run_aggregate)
app.command("raters", cls=StrictCommand)(run_raters)
app.command("agreement", cls=StrictCommand)(run_agreement)
app.command("next", cls=StrictCommand)(run_next)
app.command("review", cls=StrictCommand)(run_review)
app.command("estimate", cls=StrictCommand)(run_estimate)
app.command("rank", cls=StrictCommand)(run_rank)
app.command("report", cls=StrictCommand)(run_report)
app.command("evaluate", cls=StrictCommand)(run_evaluate)
app.command("simulate", cls=StrictCommand)(run_simulate)
app.command("methods", cls=StrictCommand)(run_methods)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"consensio {__version__}")
        raise typer.Exit


@app.callback()
def _run_root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The best answer from many conflicting judgments, and how far to trust it."""


def main() -> None:
    # Exit through an exception, as on SIGINT, so that a partially written file is removed.
    signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(128 + signum))
    # Imports allocate many objects but no garbage. Scanning them takes 20% of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack characters of the data.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="consensio")
    except InputError as error:
        print_diagnostic(f"Error: {render_for_terminal(error.parts)}")
        sys.exit(2)
