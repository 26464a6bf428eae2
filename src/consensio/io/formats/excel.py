"""An xlsx worksheet, read as the strings that an equivalent CSV file would contain."""

import io
import lzma
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.io import limits
from consensio.io.inference.header import MAX_HEADER_ROW_COUNT, find_header

_WORKBOOK_PART, _RELATIONSHIPS_PART = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, ElementTree.ParseError),
    *(EOFError, LookupError, OSError, RuntimeError, ValueError),
)
_FILLED_CELL = r"<(?:\w+:)?c(?:\s[^>]*[^/])?>"
_ROW = r"<(?:\w+:)?row\b[^>]*>"
_ERROR_TYPE = re.compile(rb"""t=["']e["'](?=[^<>]*><(?:\w+:)?[fv]\b)""")
_NUMBER_CELL = rb'<c((?: (?!t=)[\w:]+="[^"]*")*)(?: t="n")?((?: (?!t=)[\w:]+="[^"]*")*)>'
_LONG_NUMBER = re.compile(_NUMBER_CELL + rb"<v>(-?\d{16,}|-?\d\.?\d*[eE]\+?(?:1[5-9]|2\d))</v>")
_UNCOMPUTED_FORMULA = re.compile(_NUMBER_CELL + rb"<f>[^<]*</f>(?:<v ?/>|<v></v>)?(?=</c>)")
# The parser preallocates as many shared strings as the file declares.
_DECLARED_COUNT = re.compile(rb"""uniqueCount\s*=\s*["'][^"'<>]*["'](?=[^<>]*>)""")
_MERGED_RANGE = re.compile(
    rb"""mergeCell\s[^<>]*?ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']"""
)
_NO_RESULT = "\ue000"  # private-use character that marks a formula without a cached result
_MIDNIGHT, _DUMMY_DATE = " 00:00:00", "1899-12-31 "


class SheetEntry(NamedTuple):
    title: str
    part: str | None  # archive member, or None for a chart
    is_visible: bool


class MergedRange(NamedTuple):
    """The first column of a merged cell, with zero-based indices."""

    column: int
    start_row: int
    stop_row: int


@dataclass(frozen=True, kw_only=True, eq=False)
class ExcelSource(Source):
    sheet_cells: pl.DataFrame  # including the header and the rows above it
    title: str | None = None  # set if every sheet of the workbook is opened
    skipped_sheets: Sequence[str] = ()  # titles of other non-empty sheets, if `sheet` is not set

    @classmethod
    def from_content(
        cls, name: str, content: bytes, sheet: str | None, is_known: Callable[[str], bool]
    ) -> Self:
        """Open `sheet`, or infer it if None. See `find_header` for `is_known`."""
        with _wrap_corruption_errors(name):
            book = Workbook(name, content)
            if sheet is None:
                grid, other_titles = book.infer_grid(is_known)
            else:
                grid, other_titles = book.load_grid(book.find_sheet(sheet)), []
            if grid.is_empty:
                raise InputError(f"{grid.name} is empty.")
            return replace(cls._from_grid(grid, is_known), skipped_sheets=other_titles)

    @classmethod
    def open_sheets(cls, name: str, content: bytes, is_known: Callable[[str], bool]) -> list[Self]:
        """Open every visible sheet that is not empty."""
        with _wrap_corruption_errors(name):
            if not (grids := Workbook(name, content).load_filled_grids()):
                raise InputError(f"{name} has no visible sheet with values.")
            return [
                replace(cls._from_grid(grid, is_known), title=title)
                for title, grid in grids.items()
            ]

    @classmethod
    def _from_grid(cls, grid: "Grid", is_known: Callable[[str], bool]) -> Self:
        row, header = grid.locate_header(is_known)
        return cls(
            name=grid.name,
            header=header,
            first_row=row + 2,
            is_typed=False,
            sheet_cells=grid.read_text(),
        )

    @property
    def cells(self) -> pl.DataFrame:
        """The rows below the header."""
        return self.sheet_cells.slice(self.first_row - 1)

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        columns = [self.cells.to_series(position) for position in positions]
        for column in columns:
            if (row := column.index_of(_NO_RESULT)) is not None:
                raise InputError(
                    f"{self.format_location(row)} has a formula without a result. "
                    "Open and save the file in a spreadsheet application to compute it."
                )
        return [DictionaryColumn.from_series(column) for column in columns]


