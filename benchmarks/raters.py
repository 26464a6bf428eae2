"""Regenerate the tables of docs/raters.md."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import consensio
from benchmarks.auto_gold import load_large_sets
from benchmarks.datasets import load_label_sets
from benchmarks.report import DOCS_DIRECTORY, print_markdown, update_page
from consensio.methods.continuous.common.robust import fit_robust_scaling

LABELS_PER_RATER, LABELS_PER_ITEM = 30, 5
GOOD_RATER_COUNT, RATERS_PER_FAULT = 200, 8
MIN_TRUTH_COUNT = 10  # With fewer, a rater's accuracy against the truth is mostly noise.


class CrowdSpec(NamedTuple):
    kind: str
    shares: tuple[float, ...] = ()  # class proportions
    accuracy: tuple[float, float] = (0.8, 0.95)  # range for the good raters

    @property
    def faults(self):
        biases = () if self.kind == "nominal" else ("harsh", "lenient")
        return "random", "constant", "adversarial", *biases


CROWDS = {
    "2 classes": CrowdSpec("nominal", (0.5, 0.5)),
    "2 classes, 85:15": CrowdSpec("nominal", (0.85, 0.15)),
    "3 classes": CrowdSpec("nominal", (1 / 3,) * 3),
    "4 classes, 70:15:10:5": CrowdSpec("nominal", (0.7, 0.15, 0.1, 0.05)),
    "40 classes": CrowdSpec("nominal", (0.025,) * 40),
    "5 grades": CrowdSpec("ordinal", (0.1, 0.2, 0.4, 0.2, 0.1)),
    "numbers": CrowdSpec("continuous"),
}
WEAK_CROWDS = {
    f"{name}, weak": CROWDS[name]._replace(accuracy=(0.6, 0.85))
    for name in ("2 classes", "3 classes", "4 classes, 70:15:10:5", "5 grades")
}


def simulate_faulty_raters(crowd, seed):
    """Return labels (30 per rater), each rater's role, and each rater's accuracy or noise."""
    rng = np.random.default_rng(seed)
    role = np.repeat(
        ["good", *crowd.faults], [GOOD_RATER_COUNT] + [RATERS_PER_FAULT] * len(crowd.faults)
    )
    rater = np.concatenate([rng.permutation(len(role)) for _ in range(LABELS_PER_RATER)])
    item = np.arange(len(rater)) // LABELS_PER_ITEM
    draw = _simulate_numbers if crowd.kind == "continuous" else _simulate_classes
    regular, faulty, skill = draw(crowd, item, rater, rng)
    label = np.select([role[rater] == fault for fault in faulty], list(faulty.values()), regular)
    labels = pl.DataFrame({"item": item, "rater": rater, "label": label})
    return labels.unique(["item", "rater"], keep="first"), role, skill


def _simulate_classes(crowd, item, rater, rng):
    n_classes, size = len(crowd.shares), len(item)
    truth = rng.choice(n_classes, item.max() + 1, p=crowd.shares)[item]
    accuracy = rng.uniform(*crowd.accuracy, rater.max() + 1)
    errors = (truth + rng.integers(1, n_classes, size)) % n_classes
    if crowd.kind == "ordinal":
        errors = truth + rng.choice([-1, 1], size)
        errors = np.where((errors < 0) | (errors == n_classes), 2 * truth - errors, errors)
    regular = np.where(rng.random(size) < accuracy[rater], truth, errors)
    opposite = n_classes - 1 - regular if crowd.kind == "ordinal" else (regular + 1) % n_classes
    faulty = {
        "random": rng.integers(n_classes, size=size),
        "constant": rng.choice(n_classes, len(accuracy), p=crowd.shares)[rater],
        "adversarial": opposite,
        "harsh": np.maximum(regular - 1, 0),
        "lenient": np.minimum(regular + 1, n_classes - 1),
    }
    return regular, faulty, accuracy


def _simulate_numbers(_, item, rater, rng):
    """The standard deviation is 1 for the truth, and 0.3 to 0.8 for good raters' errors."""
    noise = rng.uniform(0.3, 0.8, rater.max() + 1)
    regular = rng.normal(rng.standard_normal(item.max() + 1)[item], noise[rater])
    faulty = {
        "random": rng.standard_normal(len(item)),
        "constant": rng.standard_normal(len(noise))[rater],
        "adversarial": -regular,
        "harsh": regular - 0.75,
        "lenient": regular + 0.75,
    }
    return regular, faulty, noise


def measure_detection(crowd, seeds, method="auto"):
    """Return the detection, false-alarm and coverage rates, in percent of raters."""
    parts = []
    for seed in seeds:
        labels, role, skill = simulate_faulty_raters(crowd, seed)
        result = consensio.aggregate(labels, crowd.kind, method)
        if crowd.kind == "continuous":
            error_scale = fit_robust_scaling(result.fitted.dataset.groups[0].labels).scale
            skill = 1 / (1 + (skill / error_scale) ** 2)
        parts.append(result.raters.with_columns(role=role, skill=skill).drop("group", strict=False))
    raters, is_flagged = pl.concat(parts), pl.col("flags") != ""
    is_good = pl.col("role") == "good"
    shares = {
        "bad found": is_flagged.filter(~is_good),
        "rightly named": pl.col("flags").str.contains(pl.col("role")).filter(~is_good),
        "good flagged": is_flagged.filter(is_good),
        "interval covers": pl.col("skill").is_between("lower", "upper").filter(is_good),
    }
    shares |= {fault: is_flagged.filter(pl.col("role") == fault) for fault in crowd.faults}
    return raters.select(**{name: 100 * mask.mean() for name, mask in shares.items()}).row(
        0, named=True
    )


