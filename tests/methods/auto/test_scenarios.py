"""Ordinary jobs on which a model of the raters can easily do worse than a vote."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import consensio
from tests.factories import ROOT, build_table, draw_assignments

parametrize_seeds = pytest.mark.parametrize("seed", range(3))


def build_labels(columns):
    """Return the long table of a (raters, items) array, in which NaN is no label."""
    rater, item = np.indices(np.shape(columns)).reshape(2, -1)
    labels = pl.DataFrame({"item": item, "rater": rater, "label": np.ravel(columns)})
    return labels.filter(pl.col("label").cast(float).is_not_nan())


def draw_votes(rng, truth, accuracy, class_count, rater_count=1):
    shape = rater_count, len(truth)
    shift = rng.integers(1, class_count, shape) * (rng.random(shape) > accuracy)
    return (truth + shift) % class_count


def get_answers(result):
    return result.items["label"].to_numpy()


def compute_error(result, truth):
    return np.mean(get_answers(result) != truth[result.items["item"]])


def build_gold(truth, items):
    return pl.DataFrame({"item": items, "label": truth[items]})


def get_diagnostic_counts(result):
    return {diagnostic.code: diagnostic.count for diagnostic in result.diagnostics}


def get_alpha(labels, **options):
    statistics = consensio.agreement(labels, **options)
    return statistics.filter(statistic="krippendorff_alpha")["value"].item()


@parametrize_seeds
def test_one_vote_for_a_rare_class_does_not_win(seed):
    rng = np.random.default_rng(seed)
    truth = (rng.random(3000) < 0.01).astype(int)
    result = consensio.aggregate(build_labels(draw_votes(rng, truth, 0.9, 2, 3)))
    assert compute_error(result, truth) < 0.015
    np.testing.assert_allclose(result.raters["quality"], 0.9, atol=0.02)
    assert set(result.raters["flags"]) == {""}


@parametrize_seeds
def test_disagreement_of_two_raters_resolves_to_common_class(seed):
    rng = np.random.default_rng(seed)
    votes = draw_votes(rng, (rng.random(1000) < 0.2).astype(int), 0.88, 2, 2)
    assert not get_answers(consensio.aggregate(build_labels(votes)))[votes[0] != votes[1]].any()


@parametrize_seeds
def test_constant_majority_has_no_weight(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=1000)
    votes = [*draw_votes(rng, truth, 0.9, 3, 3), *np.zeros((4, 1000), int)]
    result = consensio.aggregate(build_labels(votes))
    assert compute_error(result, truth) < 0.035
    assert result.raters["flags"].to_list() == [""] * 3 + ["constant"] * 4


@parametrize_seeds
def test_one_sided_sources_keep_the_rare_class(seed):
    rng = np.random.default_rng(seed)
    truth, voted = (rng.random(400) < 0.16).astype(int), np.repeat([0, 1], [8, 7])[:, None]
    has_vote = rng.random((15, 400)) < np.where(truth == voted, 0.5, 0.06)
    result = consensio.aggregate(build_labels(np.where(has_vote, voted, np.nan)))
    assert compute_error(result, truth) < 0.04
    is_unanimous = ((has_vote[8:].sum(0) >= 3) & ~has_vote[:8].any(0))[result.items["item"]]
    assert is_unanimous.any()
    assert get_answers(result)[is_unanimous].all()


@parametrize_seeds
def test_disconnected_teams_keep_their_own_class_shares(seed):
    rng = np.random.default_rng(seed)
    team = np.arange(1200) // 300
    truth = draw_votes(rng, team, 0.9, 4)[0]
    labels = build_labels(draw_votes(rng, truth, 0.9, 4, 3))
    labels = labels.with_columns(pl.col("rater") + 3 * (pl.col("item") // 300))
    assert compute_error(consensio.aggregate(labels, "nominal"), truth) < 0.02


@parametrize_seeds
def test_near_copy_among_five_counts_once(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=300)
    original = draw_votes(rng, truth, 0.65, 2)[0]
    copy = np.where(np.arange(300) % 50 == 0, 1 - original, original)
    labels = build_labels([original, copy, *draw_votes(rng, truth, 0.8, 2, 3)])
    result, vote = (consensio.aggregate(labels, method=method) for method in ("auto", "majority"))
    assert result.raters["group"].to_list() == [1, 1, None, None, None]
    assert compute_error(result, truth) < compute_error(vote, truth) - 0.02


def test_low_overlap_is_reported_and_labels_are_kept():
    rng = np.random.default_rng(0)
    label = rng.choice(3, 300, p=[0.9, 0.05, 0.05])
    rows = [(item, item % 15, label[item]) for item in range(300)]
    overlap = [(item, 20, label[item]) for item in range(3)]
    result = consensio.aggregate(build_table(*rows, *overlap))
    assert (result.diagnostics[-1].code, result.diagnostics[-1].count) == ("low-overlap", 3)
    np.testing.assert_array_equal(get_answers(result), label)


@parametrize_seeds
def test_shared_errors_on_small_job_lower_confidence(seed):
    rng = np.random.default_rng(seed)
    apparent = draw_votes(rng, rng.integers(3, size=120), 0.7, 3)[0]
    result = consensio.aggregate(build_labels(draw_votes(rng, apparent, 0.85, 3, 6)), "nominal")
    assert result.items["confidence"].mean() < 0.9
    assert {"shared-errors-assumed", "shared-errors-detected"} & set(get_diagnostic_counts(result))
    assert "without gold" in result.description


@pytest.mark.parametrize("method", ["auto", "majority"])
def test_evenly_split_repeats_are_a_tie(method):
    rows = [(i, j, "A" if i < 6 else "B") for i in range(9) for j in range(3) for _ in range(2)]
    labels = build_table(*rows, *[(9, j, label) for j in range(3) for label in "AB"])
    last = consensio.aggregate(labels, method=method).items.row(-1, named=True)
    assert (last["confidence"], last["tied"], last["n_labels"]) == (pytest.approx(0.5), True, 3)
    # Of 30 votes 19.5 are A, and the pairs of votes on the last item differ half of the time.
    assert get_alpha(labels) == pytest.approx(1 - 0.05 / (2 * 19.5 * 10.5 / 30 / 29))


@pytest.mark.parametrize("method", ["auto", "majority", "dawid-skene"])
def test_confidence_increases_with_agreement_of_repeats(method):
    counts = [10, 9, 6, 4, 1, 0] * 10
    rows = [(i, "judge", int(run < n)) for i, n in enumerate(counts) for run in range(10)]
    items = consensio.aggregate(build_table(*rows), method=method).items
    assert items["label"][:6].to_list() == [1, 1, 1, 0, 0, 0]
    assert items["confidence"][0] > items["confidence"][1] > items["confidence"][2]


def test_ordinal_kind_is_inferred_and_error_is_at_most_that_of_median():
    rng = np.random.default_rng(0)
    item, rater = draw_assignments(rng, 3000, 12, 3)
    truth = rng.integers(1, 11, 3000)
    grade = rng.normal(truth[item], 1.1).round().clip(1, 10).astype(int)
    labels = pl.DataFrame({"item": item, "rater": rater, "label": grade})
    result, median = consensio.aggregate(labels), np.median(grade.reshape(-1, 3), axis=1)
    assert result.kind == "ordinal"
    assert np.abs(get_answers(result) - truth).mean() <= np.abs(median - truth).mean()
    assert get_alpha(labels) == get_alpha(labels, kind="ordinal") > 0.8


@pytest.mark.parametrize("confused_share", [0, 0.8])
def test_class_ids_stay_nominal_even_if_adjacent_pairs_are_confused(confused_share):
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1500)
    votes = draw_votes(rng, truth, 0.7, 4, 5)
    votes = np.where(
        (votes != truth) & (rng.random(votes.shape) < confused_share), truth ^ 1, votes
    )
    assert consensio.aggregate(build_labels(votes)).kind == "nominal"


def test_ordered_column_is_ordinal():
    order = ["low", "mid", "high"]
    label = pd.Categorical(["low", "high", "mid", "mid"], order, ordered=True)
    frame = pd.DataFrame({"item": [0, 0, 1, 1], "rater": [0, 1, 0, 1], "label": label})
    result = consensio.aggregate(frame)
    assert (result.kind, result.probabilities["label"][:3].tolist()) == ("ordinal", order)


def test_gold_calibrates_single_rater_per_class():
    truth = np.tile([1, 1, 1, 0, 0], 80)
    labels = build_labels([np.tile([1, 1, 1, 1, 0], 80)])
    items = consensio.aggregate(labels, gold=build_gold(truth, np.arange(100))).items[100:]
    assert items.filter(label=0)["confidence"].min() > 0.9
    np.testing.assert_allclose(items.filter(label=1)["confidence"], 0.75, atol=0.05)


def simulate_poor_majority(seed):
    """Two poor raters label everything, and twelve good ones share the third label."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, 600, p=[0.75, 0.18, 0.07])
    guess = rng.choice(3, (2, 600), p=[0.72, 0.24, 0.04])
    good = draw_votes(rng, truth, 0.96, 3, 12)
    good = np.where(np.arange(600) % 12 == np.arange(12)[:, None], good, np.nan)
    return build_labels([*np.where(rng.random((2, 600)) < 0.25, truth, guess), *good]), truth


