"""consensio methods"""

import inspect
from typing import Annotated

import typer

from consensio.core.kinds import format_kinds


def run_methods(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Describe this method in full.")
    ] = None,
) -> None:
    """List the methods, or describe one with its parameters."""
    import polars as pl

    from consensio.cli.terminal import print_table_or_csv
    from consensio.methods import REGISTRY, resolve_method

    if name is not None:
        method = resolve_method(name)
        print(
            f"{method.name} ({format_kinds(method.supported_kinds)})\n\n{inspect.getdoc(method)}\n"
        )
        for parameter, spec in method.get_parameter_specs().items():
            print(f"--set {parameter}={getattr(method, parameter)}")
            print(f"    {spec.description} Must be {spec.expected}.")
        return
    table = pl.DataFrame(
        {
            "method": method.name,
            "kinds": format_kinds(method.supported_kinds),
            "summary": method.get_summary(),
        }
        for method in REGISTRY.values()
    )
    print_table_or_csv(table, "Methods (see 'consensio methods NAME')", len(table))
