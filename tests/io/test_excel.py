import io
import re
import subprocess
import sys
import zipfile
from datetime import date, datetime, time

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import consensio
from consensio import InputError
from consensio.io.formats.excel import ExcelSource
from tests.io.diagnostics import get_diagnostic_text
from tests.io.workbooks import LABELS, NOTES, build_workbook

FIRST_SHEET = "xl/worksheets/sheet1.xml"


def build_openpyxl_workbook(rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for reference, value in cells.items():
        book.active[reference] = value
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def replace_in_workbook(content, pattern, replacement, part=FIRST_SHEET):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, re.sub(pattern, replacement, data) if name == part else data)
    return stream.getvalue()


def open_sheet(content, sheet=None):
    return ExcelSource.from_content("book.xlsx", content, sheet, LABELS[0].__contains__)


def read_labels(content):
    return open_sheet(content).read_frame(["label"])["label"].to_list()


def build_label_workbook(values):
    return build_openpyxl_workbook([["item", "label"], *([1, value] for value in values)])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(text, text) for text in ["007", "1.50", "1e5", "NA", "null", "NaN", "'=1", "1" * 19]],
        *[(text, text) for text in ["#N/A", "#DIV/0!", "2020-01-02 00:00:00", 'a t="e"><v>']],
        (7, "7"),
        (7.0, "7"),
        (-100, "-100"),
        (0.1234567890123456, "0.1234567890123456"),
        (1.5e-12, "1.5e-12"),
        (123456789012345, "123456789012345"),
        (1234567890123450000, "1234567890123450000"),
        (True, "true"),
        (date(2020, 1, 2), "2020-01-02"),
        (datetime(2020, 1, 2, 3, 4, 5), "2020-01-02 03:04:05"),
        (time(3, 4, 5), "03:04:05"),
        (" yes ", "yes"),
        ("  ", None),
        (None, None),
    ],
)
def test_cells_are_read_as_csv_strings(value, text):
    assert read_labels(build_label_workbook([value, 1, "word"])) == [text, "1", "word"]


def test_ids_beyond_float_precision_stay_distinct():
    content = replace_in_workbook(
        build_label_workbook([55, 66]), rb"<v>(55|66)<", rb"<v>12345678901234567\1<"
    )
    assert read_labels(content) == ["1234567890123456755", "1234567890123456766"]


@given(st.lists(st.floats(-1e300, 1e300).map(lambda x: float(f"{x:.15g}")), min_size=1))
def test_floats_keep_full_precision(numbers):
    assert [*map(float, read_labels(build_label_workbook(numbers)))] == numbers


def test_late_string_in_numeric_column_is_read():
    assert read_labels(build_label_workbook([1] * 3000 + ["unsure"]))[-2:] == ["1", "unsure"]


def test_formula_requires_cached_result():
    assert read_labels(
        replace_in_workbook(build_label_workbook(["=1+1"]), rb"<v ?/>|<v></v>", b"<v>2</v>")
    ) == ["2"]
    sheet = open_sheet(build_label_workbook([1, "=1+1"]))
    assert len(sheet.read_frame(["item"])) == 2
    with pytest.raises(InputError, match="row 3 has a formula without a result"):
        sheet.read_frame(["label"])


@pytest.mark.parametrize("origin", [(0, 0), (3, 2), (80, 0)])
def test_row_numbers_match_excel(origin):
    sheet = open_sheet(
        build_workbook(origin=origin, Data=[["Round 2"], [], *LABELS[:2], [], *LABELS[2:]])
    )
    assert sheet.header == LABELS[0]
    assert sheet.read_frame(["item"])["item"].to_list() == ["007", None, "7", "7"]
    assert sheet.format_location(2) == f"book.xlsx, row {origin[0] + 6}"


@pytest.mark.parametrize(
    ("content", "sheet"),
    [
        (build_workbook(Empty=[], Data=LABELS), None),
        (build_workbook(Notes=NOTES, Data=LABELS), None),
        (build_workbook(hidden=["Old"], Old=LABELS, Data=LABELS), None),
        (build_workbook(hidden=["Data"], Old=LABELS, Data=LABELS), "DATA"),
        (build_workbook(Old=LABELS, Data=LABELS), "2"),
    ],
    ids=["empty", "notes", "hidden", "name", "number"],
)
def test_selected_sheet_is_in_source_name(content, sheet):
    assert open_sheet(content, sheet).name == "book.xlsx (sheet 'Data')"