@parametrize_seeds
def test_gold_of_corrections_does_not_change_other_answers(seed):
    labels, truth = simulate_poor_majority(seed)
    before = get_answers(consensio.aggregate(labels, "nominal"))
    corrected = np.flatnonzero(before != truth)[8:]
    result = consensio.aggregate(labels, "nominal", gold=build_gold(truth, corrected))
    assert np.sum(get_answers(result) != truth) <= 12
    assert get_diagnostic_counts(result)["gold-not-random"] == len(corrected)
    assert "corrections" in result.description


@parametrize_seeds
def test_raters_no_better_than_constant_are_flagged_weak(seed):
    raters = consensio.aggregate(simulate_poor_majority(seed)[0], "nominal").raters
    assert raters["flags"].to_list() == ["weak"] * 2 + [""] * 12


@parametrize_seeds
def test_quality_and_flags_are_relative_to_gold(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=1000)
    bias = np.array([0] + [0.9] * 7)[:, None]
    votes = rng.normal(truth + bias, 0.7).round().clip(0, 3).astype(int)
    gold = build_gold(truth, np.arange(150))
    raters = consensio.aggregate(build_labels(votes), "ordinal", gold=gold).raters
    assert raters["quality"].arg_max() == 0
    np.testing.assert_allclose(raters["quality"], (votes == truth)[:, :150].mean(axis=1), atol=0.1)
    assert raters["flags"].to_list() == [""] + ["lenient"] * 7


