"""The default method on continuous labels."""

import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks import auto_gold, auto_numbers, random_panels, small_jobs
from consensio.engine.loop import Loop
from consensio.methods.auto.numbers import fit_numbers
from tests.factories import draw_assignments, encode_labels, simulate_continuous_crowd


def aggregate_items(labels, **options):
    return consensio.aggregate(labels, "continuous", **options).items


def compute_rmse(items, truth):
    return np.sqrt(np.mean((items["label"].to_numpy() - truth) ** 2))


def compute_coverage(items, truth):
    return ((items["lower"] <= truth) & (items["upper"] >= truth)).mean()


def build_full_panel(columns):
    rater, item = np.indices(np.shape(columns)).reshape(2, -1)
    return pl.DataFrame({"item": item, "rater": rater, "label": np.ravel(columns)})


def add_rater(labels, items, values):
    added = pl.DataFrame({"item": items, "rater": 999, "label": values})
    return pl.concat([labels, added], how="vertical_relaxed")


def build_gold(truth, count):
    return pl.DataFrame({"item": range(count), "label": truth[:count]})


def simulate_near_copies(independent_count, copy_count):
    rng = np.random.default_rng(0)
    truth = rng.normal(10, 3, 400)
    original = rng.normal(truth, 1.5)
    columns = [
        *rng.normal(truth, 0.5, (independent_count, 400)),
        *rng.normal(original, 0.1, (copy_count, 400)),
    ]
    return build_full_panel(columns), truth


def test_error_and_coverage_on_cai_design():
    error, mean_coverage = np.mean(
        [auto_numbers.evaluate_cai_design(0.5, seed) for seed in range(5)], axis=0
    )
    assert error < 0.02
    assert mean_coverage > 0.87
    assert auto_numbers.evaluate_cai_design(0, 0)[0] < 0.005
    assert auto_numbers.evaluate_cai_design(1, 0)[0] < 0.013


@pytest.mark.parametrize("per_item", [3, 10])
@pytest.mark.parametrize(("max_noise", "bias"), [(1, 0), (6, 0), (6, 2)])
def test_intervals_cover_truth_and_gold_calibrates_them(per_item, max_noise, bias):
    rng = np.random.default_rng(0)
    item, rater = draw_assignments(rng, 2000, 200, per_item)
    truth = rng.normal(0, 5, 2000)
    center = truth[item] + rng.normal(0, bias, 200)[rater]
    label = rng.normal(center, np.geomspace(1, max_noise, 200)[rater])
    labels = pl.DataFrame({"item": item, "rater": rater, "label": label})
    assert compute_coverage(aggregate_items(labels), truth) > 0.9
    assert (
        0.85
        < compute_coverage(aggregate_items(labels, gold=build_gold(truth, 400))[400:], truth[400:])
        < 0.95
    )


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3])
def test_heavy_tailed_noise_matches_median_error(degrees_of_freedom):
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 5, 1000)
    labels = build_full_panel(truth + rng.standard_t(degrees_of_freedom, (7, 1000)))
    items = aggregate_items(labels)
    assert compute_rmse(items, truth) < 1.1 * compute_rmse(
        aggregate_items(labels, method="median"), truth
    )
    assert compute_coverage(items, truth) > 0.9


@pytest.mark.parametrize("per_item", [1, 2, 5])
@pytest.mark.parametrize("value", [1e18, -1e18, 1e4])
@pytest.mark.parametrize("step", [1, 10])
def test_estimates_resist_outlier_rater(per_item, value, step):
    labels, truth = simulate_continuous_crowd(per_item=per_item)
    items = aggregate_items(add_rater(labels, range(0, 200, step), value))
    assert compute_rmse(items, truth) < 1.15 * compute_rmse(aggregate_items(labels), truth)
    assert items["std"].max() < 10


def test_factors_resist_outlier_rater():
    labels, truth, _ = consensio.simulate("continuous", seed=3)
    items = aggregate_items(add_rater(labels, truth["item"], 1e18))
    assert compute_rmse(items, truth["label"].to_numpy()) ** 2 < 0.02


def test_precise_rater_dominates_two_label_item():
    labels, _ = simulate_continuous_crowd()
    labels = labels.filter(pl.col("item") > 0).vstack(
        pl.DataFrame({"item": [0], "rater": [11], "label": [20.0]})
    )
    labels = add_rater(labels, range(200), np.random.default_rng(0).normal(10, 30, 200))
    assert aggregate_items(labels)["label"][0] == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("offset", [10, 50, 1000])
def test_large_bias_of_one_rater_does_not_shift_estimates(offset):
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 5, 300)
    columns = rng.normal(truth, 1, (5, 300))
    columns[0] += offset
    assert compute_rmse(aggregate_items(build_full_panel(columns)), truth) < 0.7


