import io
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import consensio
from benchmarks.next_labels import ROUND_COUNT, Replay
from consensio.analysis.acquisition.allocation import MAX_NEW_LABEL_COUNT, allocate_labels
from consensio.analysis.acquisition.assignment import MAX_SUGGESTED_RATER_COUNT
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.methods import REGISTRY
from tests.factories import EXAMPLE, build_table, simulate_continuous_crowd, simulate_discrete_crowd

COLUMNS = ["item", "n_more", "reason", "raters", "label"]


def build_votes(**items):
    return build_table(*((i, f"r{r}", x) for i, row in items.items() for r, x in enumerate(row)))


def parse_raters(plan):
    return [text.split(", ") if text else [] for text in plan["raters"]]


@given(
    st.lists(st.tuples(st.floats(1e-9, 1), st.integers(1, 50)), min_size=1, max_size=8),
    st.integers(0, 900),
)
def test_allocation_maximizes_total_gain(units, budget):
    uncertainty, n_labels = map(np.array, zip(*units, strict=True))
    rows, n_more = allocate_labels(uncertainty, n_labels, budget)
    total = n_labels[:, None] + np.arange(1, MAX_NEW_LABEL_COUNT + 1)
    gain = (uncertainty * n_labels)[:, None] / (total * (total - 1))
    assert n_more.sum() == min(budget, gain.size)
    removed = uncertainty[rows] * n_more / (n_labels[rows] + n_more)
    assert removed.sum() == pytest.approx(np.sort(gain.ravel())[::-1][:budget].sum())
    assert (np.diff(gain[rows, 0]) <= 1e-15).all()


@pytest.mark.parametrize("name", REGISTRY)
def test_every_method_produces_plan(name):
    is_continuous = REGISTRY[name].supported_kinds == CONTINUOUS_KINDS
    labels, _ = (
        simulate_continuous_crowd(40, 5, 5)
        if is_continuous
        else simulate_discrete_crowd(40, n_classes=2)
    )
    plan = consensio.aggregate(labels, method=name).next(30)
    assert plan.columns == [*COLUMNS, "std" if is_continuous else "confidence"]
    assert plan["n_more"].sum() == 30
    assert plan["n_more"].min() >= 1
    assert plan["item"].is_unique().all()


def test_uncertain_items_rank_first_with_reason():
    labels = build_votes(sure="aaaaa", split="aab", tie="ab", alone="b")
    plan = consensio.aggregate(labels, method="majority").next(40)
    assert plan.select("item", "reason").rows() == [
        ("tie", "tied after 2 labels"),
        ("split", "raters disagree: the answer has 2 of 3 votes"),
        ("alone", "only one label"),
        ("sure", "5 labels agree; more would confirm them"),
    ]
    assert plan["n_more"][0] > plan["n_more"][-1]


def test_continuous_priority_is_independent_of_target_scale():
    labels, _ = simulate_continuous_crowd(60)
    sparse = labels.filter((pl.col("item") != 7) | pl.col("item").is_first_distinct())
    large = labels.with_columns(pl.col("label") * 1e6, target=pl.lit("large"))
    both = pl.concat([sparse.with_columns(target=pl.lit("small")), large])
    plan = consensio.aggregate(both, "continuous", "mean").next(60)
    assert plan.select("item", "target", "reason").row(0) == (7, "small", "only one label")
    assert plan["target"].value_counts()["count"].min() > 10


def test_outlier_does_not_consume_budget():
    labels, _ = simulate_continuous_crowd(60)
    labels[0, "label"] = 1e18
    assert len(consensio.aggregate(labels, "continuous", "median").next(60)) > 20


@pytest.mark.parametrize("simulate_crowd", [simulate_discrete_crowd, simulate_continuous_crowd])
def test_gold_is_skipped_and_allocation_is_capped(simulate_crowd):
    labels, truth = simulate_crowd(30, n_raters=40)
    gold = pl.DataFrame({"item": range(10), "label": truth[:10]})
    plan = consensio.aggregate(labels, gold=gold).next(10**30)
    assert sorted(plan["item"]) == list(range(10, 30))
    assert set(plan["n_more"]) == {MAX_NEW_LABEL_COUNT}
    assert max(map(len, parse_raters(plan))) == MAX_SUGGESTED_RATER_COUNT


def test_empty_plan_keeps_schema():
    labels, truth = simulate_discrete_crowd(30)
    result = consensio.aggregate(labels)
    all_gold = consensio.aggregate(labels, gold=pl.DataFrame({"item": range(30), "label": truth}))
    for plan in result.next(0), all_gold.next(5):
        assert plan.is_empty()
        assert plan.schema == result.next(5).schema


@pytest.mark.parametrize("budget", [-1, 2.5, "many", None, float("nan")])
def test_invalid_budget_raises(budget):
    with pytest.raises(consensio.InputError, match="budget"):
        consensio.aggregate(build_votes(a="xy", b="xx")).next(budget)


