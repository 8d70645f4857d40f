import pytest

import jaxkt
from llm_bottleneck import Direct, LanguageBottleneck
from tests.llm_bottleneck.helpers import Reader, needs_extra, students, summary_of

pytestmark = needs_extra


def test_an_interrupted_run_pays_for_nothing_twice():
    def write(request):
        if len(broken.written) == 6:
            raise KeyboardInterrupt
        return summary_of(request.chat[0])

    with pytest.raises(KeyboardInterrupt):
        LanguageBottleneck(broken := Reader(write)).summarize(students())
    resumed = LanguageBottleneck(model := Reader())
    assert resumed.summarize(students()).equals(
        LanguageBottleneck(Reader(), cache="off").summarize(students())
    )
    assert (len(model.written), resumed.usage["requests"], resumed.usage["cached_requests"]) == (4, 4, 6)


def test_another_model_prompt_or_setting_is_not_served_from_the_cache():
    LanguageBottleneck(Reader()).summarize(students())
    for settings, identity in [
        ({"budget": 129}, "reader"),
        ({"instruction": "Rhyme."}, "reader"),
        ({}, "other"),
    ]:
        model = Reader()
        model.identity = identity
        LanguageBottleneck(model, **settings).summarize(students())
        assert len(model.written) == 10


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Direct, {}),
        (LanguageBottleneck, {}),
        (LanguageBottleneck, {"chunk": 8, "candidates": 2, "calibrate": 3}),
    ],
)
def test_an_estimate_sends_nothing_and_is_a_close_upper_bound(kind, settings):
    backend = Reader(lambda request: f"{hash(request)} {summary_of(request.chat[0])}")
    model, train, test = kind(backend, **settings), students(seed=1), students()
    if kind is LanguageBottleneck:
        model = kind(backend, budget=40, **settings)
    expected = model.estimate(test, train, seen=20)
    assert not backend.written and not backend.asked
    result = jaxkt.evaluate(jaxkt.fit(model, train), test, seen=20)
    assert expected["requests"] == len(backend.written) + len(backend.asked)
    spent = result.prompt_tokens + result.get("calibration_prompt_tokens", 0)
    assert spent <= expected["prompt_tokens"] < 1.2 * spent
    assert model.estimate(test, train, seen=20)["requests"] == 0


def test_a_damaged_cache_is_named(own_cache):
    LanguageBottleneck(Reader()).summarize(students())
    (file,) = own_cache.iterdir()
    assert b"What is" not in file.read_bytes() and not file.stat().st_mode & 0o077
    file.write_bytes(b"rubbish" * 1000)
    with pytest.raises(jaxkt.InputError, match=f"{file.name}.*Delete"):
        LanguageBottleneck(Reader()).summarize(students())
