import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxkt.batching.packing.lanes import cut_short, pack, ring_windows, round_up
from jaxkt.core.driver.lookup import Events


def events_of(lengths):
    count = sum(lengths)
    first = np.zeros(count, bool)
    first[np.cumsum(lengths) - lengths] = True
    codes, nothing = np.arange(count, dtype=np.int32), np.zeros((count, 0), np.float32)
    return Events(first, codes, codes, codes, np.ones(count, np.int8), nothing, nothing, {})


@given(
    st.lists(st.integers(1, 30) | st.integers(1, 5000), min_size=1, max_size=60),
    st.sampled_from([256, 1 << 17]),
)
def test_every_answer_is_packed_once_and_follows_its_predecessor(lengths, cells):
    events = events_of(lengths)
    batches = list(pack(events, cells))
    packed = np.concatenate([batch.rows[batch.rows >= 0] for batch in batches])
    assert sorted(packed) == list(range(sum(lengths)))
    for taken, rows in batches:
        assert (taken.correct == np.where(rows < 0, -1, 1)).all()
        continues = (rows >= 0) & ~taken.first
        assert not continues[0].any()
        assert (rows[1:][continues[1:]] == rows[:-1][continues[1:]] + 1).all()


def test_one_long_history_does_not_pad_the_short_ones():
    lengths = [10] * 20_000 + [50_000]
    assert sum(batch.rows.size for batch in pack(events_of(lengths))) < 1.4 * sum(lengths)


@given(st.integers(1, 10**7))
def test_sizes_round_up_by_little(size):
    assert size <= round_up(size) <= max(1.25 * size, 64)
    assert round_up(round_up(size)) == round_up(size)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=20), st.integers(1, 5))
def test_windows_continue_each_history_and_cover_all_answers(lengths, lanes):
    events = events_of(lengths)
    windows = itertools.islice(ring_windows(events, lanes, 8, seed=0), sum(lengths) // (8 * lanes) + 2)
    rows = np.concatenate([window.rows for window in windows])
    assert set(rows.ravel()) == set(range(sum(lengths)))
    assert (events.first[rows[1:]] | (rows[1:] == rows[:-1] + 1)).all()


def test_a_curriculum_cuts_histories_at_a_length_that_doubles():
    events = events_of([20, 12])
    windows = cut_short(ring_windows(events, 1, 32, seed=0), events, length=4, doubling=2)
    starts = [sorted(rows[taken.first]) for taken, rows in itertools.islice(windows, 0, 8, 2)]
    assert starts == [list(range(0, 32, 4)), [0, 8, 16, 20, 28], [0, 16, 20], [0, 20]]
