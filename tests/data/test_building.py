import subprocess
import sys

import numpy as np
import pytest

from jaxkt import InputError
from jaxkt.data.building import from_arrays
from tests.data.helpers import answers


def test_arrays_keep_their_ids_order_and_rows():
    data = from_arrays(
        student=[10, 9, 10, 10],
        item=["b", "a", "a", "a"],
        skill=["y~~x", None, "x", "y"],
        correct=[1, np.nan, 0, 0],
        step=[4, 7, 4, 9],
        columns={"hints": [1, 2, 3, 4]},
        groups={"school": ["n", "s", "n", "n"]},
        item_text={"a": "1 + 1"},
    )
    assert answers(data) == [(9, "a", None, None), (10, "b", "x~~y", 1), (10, "a", "x", 0), (10, "a", "y", 0)]
    assert answers(data, "step", "hints", "school") == [(0, 2, "s"), (0, 1, "n"), (0, 3, "n"), (1, 4, "n")]
    assert data.source_row.tolist() == [1, 0, 2, 3]
    assert data.bank.item_text == {"a": "1 + 1"}


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"correct": [1, 0.5]}, r"correct\[1\] is 0.5"),
        ({"item": [1]}, "item has 1 entries"),
        ({"student": ["a", None]}, r"student\[1\] is blank"),
        ({"groups": {"g": [1, 2]}}, "changes within a student"),
        ({"student": [], "correct": []}, "no answers"),
    ],
)
def test_bad_arrays_are_refused(changed, cause):
    with pytest.raises(InputError, match=cause):
        from_arrays(**{"student": [1, 1], "correct": [1, 0], **changed})


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("jaxkt.data.building", {"polars", "jax"}),
        ("jaxkt.data.readers.read", {"jax", "pandas"}),
        ("jaxkt.cli.commands.data", {"polars", "jax", "numpy"}),
    ],
)
def test_imports_stay_light(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not absent & set(loaded.split())
