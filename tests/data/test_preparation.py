import numpy as np
import pytest

from jaxkt import InputError, read
from jaxkt.data.building import from_arrays
from tests.data.helpers import answers

HEADER = "user,item,correct,timestamp,duration"
LOG = [HEADER, "a,p,1,0,9", "a,q,1,50,2", "a,r,1,150,60", "a,s,1,900,9", "b,p,0,10,9", "b,q,0,1000,9"]


def test_steps_from_pauses(read_text):
    assert read_text(*LOG, step_gap=100).step.tolist() == [0, 0, 0, 1, 0, 1]


def test_sittings_drop_hasty_answers_then_cut_then_drop_short_pieces(read_text):
    data = read_text(*LOG, sitting_gap=100, min_duration=5, min_answers=2)
    assert answers(data, "student", "item", "sitting_of") == [("a#1", "p", "a"), ("a#1", "r", "a")]
    assert data.step.tolist() == [0, 1]
    assert +data.report.dropped == {"answered in under 5 s": 1, "in a history of under 2 answers": 3}


def test_a_persons_sittings_stay_on_one_side(tmp_path):
    data = from_arrays(student=np.repeat(range(20), 12), time=np.arange(240), correct=np.ones(240))
    read(data, sitting_gap=0).write(tmp_path / "sittings.csv")
    for cut in (read(data, sitting_gap=0), read(tmp_path / "sittings.csv")):
        assert cut.n_students == 240
        for parts in [cut.split(0.25), *cut.folds(4)]:
            train, test = (
                {student.split("#")[0] for (student,) in answers(part, "student")} for part in parts
            )
            assert (len(train), len(test), train & test) == (15, 5, set())


def test_splits_by_student_are_seeded_and_folds_test_everyone_once():
    data = from_arrays(student=np.repeat(range(10), 2), correct=np.ones(20))
    assert answers(data.split(seed=1)[1]) == answers(data.split(seed=1)[1]) != answers(data.split(seed=2)[1])
    assert sorted(np.concatenate([test.source_row for _, test in data.folds(3)])) == list(range(20))


def test_split_by_time(read_text):
    for moment in (0.3, 900, "1970-01-01 00:10"):
        train, test = read_text(*LOG).split_by_time(moment)
        assert (train.time.tolist(), test.time.tolist()) == ([0, 50, 150, 10], [900, 1000])
    train, _ = read_text(*LOG, step_gap=100).split_by_time(100)
    assert train.time.tolist() == [10]


def test_published_split_never_trains_on_the_test_part(read_text):
    data = read_text("user,item,correct,split", "a,q,1,train", "b,q,1,valid", "c,q,1,test")
    assert [part.student.tolist() for part in data.published_split()] == [[0, 1], [2]]
    assert [part.student.tolist() for part in data.published_split("valid")] == [[0], [1]]


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda data: read(data, step_gap=5), "needs times"),
        (lambda data: read(data, min_duration=5), "--duration"),
        (lambda data: read(data, min_answers=5), "No answers are left"),
        (lambda data: data.split_by_time(), "needs times"),
        (lambda data: data.published_split(), "no 'split' column"),
        (lambda data: data.split(), "Cannot split 1 student"),
    ],
)
def test_impossible_preparations_are_refused(prepare, cause):
    with pytest.raises(InputError, match=cause):
        prepare(from_arrays(student=[1, 1], correct=[0, 1]))


def test_a_split_by_time_takes_seconds_as_text(read_text):
    data = read_text("user,item,correct,time", "a,p,1,10", "a,q,1,20240301", "a,r,1,20240302")
    assert [len(part) for part in data.split_by_time("20240302")] == [2, 1]
