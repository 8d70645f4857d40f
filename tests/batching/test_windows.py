import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxkt.batching.packing.windows import Sight, overlapping_windows, shuffled_pieces
from jaxkt.core.driver.lookup import Events

outcomes = st.lists(st.sampled_from([0, 1, 1, -1]), min_size=1, max_size=25)


def events_of(histories):
    """Each answer's item is its own row."""
    correct = np.concatenate(histories).astype(np.int8)
    rows, nothing = np.arange(len(correct), dtype=np.int32), np.zeros((len(correct), 0), np.float32)
    first = np.concatenate([np.arange(len(history)) == 0 for history in histories])
    return Events(first, rows, rows, rows, correct, nothing, nothing, {})


def lanes_of(batch):
    for lane in range(batch.rows.shape[1]):
        yield jax.tree.map(lambda column, lane=lane: column[:, lane], batch.events), batch.rows[:, lane]


@given(st.lists(outcomes | st.just([1] + [-1] * 20), min_size=1, max_size=4), st.sampled_from([2, 5, 6]))
def test_each_answer_is_scored_once_from_the_latest_known_answers_before_it(histories, length):
    events, seen = events_of(histories), {}
    for batch in overlapping_windows(events, length):
        for lane, rows in lanes_of(batch):
            earlier = np.asarray(Sight.of(lane).earlier)
            for cell in np.flatnonzero(rows >= 0):
                assert rows[cell] not in seen and lane.item[cell] == rows[cell]
                seen[rows[cell]] = lane.item[earlier[cell]].tolist()
                assert lane.step[cell] == len(seen[rows[cell]])
    assert sorted(seen) == list(range(len(events.item)))
    for row, visible in seen.items():
        start = np.flatnonzero(events.first[: row + 1])[-1]
        known = [other for other in range(start, row) if events.correct[other] >= 0]
        while len(known) >= length:
            known = known[length // 2 :]
        assert visible == known


def test_training_pieces_hold_consecutive_answers_of_one_student_and_cover_all():
    events = events_of([[1] * count for count in (1, 3, 8, 40, 17)])
    student, met = np.cumsum(events.first), set()
    for batch in itertools.islice(shuffled_pieces(events, lanes=2, length=8, seed=0), 7):
        for lane, rows in lanes_of(batch):
            earlier = np.asarray(Sight.of(lane).earlier)
            for cell in np.flatnonzero(rows >= 0):
                visible = rows[earlier[cell]]
                assert visible.tolist() == list(range(rows[cell] - len(visible), rows[cell]))
                assert (student[visible] == student[rows[cell]]).all()
                met.add(rows[cell])
    assert len(met) == len(student)
