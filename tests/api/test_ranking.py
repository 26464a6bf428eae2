"""`consensio.rank` and `consensio rank`."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import consensio
from consensio import InputError
from tests.factories import ROOT

VOTES = ROOT / "examples" / "votes.csv"
PROBABILITIES = ["p_left", "p_right", "p_tie"]


def build_votes(*rows, columns=("left", "right", "winner")):
    return pl.DataFrame([row.split() for row in rows], columns, orient="row")


def simulate_votes(group_sizes=(12,), row_count=600):
    """Return votes between integer candidates of the same group. A higher id is better."""
    rng, parts, start = np.random.default_rng(0), [], 0
    for size in group_sizes:
        left = rng.integers(size, size=row_count)
        right = (left + rng.integers(1, size, row_count)) % size
        is_left = rng.logistic(size=row_count) < 3 * (left - right) / size
        columns = {
            "rater": rng.integers(6, size=row_count),
            "left": start + left,
            "right": start + right,
            "winner": np.where(is_left, "left", "right"),
        }
        parts.append(pl.DataFrame(columns))
        start += size
    return pl.concat(parts)


def get_codes(ranking):
    return {diagnostic.code for diagnostic in ranking.diagnostics}


@pytest.fixture(scope="module")
def example():
    return consensio.rank(VOTES, control="length")


def test_control_recovers_the_simulated_order_and_slope(example):
    assert example.converged
    expected = ["alder", "birch", "cedar", "elm", "fir", "hazel"]
    assert example.candidates["candidate"].to_list() == expected
    assert consensio.rank(VOTES).candidates["candidate"].index_of("elm") < 3
    ((name, _, lower, upper),) = example.controls.rows()
    assert name == "length"
    assert 0 < lower < 0.004 < upper
    assert {"control-slope", "position-bias"} <= get_codes(example)


def test_inattentive_raters_are_flagged(example):
    flagged = example.raters.filter(pl.col("flags") != "")
    assert flagged.select("rater", "flags").rows() == [("r09", "random"), ("r10", "one-sided")]
    assert flagged["discrimination"].max() < 0.1
    assert flagged["position_bias"][1] > 2
    assert flagged["flip_rate"][1] > 0.8


def test_ranks_match_their_definition_within_components():
    ranking = consensio.rank(simulate_votes((3, 12, 5)))
    table = ranking.candidates
    assert table["component"].to_list() == [1] * 12 + [2] * 5 + [3] * 3
    assert table["n_comparisons"].sum() == 2 * 1800
    assert "disconnected-groups" in get_codes(ranking)
    for row in table.iter_rows(named=True):
        group = table.filter(component=row["component"])
        assert row["rank"] == 1 + (group["score"] > row["score"]).sum()
        assert row["best_rank"] == 1 + (group["lower"] > row["upper"]).sum()
        assert row["worst_rank"] == (group["upper"] >= row["lower"]).sum()
    predicted = ranking.predict(pl.DataFrame({"left": [0, 0], "right": [1, 5]}))
    assert predicted["p_left"].is_null().to_list() == [False, True]


def test_equal_scores_share_a_rank():
    ranking = consensio.rank(build_votes("a b tie", "b c tie"))
    assert ranking.candidates["rank"].to_list() == [1, 1, 1]
    assert "only-ties" in get_codes(ranking)


def test_elo_scale_is_an_affine_map_of_logits(example):
    elo, unit = consensio.rank(VOTES, control="length", scale="elo"), 400 / np.log(10)
    for name in "score", "lower", "upper":
        np.testing.assert_allclose(elo.candidates[name], 1000 + unit * example.candidates[name])
    np.testing.assert_allclose(elo.controls["slope"], unit * example.controls["slope"])


def test_flip_rate_compares_both_orders_of_one_item():
    votes = build_votes(
        *("p x a b left", "p x b a right", "q x a b left", "q x b a left"),
        *("p y a b tie", "p y b a tie", "p z a b left", "q z b a left"),
        columns=("item", "rater", "left", "right", "winner"),
    )
    ranking = consensio.rank(votes)
    assert ranking.raters["flip_rate"].to_list() == [0.5, 0, None]
    assert "the intervals describe those judges" in ranking.summary


def test_winner_listed_first_has_no_position_bias():
    ranking = consensio.rank(build_votes(*["a b left", "b c left", "c b left", "b c left"] * 5))
    assert "listed first" in ranking.summary
    assert "1 unbeaten candidate won every comparison: 'a'" in ranking.summary
    assert ranking.candidates["candidate"].to_list() == ["a", "b", "c"]
    assert ranking.raters.select("rater", "position_bias", "flip_rate").rows() == [(None,) * 3]


def test_bradley_terry_has_no_rater_effects():
    raters = consensio.rank(VOTES, method="bradley-terry").raters
    assert raters["discrimination"].count() == raters["position_bias"].count() == 0
    assert raters["flip_rate"].count() == 10


def test_non_convergence_is_reported(monkeypatch):
    monkeypatch.setattr("consensio.methods.pairwise.fit._MAX_ITERATION_COUNT", 1)
    ranking = consensio.rank(VOTES)
    assert not ranking.converged
    assert "not-converged" in get_codes(ranking)


def test_tables_keep_the_library_and_dtypes_of_the_input():
    votes = pd.DataFrame(simulate_votes().to_dict(as_series=False))
    votes = votes.astype({"left": "int16", "right": "int16", "rater": "uint8"}).iloc[::-1]
    ranking = consensio.rank(votes)
    assert ranking.candidates["candidate"].dtype == ranking.next(5)["left"].dtype == "int16"
    assert ranking.raters["rater"].dtype == "uint8"
    assert ranking.controls.empty
    pd.testing.assert_frame_equal(ranking.predict(votes).drop(columns=PROBABILITIES), votes)


def test_predict_uses_the_rater_column(example):
    pairs = build_votes(
        *(f"hazel alder {rater}" for rater in ("r01", "r10", "new")),
        columns=("left", "right", "rater"),
    )
    predicted = example.predict(pairs)
    np.testing.assert_allclose(predicted.select(PROBABILITIES).sum_horizontal(), 1)
    assert predicted["p_left"][0] < 0.3 < 0.8 < predicted["p_left"][1]
    assert example.predict(pairs.drop("rater"))["p_left"][0] == predicted["p_left"][2]
    with pytest.raises(InputError, match="'oak'"):
        example.predict(pl.DataFrame({"left": ["oak"], "right": ["elm"]}))


def test_next_spends_the_budget(example):
    assert example.next(40)["n_more"].sum() == 40
    assert example.next(1).columns == ["left", "right", "n_more"]
    with pytest.raises(InputError, match="budget"):
        example.next(-1)


@pytest.mark.parametrize("option", [{"method": "elo"}, {"scale": "z"}, {"level": 90}, {"lft": "a"}])
def test_invalid_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        consensio.rank(VOTES, **option)


def test_command_matches_the_library(cli, example, tmp_path):
    raters, report = tmp_path / "raters.parquet", tmp_path / "ranking.html"
    run = cli("rank", VOTES, "--control", "length", "--raters", raters, "--report", report)
    assert run.status == 0
    assert_frame_equal(pl.read_csv(run.out.encode()), example.candidates)
    assert_frame_equal(pl.read_parquet(raters), example.raters)
    assert "alder" in report.read_text("utf-8")
    assert run.err == example.summary + "\n"


def test_command_outputs_the_next_pairs(cli):
    assert pl.read_csv(cli("rank", VOTES, "--next", 25).out.encode())["n_more"].sum() == 25
    assert "--next must be" in cli("rank", VOTES, "--next", -1).err


def test_terminal_shows_a_table(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = cli("rank", VOTES).out
    assert "Candidates" in out
    assert "…" not in out


@pytest.mark.parametrize("flag", ["-o", "--raters", "--report"])
def test_outputs_never_replace_the_input(cli, write, flag):
    path = write(content := "left,right,winner\na,b,left\n")
    assert cli("rank", path, flag, path).status == 2
    assert path.read_text() == content
