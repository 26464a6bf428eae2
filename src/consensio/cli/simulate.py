"""consensio simulate"""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from consensio.cli.options import OUTPUT_PANEL, Output, add_flags, build_flag
from consensio.cli.output import print_diagnostic
from consensio.evaluation.design import CATEGORICAL_SETTINGS, CONTINUOUS_SETTINGS, Design


def _build_annotation(name: str, description: str) -> Any:
    panels = dict.fromkeys(CATEGORICAL_SETTINGS, "Nominal and ordinal")
    panels |= dict.fromkeys(CONTINUOUS_SETTINGS, "Continuous")
    text = f"{description} Default: {getattr(Design, name)}."
    return Annotated[str | None, build_flag(panels.get(name, "Size"), "N", text)]


_FLAGS = {
    name: _build_annotation(name, spec.description)
    for name, spec in Design.get_parameter_specs().items()
}


@partial(add_flags, annotations=_FLAGS)
def run_simulate(
    kind: Annotated[
        str, build_flag(None, "KIND", "nominal, ordinal or continuous.", "--kind")
    ] = "nominal",
    seed: Annotated[int, build_flag(None, "N", "The random seed.")] = 0,
    output: Output = None,
    truth: Annotated[Path | None, build_flag(OUTPUT_PANEL, "FILE", "Also write the truth.")] = None,
    **keywords: Any,
) -> None:
    """Generate labels from simulated raters, with their ground truth.

    Example: consensio simulate --spammers 0.3 -o labels.csv --truth truth.csv
    """
    from consensio.api.simulate import simulate
    from consensio.cli.terminal import print_table_or_csv

    settings = {name: value for name, value in keywords.items() if value is not None}
    labels, items, raters = simulate(kind, seed=seed, output=output, truth=truth, **settings)
    if output is None:
        print_table_or_csv(labels, "Labels (-o FILE writes all)")
    print_diagnostic(
        f"Simulated {len(labels):,} {kind} labels by {len(raters):,} raters on {len(items):,} "
        "items." + (" --truth FILE writes their truth." if truth is None else "")
    )
