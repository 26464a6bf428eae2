"""Run the tutorials' commands and the crowd-kit page's snippets, and check their output."""

import io
import json
import re
import runpy
import shlex
import shutil
import warnings

import pandas as pd
import polars as pl
import pytest

import consensio
from consensio.methods import REGISTRY
from tests.factories import ROOT

TUTORIAL_PAGE, LLM_TUTORIAL_PAGE, CROWD_KIT_PAGE = (
    (ROOT / "docs" / name).read_text(encoding="utf-8")
    for name in ("tutorial.md", "llm-tutorial.md", "crowd-kit.md")
)


@pytest.fixture(autouse=True)
def examples_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(directory)
    return directory


def extract_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def extract_code_lines(text, language):
    return "".join(extract_code_blocks(text, language)).splitlines()


def parse_stdout(run):
    return pl.read_csv(io.StringIO(run.out))


def get_alpha(run):
    return parse_stdout(run).filter(statistic="krippendorff_alpha")["value"].item()


def run_tutorial(cli, page):
    """Run the commands of `page`, and return the text and the last run of each step."""
    steps, runs = page.split("\n## ")[1:], []
    for step in steps:
        for command in "".join(extract_code_blocks(step, "sh")).replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(command, comments=True)
            run = cli(*arguments)
            expected_status = 1 if command.endswith("# exits with 1") else 0
            assert (program, run.status) == ("consensio", expected_status), run.err
        assert set(extract_code_lines(step, "text")) <= set(run.err.splitlines())
        runs.append(run)
    return steps, runs


def format_interval(row, names=("estimate", "lower", "upper")):
    return "{:.2f}, with a 90% interval from {:.2f} to {:.2f}".format(*row.select(names).row(0))


def test_scripts_reproduce_example_files(examples_directory):
    for name in "make_batch.py", "make_judgments.py":
        runpy.run_path(str(examples_directory / name))
    for path in [*examples_directory.glob("batch_*.csv"), *examples_directory.glob("judg*.csv")]:
        assert path.read_text() == (ROOT / "examples" / path.name).read_text()
    # The sample depends on the fit, so its rows may differ between platforms.
    generated, stored = (
        pl.read_csv(directory / "review_filled.csv")
        for directory in (examples_directory, ROOT / "examples")
    )
    assert (generated.schema, len(generated)) == (stored.schema, len(stored))


def test_llm_tutorial_commands_produce_documented_output(cli, examples_directory):
    steps, runs = run_tutorial(cli, LLM_TUTORIAL_PAGE)
    raters_view, corrected, compared = (
        parse_stdout(run).filter(statistic="pass_rate") for run in runs[:3]
    )
    assert raters_view["basis"].to_list() == ["raters"] * 2
    assert "{:.2f} for A and {:.2f} for B".format(*raters_view["estimate"]) in steps[0]
    assert format_interval(corrected.filter(system="A")) in steps[1]
    truth = runpy.run_path("make_judgments.py")["truth"]
    for row in corrected.iter_rows(named=True):
        true_rate = truth.filter(system=row["system"])["label"].eq("pass").mean()
        assert row["lower"] < true_rate < row["upper"]
        assert f"{true_rate:.2f} for {row['system']}" in steps[1]
    difference = compared.filter(system="B", verdict="higher")
    names = "difference", "difference_lower", "difference_upper"
    assert format_interval(difference, names) in steps[2]
    assert json.loads(runs[3].out)["passed"] is False
    namespace = {}
    exec(extract_code_blocks(LLM_TUTORIAL_PAGE, "python")[0], namespace)
    table = namespace["estimates"].filter(statistic="pass_rate")
    assert table["estimate"].to_list() == pytest.approx(compared["estimate"].to_list())


def test_tutorial_commands_produce_documented_output(cli, examples_directory):
    steps, runs = run_tutorial(cli, TUTORIAL_PAGE)
    for name in "consensus.csv", "consensus_2.csv", "next.csv":
        assert pl.read_csv(name)["text"].null_count() == 0
    assert len(pl.read_csv("consensus.csv").filter(source="gold")) == 30 + 60
    assert format_interval(pl.read_csv("estimates.csv").filter(statistic="accuracy")) in steps[7]
    assert f"alpha is {get_alpha(runs[1]):.2f}," in steps[1]
    flagged = parse_stdout(runs[2]).filter(flags="random").row(0, named=True)
    assert (
        "`{rater}` is flagged `random`, with a quality of {quality:.2f}.".format(**flagged)
        in steps[2]
    )
    assert f"Alpha rises to {get_alpha(runs[3]):.2f}." in steps[3]
    plan = pl.read_csv("next.csv")
    assert plan["n_more"].sum() == 60
    assert {"item", "reason", "raters"} <= set(plan.columns)
    assert len(pl.read_csv("consensus_2.csv")) == 20
    assert "W07" in (examples_directory / "report.html").read_text(encoding="utf-8")


