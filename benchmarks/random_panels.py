"""`auto` against simple methods, on panels with random size, classes and rater faults."""

import numpy as np
import polars as pl

import consensio

CLASS_FAULTS = "none", "random", "constant", "experts", "asymmetric", "near-copy"
NUMBER_FAULTS = "none", "random", "midpoint", "typos", "biased"
FAULTY_SHARE = 0.4


def draw_assignment(rng, faults):
    """Return the item and the rater of each label, and the fault."""
    item_count, per_item = rng.choice([100, 500, 3000]), rng.choice([2, 3, 5, 8])
    rater_count = rng.choice([per_item, 3 * per_item, 50])
    raters = rng.permuted(np.tile(np.arange(rater_count), (item_count, 1)), axis=1)[:, :per_item]
    fault = rng.choice(faults) if rater_count > 3 else "none"
    return np.arange(raters.size) // per_item, raters.ravel(), fault


def draw_class_panel(seed):
    rng = np.random.default_rng(seed)
    item, rater, fault = draw_assignment(rng, CLASS_FAULTS)
    class_count, rater_count = rng.choice([2, 3, 6, 25]), rater.max() + 1
    shares = rng.choice([1, 0.5, 0.1]) ** np.sqrt(np.arange(class_count))
    truth = rng.choice(class_count, item.max() + 1, p=shares / shares.sum())
    error_rate = (rng.choice([0.05, 0.15, 0.25]) * rng.uniform(0.6, 1.4, rater_count))[rater]
    is_faulty = rater < int(FAULTY_SHARE * rater_count)
    if fault == "experts":
        error_rate = np.where(is_faulty, 0.02, 0.7 * (1 - 1 / class_count))
    elif fault == "asymmetric":
        error_rate = np.where(truth[item] == 0, 0.03, error_rate + 0.15)
    shift = rng.integers(1, class_count, len(item)) * (rng.random(len(item)) < error_rate)
    label, guess = (truth[item] + shift) % class_count, rng.integers(class_count, size=len(item))
    if fault in ("random", "constant"):
        label = np.where(is_faulty, guess if fault == "random" else guess[0], label)
    labels = pl.DataFrame({"item": item, "rater": rater, "label": label})
    if fault == "near-copy":
        copied = np.where(rng.random(len(item)) < 0.97, label, guess)
        copy = labels.with_columns(rater=pl.Series(rater + rater_count), label=copied)
        labels = pl.concat([labels, copy.filter(rater=rater_count)])
    return labels, truth


def draw_number_panel(seed):
    rng = np.random.default_rng(seed)
    item, rater, fault = draw_assignment(rng, NUMBER_FAULTS)
    shape, size = rng.choice(["normal", "percent", "amounts", "zeros", "counts"]), item.max() + 1
    truth = rng.normal(50, 15, size) if shape == "normal" else 100 * rng.beta(0.7, 0.7, size)
    noise = rng.normal(0, rng.choice([0.1, 0.3]) * rng.uniform(0.6, 1.5, rater.max() + 1)[rater])
    noise += (fault == "biased") * rng.normal(0, 0.3, rater.max() + 1)[rater]
    if shape in ("normal", "percent"):
        label = truth[item] + noise * truth.std()
    else:
        truth = rng.lognormal(3, 1, size) * (rng.random(size) > 0.5 * (shape == "zeros"))
        truth = (truth / 6).round() if shape == "counts" else truth
        label = truth[item] * np.exp(noise)
    replacement = {
        "random": rng.permutation(label),
        "midpoint": rng.normal(truth.mean(), truth.std() / 10, len(item)),
    }.get(fault, label)
    label = np.where(rater < int(FAULTY_SHARE * (rater.max() + 1)), replacement, label)
    label *= np.where((fault == "typos") & (rng.random(len(item)) < 0.02), 10, 1)
    label = {"percent": label.clip(0, 100), "counts": label.round().clip(0)}.get(shape, label)
    return pl.DataFrame({"item": item, "rater": rater, "label": label}), truth


def compute_consensus(labels, kind, method):
    return consensio.aggregate(labels, kind, method).items["label"].to_numpy()


def score_class_panels(seeds):
    """Return the error in percent of `auto`, the vote and Dawid-Skene, as (methods, panels)."""
    methods = "auto", "majority", "dawid-skene"
    return 100 * np.transpose(
        [
            [np.mean(compute_consensus(labels, "nominal", method) != truth) for method in methods]
            for labels, truth in map(draw_class_panel, seeds)
        ]
    )


def score_number_panels(seeds):
    """Return the mean absolute error of `auto` relative to the better of median and mean.

    One percent of the truth's standard deviation is added to both.
    """
    ratios = []
    for labels, truth in map(draw_number_panel, seeds):
        auto, *simple = (
            np.abs(compute_consensus(labels, "continuous", method) - truth).mean()
            + truth.std() / 100
            for method in ("auto", "median", "mean")
        )
        ratios.append(auto / min(simple))
    return np.array(ratios)


def build_table(seeds=range(300)):
    auto, vote, dawid_skene = score_class_panels(seeds)
    results = {
        "Classes: points behind the vote": auto - vote,
        "Classes: points behind the better of vote and Dawid-Skene": auto
        - np.minimum(vote, dawid_skene),
        "Numbers: error over the better of median and mean": score_number_panels(seeds),
    }
    return [
        {
            "": name,
            "Mean": values.mean(),
            "98th percentile": np.quantile(values, 0.98),
            "Worst": values.max(),
        }
        for name, values in results.items()
    ]
