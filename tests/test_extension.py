import ast
from pathlib import Path

import numpy as np
import pytest

from jaxkt import InputError, extension


def test_type_checkers_and_python_find_each_name_in_the_same_module():
    source = ast.parse(Path(extension.__file__).read_text())
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    typed = {one.name: node.module for node in imports for one in node.names if node.module != "typing"}
    assert typed == extension._HOMES
    for name, module in typed.items():
        assert getattr(extension, name) is getattr(__import__(module, fromlist=[name]), name)


def test_a_side_table_gives_cells_and_names_the_row_of_a_fault(tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text("User ID;note;answers\n ada ;shy;3\nbo;;\n")
    table = extension.SideTable(path, "the notes")
    assert table.texts(table.student_column) == ["ada", "bo"]
    assert table.texts("note") == ["shy", ""]
    np.testing.assert_array_equal(table.numbers("answers"), [3, np.nan])
    assert table.skill_column is None
    with pytest.raises(InputError, match="row 2, column 'note'"):
        table.numbers("note")
