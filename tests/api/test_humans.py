"""Reference raters: their consensus as gold, and the alternative annotator test."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import consensio
from consensio import InputError
from consensio.analysis.estimation import compute_estimates
from consensio.api.humans import HumanOptions, separate_humans

RESULT_COLUMNS = ["winning_rate", "advantage_probability", "can_replace"]


def simulate_panel(n_items=120, seed=0):
    """Return grades by four humans and three judges of increasing noise, with 20% missing."""
    rng = np.random.default_rng(seed)
    truth = rng.uniform(1, 5, n_items)
    noise = {f"human_{index}": 0.8 for index in range(4)} | {"a": 0.3, "b": 1.1, "z": 3}
    frames = [
        pl.DataFrame(
            {"item": range(n_items), "rater": rater, "label": rng.normal(truth, std)}
        ).filter(rng.random(n_items) < 0.8)
        for rater, std in noise.items()
    ]
    return pl.concat(frames).with_columns(pl.col("label").round().clip(1, 5).cast(pl.Int64) ** 2)


def build_labels(*rows):
    return pl.DataFrame(rows, schema=["item", "rater", "label"], orient="row")


def get_test_results(result):
    return result.fitted.dataset.metadata.rater_metadata


def get_diagnostic_counts(result):
    return {diagnostic.code: diagnostic.count for diagnostic in result.diagnostics}


def compute_naive_results(labels, judge, kind, epsilon):
    def compute_score(value, others):
        differences = np.array(others) - value
        return np.mean(differences == 0) if kind == "nominal" else -np.mean(differences**2)

    outcomes = {}
    for _, rows in labels.group_by("item"):
        votes = dict(rows.select("rater", "label").iter_rows())
        humans = [name for name in votes if name.startswith("human")]
        for human in humans if judge in votes and len(humans) > 1 else ():
            others = [votes[name] for name in humans if name != human]
            scores = [compute_score(votes[name], others) for name in (human, judge)]
            outcomes.setdefault(human, []).append([score == max(scores) for score in scores])
    wins = [np.array(rows, float).T for rows in outcomes.values() if len(rows) >= 30]
    p_values = [stats.ttest_1samp(a - b, epsilon, alternative="less").pvalue for a, b in wins]
    rate = np.mean(stats.false_discovery_control(p_values, method="by") <= 0.05)
    return rate, np.mean([judge_wins.mean() for _, judge_wins in wins]), rate >= 0.5


@pytest.mark.parametrize("name", ["10k_prompts", "lgbteen", "mtbench", "summeval"])
def test_reproduces_published_results(datasets, name):
    directory = datasets.parent / "judges" / name
    if not directory.is_dir():
        pytest.skip("CONSENSIO_DATASETS has no sibling directory named judges")
    about = json.loads((directory / "about.json").read_text())
    options = {key: about[key] for key in ("kind", "epsilon", "humans")}
    result = consensio.aggregate(directory / "labels.csv", method="majority", **options)
    expected = pl.read_csv(directory / "expected.csv").sort("rater")
    actual = get_test_results(result).select(expected.columns).sort("rater")
    assert_frame_equal(actual, expected, rel_tol=0, abs_tol=0.005)


@pytest.mark.parametrize("kind", ["nominal", "ordinal", "continuous"])
@pytest.mark.parametrize("epsilon", [0, 0.2, 0.3])
def test_matches_naive_reference(kind, epsilon):
    labels, is_continuous = simulate_panel(), kind == "continuous"
    # Multiples of 0.1 have rounding errors, which must not decide ties.
    scaled = labels.with_columns(pl.col("label") * 0.1) if is_continuous else labels
    method = "mean" if is_continuous else "majority"
    result = consensio.aggregate(scaled, kind, method, humans="human_*", epsilon=epsilon)
    assert get_test_results(result)["rater"].to_list() == ["a", "b", "z"]
    for judge, *actual in get_test_results(result).iter_rows():
        assert actual == pytest.approx(compute_naive_results(labels, judge, kind, epsilon))


@pytest.mark.parametrize(
    ("kind", "method", "expected"),
    [("nominal", "majority", 1), ("ordinal", "majority", 2), ("continuous", "mean", 3.2)],
)
def test_consensus_is_gold_unless_explicit_gold_exists(kind, method, expected):
    rows = [(item, f"h{i}", label) for item in (0, 1) for i, label in enumerate([1, 1, 2, 3, 9])]
    labels = build_labels(*rows, *[(item, "judge", 9) for item in range(3)])
    gold = pl.DataFrame({"item": [1], "label": [3]})
    result = consensio.aggregate(labels, kind, method, gold, humans="h*")
    assert result.items["label"].to_list() == pytest.approx([expected, 3, 9])
    assert result.items["source"].to_list() == ["gold", "gold", "raters"]
    assert result.raters["rater"].to_list() == ["judge"]
    assert get_test_results(result).select(RESULT_COLUMNS).row(0) == (None, None, None)
    assert "judges-untested" in get_diagnostic_counts(result)


@pytest.mark.parametrize("kind", ["nominal", "ordinal"])
def test_ties_are_unbiased_and_independent_of_judges(kind):
    def aggregate_ties(judge_label):
        votes = {"h1": 1, "h2": 2, "judge": judge_label}
        labels = build_labels(*[(item, *vote) for item in range(2000) for vote in votes.items()])
        return consensio.aggregate(labels, kind, "majority", humans=["h1", "h2"])

    result = aggregate_ties(1)
    assert get_diagnostic_counts(result)["humans-tied"] == 2000
    assert result.items["label"].mean() == pytest.approx(1.5, abs=0.04)
    assert result.items["label"].equals(aggregate_ties(2).items["label"])


@pytest.mark.parametrize(
    ("kind", "method"), [("nominal", "auto"), ("ordinal", "dawid-skene"), ("continuous", "auto")]
)
def test_fit_equals_fit_on_judges_with_gold(kind, method, tmp_path, small_blocks):
    is_human = pl.col("rater").str.starts_with("human")
    labels = simulate_panel().filter(
        is_human & (pl.col("item") < 60) | ~is_human & (pl.col("item") >= 10)
    )
    result = consensio.aggregate(labels, kind, method, humans="human_*", save=tmp_path / "model")
    assert result.items["item"].to_list() == labels["item"].unique().sort().to_list()
    assert get_diagnostic_counts(result)["humans-only"] >= 10
    assert result.raters["rater"].to_list() == ["a", "b", "z"]
    gold = result.items.filter(source="gold").select("item", "label")
    expected = consensio.aggregate(labels.filter(~is_human), kind, method, gold).items
    assert_frame_equal(result.items.join(expected, "item", how="semi"), expected)

    reused = consensio.aggregate(labels, model=tmp_path / "model", humans="human_*")
    assert_frame_equal(reused.items.filter(source="gold"), result.items.filter(source="gold"))
    assert_frame_equal(get_test_results(reused), get_test_results(result))
    assert "new rater" not in reused.summary


@pytest.mark.parametrize("method", ["auto", "majority"])
def test_items_without_judges_do_not_dilute_the_correction(method):
    rng, item = np.random.default_rng(0), np.arange(1000)
    truth = rng.random(1000) < np.where(item < 300, 0.9, 0.3)
    frames = [pl.DataFrame({"item": item, "rater": "human", "label": truth})[:450]]
    for judge in "abc":
        label = truth | (rng.random(1000) < 0.6)
        frames.append(pl.DataFrame({"item": item, "rater": judge, "label": label})[300:])
    result = consensio.aggregate(pl.concat(frames), method=method, humans="human")
    table, _ = compute_estimates(result.fitted, result.method, 0)
    share = table.filter(statistic="share").row(1, named=True)
    assert (share["basis"], share["n_items"], share["n_gold"]) == ("gold", 1000, 450)
    assert share["estimate"] == pytest.approx(truth.mean(), abs=0.04)
    assert share["lower"] < truth.mean() < share["upper"]


def test_split_votes_and_gold_survive_several_blocks(small_blocks):
    labels = pl.concat([simulate_panel(), simulate_panel(seed=1).filter(rater="a")])
    is_judge = ~pl.col("rater").str.starts_with("human")
    labels = labels.filter(is_judge | (pl.col("item") % 2 == 0)).filter(is_judge.any().over("item"))
    options = {"kind": "nominal", "method": "majority"}
    explicit = pl.DataFrame({"item": [2, 117], "label": [25, 1]})
    result = consensio.aggregate(labels, gold=explicit, humans="human_*", **options)
    gold = result.items.filter(source="gold").select("item", "label")
    assert_frame_equal(gold.join(explicit, "item", how="semi"), explicit)
    expected = consensio.aggregate(labels.filter(is_judge), gold=gold, **options)
    assert result.fitted.dataset.groups[0].labels.has_splits
    assert_frame_equal(result.probabilities, expected.probabilities)


def test_counted_repeats_are_not_other_humans():
    labels, options = simulate_panel(), {"method": "majority", "humans": "human_*"}
    repeated = pl.concat([labels, labels.filter(pl.col("rater").is_in(["human_0", "a"]))])
    actual = consensio.aggregate(repeated, "nominal", repeats="count", **options)
    expected = consensio.aggregate(labels, "nominal", **options)
    assert_frame_equal(get_test_results(actual), get_test_results(expected))


def test_mixed_kinds_and_question_without_judges(tmp_path):
    panel, kinds = simulate_panel(), {"p": "nominal", "q": "continuous", "r": "ordinal"}
    labels = pl.concat([panel.with_columns(target=pl.lit(name)) for name in kinds])
    labels = labels.filter((pl.col("target") != "r") | pl.col("rater").str.starts_with("human"))
    result = consensio.aggregate(labels, kinds, humans="human_*")
    assert len(result.items) == labels.select("item", "target").n_unique()
    assert get_test_results(result)["can_replace"].to_list()[::2] == [True, False]
    result.report(tmp_path / "report.html")


def test_tags_with_integer_rater_ids():
    labels = build_labels(
        (0, 1, ["x"]), (0, 2, ["x"]), (0, 3, ["y"]), (1, 3, ["y"]), (2, 1, ["x", "y"])
    )
    result = consensio.aggregate(labels.to_pandas(), method="majority", humans=[1, 2])
    assert result.table("wide")["label"].to_list() == [["x"], ["y"], ["x", "y"]]


def test_existing_rater_metadata_is_kept():
    dataset = consensio.aggregate(simulate_panel(), "nominal", "majority").fitted.dataset
    existing = pl.DataFrame({"rater": ["z", "human_0", "a"], "median_seconds": [1.0, 2.0, 3.0]})
    dataset = replace(dataset, metadata=replace(dataset.metadata, rater_metadata=existing))
    metadata = separate_humans(dataset, HumanOptions(["human_*"], 0.2, 0)).complete.metadata
    assert metadata.rater_metadata["median_seconds"].to_list() == [3, None, 1]
    assert metadata.rater_metadata["can_replace"].null_count() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"humans": "human_0,humn_1"}, "no rater 'humn_1'.*human_1"),
        ({"humans": "expert_*"}, "no rater 'expert_"),
        ({"humans": "*"}, "matches every rater"),
        ({"humans": []}, "at least one rater"),
        ({"epsilon": 0.1}, "requires"),
        ({"humans": "a", "epsilon": float("nan")}, "must be a number"),
        ({"humans": "a", "epsilon": "x"}, "must be a number"),
        ({"humans": "a", "cluster": "local"}, "cannot be combined"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        consensio.aggregate(simulate_panel(), "nominal", "majority", **options)


def test_flags(cli, tmp_path):
    simulate_panel().write_csv(path := tmp_path / "labels.csv")
    arguments = ["raters", str(path), "--kind", "ordinal", "--method", "majority"]
    arguments += ["--humans", "human_0,human_1", "--humans", "human_*", "--epsilon", "0.1"]
    output = cli(*arguments).err
    assert "--epsilon 0.1: 1 of 3 judges can replace a human ('a')" in output
