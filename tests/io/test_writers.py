import csv
import io
import os
import signal
import subprocess
import sys

import openpyxl
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import consensio
from consensio import InputError
from consensio.cli import terminal
from consensio.io.formats.excel import ExcelSource
from consensio.io.inputs import list_paths
from consensio.io.writers import excel
from consensio.io.writers.files import check_destinations, has_formulas, write_table

COMMAND = [sys.executable, "-m", "consensio"]
LABELS = "item,rater,label\na,ann,yes\na,bob,yes\nb,ann,no\n"
SPREADSHEETS = [".csv", ".tsv", ".xlsx"]
SPECIAL_IDS = ["=1+1", "'=1", "-5", "+5", "-x", "@a", "007", "7", "1e5", "NA", "a,b", 'a"b', "a\tb"]
SPECIAL_IDS += [
    "a\nb",
    "a\rb",
    "\x1b[2J",
    "é",
    "http://a.b",
    "{=1}",
    "_x0041_",
    "<r>&</r>",
    "1" * 20,
]
FRAGMENTS = st.sampled_from([*SPECIAL_IDS, *"'\"=-, ;\x01", "<r>", "</r>"])
TEXT = st.lists(FRAGMENTS | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=3))
IDS = st.lists(TEXT.map("".join).map(str.strip).filter(bool), min_size=1, max_size=8, unique=True)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, devices and pipes")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


@pytest.mark.parametrize("suffix", SPREADSHEETS)
@given(ids=IDS)
@example(ids=SPECIAL_IDS)
@example(ids=["<r>\x01_x0041_</r>"])
def test_ids_round_trip(output_directory, suffix, ids):
    table = pl.DataFrame({"item": ids, "rater": "ann", "label": "yes"})
    write_table(table, path := output_directory / f"labels{suffix}")
    items = consensio.aggregate(path, method="majority").items
    assert sorted(items["item"].cast(pl.String)) == sorted(ids)


@pytest.mark.parametrize(
    ("suffix", "read"),
    [(".parquet", pl.read_parquet), (".jsonl", pl.read_ndjson), (".ndjson", pl.read_ndjson)],
)
@given(ids=IDS)
def test_parquet_and_json_are_not_escaped(output_directory, suffix, read, ids):
    write_table(table := pl.DataFrame({"=item": ids}), path := output_directory / f"items{suffix}")
    assert read(path).equals(table)


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1))
def test_large_integers_round_trip_in_workbook(output_directory, numbers):
    write_table(pl.DataFrame({"item": numbers}), path := output_directory / "numbers.xlsx")
    sheet = ExcelSource.from_content("numbers", path.read_bytes(), None, "item".__eq__)
    assert sheet.read_frame(["item"])["item"].to_list() == [*map(str, numbers)]


@pytest.mark.parametrize("suffix", SPREADSHEETS)
def test_cli_output_is_valid_gold(cli, tmp_path, suffix):
    labels, gold = tmp_path / "labels.parquet", tmp_path / f"gold{suffix}"
    table = pl.DataFrame({"item": SPECIAL_IDS, "rater": "ann", "label": "=yes"})
    table.write_parquet(labels)
    assert cli("aggregate", labels, "--method", "majority", "-o", gold).status == 0
    table.with_columns(label=pl.lit("no")).write_parquet(labels)
    items = consensio.aggregate(labels, method="majority", gold=gold).items
    assert items["label"].to_list() == ["=yes"] * len(SPECIAL_IDS)


