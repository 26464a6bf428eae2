"""In-memory xlsx workbooks."""

import io

import xlsxwriter

LABELS = [["item", "rater", "label"], ["007", "ann", 1], [7, "ann", 2.5], [7, "bob", 2]]
NOTES = [["Instructions"], ["Rate each one"]]


def build_workbook(hidden=(), origin=(0, 0), **sheets):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(origin[0] + number, origin[1], row)
            if title in hidden:
                sheet.hide()
            else:
                sheet.activate()
    return stream.getvalue()
