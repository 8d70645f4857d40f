import numpy as np
import pytest

import jaxkt
from jaxkt.api.storage.model_folder import MODEL
from jaxkt.documents import read_document, write_document
from llm_bottleneck import Direct, LanguageBottleneck
from tests.llm_bottleneck.helpers import Reader, needs_extra, students

pytestmark = needs_extra


def rewrite(folder, change):
    document = read_document(folder / MODEL.manifest, MODEL.name)
    change(document)
    write_document(folder / MODEL.manifest, MODEL.name, document)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Direct, {"calibrate": 4}),
        (LanguageBottleneck, {"budget": 6, "examples": ["a, b"], "candidates": 2, "instruction": "none"}),
        (LanguageBottleneck, {"belief": jaxkt.BKT(forgets=True), "budget": 200}),
    ],
)
def test_a_loaded_model_predicts_the_same(tiny, tmp_path, monkeypatch, kind, settings):
    monkeypatch.setenv("LLM_BOTTLENECK_CACHE", "off")
    (own := tmp_path / "own.toml").write_text('yes_no_reply = "Well?"')
    fitted = jaxkt.fit(kind(tiny(), prompts=own, **settings), students(40, 8), seed=3)
    fitted.save(tmp_path / "run")
    own.unlink()
    loaded, data = jaxkt.load(tmp_path / "run"), students(2, 8)
    np.testing.assert_array_equal(loaded.predict(data, seen=4), fitted.predict(data, seen=4))


def test_a_saved_model_calls_only_an_endpoint_that_its_reader_names(server, tmp_path, monkeypatch):
    folder = tmp_path / "run"
    jaxkt.fit(LanguageBottleneck("any", endpoint=server.url), students()).save(folder)
    with pytest.raises(jaxkt.InputError, match="LLM_BOTTLENECK_ENDPOINT"):
        jaxkt.load(folder)
    assert jaxkt.load(folder, LanguageBottleneck("any", endpoint=server.url)).model.endpoint == server.url
    monkeypatch.setenv("LLM_BOTTLENECK_ENDPOINT", server.url)
    assert len(jaxkt.load(folder).summarize(students())) == len(server.bodies) == 10
    rewrite(folder, lambda document: document["settings"].update(endpoint=server.url))
    with pytest.raises(jaxkt.InputError, match="may not set endpoint"):
        jaxkt.load(folder)


def test_a_saved_belief_names_no_code_to_import(tiny, tmp_path):
    model = LanguageBottleneck(tiny(), belief="bkt")
    jaxkt.fit(model, students(40)).save(tmp_path / "run")
    rewrite(tmp_path / "run", lambda document: document["details"]["belief"].update(model="jaxkt:BKT"))
    with pytest.raises(jaxkt.InputError, match="neither built in nor installed"):
        jaxkt.load(tmp_path / "run")
    assert jaxkt.load(tmp_path / "run", model).belief.filter == jaxkt.BKT()


def test_what_a_saved_model_would_lose_is_refused(tmp_path):
    for model in (LanguageBottleneck(Reader()), LanguageBottleneck("any", summary_notes={0: "Shy."})):
        with pytest.raises(jaxkt.InputError, match="Cannot save"):
            jaxkt.fit(model, students()).save(tmp_path / "run")
    assert not (tmp_path / "run").exists()
