import json
import sys

import numpy as np
import pytest

import jaxkt
from jaxkt import documents
from jaxkt.api.storage.model_folder import MODEL
from tests.helpers import fit, learners
from tests.test_contract import Streak


@pytest.fixture(scope="module")
def fitted():
    return fit(jaxkt.BKT(forgets=True), learners())


@pytest.fixture
def folder(fitted, tmp_path):
    fitted.save(tmp_path / "run")
    return tmp_path / "run"


def test_a_loaded_model_is_whole(fitted, folder, tmp_path):
    loaded = jaxkt.load(folder)
    assert (loaded.filter, loaded.summary) == (fitted.filter, fitted.summary)
    assert loaded.parameters().equals(fitted.parameters())
    assert jaxkt.evaluate(loaded, learners(students=70)).students_also_in_train == 60
    fitted.start().update("q1", True).save(tmp_path / "ada")
    assert loaded.restore(tmp_path / "ada").answers == 1


def test_damage_to_any_file_is_noticed(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
    assert not any(folder.parent.name.encode() in path.read_bytes() for path in files)
    assert len(files) > 3
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(jaxkt.InputError, match="damaged"):
            jaxkt.load(folder)
        path.write_bytes(whole)


def test_an_edited_or_newer_manifest_is_refused(folder):
    manifest = folder / "model.json"
    text = manifest.read_text()
    for edited, message in [
        (text.replace('"A"', '"Z"'), "checksum"),
        (text.replace(f'"version": {documents.VERSION}', '"version": 9'), "Upgrade"),
    ]:
        manifest.write_text(edited)
        with pytest.raises(jaxkt.InputError, match=message):
            jaxkt.load(folder)


def test_a_saved_file_cannot_name_code_to_import(folder):
    content = documents.read_document(folder / "model.json", MODEL.name)
    documents.write_document(folder / "model.json", MODEL.name, content | {"model": "tabnanny:check"})
    with pytest.raises(jaxkt.InputError, match="neither built in nor installed"):
        jaxkt.load(folder)
    assert "tabnanny" not in sys.modules


def test_a_users_filter_is_passed_in(tmp_path):
    data = learners(
        time=np.arange(1800.0), columns={"hints": np.arange(1800) % 2, "room": np.arange(1800) % 3}
    )
    own = fit(Streak(), data)
    own.save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["model"] is None
    with pytest.raises(jaxkt.InputError, match="model="):
        jaxkt.load(tmp_path)
    with pytest.raises(jaxkt.InputError, match="holds a"):
        jaxkt.load(tmp_path, model=jaxkt.Elo)
    np.testing.assert_array_equal(jaxkt.load(tmp_path, model=Streak).predict(data), own.predict(data))


def test_saving_again_replaces_the_model_and_keeps_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    fit("bkt", learners()).save(folder)
    assert jaxkt.load(folder).filter == jaxkt.BKT()
    assert len(list(folder.iterdir())) == 3


def test_a_failed_save_leaves_the_last_model_and_no_debris(fitted, folder, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    before = sorted(folder.parent.rglob("*"))
    monkeypatch.setattr("pathlib.Path.write_text", full_disk)
    for destination in (folder, folder.with_name("new")):
        with pytest.raises(jaxkt.InputError, match="No space left"):
            fitted.save(destination)
    assert sorted(folder.parent.rglob("*")) == before
    assert jaxkt.load(folder).filter == fitted.filter


def test_a_folder_of_other_things_is_not_written_into(fitted, tmp_path):
    (tmp_path / "model.json").write_text("somebody else's")
    with pytest.raises(jaxkt.InputError, match="not a saved model"):
        fitted.save(tmp_path)
    assert (tmp_path / "model.json").read_text() == "somebody else's"