def test_sheet_title_takes_precedence_over_number():
    assert "sheet '1'" in open_sheet(build_workbook(Data=LABELS, **{"1": LABELS}), "1").name


@pytest.mark.parametrize(
    ("content", "sheet", "message"),
    [
        (build_workbook(A=LABELS, B=LABELS), None, "several sheets: 'A', 'B'. Set `sheet`"),
        (build_workbook(A=LABELS, B=LABELS), "0", "no sheet '0'. Set `sheet` to one of 'A', 'B'"),
        (build_workbook(A=LABELS, B=[]), "b", r"\(sheet 'B'\) is empty"),
        (build_workbook(A=[]), None, "book.xlsx is empty"),
        (build_workbook(hidden=["B"], A=[], B=LABELS), None, "hidden sheets: 'B'"),
        (build_workbook(A=LABELS)[:900], None, "damaged"),
        (
            replace_in_workbook(build_workbook(A=LABELS), rb"(?s)</sheetData>.*", b"<"),
            None,
            "damaged",
        ),
        (replace_in_workbook(build_workbook(A=LABELS), rb"<v>0<", b"<v>99<"), None, "damaged"),
        (
            build_workbook(A=LABELS).replace(b"xl/workbook", b"xl/document"),
            None,
            "not an xlsx workbook",
        ),
        (
            build_openpyxl_workbook(LABELS, XFD1048576="x"),
            None,
            "1,048,576 rows and 16,384 columns",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_workbook_error_names_cause(content, sheet, message):
    with pytest.raises(InputError, match=message):
        open_sheet(content, sheet)


def test_excessive_compression_ratio_raises():
    with pytest.raises(InputError, match="decompresses to over"):
        open_sheet(
            replace_in_workbook(
                build_workbook(A=LABELS), b"<sheetData>", b"<sheetData>" + b" " * 101_000_000
            )
        )


def test_empty_formatted_cell_does_not_count_toward_limit():
    distant_row = b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    assert read_labels(
        replace_in_workbook(build_workbook(A=LABELS), b"</sheetData>", distant_row)
    ) == ["1", "2.5", "2"]


def test_overstated_shared_string_count_is_ignored():
    count = rb'uniqueCount="\d+"', b'uniqueCount="99999999999"'
    assert read_labels(
        replace_in_workbook(build_workbook(A=LABELS), *count, "xl/sharedStrings.xml")
    ) == ["1", "2.5", "2"]


def test_cell_references_are_optional():
    content = replace_in_workbook(build_workbook(A=LABELS), rb' r="\w+"', b"")
    assert read_labels(content) == ["1", "2.5", "2"]
    distant_row = b'<row r="1048576">' + b"<c><v>1</v></c>" * 5000 + b"</row></sheetData>"
    with pytest.raises(InputError, match="limit 20,000,000 cells"):
        open_sheet(replace_in_workbook(content, b"</sheetData>", distant_row))


@given(st.integers(0, 4000), st.binary(min_size=1, max_size=4))
def test_corrupted_bytes_raise_or_leave_labels_unchanged(position, noise):
    content = build_workbook(A=LABELS)
    try:
        actual = read_labels(content[:position] + noise + content[position + len(noise) :])
    except InputError:
        return
    assert actual == ["1", "2.5", "2"]


def test_workbook_is_read_without_pandas_or_pyarrow(write):
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None); import consensio; "
        "print(len(consensio.aggregate(sys.argv[1], method='mean').items))"
    )
    command = [sys.executable, "-c", script, write(build_workbook(A=LABELS), "labels.xlsx")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "2\n"


def test_workbook_output_equals_csv_output(cli, write):
    text = "\n".join(",".join(map(str, row)) for row in LABELS)
    from_workbook = cli(
        "aggregate", write(build_workbook(A=LABELS), "labels.xlsx"), "--method", "mean"
    )
    assert from_workbook.status == 0
    assert from_workbook.out == cli("aggregate", write(text), "--method", "mean").out


def test_sheet_with_standard_column_names_is_selected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "job.xlsx") as book:
        people = {"name": ["a", "b", "c"], "team": ["t"] * 3, "city": ["u"] * 3}
        pl.DataFrame(people).write_excel(book, "people")
        pl.DataFrame({"item": [1, 1], "rater": ["a", "b"], "label": "x"}).write_excel(book, "work")
    result = consensio.aggregate(tmp_path / "job.xlsx")
    assert result.items["n_labels"].to_list() == [2]
    assert "'people'" in get_diagnostic_text(result, "sheets-skipped")
