"""The shared style of the figures in the docs."""

from contextlib import contextmanager

from benchmarks.report import DOCS_DIRECTORY

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
}


@contextmanager
def create_figure(name, columns=1, rows=1, size=(4.2, 3.1), **options):
    """Yield the axes, then save docs/figures/NAME.png."""
    import matplotlib.pyplot as plt  # The tests import this module without matplotlib.

    with plt.rc_context(_STYLE):
        total_size = (size[0] * columns, size[1] * rows)
        figure, axes = plt.subplots(
            rows, columns, figsize=total_size, layout="constrained", **options
        )
        yield axes
        (DOCS_DIRECTORY / "figures").mkdir(exist_ok=True)
        figure.savefig(
            DOCS_DIRECTORY / "figures" / f"{name}.png", dpi=110, metadata={"Software": None}
        )
        plt.close(figure)
