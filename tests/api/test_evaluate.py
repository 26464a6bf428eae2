import io

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel

import consensio
from consensio.core.kinds import Kind
from consensio.evaluation.significance import compute_holm_p_values
from consensio.methods import REGISTRY, DawidSkene
from tests.factories import EXAMPLE, build_table


def build_truth(*labels):
    return pl.DataFrame({"item": range(len(labels)), "label": labels})


def test_ordinal_scores_match_worked_example():
    # Item 0 is correct with 3 votes of 4, item 1 is tied between 1 and 4, and item 2 is wrong by 3.
    votes = [[2, 2, 2, 4], [1, 4], [1]]
    labels = build_table(*((i, j, v) for i, entry in enumerate(votes) for j, v in enumerate(entry)))
    scores = consensio.evaluate(labels, build_truth(2, 4, 4), ["majority"], kind="ordinal")
    expected = {
        "n_scored": 3,
        "error": 0.5,
        "l1": (0 + 1.5 + 3) / 3,
        "l2": np.sqrt((0 + 4.5 + 9) / 3),
        "log_loss": -np.log([0.75, 0.5, 1e-6]).mean(),
        "brier": (0.125 + 0.5 + 2) / 3,
        "ece": (0.25 + 0 + 1) / 3,
    }
    assert scores.select(*expected).row(0, named=True) == pytest.approx(expected)


def test_continuous_scores_match_worked_example():
    labels = build_table((0, 0, 1.0), (0, 1, 3.0), (1, 0, 5.0), (1, 1, 7.0))
    scores = consensio.evaluate(labels, build_truth(2.5, 106.0), "mean")
    assert scores.select("rmse", "mae", "coverage").row(0) == pytest.approx(
        (np.sqrt((0.25 + 10_000) / 2), 50.25, 0.5)
    )


def test_unchosen_true_grade_is_scored_by_distance():
    scores = consensio.evaluate(
        build_table((0, 0, 1), (1, 0, 2)), build_truth(1, 5), "majority", kind="ordinal"
    )
    assert scores.select("error", "l1").row(0) == (0.5, 1.5)


def test_single_method_object_is_accepted():
    labels, truth, _ = consensio.simulate(items=50)
    scores = consensio.evaluate(labels, truth, DawidSkene(smoothing=0.2))
    assert scores["method"].to_list() == ["dawid-skene(smoothing=0.2)"]


def test_gold_items_are_not_scored():
    labels, truth, _ = consensio.simulate(items=100)
    assert consensio.evaluate(labels, truth, gold=truth.head(30))["n_scored"][0] == 70
    with pytest.raises(consensio.InputError, match="no answer for any item"):
        consensio.evaluate(labels, truth, gold=truth)


def test_verdict_separates_significant_difference_from_noise():
    labels, truth, _ = consensio.simulate(items=2000, spammers=0.4)
    scores = consensio.evaluate(
        labels, truth, ["majority", "dawid-skene", DawidSkene(smoothing=0.2)]
    )
    assert scores["method"][2] == "dawid-skene(smoothing=0.2)"
    assert scores["verdict"][0] == "worse"
    assert set(scores["verdict"][1:]) == {"best", "within noise"}


def test_p_values_match_holm_corrected_paired_t_test():
    losses = np.random.default_rng(0).normal([[0], [0.5], [0.3]], size=(3, 80))
    p_values = compute_holm_p_values(
        [pl.DataFrame({"item": range(80), "loss": entry}) for entry in losses]
    )
    small, large = sorted(ttest_rel(entry, losses[0]).pvalue for entry in losses[1:])
    assert p_values[0] is None
    assert sorted(p_values[1:]) == pytest.approx([2 * small, max(large, 2 * small)])


def test_command_compares_all_supported_methods(cli):
    truth = EXAMPLE.with_name("tickets_truth.csv")
    run = cli("evaluate", EXAMPLE, "--truth", truth, "--method", "all", "--set", "max_iter=10")
    supported = [name for name, entry in REGISTRY.items() if entry.can_fit(Kind.NOMINAL, 4)]
    assert (
        pl.read_csv(io.StringIO(run.out))["method"].str.extract("([a-z-]+)").to_list() == supported
    )
    assert "300" in run.err


def test_majority_error_matches_published_value(load_real_dataset):
    data = load_real_dataset("web")
    scores = consensio.evaluate(data.labels, data.truth, "majority", kind="ordinal")
    assert scores["error"][0] == pytest.approx(0.2693, abs=1e-4)
