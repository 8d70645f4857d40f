"""Workbooks, and the limits on files that unpack to more than they hold."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from jaxkt.data.readers.options import option
from jaxkt.data.readers.sources.table import HEAD_ROWS, Source, Table, listing, text_table
from jaxkt.errors import InputError

MOST_UNPACKED_BYTES = 2 * 10**9
MOST_EMPTY_CELLS = 20_000_000
_CELL = re.compile(rb' r="([A-Z]+)(\d+)"')
_FILLED_CELL_PAST_Z = re.compile(rb' r="([A-Z]{2,})(\d+)"[^>]*(?<!/)>')


def check_archive(path: Path) -> None:
    """Refuse a zip archive, such as a workbook, that would unpack to too much."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise too_packed(path, "Save it as CSV.")
        for member in archive.namelist():
            if re.search(r"worksheets/[^/]+\.xml$", member):
                _refuse_far_cells(path, archive, member)


def too_packed(path: Path, remedy: str) -> InputError:
    return InputError(f"{path} unpacks to over {MOST_UNPACKED_BYTES // 10**9} GB. {remedy}")


def _refuse_far_cells(path: Path, archive: zipfile.ZipFile, sheet: str) -> None:
    """A sheet is loaded as one rectangle, and a single stray cell can make that larger than memory."""
    filled = 0
    lowest = (b"A", b"0")
    wide: dict[bytes, bytes] = {}
    with archive.open(sheet) as xml:
        rest = b""
        while block := xml.read(2**22):
            whole, _, rest = (rest[-100_000:] + block).rpartition(b"c>")  # only a filled cell is closed so
            filled += whole.count(b"c>")
            wide.update(_FILLED_CELL_PAST_Z.findall(whole))
            if last := _CELL.match(whole, max(whole.rfind(b' r="'), 0)):
                lowest = last[1], last[2]
    rightmost = max([lowest, *wide.items()], key=lambda cell: _column_number(cell[0]))
    if int(lowest[1]) * _column_number(rightmost[0]) - filled > max(MOST_EMPTY_CELLS, 50 * filled):
        ends = " and ".join(b"".join(cell).decode() for cell in dict.fromkeys([lowest, rightmost]))
        raise InputError(
            f"{path} has a sheet that is almost empty, but reaches to the cell {ends}. "
            "Clear any stray cell there, or save the sheet as CSV."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def sheets(path: Path, wanted: str | None) -> list[Source]:
    import fastexcel

    try:
        check_archive(path)
        workbook = fastexcel.read_excel(path.read_bytes())
        names = workbook.sheet_names
        if wanted is not None and wanted not in names:
            raise InputError(
                f"{path} has no sheet {wanted!r}. Set {option('sheet')} to one of {listing(names)}."
            )
        loaded = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in (names if wanted is None else [wanted])
        ]
        grids = {sheet.name: sheet.to_polars() for sheet in loaded if wanted or sheet.visible == "visible"}
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a workbook that can be opened ({str(error).splitlines()[0]}). "
            "Unpack it if it is an archive; otherwise save it again as .xlsx, without a password."
        ) from error
    found = [_sheet(f"{path}, sheet {name!r}", path, grid) for name, grid in grids.items() if grid.width]
    if not found:
        raise InputError(f"{path} is empty. Export the data again.")
    return found


def _sheet(name: str, path: Path, grid: pl.DataFrame) -> Source:
    top = [[cell or "" for cell in row] for row in grid.head(HEAD_ROWS).rows()]

    def below(header: int) -> Table:
        cells = grid.slice(header + 1).lazy()
        table = text_table(name, path, top, header, grid.width, lambda job: job(cells))
        return replace(table, from_workbook=True)

    return Source(name, top, below, path)
