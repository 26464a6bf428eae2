"""Cai et al.: Figures 1 and 2."""

import numpy as np
import polars as pl
from scipy import stats

import consensio
from benchmarks.datasets import load_label_set
from benchmarks.figures import create_figure
from consensio import methods

RANK = 2
METHODS = {
    "Average": methods.Mean(),
    "Ind-ML": methods.IndependentML(),
    "Ind-VB": methods.IndependentVB(),
    "Latent-ML": methods.LatentML(rank=RANK),
    "Latent-VB": methods.LatentVB(rank=RANK),
}


def compute_squared_errors(labels, truth, candidates):
    return (
        consensio.evaluate(labels, truth, list(candidates), kind="continuous")["rmse"].to_numpy()
        ** 2
    )


def evaluate_simulations(candidates, draw_count, **design):
    """Return the MSE, with shape (draw_count, methods)."""
    simulations = (
        consensio.simulate("continuous", rank=RANK, seed=seed, **design)
        for seed in range(draw_count)
    )
    return np.array(
        [
            compute_squared_errors(simulation.labels, simulation.truth, candidates)
            for simulation in simulations
        ]
    )


def plot_intervals(axes, x, errors, **style):
    """Plot the mean over draws and its 95% interval. `errors` has shape (len(x), draws)."""
    half_width = stats.t.ppf(0.975, errors.shape[1] - 1) * stats.sem(errors, axis=1)
    axes.errorbar(x, errors.mean(axis=1), half_width, marker=".", capsize=2, **style)


def plot_figure_1(draw_count):
    alphas, signals, counts = (
        [0, 0.25, 0.5, 0.75, 1],
        [0.25, 0.5, 1, 2, 4],
        [1, 2, 3, 5, 10, 30, 100],
    )
    by_alpha = np.array(
        [evaluate_simulations(METHODS.values(), draw_count, alpha=value) for value in alphas]
    )
    by_signal = np.array(
        [evaluate_simulations(METHODS.values(), draw_count, signal=value) for value in signals]
    )
    with create_figure("cai-1", columns=3, size=(3.4, 3.1)) as (left, middle, right):
        for index, title in enumerate(METHODS):
            plot_intervals(left, alphas, by_alpha[:, :, index], label=title)
            plot_intervals(middle, signals, by_signal[:, :, index])
            if title.startswith("Ind"):
                truncated = [
                    METHODS[title].replace_parameters({"max_iter": n, "tol": 0}) for n in counts
                ]
                plot_intervals(
                    right,
                    counts,
                    evaluate_simulations(truncated, draw_count, alpha=1).T,
                    color=f"C{index}",
                )
        left.set(xlabel=r"independent share of the noise, $\alpha$", ylabel="mean squared error")
        middle.set(xlabel=r"spread of the truth, $\sigma_y$ ($\alpha$ = 0.5)", xscale="log")
        middle.set_xticks(signals, signals)
        middle.minorticks_off()
        right.set(xlabel=r"iterations ($\alpha$ = 1)", xscale="log")
        left.figure.legend(loc="outside upper center", ncols=len(METHODS))
    return [
        {"alpha": str(alpha)}
        | {title: f"{mse:.4f}" for title, mse in zip(METHODS, row, strict=True)}
        for alpha, row in zip(alphas, by_alpha.mean(axis=1), strict=True)
    ]


def plot_figure_2(age):
    """As in the paper, the labels are first shifted to the truth's mean."""
    shift = age.truth["label"].mean() - age.labels["label"].mean()
    labels, ranks = age.labels.with_columns(pl.col("label") + shift), range(1, 11)
    row = {}
    with create_figure("cai-2", size=(5.5, 3.1)) as axes:
        for index, (title, method) in enumerate((METHODS | {"M-CBS": methods.BiasScale()}).items()):
            is_latent = title.startswith("Latent")
            candidates = (
                [method.replace_parameters({"rank": rank}) for rank in ranks]
                if is_latent
                else [method]
            )
            errors = compute_squared_errors(labels, age.truth, candidates)
            style = ".-" if is_latent else "--"
            axes.plot(ranks, np.resize(errors, len(ranks)), style, color=f"C{index}", label=title)
            row[title] = " to ".join(
                dict.fromkeys(f"{e:.3f}" for e in (errors.min(), errors.max()))
            )
        axes.set(xlabel="rank", ylabel="mean squared error on age")
        axes.figure.legend(loc="outside right upper")
    unshifted = compute_squared_errors(age.labels, age.truth, ["mean"])[0]
    return [row | {"Average, unshifted": f"{unshifted:.3f}"}]


def build_tables(directory, draw_count):
    return {
        "cai-1": plot_figure_1(draw_count),
        "cai-2": plot_figure_2(load_label_set(directory / "age")),
    }
