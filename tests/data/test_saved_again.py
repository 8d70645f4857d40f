"""The same table, saved in the ways that people and spreadsheets save it."""

import gzip
import unicodedata
import zipfile
from datetime import datetime

import pytest

from jaxkt import InputError, read
from jaxkt.data.readers.sources import archives, text
from jaxkt.data.readers.sources import open as opening
from tests.data.helpers import answers, as_text, write_workbook

LONG = [
    ["user", "item", "skill", "correct"],
    ["Zoé", "q1", "a, b", 1],
    ["007", "q2", "c", 0],
    ["7", "q1", "a, b", 1],
]
WIDE = [["id", "Q1", "Qé2", "Q3"], ["007", 1, "", 0], ["7", 0, 1, 1]]
EXPECTED = {
    "long": [("7", "q1", "a, b", 1), ("007", "q2", "c", 0), ("Zoé", "q1", "a, b", 1)],
    "wide": [("7", "Q1", 0), ("7", "Qé2", 1), ("7", "Q3", 1), ("007", "Q1", 1), ("007", "Q3", 0)],
}
TABLES = {"long": LONG, "wide": WIDE}
LAYOUTS = {
    "plain": lambda rows: rows,
    "title": lambda rows: [["Class 7 results"], [], *rows],
    "details": lambda rows: [["Exported", "today"], ["By", "the office"], *rows],
    "empty rows": lambda rows: [[], *rows[:2], [], ["  "], *rows[2:], ["", "", "", ""]],
    "padded": lambda rows: [[f" {cell} " for cell in row] for row in rows],
    "margin": lambda rows: [["", *row, ""] for row in rows],
    "true and false": lambda rows: [[bool(cell) if cell in (0, 1) else cell for cell in row] for row in rows],
    "capitals": lambda rows: [[rows[0][0].upper(), *rows[0][1:]], *rows[1:]],
}
SAVINGS = {
    "semicolons": lambda rows: as_text(rows, delimiter=";"),
    "tabs": lambda rows: as_text(rows, delimiter="\t"),
    "sep line": lambda rows: "sep=;\n" + as_text(rows, delimiter=";"),
    "all quoted": lambda rows: as_text(rows, quoting=1),
    "spaces before quotes": lambda rows: as_text(rows, quoting=1).replace('","', '", "'),
    "Windows": lambda rows: as_text(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "marked and quoted": lambda rows: as_text(rows, quoting=1).encode("utf-8-sig"),
    "old Mac": lambda rows: as_text(rows, lineterminator="\r"),
    "decomposed": lambda rows: unicodedata.normalize("NFD", as_text(rows)),
    "gzip": lambda rows: gzip.compress(as_text(rows).encode()),
    "no last line end": lambda rows: as_text(rows).rstrip(),
    "data rows end in a separator": lambda rows: as_text([rows[0], *([*row, ""] for row in rows[1:])]),
}


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_in_text_and_workbooks(save, tmp_path, shape, layout):
    rows = LAYOUTS[layout](TABLES[shape])
    assert answers(read(save(as_text(rows)))) == EXPECTED[shape]
    assert answers(read(write_workbook(tmp_path / "a.xlsx", data=rows))) == EXPECTED[shape]


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize("saving", SAVINGS)
def test_dialects(save, shape, saving):
    assert answers(read(save(SAVINGS[saving](TABLES[shape]), "a [1].CSV"))) == EXPECTED[shape]


@pytest.mark.parametrize("shape", TABLES)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(save, shape, encoding):
    path = save(as_text(TABLES[shape]).encode(encoding))
    with pytest.raises(InputError, match=f"not UTF-8.*--encoding.*{encoding}"):
        read(path)
    assert answers(read(path, encoding=encoding)) == EXPECTED[shape]


@pytest.mark.parametrize("column", ["time", "step", "duration", "minutes"])
def test_thousands_are_never_taken_for_fractions(read_text, column):
    def values(*cells, **options):
        rows = (f"a;q;1;{cell}" for cell in cells)
        kept = {"duration": column} if column == "duration" else {"columns": [column] * (column == "minutes")}
        frame = read_text(f"user;item;correct;{column}", *rows, **kept, **options).to_polars()
        return frame[column].to_list()

    for cell in ("11.622", "11,622"):
        with pytest.raises(InputError, match=f"row 3.*{cell}.*--decimal"):
            values(900, cell)
    if column == "step":
        data = read_text("user;item;correct;step", "a;p;1;1.000", "a;q;1;999", decimal=",")
        assert answers(data, "item") == [("q",), ("p",)]
        return
    assert values(9, "11.622", decimal=",") == values(9, "11,622", decimal=".") == [9, 11_622]
    assert values(9, "11.622", decimal=".") == values(9, "11,622", decimal=",") == [9, 11.622]
    assert values("0.5", "11.622") == values("0,5", "11,622") == [0.5, 11.622]
    assert values("0,5", "11.622") == values("0.5", "11,622") == [0.5, 11_622]
    assert values("11.622", "1.011.622") == [11_622, 1_011_622]


def test_whole_numbers_written_with_a_point_are_the_same_ids(read_text):
    data = read_text("user,item,correct", "1.0,7.0,1", "1,8.0,0", q_matrix={7: "x", 8: "y"})
    assert answers(data) == [("1", "8", "y", 0), ("1.0", "7", "x", 1)]


def test_inch_marks_swallow_no_rows(read_text):
    data = read_text("student,item,correct", 'a,5" nail,1', "a,q,0", 'a,7" nail,1')
    assert answers(data, "item") == [('5" nail',), ("q",), ('7" nail',)]


def test_workbook_sheets_dates_and_rows(tmp_path):
    log = [
        ["student", "item", "correct", "date"],
        [1, "b", 1, datetime(1970, 1, 3)],
        [1, "a", 0, datetime(1970, 1, 2)],
    ]
    path = write_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], log=log)
    assert answers(read(path), "student", "item", "time") == [("1", "a", 86_400), ("1", "b", 172_800)]
    write_workbook(path, spring=log, autumn=[[], ["Autumn"], log[0], [1, "b", 2, ""]], winter=log)
    with pytest.raises(InputError, match="sheet 'autumn', row 4, column 'correct'"):
        read(path, sheet="autumn")
    write_workbook(path, spring=log, winter=log)
    with pytest.raises(InputError, match=r"Several sheets.*--sheet"):
        read(path)