class Grid:
    """The cells of one worksheet, including any rows above the header."""

    def __init__(
        self, name: str, title: str, archive: bytes, merged_ranges: Sequence[MergedRange]
    ) -> None:
        import fastexcel

        self.name, self._title, self._reader = name, title, fastexcel.read_excel(archive)
        self._merged_ranges = merged_ranges
        self._text = self._load_cells("string").select(pl.all().str.strip_chars().replace("", None))
        counts = [count for column in self._text if (count := column.count())]
        self.width, self.height = len(counts), max(counts, default=0)
        self.is_empty = not counts

    def can_be_wide(self) -> bool:
        """Rater columns share values or are numeric."""
        values = pl.concat(column.drop_nulls().unique() for column in self._text)
        n_numeric = sum(column.cast(pl.Float64, strict=False).count() > 0 for column in self._text)
        return values.is_duplicated().any() or n_numeric > 1

    def locate_header(self, is_known: Callable[[str], bool]) -> tuple[int, list[str]]:
        """Return the zero-based header row and the column names."""
        is_filled = self._text.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        first_row = is_filled.arg_true()[0]
        rows = self._text.slice(first_row, MAX_HEADER_ROW_COUNT).fill_null("").rows()
        row = find_header(rows, is_known).row
        return first_row + row, list(rows[row])

    def read_text(self) -> pl.DataFrame:
        columns = list(map(_restore_precision, self._text, self._load_cells("float")))
        if any(_has_padding(column) for column in columns):
            columns = list(map(_strip_padding, columns, self._load_cells("datetime")))
        return pl.DataFrame(columns)

    def _load_cells(self, dtype: Literal["string", "float", "datetime"]) -> pl.DataFrame:
        """Load all cells as `dtype`. Cells that cannot be converted are null."""
        sheet = self._reader.load_sheet(self._title, header_row=None, skip_rows=0, dtypes=dtype)
        if not self._merged_ranges:
            return sheet.to_polars()
        cells = sheet.to_polars()
        first_column = min((info.absolute_index for info in sheet.selected_columns), default=0)
        return _fill_merged_cells(cells, self._merged_ranges, first_column)


