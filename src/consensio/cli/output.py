"""Send tables to a file or pipe, and summaries to standard error."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from consensio.cli.messages import format_flag
from consensio.core.escaping import escape_control_characters

if TYPE_CHECKING:
    import polars as pl

    from consensio.api.result import Result
    from consensio.data.dataset import Dataset

ESCAPE_MESSAGE = "Text that starts like a formula was prefixed with ' (--no-escape disables this)."


def print_diagnostic(message: str) -> None:
    print("\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)


def print_summary(subject: "Result | Dataset") -> None:
    """Print the summary of a result, or the description of the input if nothing was fitted."""
    from consensio.data.dataset import Dataset
    from consensio.tables.summary import describe_input

    if isinstance(subject, Dataset):
        print_diagnostic("\n".join(describe_input(subject, format_flag)))
    else:
        print_diagnostic(subject.format_summary(format_flag))


def write_output(table: "pl.DataFrame", output: Path | None, escape: bool) -> bool:
    """Write `table` to `output` or to a pipe. Return False, writing nothing, for a terminal."""
    from consensio.cli.terminal import print_csv
    from consensio.io.writers.files import has_formulas, write_table

    if output is not None:
        write_table(table, output, escape=escape)
    elif sys.stdout.isatty():
        return False
    else:
        print_csv(table, escape=escape)
    if escape and has_formulas(table, output):
        print_diagnostic(ESCAPE_MESSAGE)
    return True
