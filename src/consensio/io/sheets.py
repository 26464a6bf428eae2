"""Workbooks in which each sheet contains the labels of one rater."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.io.formats.excel import ExcelSource
from consensio.io.inference import roles
from consensio.io.inference.name_hints import is_gold_name


def select_rater_sheets(sheets: Sequence[ExcelSource], options: Options) -> list[ExcelSource]:
    """Drop the gold sheet, and sheets such as instructions that lack the columns of labels.

    A sheet with the shape of a rater's sheet is kept, so that a misnamed column raises an error.
    """
    shapes = set()
    readable = []
    for sheet in sheets:
        with suppress(InputError):
            roles.find_long_roles(sheet, options, with_rater=False)
            readable.append(sheet)
            shapes.add(sheet.cells.shape)
    selected = [
        sheet
        for sheet in sheets
        if (sheet in readable or sheet.cells.shape in shapes) and not is_gold_name(str(sheet.title))
    ]
    if not selected:
        return list(sheets)
    skipped = [str(sheet.title) for sheet in sheets if sheet not in selected]
    return [replace(selected[0], skipped_sheets=skipped), *selected[1:]]