class Workbook:
    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._archive = name, zipfile.ZipFile(io.BytesIO(content))
        size = sum(part.file_size for part in self._archive.infolist())
        limits.check_decompressed_size(name, len(content), size)
        if _WORKBOOK_PART not in self._archive.namelist():
            raise InputError(
                f"{name} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx "
                "or CSV."
            )
        parts = {
            link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"]).lstrip("/")
            for link in ElementTree.fromstring(self._read_part(_RELATIONSHIPS_PART))
            if link.attrib["Type"].endswith("/worksheet")
        }
        self._entries = []
        for sheet in ElementTree.fromstring(self._read_part(_WORKBOOK_PART)).iterfind(
            "{*}sheets/{*}sheet"
        ):
            attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            is_visible = attributes.get("state", "visible") == "visible"
            self._entries.append(
                SheetEntry(attributes["name"], parts.get(attributes["id"]), is_visible)
            )

    def find_sheet(self, sheet: str) -> SheetEntry:
        """Titles take precedence over numbers, since sheets are often named by year or round."""
        by_number = {str(number): entry for number, entry in enumerate(self._entries, 1)}
        by_title = {entry.title.strip().casefold(): entry for entry in self._entries}
        if (entry := (by_number | by_title).get(sheet.strip().casefold())) is None:
            titles = format_list([entry.title for entry in self._entries])
            raise InputError(
                f"{self._name} has no sheet {format_value(sheet)}. Set ",
                Option("sheet"),
                f" to one of {titles}.",
            )
        return entry

    def load_filled_grids(self) -> dict[str, Grid]:
        """Return the visible sheets that are not empty, by title."""
        grids = {
            entry.title: self.load_grid(entry)
            for entry in self._entries
            if entry.is_visible and entry.part
        }
        return {title: grid for title, grid in grids.items() if not grid.is_empty}

    def infer_grid(self, is_known: Callable[[str], bool]) -> tuple[Grid, list[str]]:
        """Return the sheet that contains the labels, and the other non-empty sheets' titles."""
        filled = self.load_filled_grids()
        for title, grid in filled.items():
            other_titles = [other for other in filled if other != title]
            if all(_is_better_sheet(grid, filled[other], is_known) for other in other_titles):
                return grid, other_titles
        if filled:
            raise InputError(
                f"{self._name} has several sheets: {format_list(list(filled))}. Set ",
                Option("sheet"),
                ", or ",
                Option("rater", "@sheet"),
                " if each sheet has the labels of one rater.",
            )
        if hidden := [entry.title for entry in self._entries if not entry.is_visible]:
            raise InputError(
                f"{self._name} is empty except for hidden sheets: {format_list(hidden)}. Set ",
                Option("sheet"),
                ".",
            )
        raise InputError(f"{self._name} is empty.")

    def load_grid(self, entry: SheetEntry) -> Grid:
        name = (
            f"{self._name} (sheet {format_value(entry.title)})"
            if len(self._entries) > 1
            else self._name
        )
        if entry.part is None:
            raise InputError(f"{name} is not a table. Select another with ", Option("sheet"), ".")
        xml = self._read_part(entry.part)
        _check_extent(name, xml)
        sheets = {other.part for other in self._entries}
        with zipfile.ZipFile(repacked := io.BytesIO(), "w") as archive:
            archive.writestr(entry.part, _convert_lossy_cells(xml))
            for part in set(self._archive.namelist()) - sheets:
                archive.writestr(part, _DECLARED_COUNT.sub(b"", self._read_part(part)))
        merged_ranges = [
            MergedRange(_parse_column_letters(letters.decode()) - 1, int(first) - 1, int(last))
            for letters, first, last in _MERGED_RANGE.findall(xml)
        ]
        return Grid(name, entry.title, repacked.getvalue(), merged_ranges)

    def _read_part(self, part: str) -> bytes:
        """Read at most the declared size, which was checked, even if the member is larger."""
        with self._archive.open(part) as stream:
            return stream.read(self._archive.getinfo(part).file_size)


def _fill_merged_cells(
    cells: pl.DataFrame, merged_ranges: Sequence[MergedRange], first_column: int
) -> pl.DataFrame:
    """Copy the value of each merged cell to all of its rows. `cells` starts at `first_column`."""
    source_rows = defaultdict[int, Integers](lambda: np.arange(cells.height))
    for column, start_row, stop_row in merged_ranges:
        if 0 <= column - first_column < cells.width:
            source_rows[column - first_column][start_row:stop_row] = start_row
    return cells.with_columns(
        cells.to_series(index).gather(rows) for index, rows in source_rows.items()
    )


def _is_better_sheet(grid: Grid, other: Grid, is_known: Callable[[str], bool]) -> bool:
    """Labels need three columns, whereas instructions have one and a codebook has two."""
    if other.width == 1:
        return grid.width > 1
    n_known, n_other_known = (
        sum(map(is_known, sheet.locate_header(is_known)[1])) for sheet in (grid, other)
    )
    if n_known >= 3 and not n_other_known and not other.can_be_wide():
        return True
    if grid.width < 3 or grid.height <= other.height:
        return False
    return other.width == 2 and (n_other_known < 2 or n_known >= 3)