def test_workbook_has_string_cells_and_frozen_bold_header(tmp_path):
    row = {"=a": "=1+1", "b": "http://a.b", "c": "007", "d": -1.5, "e": 10**15, "f": True}
    write_table(pl.DataFrame([row | {"g": float("inf"), "h": None}]), path := tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(path).active
    expected = ["=1+1", "http://a.b", "007", -1.5, str(10**15), True, "inf", None]
    assert [cell.value for cell in sheet[2]] == expected
    assert "".join(cell.data_type for cell in sheet[2][:7]) == "sssnsbs"
    assert all(cell.font.bold and cell.data_type == "s" for cell in sheet[1])
    assert sheet.freeze_panes == "A2"
    assert sheet["B2"].hyperlink is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (range(excel.MAX_ROW_COUNT + 1), "1,048,576 rows"),
        (["x" * 32_768], "32,767 characters"),
        (["_x005F_x0041_"], "read back"),
        (["_x0041\x01"], "read back"),
    ],
)
def test_exceeding_excel_limits_preserves_existing_file(write, values, message):
    path = write("earlier", "items.xlsx")
    with pytest.raises(InputError, match=f"items.xlsx.*{message}.*Write .csv"):
        write_table(pl.DataFrame({"item": values}), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_header_and_categories_are_escaped_but_not_numbers(tmp_path):
    table = pl.DataFrame(
        {"=a": ["-1.5"], "b": [-2], "c": pl.Series(["@c"], dtype=pl.Enum(["@c"])), "d": [["x"]]}
    )
    write_table(table, path := tmp_path / "t.csv")
    rows = [*csv.reader(io.StringIO(path.read_text()))]
    assert rows == [["'=a", "b", "c", "d"], ["-1.5", "-2", "'@c", '["x"]']]
    assert [has_formulas(table.select(name), path) for name in table.columns] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("row", "option", "name", "is_reported"),
    [
        ("b,=bob,no", "--raters", "out.csv", True),
        ("b,=bob,no", "--raters", "out.xlsx", False),
        ("b,=bob,no", "--probabilities", "out.csv", False),
        ("a,cy,=no", "--probabilities", "out.tsv", True),
    ],
)
def test_summary_reports_escaping(cli, write, row, option, name, is_reported):
    path = write(LABELS + row)
    run = cli("aggregate", path, "--method", "majority", option, path.with_name(name))
    assert run.status == 0
    assert ("--no-escape" in run.err) == is_reported


@pytest.mark.parametrize("name", ["out.json", "out.csv.gz", "out.xls", "out"])
def test_unsupported_extension_error_lists_choices(cli, write, name):
    path = write(LABELS)
    run = cli("aggregate", path, "-o", path.with_name(name))
    assert run.status == 2
    assert f"{name}'. Use one of .csv" in run.err


@pytest.mark.parametrize("suffix", [*SPREADSHEETS, ".jsonl"])
def test_binary_column_requires_parquet(tmp_path, suffix):
    with pytest.raises(InputError, match="'image' has binary data"):
        write_table(pl.DataFrame({"image": [{"bytes": [b"\xff"]}]}), tmp_path / f"t{suffix}")


def test_file_in_input_directory_is_not_overwritten(write, tmp_path):
    with pytest.raises(InputError, match="also an input"):
        check_destinations([write(LABELS)], list_paths(tmp_path))


def test_invalid_destination_raises_before_fitting(tmp_path):
    (tmp_path / "directory.csv").mkdir()
    for name in "directory.csv", "x" * 300 + ".csv":
        with pytest.raises(InputError, match="Cannot write"):
            check_destinations([tmp_path / name], [])


def test_terminal_output_escapes_markup_and_control_characters(cli, tmp_path, capsys):
    terminal.print_table(pl.DataFrame({"[/b]\x1b[2J": ["[red]a\x07:smile:"]}), "Items")
    output = capsys.readouterr().out
    assert r"[/b]\x1b[2J" in output
    assert r"[red]a\x07:smile:" in output
    for arguments in [tmp_path / "\x1b[2J.csv"], ["a.csv", "--\x1b[2J"]:
        assert "\x1b[2J" not in cli("aggregate", *arguments).err


@posix_only
def test_file_redirected_to_standard_input_is_not_overwritten(write):
    with (path := write(LABELS)).open() as stream:
        run = subprocess.run(
            [*COMMAND, "aggregate", "-", "-o", path], stdin=stream, capture_output=True, text=True
        )
    assert "also an input" in run.stderr
    assert path.read_text() == LABELS


@posix_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_write_preserves_existing_file(write, tmp_path, signal_number):
    script = (
        "import signal; from consensio.cli.app import main; "
        "from consensio.io.writers import excel; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"excel._write_cell = lambda *_: signal.raise_signal({signal_number:d}); main()"
    )
    command = [sys.executable, "-c", script, "simulate", "-o", write("earlier", "out.xlsx")]
    run = subprocess.run(command, capture_output=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (run.returncode, run.stderr.strip()) == (128 + signal_number, b"")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@posix_only
def test_closed_pipe_prints_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*COMMAND, "simulate"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert run.stderr == b""
