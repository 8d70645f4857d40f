"""Small tables about students or items, opened as `jaxkt.read` opens those that go with the answers."""

import numpy as np

from jaxkt.data.readers import names
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.side_tables.tables import item_column, open_side_table, read_texts
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.errors import InputError


class SideTable:
    """A path, or a pandas, Polars or Arrow table. Messages call it by its path, or else by `name`.

    Attributes:
        student_column, item_column, skill_column: the column that `jaxkt.read` would take for each.
    """

    def __init__(self, source: object, name: str) -> None:
        self._table = open_side_table(source, ReadOptions(), name)
        self.name = self._table.name

    @property
    def student_column(self) -> str | None:
        return self.find(*names.STUDENT)

    @property
    def item_column(self) -> str:
        return item_column(self._table, None)

    @property
    def skill_column(self) -> str | None:
        return self.find(*names.SKILL)

    def find(self, *names: str) -> str | None:
        """The column with the first of `names` that is there, however it is spelled."""
        return self._table.find(*names)

    def texts(self, column: str) -> list[str]:
        """The cells of a column, tidied as ids are. A blank is the empty text."""
        cells = Cells(self._table, [column]).labels(column)
        texts = cells.vocabulary.texts
        return [texts[code] if code >= 0 else "" for code in cells.codes.tolist()]

    def numbers(self, column: str) -> np.ndarray:
        """The cells of a column as floats. A blank is NaN."""
        return Cells(self._table, numbers={column: None}).numbers(column)

    def error(self, row: int, column: str, problem: str) -> InputError:
        """An error to raise about one cell. `row` counts from 0, and the message counts as the user does."""
        return self._table.error(row, column, problem)


def read_item_texts(source: object) -> dict[str, str]:
    """The text of each item, from anything that `jaxkt.read` takes as a table for `item_text`."""
    return read_texts(source, "item", ReadOptions())
