"""Chen et al. (2017): Tables 2 and 3, and Figures 4 to 6."""

import numpy as np
import polars as pl

import consensio
from benchmarks.datasets import load_label_set
from benchmarks.figures import create_figure
from consensio import methods

TEN_ITERATIONS = {"max_iter": 10, "tol": 0, "smoothing": 1e-6, "prior": "uniform"}
# The paper's method names, with the configurations closest to the paper's.
METHODS = {
    "Separating width, defaults": methods.SeparatingWidth(),
    "Separating width, `paper()`": methods.SeparatingWidth.paper(),
    "G-CrowdSVM": methods.CrowdSVM(),
    "Opt-DS": methods.SpectralDawidSkene(compare=False, **TEN_ITERATIONS),
    "Entropy(O)": methods.MinimaxEntropy(),
    "MV-DS": methods.DawidSkene(**TEN_ITERATIONS),
    "MV": methods.Majority(),
    "Gh-SVD": methods.GhoshSVD(),
    "Eig-Ratio": methods.EigenRatio(),
}
SAMPLERS = (methods.SeparatingWidth, methods.CrowdSVM)
TABLE_2 = {  # error in percent on bird, rte and trec
    "Separating width": (9.25, 7.00, 29.30),
    "G-CrowdSVM": (10.37, 7.72, 31.32),
    "Opt-DS": (10.09, 7.12, 29.80),
    "MV-DS": (11.11, 7.12, 30.02),
    "MV": (24.07, 10.31, 34.86),
    "Gh-SVD": (27.78, 49.13, 42.99),
    "Eig-Ratio": (27.78, 9.00, 43.96),
}
TABLE_3 = {  # error in percent, l1 and l2, on web and then age; None is illegible in the paper
    "Separating width": (3.22, 0.0369, None, 32.10, 0.3493, 0.6192),
    "G-CrowdSVM": (7.99, 0.0940, 0.3629, 32.98, 0.3737, 0.6592),
    "Entropy(O)": (10.40, 0.1173, 0.3816, 37.32, 0.4541, 0.7936),
    "MV-DS": (15.74, 0.2149, None, 39.62, 0.5000, 0.8518),
    "MV": (26.93, 0.4251, 0.9247, 34.88, 0.4083, 0.7297),
}


def evaluate_seeds(data, method, draw_count):
    seeds = range(draw_count if isinstance(method, SAMPLERS) else 1)
    runs = pl.concat(
        consensio.evaluate(data.labels, data.truth, [method], kind="ordinal", seed=seed)
        for seed in seeds
    )
    return runs.with_columns(pl.col("error") * 100)


def build_table(directory, published, names, metrics, draw_count):
    """Return cells of the form "mean ± standard deviation over seeds (published value)"."""
    rows, sets = [], [load_label_set(directory / name) for name in names]
    for title, method in METHODS.items():
        if (reference_values := published.get(title.partition(",")[0])) is None:
            continue
        row, reference_values = {"Method": title}, iter(reference_values)
        for data in sets:
            runs = evaluate_seeds(data, method, draw_count)
            for metric in metrics:
                digits, reference = 2 if metric == "error" else 3, next(reference_values)
                cell = f"{runs[metric].mean():.{digits}f}"
                if len(runs) > 1 and metric == "error":
                    cell += f" ± {runs[metric].std():.2f}"
                heading = f"{data.name} {metric.replace('error', '%')}"
                row[heading] = cell + ("" if reference is None else f" ({reference:.{digits}f})")
        rows.append(row)
    return rows


def draw_matrix(axes, matrix, title, row_name, **colors):
    axes.imshow(matrix, **colors)
    for (row, column), value in np.ndenumerate(matrix):
        text_color = "white" if abs(value) > 0.6 * colors["vmax"] else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=text_color)
    axes.set_xticks(range(matrix.shape[1]), range(1, matrix.shape[1] + 1))
    axes.set_yticks(range(len(matrix)), range(1, len(matrix) + 1))
    axes.set(title=title, xlabel="label given", ylabel=row_name)


def plot_figures_4_and_5(web):
    result = consensio.aggregate(web.labels, method=methods.SeparatingWidth.paper())
    boundaries = result.details["boundaries"]["value"].to_numpy().reshape(4, 5)
    with create_figure("chen-4") as axes:
        colors = {"cmap": "RdBu", "vmin": -2, "vmax": 2}
        draw_matrix(axes, boundaries, "Label values b on web", "boundary", **colors)
    matrices = result.details["confusion"]["value"].to_numpy().reshape(-1, 5, 5)
    frequent_raters = (
        result.raters.with_row_index().filter(pl.col("n_labels") >= 100).sort("quality")["index"]
    )
    panel_matrices = {
        "All raters, averaged": matrices.mean(axis=0),
        "The best with 100 labels": matrices[frequent_raters[-1]],
        "The worst with 100 labels": matrices[frequent_raters[0]],
    }
    with create_figure("chen-5", columns=3, size=(3, 3)) as panels:
        for axes, (title, matrix) in zip(panels, panel_matrices.items(), strict=True):
            draw_matrix(axes, matrix, title, "true grade", cmap="Blues", vmin=0, vmax=1)


def plot_figure_6(web):
    """Plot error against iterations and against time, by stopping each fit early."""
    with create_figure("chen-6", columns=2, sharey=True) as (by_count, by_time):
        for title in "Separating width, `paper()`", "G-CrowdSVM", "Entropy(O)", "MV-DS":
            counts = [1, 2, 3, 5, 8, 12, 20, 30, 50, 80]
            truncated = [METHODS[title].replace_parameters({"max_iter": count}) for count in counts]
            runs = consensio.evaluate(web.labels, web.truth, truncated, kind="ordinal")
            by_count.plot(counts, 100 * runs["error"], ".-", label=title.partition(",")[0])
            by_time.plot(runs["seconds"], 100 * runs["error"], ".-")
        by_count.set(xlabel="iterations", ylabel="error on web, %", ylim=(0, None))
        by_time.set(xlabel="seconds", xscale="log")
        by_count.figure.legend(loc="outside upper center", ncols=4)


def build_tables(directory, draw_count):
    web = load_label_set(directory / "web")
    plot_figures_4_and_5(web)
    plot_figure_6(web)
    return {
        "chen-2": build_table(directory, TABLE_2, ("bird", "rte", "trec"), ("error",), draw_count),
        "chen-3": build_table(
            directory, TABLE_3, ("web", "age"), ("error", "l1", "l2"), draw_count
        ),
    }
