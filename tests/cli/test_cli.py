import io
import os
import subprocess
import sys
import threading

import polars as pl
import pytest
from rich.progress import Progress
from typer.main import get_command

import consensio
from consensio.cli import progress
from consensio.cli.app import app
from consensio.cli.messages import format_flag
from consensio.core.messages import Option
from consensio.core.options import InputOptions
from consensio.engine.loop import Iteration
from consensio.methods import REGISTRY
from tests.factories import EXAMPLE

ORDER = ("--order", "low,normal,high,urgent")


def test_pipe_receives_unrounded_csv_and_stderr_receives_summary(cli):
    run = cli("aggregate", EXAMPLE, *ORDER)
    assert pl.read_csv(io.StringIO(run.out)).equals(
        consensio.aggregate(EXAMPLE, order=ORDER[1]).items
    )
    for value in "8 raters", "300 items", "ordinal", "auto", "uncertain", "tied":
        assert value in run.err


def test_extension_selects_output_format(cli, tmp_path):
    items, probabilities, raters = (tmp_path / name for name in ("i.parquet", "p.tsv", "r.jsonl"))
    run = cli(
        "aggregate", EXAMPLE, "-o", items, "--probabilities", probabilities, "--raters", raters
    )
    assert (run.status, run.out) == (0, "")
    assert len(pl.read_parquet(items)) == 300
    assert len(pl.read_csv(probabilities, separator="\t")) == 1200
    assert pl.read_ndjson(raters).sort("quality")["rater"][0] in ("gus", "hal")


def test_terminal_table_is_truncated_and_escaped(cli, write, monkeypatch):
    rows = "".join(f"\x1b[31m[b]{item},a,x\n" for item in range(50))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run = cli("aggregate", write("item,rater,label\n" + rows))
    assert "\\x1b[31m[b]0" in run.out
    assert "\x1b[31m" not in run.out + run.err
    assert "and 40 more" in run.out


def test_formulas_are_escaped_unless_disabled(cli, write):
    path = write("item,rater,label\n=cmd(),a,x\n")
    run = cli("aggregate", path)
    assert "\n'=cmd()" in run.out
    assert "--no-escape" in run.err
    assert "\n=cmd()" in cli("aggregate", path, "--no-escape").out


def configure_progress_bar(monkeypatch, delay_seconds):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")


def test_progress_bar_appears_after_delay(monkeypatch, capsys):
    configure_progress_bar(monkeypatch, delay_seconds=0)
    started, original_start = threading.Event(), Progress.start

    def start_and_notify(bar):
        original_start(bar)
        started.set()

    monkeypatch.setattr(Progress, "start", start_and_notify)
    with progress.report_progress() as callback:
        callback(Iteration("some stage", 1, 10, 0.0))
        assert started.wait(timeout=60)
    assert "some stage" in capsys.readouterr().err


def test_progress_bar_is_hidden_before_delay(monkeypatch, capsys):
    configure_progress_bar(monkeypatch, delay_seconds=3600)
    with progress.report_progress() as callback:
        callback(Iteration("some stage", 1, 10, 0.0))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["aggregate", "raters", "agreement", "next", "report", "evaluate"])
def test_command_has_flag_for_every_input_option(name):
    flags = {flag for p in get_command(app).commands[name].params for flag in p.opts}
    assert flags >= {format_flag(Option(key)) for key in InputOptions.__annotations__}


def test_list_flag_accepts_repeats_and_commas(cli):
    repeated = cli("aggregate", EXAMPLE, "--order", "low,normal", "--order", "high,urgent")
    assert repeated.status == 0
    assert repeated.out == cli("aggregate", EXAMPLE, *ORDER).out


def test_input_error_names_flag_and_exits_with_status_2(cli):
    run = cli("aggregate", EXAMPLE, "--repeats", "twice")
    assert (run.status, run.out) == (2, "")
    assert run.err.startswith("Error: --repeats must be one of 'collapse'")


def test_methods_command_lists_registry_and_parameters(cli):
    assert pl.read_csv(io.StringIO(cli("methods").out))["method"].to_list() == list(REGISTRY)
    assert "--set max_iter=200" in cli("methods", "dawid-skene").out


def test_version_flag_prints_version(cli):
    assert cli("--version").out == f"consensio {consensio.__version__}\n"


@pytest.mark.parametrize("command", [[], ["aggregate"]])
def test_help_imports_no_heavy_dependency(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "consensio", *command, "--help"]
    run = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage" in run.stdout
    assert not [name for name in ("numba", "polars", "numpy", "msgspec") if name in run.stderr]


def test_compilation_message_requires_cold_cache(tmp_path):
    arguments = [sys.executable, "-m", "consensio", "aggregate", EXAMPLE, "--method", "majority"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(arguments, capture_output=True, text=True, check=True, env=environment)
        for _ in range(2)
    )
    assert (first.stderr.count("Compiling"), second.stderr.count("Compiling")) == (1, 0)


@pytest.mark.parametrize("command", [("next", "--budget", "5"), ("report", "-o", "page.html")])
def test_local_only_command_rejects_cluster_before_reading(cli, command):
    run = cli(*command, "absent.csv", "--cluster", "local")
    assert run.status == 2
    assert f"{command[0]} does not run on a cluster" in run.err


def test_uncertainty_threshold_is_per_target():
    rows = [
        (item, rater, target, unit * (item + rater * (20 if item == 0 else 1)))
        for item in range(9)
        for rater in range(3)
        for target, unit in (("grams", 1000.0), ("kilos", 1.0), ("tonnes", 0.001))
    ]
    labels = pl.DataFrame(rows, ["item", "rater", "target", "label"], orient="row")
    result = consensio.aggregate(labels, "continuous", "mean", target="target")
    assert "Of 27 answers, 3 are uncertain" in result.summary