@parametrize_seeds
@pytest.mark.parametrize("spread", [30, 1], ids=["random", "midpoint"])
def test_uninformative_raters_do_not_cause_near_copy_flags(seed, spread):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(0, 100, 200)
    votes = np.vstack([rng.normal(50, spread, (2, 200)), rng.normal(truth, 3, (3, 200))])
    result = consensio.aggregate(build_labels(votes))
    assert np.abs(get_answers(result) - truth).mean() < 1.7
    assert result.raters["flags"].to_list() == ["random"] * 2 + [""] * 3


@parametrize_seeds
@pytest.mark.parametrize("shape", ["zeros", "counts", "percent"])
def test_answers_and_intervals_stay_within_bounds(seed, shape):
    rng = np.random.default_rng(seed)
    item, rater = draw_assignments(rng, 400, 20, 3)
    noise = rng.normal(rng.normal(0, 0.1, 20)[rater], 0.2)
    truth = rng.lognormal(2, 1.3, 400) * (rng.random(400) < 0.6)
    label = {
        "zeros": truth[item] * np.exp(noise),
        "counts": (truth[item] * np.exp(noise)).round(),
        "percent": (100 * rng.beta(0.5, 0.5, 400)[item] + 40 * noise).clip(0, 100),
    }[shape]
    labels = pl.DataFrame({"item": item, "rater": rater, "label": label})
    items = consensio.aggregate(labels, "continuous").items
    assert items["label"].is_between(label.min(), label.max()).all()
    assert items["lower"].min() == 0
    assert not items["label"].to_numpy()[~label.reshape(-1, 3).any(axis=1)].any()
    if shape == "percent":
        assert items["upper"].max() == 100
    else:
        large = items.filter(pl.col("label") > 50)
        assert (large["std"] / large["label"]).median() > 0.08


@parametrize_seeds
def test_exactly_agreeing_transcribers_are_not_flagged(seed):
    rng = np.random.default_rng(seed)
    item, rater = draw_assignments(rng, 400, 10, 3)
    amount = rng.lognormal(4, 1, 400).round(2)[item]
    typed = np.where(rng.random(1200) < 0.06, amount * rng.choice([0.1, 1.01, 10], 1200), amount)
    labels = pl.DataFrame({"item": item, "rater": rater, "label": typed})
    assert set(consensio.aggregate(labels).raters["flags"]) == {""}


def test_rater_slopes_are_removed():
    slopes, panels = [0.5, 0.5, 2, 2], [(0, 1), (2, 3), (0, 2), (1, 3)]
    rows = [
        (4 * truth + index, rater, 50.0 + slopes[rater] * (truth - 50))
        for truth in range(30, 71, 2)
        for index, panel in enumerate(panels)
        for rater in panel
    ]
    answers = get_answers(consensio.aggregate(build_table(*rows), "continuous"))
    np.testing.assert_allclose(answers[-4:], 70, atol=0.5)


def test_off_scale_label_is_reported_and_widens_interval():
    first = [3.85, 0.3, 0.9, 0.5, 0.1, 0.65, 0.8, 0.2, 0.45, 1]
    second = [0.75, 0.35, 0.85, 0.5, 0.15, 0.6, 0.8, 0.3, 0.4, 0.95]
    result = consensio.aggregate(build_labels([first, second]))
    assert get_diagnostic_counts(result)["off-scale-labels"] == 1
    assert "3.85" in result.summary
    width = result.items["upper"] - result.items["lower"]
    assert (width > 2 * width.median()).arg_true().to_list() == [0]
    assert result.items["label"][0] == pytest.approx(0.75, abs=0.05)
    assert (result.items["std"].arg_max(), result.items["upper"].max()) == (0, 1)


def test_small_job_of_independent_grades_has_confident_answers():
    items = consensio.aggregate(ROOT / "examples/tickets.csv", order="low,normal,high,urgent").items
    assert (items["confidence"] >= 0.8).mean() > 0.5