def test_suggestions_are_balanced_over_good_raters_new_to_item():
    labels, _ = simulate_discrete_crowd(600)
    result = consensio.aggregate(labels)
    plan, labelled = result.next(400), set(labels.select("item", "rater").rows())
    suggested = [
        (i, int(r)) for i, row in zip(plan["item"], parse_raters(plan), strict=True) for r in row
    ]
    assert not labelled & set(suggested)
    assert len(set(suggested)) == len(suggested) > 300
    assert (np.array([len(row) for row in parse_raters(plan)]) <= plan["n_more"].to_numpy()).all()
    load = Counter(rater for _, rater in suggested)
    assert min(load) >= 3  # Skill increases with the rater id.
    assert max(load.values()) < len(suggested) / 4


def test_flagged_rater_is_not_suggested():
    labels, _ = simulate_discrete_crowd(1500)
    copy = labels.filter(rater=11).with_columns(pl.col("rater") + 1)
    result = consensio.aggregate(pl.concat([labels, copy]))
    flagged = set(result.raters.filter(pl.col("flags") != "")["rater"])
    assert flagged & {11, 12}
    assert not flagged & {int(name) for row in parse_raters(result.next(500)) for name in row}


def test_anonymous_raters_are_not_suggested():
    labels, _ = simulate_discrete_crowd(60)
    partly_named = labels.with_columns(rater=pl.when(pl.col("rater") < 8).then("rater"))
    named = {
        name for row in parse_raters(consensio.aggregate(partly_named).next(90)) for name in row
    }
    assert set() < named <= set("01234567")
    slots = pl.DataFrame({"item": [1, 2], "a": ["x", "y"], "b": ["x", "x"]})
    assert set(consensio.aggregate(slots, format="slots").next(9)["raters"]) == {""}


def test_target_groups_keep_labels_and_share_suggestions():
    first, second = (simulate_discrete_crowd(80, n_classes=k, seed=k)[0] for k in (2, 30))
    labels = pl.concat(
        [first.with_columns(target=pl.lit("z")), second.with_columns(target=pl.lit("a"))]
    )
    result = consensio.aggregate(labels, "nominal")
    plan = result.next(300)
    answers = plan.select("item", "target", "label", "confidence")
    assert len(answers.join(result.items, answers.columns)) == len(plan)
    vote_counts = plan.join(labels, ["item", "target", "label"]).group_by(
        "item", "target", "reason"
    )
    for *_, reason, count in (
        vote_counts.len().filter(pl.col("reason").str.contains("votes")).rows()
    ):
        assert f"has {count} of 5" in reason
    labelled, suggestions = set(labels.select("item", "rater").rows()), {}
    for item, row in zip(plan["item"], parse_raters(plan), strict=True):
        assert not labelled & {(item, int(name)) for name in row}
        assert all(a == b for a, b in zip(suggestions.setdefault(item, row), row, strict=False))


def test_plan_is_invariant_to_row_order_and_threads(small_blocks):
    labels, _ = simulate_discrete_crowd()
    plans = [
        consensio.aggregate(labels.sample(fraction=1, shuffle=True, seed=n), threads=n).next(150)
        for n in (1, 3)
    ]
    assert plans[0].equals(plans[1])


def test_kept_columns_are_appended_in_input_library():
    labels, _ = simulate_discrete_crowd(30)
    frame = pd.DataFrame(labels.with_columns(reason=pl.col("item") * 2).to_dict(as_series=False))
    plan = consensio.aggregate(frame, keep=["reason"]).next(10)
    assert list(plan.columns) == [*COLUMNS, "confidence", "reason_kept"]
    assert plan["reason_kept"].dtype == frame["reason"].dtype
    assert (plan["reason_kept"] == 2 * plan["item"]).all()


def test_command_writes_to_pipe_file_and_terminal(cli, tmp_path, monkeypatch):
    run, expected = cli("next", EXAMPLE, "--budget", 25), consensio.aggregate(EXAMPLE).next(25)
    assert pl.read_csv(io.StringIO(run.out)).equals(expected)
    assert "Planned 25 more labels" in run.err
    assert cli("next", EXAMPLE, "--budget", 25, "-o", tmp_path / "plan.parquet").out == ""
    assert pl.read_parquet(tmp_path / "plan.parquet").equals(expected)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "Most valuable first" in cli("next", EXAMPLE, "--budget", 25).out


@pytest.mark.parametrize("options", [(), ("--budget", "-1"), ("--budget", "2.5")])
def test_command_rejects_invalid_budget(cli, options):
    run = cli("next", EXAMPLE, *options)
    assert (run.status, run.out) == (2, "")
    assert "budget" in run.err


def test_half_budget_beats_full_majority_vote_and_uniform_allocation(load_real_dataset):
    errors = []
    for name in "rte", "dog", "cf":
        replay = Replay(load_real_dataset(name), seed=0)
        totals = replay.totals[:ROUND_COUNT]
        vote = replay.compute_error(replay.fit(replay.sizes, "majority"))
        even = replay.compute_error(replay.fit(replay.allocate_evenly(replay.start, totals[-1])))
        errors.append(
            (replay.compute_error_curve(replay.allocate_without_replanning, totals)[-1], vote, even)
        )
    adaptive, *others = np.mean(errors, axis=0)
    assert adaptive < min(others)