def compute_peer_skills(label_set):
    from crowdkit.aggregation import DawidSkene, MajorityVote

    task = pl.concat_str(label_set.keys, separator="|")
    frame = label_set.labels.select("worker", "label", task=task).to_pandas()
    model = DawidSkene().fit(frame)
    diagonal = model.errors_.stack()
    diagonal = diagonal[diagonal.index.get_level_values(1) == diagonal.index.get_level_values(2)]
    weighted = diagonal * model.priors_.reindex(diagonal.index.get_level_values(2)).to_numpy()
    skills = {
        "MajorityVote": MajorityVote().fit(frame).skills_,
        "DawidSkene": weighted.groupby(level=0).sum(),
    }
    return {name: skill.to_dict() for name, skill in skills.items()}


def measure_rank_correlations(label_set, peers):
    """Correlate quality with true accuracy or negative RMSE, for all and for frequent raters."""
    error = pl.col("label") - pl.col("label_right")
    score = (
        -(error**2) if label_set.kind == "continuous" else pl.col("label") == pl.col("label_right")
    )
    scored = label_set.labels.join(label_set.truth, on=label_set.keys)
    table = scored.group_by(rater="worker").agg(accuracy=score.mean(), truths=pl.len())
    baseline = "mean" if label_set.kind == "continuous" else "majority"
    skills = {}
    for method in "auto", baseline:
        raters = consensio.aggregate(label_set.labels, label_set.kind, method).raters
        skills[method] = dict(raters.select("rater", "quality").rows())
    skills |= peers
    table = table.with_columns(
        pl.col("rater").replace_strict(skill, default=None).alias(name)
        for name, skill in skills.items()
    )

    def compute_correlations(rows):
        scores = rows.select(pl.corr(name, "accuracy", method="spearman") for name in skills)
        return {"set": label_set.name, "raters": len(rows)} | scores.row(0, named=True)

    return compute_correlations(table), compute_correlations(
        table.filter(pl.col("truths") >= MIN_TRUTH_COUNT)
    )


def build_mean_row(name, rows):
    means = pl.DataFrame(rows).drop("set", "raters").fill_nan(None).drop_nulls().mean()
    return {"set": name} | means.row(0, named=True)


def build_real_tables(directory):
    sets = load_label_sets(directory)
    discrete = [
        measure_rank_correlations(label_set, compute_peer_skills(label_set))
        for label_set in sets
        if label_set.kind != "continuous"
    ]
    all_raters, frequent_raters = map(list, zip(*discrete, strict=True))
    means = [
        build_mean_row("**Mean**", all_raters),
        build_mean_row(f"**Mean, raters with {MIN_TRUTH_COUNT} truths or more**", frequent_raters),
    ]
    numbers = [
        measure_rank_correlations(label_set, {})[0]
        for label_set in sets
        if label_set.kind == "continuous"
    ]
    intervals = [
        measure_gold_intervals(label_set)
        for label_set in load_large_sets(directory, continuous=False)
    ]
    intervals.append(build_mean_row("**Mean**", intervals))
    return {"real": all_raters + means, "real numbers": numbers, "gold intervals": intervals}


def measure_gold_intervals(label_set, draw_count=5, gold_count=150, min_truth_count=50):
    """Return the coverage of frequent raters' true accuracy, and the mean width."""
    scored = label_set.labels.join(label_set.truth, on=label_set.keys)
    is_correct = pl.col("label") == pl.col("label_right")
    accuracies = scored.group_by(rater="worker").agg(accuracy=is_correct.mean(), count=pl.len())
    raters = pl.concat(
        consensio.aggregate(label_set.labels, label_set.kind, gold=gold).raters.select(
            "rater", "lower", "upper"
        )
        for gold in (label_set.truth.sample(gold_count, seed=seed) for seed in range(draw_count))
    ).join(accuracies.filter(pl.col("count") >= min_truth_count), "rater")
    return {
        "set": label_set.name,
        "raters": raters["rater"].n_unique(),
        "coverage": raters.select(pl.col("accuracy").is_between("lower", "upper")).mean().item(),
        "width": (raters["upper"] - raters["lower"]).mean(),
    }


def build_detection_table(seeds=range(10)):
    crowds = CROWDS | WEAK_CROWDS
    return [{"crowd": name} | measure_detection(crowd, seeds) for name, crowd in crowds.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the label sets")
    tables = {"planted": build_detection_table()} | build_real_tables(parser.parse_args().directory)
    for rows in tables.values():
        print_markdown(rows)
    update_page(DOCS_DIRECTORY / "raters.md", tables)