def run_snippets(*, with_crowd_kit):
    namespace = {}
    for snippet in extract_code_blocks(CROWD_KIT_PAGE, "python"):
        if with_crowd_kit or "crowdkit" not in snippet:
            exec(snippet, namespace)
    return namespace


def test_crowd_kit_page_snippets_run():
    namespace = run_snippets(with_crowd_kit=False)
    namespace["pairs"] = ROOT / "examples" / "votes.csv"
    calls = re.findall(r"`([^`\n]*\b(?:result|consensio)\.[^`\n]*)`", CROWD_KIT_PAGE)
    assert len(calls) > 12
    for call in calls:
        eval(call, namespace)
    methods = CROWD_KIT_PAGE.split("## Methods")[1].split("## ")[0]
    assert set(re.findall(r"\| `([a-z-]+)`", methods)) <= set(REGISTRY)


def test_equivalent_methods_match_crowd_kit():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # crowd-kit's pandas calls raise warnings.
        crowd_kit = pytest.importorskip("crowdkit.aggregation")
        metrics = pytest.importorskip("crowdkit.metrics.data")
        namespace = run_snippets(with_crowd_kit=True)
        df = namespace["df"]
        # Fit only: GoldMajorityVote.predict fails with recent scikit-learn.
        skills = crowd_kit.GoldMajorityVote().fit(df, namespace["gold"]).skills_
        votes = [
            (crowd_kit.MajorityVote().fit_predict(df), consensio.aggregate(df, method="majority")),
            (crowd_kit.MajorityVote().fit_predict(df, skills), namespace["weighted"]),
        ]
        expected_alpha = metrics.alpha_krippendorff(df)
    assert (namespace["ours"] == namespace["theirs"].sort_index()).mean() > 0.95
    for expected, result in votes:
        items = result.items.set_index("item").query("not tied")
        assert (items["label"] == expected[items.index]).all()
    alpha = consensio.agreement(df).set_index("statistic")["value"]["krippendorff_alpha"]
    assert alpha == pytest.approx(expected_alpha)
    assert not [
        name for name in crowd_kit.__all__ if name != "base" and f"`{name}`" not in CROWD_KIT_PAGE
    ]


def test_gold_recipe_gives_mean_weight_to_rater_without_gold():
    rows = [(1, "ann", "x"), (1, "bob", "y"), (2, "ann", "x"), (2, "bob", "x"), (3, "ann", "y")]
    rows += [(3, "bob", "y"), (4, "ann", "y"), (4, "bob", "y"), (5, "ann", "x"), (5, "new", "y")]
    truth = pd.DataFrame({"task": [1, 2, 3, 4], "truth": list("xxyx")})
    truth.to_csv("tickets_truth.csv", index=False)
    df = pd.DataFrame(rows, columns=["task", "worker", "label"])
    namespace = {"pd": pd, "consensio": consensio, "df": df}
    exec(
        extract_code_blocks(CROWD_KIT_PAGE.split("## Weights from gold")[1], "python")[0], namespace
    )
    assert namespace["skills"].to_dict() == {"ann": 0.75, "bob": 0.5, "new": 0.625}
    assert namespace["weighted"].items.set_index("item")["label"][5] == "x"


def test_majority_options_count_repeats_and_keep_case():
    rows = [(1, "ann", "no")] * 3 + [(1, "bob", "yes"), (1, "cy", "yes")]
    rows += [(2, f"r{index}", x) for index, x in enumerate(["yes"] * 2 + ["Yes"] * 2 + ["no"] * 3)]
    df = pd.DataFrame(rows, columns=["task", "worker", "label"])
    row = next(line for line in CROWD_KIT_PAGE.splitlines() if line.startswith("| `MajorityVote`"))
    for options, expected in ({}, "yes"), (dict(re.findall(r'`(\w+)="(\w+)"`', row)), "no"):
        items = consensio.aggregate(df, method="majority", **options).items
        assert items["label"].tolist() == [expected] * 2
