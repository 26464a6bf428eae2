"""The default method on nominal and ordinal labels."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

import consensio
from benchmarks import auto_classes as bench
from benchmarks import auto_gold, panels, random_panels, small_jobs
from benchmarks.screenshot import GRADES, simulate_job
from consensio.engine.block import Block
from consensio.engine.loop import Loop
from consensio.methods import Auto
from consensio.methods.auto.classes import perception
from consensio.methods.auto.classes.competence import fit_competence
from consensio.methods.auto.classes.dependence import evaluate_held_out
from consensio.methods.auto.classes.ordinal import fit_ordinal
from consensio.methods.auto.classes.subtypes import Subtypes
from consensio.methods.discrete.common import confusion
from consensio.methods.discrete.mace import GUESS_PRIOR_COUNT
from consensio.methods.near_copies.pairs import RaterPairs
from tests.factories import build_table, encode_labels, simulate_discrete_crowd


def get_codes(result):
    return {diagnostic.code for diagnostic in result.diagnostics}


@pytest.fixture
def weighted_labels():
    frame, _ = simulate_discrete_crowd(n_items=40, n_raters=6, per_item=4)
    weight = np.random.default_rng(0).choice([1, 0.4], len(frame))
    return encode_labels(frame, "nominal"), *frame.sort("item", "rater").to_numpy().T, weight


def test_perception_matches_naive_implementation(weighted_labels):
    labels, item, rater, label, weight = weighted_labels
    item_weights = np.eye(40)[item].T * weight
    votes = item_weights @ np.eye(3)[label]
    perceived = (votes / votes.sum(1, keepdims=True))[item]
    for _ in range(perception.ITERATION_COUNT + 1):
        counts = np.zeros((6, 3, 3))
        np.add.at(counts, (rater, label), own_counts := weight[:, None] * perceived)
        mixture = item_weights @ perceived
        mixture += 0.3 * (mixture.sum(0) + 1) / (mixture.sum() + 3)
        report_counts = counts[rater, label] - own_counts + np.where(np.eye(3)[label], 2, 0.5)
        perceived = (
            (mixture[item] - weight[:, None] * perceived)
            * report_counts
            / (counts.sum(1)[rater] - own_counts + 3)
        )
        perceived /= perceived.sum(1, keepdims=True)
    _, actual = perception.fit_perception(labels, labels.map_blocks(lambda _: weight), Loop())
    np.testing.assert_allclose(actual.parts[0], mixture / mixture.sum(1, keepdims=True), atol=1e-4)


def test_subtype_update_matches_leave_one_item_out_refit(weighted_labels):
    labels, item, rater, label, weight = weighted_labels
    (block,), states = labels.blocks.parts, np.random.default_rng(0).dirichlet(np.ones(9), 40)
    states = states.astype(np.float32)
    model = Subtypes.from_counts(confusion.compute_counts(block, states, weight), 3.0, 2.0)
    expected = np.tile(model.log_prior, (40, 1))
    for index in range(len(item)):
        is_other = (rater == rater[index]) & (item != item[index])
        counts = np.eye(3)[label[is_other]].T * weight[is_other] @ states[item[is_other]]
        is_correct = np.tile(np.eye(3), 3)
        accuracy = (np.sum(counts * is_correct) + 2 * model.accuracy_counts.average) / (
            weight[is_other].sum() + 2
        )
        prior = accuracy * is_correct + (1 - accuracy) * model.error_rates
        likelihood = (counts + 3 * prior) / (counts.sum(0) + 3)
        np.testing.assert_allclose(likelihood.sum(0), 1, rtol=1e-6)
        expected[item[index]] += weight[index] * np.log(likelihood[label[index]])
    actual = np.empty_like(states)
    model.infer_states(block, weight, states, None, states=actual)
    np.testing.assert_allclose(actual, softmax(expected, axis=1), rtol=1e-5)


def test_competence_member_recovers_competences_and_class_shares():
    rng, competence = np.random.default_rng(0), np.array([0.9, 0.7, 0.5, 0.3, 0.6])
    truth = rng.choice(3, 6000, p=[0.7, 0.2, 0.1])
    guesses = np.vstack([rng.integers(3, size=(4, 6000)), rng.choice(3, 6000, p=[0, 0.2, 0.8])])
    votes = np.where(rng.random((5, 6000)) < competence[:, None], truth, guesses)
    labels = encode_labels(panels.build_tables(dict(enumerate(votes)), truth)[0], "nominal")
    fit = fit_competence(labels, labels.map_blocks(Block.get_shares), None, False, Loop())
    np.testing.assert_allclose(fit.model.competence, competence, atol=0.03)
    np.testing.assert_allclose(np.exp(fit.model.log_prior[0]), [0.7, 0.2, 0.1], atol=0.02)
    (block,) = labels.blocks.parts
    np.testing.assert_allclose(fit.model.compute_scores(block, 1.0), fit.scores.parts[0])


def test_ordinal_member_recovers_rater_biases():
    rng, bias = np.random.default_rng(0), np.array([-0.8, 0, 0, 0.8])
    truth = rng.integers(9, size=3000)
    votes = rng.normal(truth + bias[:, None], 0.7).round().clip(0, 8).astype(int)
    labels = encode_labels(panels.build_tables(dict(enumerate(votes)), truth)[0], "ordinal")
    model = fit_ordinal(labels, labels.map_blocks(Block.get_shares), None, Loop())
    mean_labels = np.exp(model.log_confusion[:, :, 4]) @ np.arange(9)
    np.testing.assert_allclose(mean_labels, 4 + bias, atol=0.15)


def test_held_out_likelihood_matches_leave_one_label_out(weighted_labels):
    labels, item, rater, label, _ = weighted_labels
    (block,), weights = labels.blocks.parts, labels.map_blocks(Block.get_shares)
    model, scores, *_ = fit_competence(labels, weights, None, False, Loop())
    guess_counts = model.guesses.reshape(6, 3) + GUESS_PRIOR_COUNT
    competence = model.competence[rater, None]
    guessed = (1 - competence) * (guess_counts / guess_counts.sum(1, keepdims=True))[rater, label][
        :, None
    ]
    likelihood, expected = competence * np.eye(3)[label] + guessed, 0
    for index, row in enumerate(likelihood):
        is_other = (item == item[index]) & (np.arange(len(item)) != index)
        expected += np.log(softmax(model.log_prior[0] + np.log(likelihood[is_other]).sum(0)) @ row)
    group = np.zeros(block.n_raters, int)
    actual = evaluate_held_out(labels, weights, group, model, scores, None)
    assert actual.log_likelihood == pytest.approx(expected)


def test_pair_counts_match_self_join(small_blocks):
    frame, _ = simulate_discrete_crowd()
    pairs = RaterPairs.from_classes(encode_labels(frame, "nominal"))
    shared = frame.filter(rater=2).join(frame.filter(rater=7), "item")
    shares = (np.bincount(shared[name]) / len(shared) for name in ("label", "label_right"))
    assert pairs.shared_count[2, 7] == pairs.shared_count[7, 2] == len(shared)
    assert pairs.agreement_count[7, 2] == (shared["label"] == shared["label_right"]).sum()
    chance, rate = np.dot(*shares), pairs.agreement_count[7, 2] / len(shared)
    assert pairs.similarity[2, 7] == pytest.approx((rate - chance) / (1 - chance))


@pytest.mark.parametrize("classes", [(2, False), (4, False), (5, True), (40, False)])
@pytest.mark.parametrize("crowd", [(5, 5), (40, 3)])
@pytest.mark.parametrize("accuracy", [(0.7, 0.7), (0.7, 0.98), (0.98, 0.98)])
def test_confidence_is_calibrated_for_independent_raters(classes, crowd, accuracy):
    labels, truth = panels.simulate_independent_raters(*classes, *crowd, accuracy, n_items=2000)
    assert bench.compute_calibration_error(labels, truth, ordinal=classes[1]) <= 0.05


def test_three_perfect_raters_give_high_confidence():
    labels, _ = panels.simulate_independent_raters(5, True, 3, 3, (1, 1), n_items=200)
    assert consensio.aggregate(labels, "ordinal").items["confidence"].min() > 0.97


@pytest.mark.parametrize("n_classes", [2, 4, 30])
@pytest.mark.parametrize("sizes", [(3, 3), (4, 4, 3)])
@pytest.mark.parametrize("fidelity", [0.92, 1])
def test_near_copy_groups_are_detected_and_discounted(n_classes, sizes, fidelity):
    labels, truth = panels.simulate_near_copy_groups(n_classes, sizes, fidelity)
    assert bench.compute_gap_to_good_raters(labels, truth) <= 3
    result = consensio.aggregate(labels, "nominal")
    expected = [family + 1 for family, size in enumerate(sizes) for _ in range(size)]
    assert result.raters["group"].to_list() == expected + [None] * 5
    assert "near-copies-discounted" in get_codes(result)


@pytest.mark.parametrize("rater", ["lena", "max"])
@pytest.mark.parametrize("n_copies", [1, 4])
def test_duplicated_rater_does_not_imply_shared_errors(rater, n_copies):
    labels = simulate_job()
    copies = [
        labels.filter(rater=rater).with_columns(rater=pl.lit(f"c{n}")) for n in range(n_copies)
    ]
    baseline, with_copies = (
        consensio.aggregate(pl.concat([labels, *extra]), order=GRADES) for extra in ([], copies)
    )
    assert "shared-errors-detected" not in get_codes(with_copies)
    assert (with_copies.items["confidence"] - baseline.items["confidence"]).abs().mean() < 0.01


def test_thousands_of_labels_per_item_do_not_underflow():
    votes = [(0, rater, int(rater >= 2000)) for rater in range(5000)]
    unanimous = [(item, rater, item % 2) for item in range(1, 5) for rater in range(5000)]
    items = consensio.aggregate(build_table(*votes, *unanimous)).items
    assert items["label"].to_list() == [1, 1, 0, 1, 0]
    assert items["confidence"].is_between(0.5, 1).all()


def test_discount_false_keeps_near_copy_weights():
    labels, truth = panels.simulate_near_copy_groups(2, (4, 4, 4), 1)
    assert bench.compute_error_percent(
        labels, truth, Auto(discount=False)
    ) > 2 * bench.compute_error_percent(labels, truth, Auto())


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("sizes", [(2, 4), (3, 6), (5, 8)])
@pytest.mark.parametrize("misled", [0, 0.2, 0.4])
def test_experts_are_not_discounted_as_near_copies(n_classes, sizes, misled):
    assert bench.compute_gap_to_majority(*panels.simulate_experts(n_classes, *sizes, misled)) <= 1


@pytest.mark.parametrize(
    "panel",
    [
        panels.simulate_experts(2, 4, 6, misled=0.35, sloppy=0.85),
        panels.simulate_near_copy_groups(2, (4,), 0.98, poor=0.65),
    ],
    ids=["experts", "copies"],
)
def test_contested_group_is_reported_and_resolved_by_gold(panel):
    labels, truth = panel
    result = consensio.aggregate(labels)
    assert "near-copies-contested" in get_codes(result)
    assert (result.items["confidence"] < 0.8).mean() > 0.15
    assert bench.compute_gap_to_majority(labels, truth) <= 1
    scores = consensio.evaluate(labels, truth, ["auto", "majority"], gold=truth.head(40))
    assert scores["error"][0] < 0.5 * scores["error"][1]


def test_sparse_crowd_has_no_near_copy_groups():
    labels, _, _ = consensio.simulate(items=3000, raters=200, experts=0.3)
    assert consensio.aggregate(labels).raters["group"].null_count() == 200


def test_gold_corrects_shared_grade_shift():
    labels, truth = panels.simulate_independent_raters(4, True, 5, 5, (0.8, 0.9))
    labels, truth = (
        labels.with_columns(pl.col("label").clip(1, 3)),
        truth.with_columns(pl.col("label").replace(1, 0)),
    )
    errors = [
        consensio.evaluate(labels, truth, "auto", order=range(4), gold=gold)["error"][0]
        for gold in (None, truth.head(100))
    ]
    assert errors[0] > 0.45
    assert errors[1] < 0.1


def test_gold_corrects_inverted_majority():
    labels, truth = panels.simulate_independent_raters(2, False, 7, 7, (0.8, 0.9))
    inverted = pl.when(pl.col("rater") < "rater 5").then(1 - pl.col("label")).otherwise("label")
    scores = consensio.evaluate(
        labels.with_columns(label=inverted), truth, "auto", gold=truth.head(40)
    )
    assert scores["error"][0] < 0.05


def test_single_class_gold_does_not_bias_other_items():
    labels, truth = panels.simulate_independent_raters(2, False, 3, 3, (0.7, 0.75), n_items=3000)
    gold = truth.filter(label=1).head(200)
    held_out = truth.join(gold, "item", how="anti")
    with_gold, without = (
        consensio.evaluate(labels, held_out, "auto", gold=g) for g in (gold, None)
    )
    assert with_gold["error"][0] < without["error"][0] + 0.01


def test_gold_calibrates_confidence_with_many_classes():
    labels, truth = panels.simulate_experts(60, 0, 5, misled=0.3, sloppy=0.9, n_items=2000)
    with_gold, without = (
        consensio.evaluate(labels, truth, "auto", kind="nominal", gold=gold)
        for gold in (truth.head(200), None)
    )
    assert with_gold["ece"][0] < 0.06 < without["ece"][0]


def test_three_equal_raters_match_majority_error():
    excess_errors = [
        bench.compute_gap_to_majority(
            *panels.simulate_independent_raters(2, False, 3, 3, (0.7, 0.7), 2000, seed)
        )
        for seed in range(6)
    ]
    assert max(excess_errors) < 1


def test_single_labels_are_kept_and_calibrated_by_gold():
    labels, truth = panels.simulate_independent_raters(4, False, 20, 1, (0.6, 0.6))
    result = consensio.aggregate(labels)
    assert result.items["label"].equals(labels.sort("item")["label"])
    assert result.diagnostics[-1].code == "no-overlap"
    assert consensio.evaluate(labels, truth, "auto", gold=truth.head(300))["ece"][0] < 0.07


def test_even_split_is_tied():
    rows = [(item, rater, (item + rater) % 2) for item in range(4) for rater in range(2)]
    assert consensio.aggregate(build_table(*rows)).items["tied"].all()


def test_prediction_on_training_labels_matches_fit():
    labels, truth = panels.simulate_near_copy_groups(3, (3, 3), 0.95)
    result = consensio.aggregate(labels, gold=truth.head(50))
    predicted = result.model.predict(labels, gold=truth.head(50)).items
    assert (predicted["label"] == result.items["label"]).mean() > 0.99
    assert (predicted["confidence"] - result.items["confidence"]).abs().mean() < 0.01


def test_scores_on_real_sets_are_within_recorded_bounds(datasets):
    sets = bench.load_discrete_sets(datasets)
    scores = np.array([bench.compute_metrics(data) for data in sets])
    assert (np.nanmean(scores, axis=0) <= [26.1, 0.70, 0.38, 0.085]).all()
    for data, (error, *_) in zip(sets, scores, strict=True):
        if len(data.truth) >= bench.MIN_TRUTH_COUNT:
            assert error <= bench.compute_metrics(data, "majority")[0] + 1.5, data.name


@pytest.mark.parametrize("selection", auto_gold.SELECTIONS)
def test_gold_does_not_increase_held_out_error_on_real_sets(datasets, selection):
    sets = auto_gold.load_large_sets(datasets, continuous=False)
    row = auto_gold.summarize_classes(sets, selection, draw_count=2)
    assert row["Error %"] <= (24.2 if selection == "Random" else row["Error % without"] + 0.3)
    assert row["Worst set, points"] <= 3
    assert row["Log loss"] <= row["Log loss without"]


def test_small_real_jobs_are_calibrated(datasets):
    gap, confident_error_rate = small_jobs.measure_calibration(datasets, draw_count=6)
    assert abs(gap) <= 0.03
    assert confident_error_rate <= 0.1


def test_error_on_random_panels_is_at_most_baseline_error():
    auto, vote, dawid_skene = random_panels.score_class_panels(range(60))
    assert np.mean(auto - np.minimum(vote, dawid_skene)) <= 0
    assert np.sum(auto - vote > 3) <= 1
    assert np.max(auto - vote) <= 10


def test_duplicated_poor_rater_does_not_dominate_real_set(load_real_dataset):
    data = load_real_dataset("rte")
    original = data.labels.filter(worker=data.labels["worker"].mode()[0])
    clones = [original.with_columns(worker=pl.lit(1000 + n, pl.Int64)) for n in range(8)]
    assert bench.compute_error_percent(pl.concat([data.labels, *clones]), data.truth, "auto") < 8
