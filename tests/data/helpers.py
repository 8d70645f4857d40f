"""Small files in, plain rows out."""

import csv
import io

import xlsxwriter


def answers(data, *names):
    """The answers as tuples, in the table's order."""
    frame = data.to_polars()
    return frame.select(
        names or [name for name in ("student", "item", "skill", "correct") if name in frame]
    ).rows()


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for place, row in enumerate(rows):
                sheet.write_row(place, 0, row)
    return path