@contextmanager
def _wrap_corruption_errors(name: str) -> Iterator[None]:
    from fastexcel import FastExcelError

    try:
        yield
    except InputError:
        raise
    except (FastExcelError, *_CORRUPTION_ERRORS) as error:
        raise InputError(
            f"{name} is damaged, or is not a workbook: {format_value(error)}"
        ) from None


def _check_extent(name: str, xml: bytes) -> None:
    """The parser allocates every cell up to the last one, and aborts if memory runs out."""
    tag, is_cell = pl.col("tag"), pl.col("is_cell")
    row = tag.str.extract(r"""\sr\s*=\s*["'][A-Za-z]*(\d+)""").cast(pl.Float64)
    letters = tag.str.extract(r"""\sr\s*=\s*["']([A-Za-z]+)""")
    tags = pl.Series("tag", [xml.decode(errors="replace")]).str.extract_all(
        f"{_ROW}|{_FILLED_CELL}"
    )
    references = tags.explode().drop_nulls().to_frame()
    references = references.select(is_cell=~tag.str.contains(_ROW), row=row, letters=letters)
    # A row or cell without a reference follows its predecessor.
    is_implicit = is_cell & pl.col("letters").is_null()
    filled, last_row, unnumbered, max_implicit_count = references.select(
        filled=is_cell.sum(),
        last_row=pl.col("row").forward_fill().filter(is_cell).max().fill_null(0),
        unnumbered=(~is_cell & pl.col("row").is_null()).sum(),
        max_implicit_count=(~is_cell)
        .cum_sum()
        .filter(is_implicit)
        .unique_counts()
        .max()
        .fill_null(0),
    ).row(0)
    last_column = max(
        map(_parse_column_letters, references["letters"].drop_nulls().unique()), default=0
    )
    height, width = last_row + unnumbered, last_column + max_implicit_count
    if height * width > max(limits.MAX_CELL_COUNT, limits.MAX_CELLS_PER_VALUE * filled):
        raise InputError(
            f"{name} spans {height:,.0f} rows and {width:,} columns, nearly all empty (limit "
            f"{limits.MAX_CELL_COUNT:,} cells). Delete the stray cells far from the "
            "table (Ctrl-End selects the last)."
        )


def _parse_column_letters(letters: str) -> int:
    digits = [int(letter, 36) - 9 for letter in letters[:10]]
    return sum(digit * int(26**power) for power, digit in enumerate(reversed(digits)))


def _convert_lossy_cells(xml: bytes) -> bytes:
    """The parser would drop errors such as #N/A and uncomputed formulas, and round long ids."""

    def format_text_cell(cell: re.Match[bytes], text: str) -> bytes:
        return b'<c%b%b t="str"><v>%b</v>' % (cell[1], cell[2], text.encode())

    xml = _ERROR_TYPE.sub(b't="str"', xml)
    xml = _UNCOMPUTED_FORMULA.sub(lambda cell: format_text_cell(cell, _NO_RESULT), xml)
    return _LONG_NUMBER.sub(
        lambda cell: format_text_cell(cell, f"{Decimal(cell[3].decode()):f}"), xml
    )


def _restore_precision(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The parser rounds to nine decimals when it converts numbers to strings."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    if not is_rounded.any():
        return text
    return numbers.cast(pl.String).zip_with(is_rounded, text)


def _has_padding(text: pl.Series) -> bool:
    return (text.str.ends_with(_MIDNIGHT) | text.str.starts_with(_DUMMY_DATE)).any()


def _strip_padding(text: pl.Series, datetimes: pl.Series) -> pl.Series:
    """The parser adds midnight to every date, and a dummy date to every time of day."""
    is_datetime = datetimes.is_not_null() & text.str.contains(":", literal=True).fill_null(False)
    if text.filter(is_datetime).str.starts_with(_DUMMY_DATE).all():
        return text.str.strip_prefix(_DUMMY_DATE).zip_with(is_datetime, text)
    if text.filter(is_datetime).str.ends_with(_MIDNIGHT).all():
        return text.str.strip_suffix(_MIDNIGHT).zip_with(is_datetime, text)
    return text