def test_damaged_files_are_refused(save, tmp_path):
    zipped = gzip.compress(("student,item,correct\n" + "".join(f"{n},q,1\n" for n in range(50_000))).encode())
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", as_text(LONG))
    for path, cause in [
        (save(zipped[:-2000], "cut.csv.gz"), "complete"),
        (save(b"PAR1 and no more", "a.parquet"), "damaged Parquet"),
        (save(b"PK\x03\x04 and no more", "a.xlsx"), "not a workbook"),
        (tmp_path / "a.zip", "Unpack"),
        (save(bytes(range(1, 5)) + b"\0\xff\n", "a.bin"), "null bytes"),
        (tmp_path / "absent.csv", "does not exist"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(path)


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (opening, "MOST_FILE_BYTES", "a.csv"),
        (archives, "MOST_UNPACKED_BYTES", "a.xlsx"),
        (archives, "MOST_UNPACKED_BYTES", "a.csv.gz"),
        (text, "MOST_LINE_CHARACTERS", "a.csv"),
        (text, "MOST_COLUMNS", "a.csv"),
    ],
)
def test_input_past_a_limit_is_refused(save, tmp_path, monkeypatch, module, limit, name):
    save(as_text([["user", "item", "correct", *"abcdefghijk"], ["a", "q", 1]]), "a.csv")
    write_workbook(tmp_path / "a.xlsx", data=LONG)
    save(gzip.compress(as_text(LONG).encode()), "a.csv.gz")
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(InputError, match="over"):
        read(tmp_path / name)
