"""Compare the RBF and linear kernels of `latent-ml`.

The RBF kernel represents many rater families in two dimensions, where the linear kernel needs one
dimension per family. It is less accurate when errors are linear or independent, or labels are few.
"""

import numpy as np
import polars as pl

import consensio
from benchmarks.report import print_markdown
from consensio.methods.continuous.latent_ml import LatentML

RATER_COUNT, LABELS_PER_ITEM, NOISE_VARIANCE = 40, 10, 0.1
METHODS = {"mean": "mean", "linear": LatentML(rank=2), "rbf": LatentML(rank=2, kernel="rbf")}


def build_family_covariance(rng):
    """One family has half of the raters and five share the rest. Errors are equal within each."""
    family = np.maximum(np.arange(RATER_COUNT) // 4 - 4, 0)
    return (family[:, None] == family).astype(float)


def draw_spectrum_covariance(rng):
    """Raters have exponential positions on a line, and error correlation decays with distance."""
    position = rng.exponential(2, RATER_COUNT)
    return np.exp(-((position[:, None] - position) ** 2) / 2)


def draw_linear_covariance(rng):
    loadings = rng.normal(size=(RATER_COUNT, 2))
    return loadings @ loadings.T / 2


def build_identity_covariance(rng):
    return np.eye(RATER_COUNT)


SETTINGS = {
    "Six unequal families": (build_family_covariance, 1000),
    "Raters along a spectrum": (draw_spectrum_covariance, 1000),
    "Six unequal families, 30 items": (build_family_covariance, 30),
    "Two linear factors": (draw_linear_covariance, 1000),
    "Independent errors": (build_identity_covariance, 1000),
}


def simulate_crowd(draw_covariance, n_items, seed):
    """Return labels and truth. `draw_covariance(rng)` returns the raters' error covariance."""
    rng = np.random.default_rng(seed)
    cholesky_factor = np.linalg.cholesky(
        draw_covariance(rng) + NOISE_VARIANCE * np.eye(RATER_COUNT)
    )
    truth = rng.normal(size=n_items)
    answers = truth[:, None] + rng.normal(size=(n_items, RATER_COUNT)) @ cholesky_factor.T
    item = np.repeat(np.arange(n_items), LABELS_PER_ITEM)
    rater = rng.random((n_items, RATER_COUNT)).argsort(axis=1)[:, :LABELS_PER_ITEM].ravel()
    return pl.DataFrame({"item": item, "rater": rater, "label": answers[item, rater]}), truth


def compute_squared_errors(labels, truth):
    results = (consensio.aggregate(labels, "continuous", method) for method in METHODS.values())
    return [np.mean((result.items["label"].to_numpy() - truth) ** 2) for result in results]


def compare_kernels(draw_count):
    """Return one row per setting, with each method's mean squared error over the draws."""
    rows = []
    for setting, design in SETTINGS.items():
        errors = np.mean(
            [compute_squared_errors(*simulate_crowd(*design, seed)) for seed in range(draw_count)],
            axis=0,
        )
        rows.append({"setting": setting} | dict(zip(METHODS, errors.tolist(), strict=True)))
    return rows


if __name__ == "__main__":
    print_markdown(compare_kernels(10))