def test_intervals_scale_with_magnitude():
    rng = np.random.default_rng(0)
    truth = 10 ** rng.uniform(1, 7, 600)
    items = aggregate_items(build_full_panel(truth * rng.normal(1, 0.05, (5, 600))))
    assert np.abs(items["label"].to_numpy() / truth - 1).max() < 0.15
    is_large = truth > 1e6
    assert compute_coverage(items.filter(is_large), truth[is_large]) > 0.9
    np.testing.assert_allclose(np.median((items["std"] / truth).filter(is_large)), 0.06, atol=0.03)


@pytest.mark.parametrize(("independent_count", "copy_count"), [(5, 4), (3, 6)])
def test_near_copies_count_once(independent_count, copy_count):
    labels, truth = simulate_near_copies(independent_count, copy_count)
    result = consensio.aggregate(labels, "continuous")
    assert compute_rmse(result.items, truth) < 1.15 * 0.5 / np.sqrt(independent_count)
    model = fit_numbers(encode_labels(labels, "continuous"), Loop()).model
    assert list(model.get_details()["group"].values) == [0] * independent_count + [1] * copy_count


def test_experts_are_not_grouped_as_near_copies():
    rng = np.random.default_rng(0)
    noise = np.array([0.05] * 3 + [2] * 6)[:, None]
    labels = build_full_panel(rng.normal(rng.normal(0, 3, 400), noise))
    assert not fit_numbers(encode_labels(labels, "continuous"), Loop()).model.raters.group.any()


def test_discount_false_disables_groups_and_factors():
    for labels in (simulate_near_copies(5, 4)[0], consensio.simulate("continuous")[0]):
        raters = fit_numbers(
            encode_labels(labels, "continuous"), Loop(), discount=False
        ).model.raters
        assert not raters.rank
        assert not raters.group.any()


@pytest.mark.parametrize("gold_error", [0, 1e18])
def test_gold_corrects_shared_bias(gold_error):
    labels, truth = simulate_continuous_crowd(n_items=1500)
    labels = labels.with_columns(pl.col("label") * 0.8 + 4)
    gold = build_gold(truth + gold_error * (np.arange(1500) == 0), 100)
    items = aggregate_items(labels, gold=gold)[100:]
    assert compute_rmse(items, truth[100:]) < 0.4
    assert 0.84 < compute_coverage(items, truth[100:]) < 0.96


def test_ten_gold_items_do_not_increase_error():
    ratios = []
    for seed in range(10):
        labels, truth = simulate_continuous_crowd(seed=seed)
        errors = [
            compute_rmse(aggregate_items(labels, gold=gold)[10:], truth[10:])
            for gold in (build_gold(truth, 10), None)
        ]
        ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) < 1.03


def test_targets_are_scaled_independently():
    labels, truth = simulate_continuous_crowd(n_items=3000)
    scale = 1 + pl.col("item") % 300
    labels = labels.with_columns(pl.col("label") * scale, target=scale)
    assert compute_rmse(aggregate_items(labels).with_columns(pl.col("label") / scale), truth) < 0.35


def test_rmse_on_real_sets_is_below_baselines(load_real_dataset):
    ratios = [
        auto_numbers.compute_ratio_to_mean(load_real_dataset(name)) for name in auto_numbers.SETS
    ]
    assert np.exp(np.log(ratios).mean()) <= 0.88
    assert max(ratios) <= 1.03
    assert auto_numbers.compute_ratio_to_median(load_real_dataset("population")) <= 1.05


def test_intervals_cover_truth_on_real_sets_without_gold(load_real_dataset):
    names = *auto_numbers.SETS, "population"
    assert (
        np.mean(
            [
                auto_numbers.compute_coverage(auto_numbers.join_truth(load_real_dataset(n)))
                for n in names
            ]
        )
        >= 0.85
    )


@pytest.mark.parametrize("selection", auto_gold.SELECTIONS)
def test_gold_does_not_increase_held_out_error_on_real_sets(datasets, selection):
    sets = auto_gold.load_large_sets(datasets, continuous=True)
    row = auto_gold.summarize_numbers(sets, selection, draw_count=3)
    assert row["Worst set"] <= 1.03
    if selection == "Random":
        assert row["RMSE ratio"] < 0.95
        assert 0.86 < row["Coverage"] < 0.94


def test_rmse_on_small_real_jobs_is_at_most_that_of_mean(datasets):
    assert np.mean(small_jobs.measure_rmse_ratios(datasets, draw_count=4)) <= 1


def test_rmse_on_random_panels_is_close_to_best_baseline():
    ratios = random_panels.score_number_panels(range(60))
    assert np.sum(ratios > 1.25) <= 1
    assert ratios.max() <= 1.6
