"""`consensio estimate`: its outputs, its requirements and its exit status."""

import io
import json
import sys

import polars as pl
import pytest

from consensio.api.estimate import EstimateOptions
from consensio.cli.requirements import check_requirement, parse_requirement
from consensio.core.errors import InputError
from tests.factories import ROOT

JUDGMENTS, GOLD = (ROOT / "examples" / name for name in ("judgments.csv", "judgments_gold.csv"))
ARGUMENTS = "estimate", JUDGMENTS, "--item", "prompt,system", "--method", "majority"
COMPARISON = "--by", "system", "--passing", "pass", "--baseline", "A", "--pair", "prompt"
OPTIONS = EstimateOptions.from_arguments("system", "pass", "old", None)
COLUMNS = "system statistic label estimate lower basis difference difference_lower verdict"
TABLE = pl.DataFrame(
    [
        ("old", "share", "pass", 0.7, 0.6, "gold", None, None, None),
        ("old", "pass_rate", None, 0.7, 0.6, "gold", None, None, None),
        ("old", "accuracy", None, 0.9, 0.8, "gold", None, None, None),
        ("new", "share", "pass", 0.9, 0.85, "gold", 0.2, 0.1, "higher"),
        ("new", "pass_rate", None, 0.9, 0.85, "gold", 0.2, 0.1, "higher"),
        ("new", "accuracy", None, 0.9, 0.8, "gold", 0.0, -0.1, "unclear"),
        ("unaudited", "share", "pass", 0.95, None, "raters", 0.25, None, "unclear"),
        ("unaudited", "pass_rate", None, 0.95, None, "raters", 0.25, None, "unclear"),
    ],
    COLUMNS.split(),
    orient="row",
)


@pytest.mark.parametrize(
    ("text", "row_count", "failed_groups"),
    [
        ("estimate >= 0.7", 3, []),
        ("estimate>0.7", 3, ["old"]),
        ("lower>=0.85", 3, ["old", "unaudited"]),
        ("[system=new].lower>=0.85", 1, []),
        ("share[pass, system=old].estimate<0.5", 1, ["old"]),
        ("accuracy.estimate>=0.8", 3, ["unaudited"]),
        ("difference>0", 2, []),
        ("verdict!=lower", 2, ["unaudited"]),
        ("accuracy[system=new].verdict=higher", 1, ["new"]),
    ],
)
def test_requirement_selects_and_checks_rows(text, row_count, failed_groups):
    outcome = check_requirement(parse_requirement(text, OPTIONS), TABLE, OPTIONS)
    assert outcome.n_rows == row_count
    assert [failure.split("'")[1] for failure in outcome.failures] == failed_groups


def test_verdict_fails_if_baseline_has_no_interval():
    table = TABLE.with_columns(basis=pl.lit("gold"))
    assert check_requirement(parse_requirement("verdict!=lower", OPTIONS), table, OPTIONS).failures


@pytest.mark.parametrize(
    "text",
    ["[system=neww].lower>0", "[model=new].lower>0", "[system=old].difference>0", "[pass].lower>0"],
)
def test_filter_without_matching_row_is_an_error(text):
    with pytest.raises(InputError, match="Invalid `require`"):
        check_requirement(parse_requirement(text, OPTIONS), TABLE, OPTIONS)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--require", "lower"], "Quote it"),
        (["--require", "lower>=nan"], "expected a number"),
        (["--require", "lower>=0.5+0.1"], "expected a number"),
        (["--require", "low>=0.5"], "column must be one of"),
        (["--require", "median.lower>=0.5"], "statistic must be one of"),
        (["--require", "pass_rate.lower>=0.5"], "needs --passing"),
        (["--require", "verdict==higher"], "needs --baseline"),
        ([*COMPARISON, "--require", "verdict>lower"], "takes == or !="),
        ([*COMPARISON, "--require", "verdict!=worse"], "verdict must be one of"),
        (["--level", "90"], "--level must be between"),
        (["--baseline", "A"], "needs --by"),
        (["--cluster", "local"], "estimate does not run on a cluster"),
    ],
)
def test_invalid_flag_is_rejected_before_reading(cli, flags, expected):
    run = cli("estimate", "absent.csv", *flags)
    assert run.status == 2
    assert expected in run.err


def test_json_and_output_file_are_written_if_requirement_fails(cli, tmp_path):
    output = tmp_path / "estimates.csv"
    flags = "--require", "n_gold>=30", "--require", "lower>=0.99", "--json", "-o", output
    run = cli(*ARGUMENTS, *COMPARISON, "--gold", GOLD, *flags)
    document = json.loads(run.out)
    assert (run.status, document["passed"]) == (1, False)
    assert [entry["passed"] for entry in document["requirements"]] == [True, False]
    assert [row["lower"] for row in document["estimates"]] == pl.read_csv(output)["lower"].to_list()
    assert "gold-assumed-random" in [entry["code"] for entry in document["diagnostics"]]
    assert "pass_rate[system='A']: lower is 0." in run.err


@pytest.mark.parametrize(
    ("flags", "expected"), [(COMPARISON, "no valid interval"), ((), "accuracy needs --gold")]
)
def test_interval_requirement_fails_without_gold(cli, flags, expected):
    run = cli(*ARGUMENTS, *flags, "--require", "lower>=0")
    assert run.status == 1
    assert expected in run.err


def test_headline_statistic_of_numbers_is_mean(cli, write):
    rows = [f"{item},{rater},{item + 0.5}" for item in range(12) for rater in "ab"]
    run = cli("estimate", write("\n".join(["item,rater,label", *rows])), "--require", "estimate>5")
    assert run.status == 0
    assert "passed on 1 row of mean" in run.err


def test_several_group_columns_and_baseline_values(cli, write):
    rows = [f"P{number:03},{'en' if number % 2 else 'fr'}" for number in range(1, 301)]
    items = write("\n".join(["prompt,language", *rows]), "items.csv")
    for baseline, row_count in ("A", "2 rows"), ("A,en", "3 rows"):
        flags = "--by", "system,language", "--baseline", baseline, "--require", "difference>-1"
        run = cli(*ARGUMENTS, "--items", items, "--passing", "pass", *flags)
        assert f"passed on {row_count} of pass_rate" in run.err
    assert pl.read_csv(io.StringIO(run.out)).columns[:3] == ["system", "language", "statistic"]


def test_unknown_group_column_error_names_by_flag(cli):
    run = cli(*ARGUMENTS, "--by", "language")
    assert run.status == 2
    assert "no column 'language' (--by)" in run.err


def test_terminal_shows_estimates_and_differences(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run = cli(*ARGUMENTS, *COMPARISON)
    assert "Estimates with 90% intervals" in run.out
    assert "Differences from the baseline" in run.out
