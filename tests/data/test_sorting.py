import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxkt.data.sort import first_equal, is_sorted, occurrence, stable_order

INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2)
FLOATS = st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 1.5, 1.5000000000000002, 3.0])


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(-1, 2), FLOATS, INTEGERS), min_size=1, max_size=40))
def test_order_equals_pythons_stable_sort(rows):
    keys = [np.array(column, kind) for column, kind in zip(zip(*rows, strict=True), "bdq", strict=True)]
    order = stable_order(keys)
    assert order.tolist() == sorted(range(len(rows)), key=rows.__getitem__)
    assert is_sorted(keys) == (rows == sorted(rows))
    assert first_equal(keys).tolist() == [rows.index(row) for row in rows]
    assert occurrence(keys).tolist() == [rows[:place].count(row) for place, row in enumerate(rows)]


def test_long_keys_that_tie_on_their_top_bits():
    random = np.random.default_rng(0)
    keys = [random.integers(size=100_000, low=0, high=high) for high in (3, 4, 2**62)]
    keys[1] = keys[1] * 2**60 + random.integers(2, size=100_000)
    np.testing.assert_array_equal(stable_order(keys), np.lexsort(keys[::-1]))
