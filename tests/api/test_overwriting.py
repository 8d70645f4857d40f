"""Nothing of the user's is overwritten or given away."""

import hashlib
import json

import numpy as np
import pytest

import jaxkt
from jaxkt.api.storage import training_students
from tests.helpers import fit, learners

DATA = learners()


@pytest.fixture(scope="module")
def model():
    return fit("elo", DATA)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["data.csv", "run/model.json", "cohort/cohort.json", "notes.json"])
def test_a_student_replaces_only_a_student(model, tmp_path, name):
    DATA.write(tmp_path / "data.csv")
    model.save(tmp_path / "run")
    model.cohort().save(tmp_path / "cohort")
    (tmp_path / "notes.json").write_text('{"student": "s1"}')
    before = contents(tmp_path)
    with pytest.raises(jaxkt.InputError, match="left alone"):
        model.start().save(tmp_path / name)
    assert contents(tmp_path) == before


def test_data_is_not_written_over_what_it_was_read_from(tmp_path):
    DATA.write(tmp_path / "data.csv")
    with pytest.raises(jaxkt.InputError, match="being read"):
        jaxkt.read(tmp_path / "data.csv").split(0.2)[0].write(tmp_path / "data.csv")


def test_of_two_cohorts_restored_from_one_folder_the_second_cannot_save_over_the_first(model, tmp_path):
    model.cohort().save(tmp_path)
    first, second = model.restore(tmp_path), model.restore(tmp_path)
    for cohort, student in (first, "a"), (second, "b"), (first, "c"):
        cohort.update(student=[student], item=["q1"], correct=[1])
        if cohort is first:
            cohort.save(tmp_path)
    with pytest.raises(jaxkt.InputError, match="saved by someone else"):
        second.save(tmp_path)
    assert list(model.restore(tmp_path)) == ["a", "c"]
    assert len(list(tmp_path.glob("*/"))) == 1, "the refused save leaves no arrays behind"


def test_a_stale_student_is_not_saved_either(model, tmp_path):
    model.start().save(path := tmp_path / "student.json")
    first, second = model.restore(path), model.restore(path)
    (first := first.update("q1", True)).save(path)
    first.update("q2", True).save(path)
    with pytest.raises(jaxkt.InputError, match="saved by someone else"):
        second.update("q3", False).save(path)
    assert model.restore(path).answers == 2


def test_a_saved_model_tells_its_students_only_to_whoever_has_the_secret(model, tmp_path, monkeypatch):
    monkeypatch.delenv("JAXKT_SECRET")
    monkeypatch.setattr(training_students, "_secret_path", lambda: tmp_path / "config" / "secret")
    for name in ("one", "two"):
        model.save(tmp_path / name)
    one, two = (jaxkt.load(tmp_path / name) for name in ("one", "two"))
    assert jaxkt.evaluate(one, DATA).students_also_in_train == DATA.n_students

    guesses = [hashlib.blake2b(name.encode(), digest_size=8).digest() for name in DATA.students.texts]
    stored = one.training_students.hashes
    assert not np.isin(
        stored, [*np.frombuffer(b"".join(guesses), "<i8"), *two.training_students.hashes]
    ).any()
    secret = tmp_path / "config" / "secret"
    assert secret.stat().st_mode & 0o077 == 0
    assert secret.read_text() not in json.dumps(json.loads((tmp_path / "one" / "model.json").read_text()))

    secret.unlink()
    assert jaxkt.evaluate(one, DATA).students_also_in_train is None
