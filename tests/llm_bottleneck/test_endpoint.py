import logging
import threading
import traceback
from functools import partial

import numpy as np
import pytest

import jaxkt
from llm_bottleneck import Endpoint, LanguageBottleneck, ReplyWarning
from llm_bottleneck.backends.completions import Completion
from tests.llm_bottleneck.helpers import MockEndpoint, Reader, completion, needs_extra, sensible, students

pytestmark = needs_extra
KEY = "sk-made-up-for-this-test"
SUM = "What is 1 + 1?"
AT_ONCE = ("retry-after-ms", "1")


def served(server, **settings):
    return LanguageBottleneck("any", endpoint=server.url, **settings)


def scores(model):
    return jaxkt.evaluate(jaxkt.fit(model, students()), students(), seen=20)


def refusal(status, message, *headers):
    return status, {"error": {"message": message}}, *headers


def test_log_probabilities_give_what_the_same_model_gives_here(server):
    remote, here = scores(served(server)), scores(LanguageBottleneck(Reader()))
    assert (remote.auc, remote.log_loss) == pytest.approx((here.auc, here.log_loss))
    assert not remote.hard_answers and remote.requests == len(server.bodies)


def test_without_log_probabilities_there_is_accuracy_and_no_auc(server):
    server.reply = partial(sensible, logprobs=False)
    result = scores(served(server))
    assert result.hard_answers and (result.auc, result.auc_lower, result.log_loss) == (None, None, None)
    assert result.accuracy == scores(LanguageBottleneck(Reader())).accuracy
    with pytest.raises(jaxkt.InputError, match="Calibration needs log-probabilities"):
        scores(served(server, calibrate=5))


@pytest.mark.parametrize(
    ("reply", "chance"),
    [
        (completion("Yes", {"Yes": 0.3, " yes": 0.3, "No": 0.2, "Maybe": 0.1}), 0.75),
        (completion("The", {"The": 0.6, "No": 0.3, "Yes": 0.1}), 0.25),
        (completion("Yes", {"Yes": 0.9, "Sure": 0.08}), 0.9 / 0.92),
        (completion("**No**, sadly", finish="length"), 0),
        (completion("<think>No.</think>\nAnswer: yes"), 1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*only hard answers")
def test_answers_are_read(server, reply, chance):
    server.reply = lambda _: reply
    assert served(server).decode("Adds well.", [SUM]) == pytest.approx([chance])


def test_log_probabilities_are_read_at_the_word_and_not_at_its_decoration():
    top = [{"token": "Yes", "logprob": np.log(0.2)}, {"token": "No", "logprob": np.log(0.8)}]
    tokens = [{"token": "**", "top_logprobs": top[:1]}, {"token": "No", "top_logprobs": top}]
    assert Completion("**No", True, tokens, 0, 0, 0).verdict().log_odds == pytest.approx(np.log(0.25))


@pytest.mark.parametrize("text", ["", None, "Not sure", "<think>Yes, but"])
def test_an_unreadable_answer_is_an_error_when_there_is_no_base_rate(server, text):
    server.reply = lambda _: completion(text, finish="length")
    with pytest.raises(jaxkt.InputError, match="neither Yes nor No"):
        served(server).decode("Adds well.", [SUM])


def test_cut_off_overlong_and_empty_summaries(server):
    replies = [
        completion("Adds and subtracts well. Can div", finish="length", completion_tokens=10),
        completion("Adds well. " * 50, completion_tokens=150),
        completion("<think>Hm.</think> Adds.", completion_tokens=8),
        completion(None, finish="length"),
    ]
    server.reply = lambda _: replies.pop(0)
    bottleneck = served(server, budget=10, concurrency=1)
    with pytest.warns(ReplyWarning, match="1 replies held no summary"):
        summaries = bottleneck.summarize(students(4))["summary"].to_list()
    assert summaries == ["Adds and subtracts well.", "Adds well. Adds well. Adds well.", "Adds.", ""]
    assert bottleneck.usage["summaries_cut"] == 2 and server.bodies[0]["max_tokens"] == 10
    replies.append(completion("Divides."))
    assert bottleneck.summarize(students(4))["summary"].to_list() == [*summaries[:3], "Divides."]


def test_an_empty_reply_that_is_asked_again_alone_does_not_hide_the_cached_ones(server):
    server.reply = lambda body: sensible(body) if len(server.bodies) < 3 else completion("")
    for _ in range(2):
        with pytest.warns(ReplyWarning):
            assert served(server, concurrency=1).summarize(students(3))["summary"][0]


def test_requests_run_side_by_side(server):
    all_there = threading.Barrier(5, timeout=20)
    server.reply = lambda body: (all_there.wait(), sensible(body))[1]
    assert len(served(server, concurrency=5, retries=0).summarize(students(10))) == 10


def test_rate_limits_are_retried_up_to_a_bound_and_what_was_paid_for_is_kept(server):
    limited = refusal(429, "Slow down", AT_ONCE)
    server.reply = lambda body: sensible(body) if len(server.bodies) in (3, 4) else limited
    with pytest.raises(jaxkt.InputError, match=r"429.*tried 3 time"):
        served(server, retries=2, concurrency=1).summarize(students())
    assert len(server.bodies) == 4 + 3
    server.reply = sensible
    served(server).summarize(students())
    assert len(server.bodies) == 7 + 8


def test_a_time_out_is_retried_and_then_reported(server):
    over = threading.Event()
    server.reply = lambda body: (over.wait(20), sensible(body))[1]
    with pytest.raises(jaxkt.InputError, match=r"timed out.*raise timeout"):
        served(server, timeout=0.3, retries=1).decode("x", [SUM])
    over.set()
    assert len(server.bodies) == 2


def test_fields_that_a_server_refuses_are_given_up(server):
    def strict(body):
        if "max_tokens" in body:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        refused = [name for name in ("temperature", "logprobs") if name in body]
        return refusal(400, f"Unsupported parameter: '{refused[0]}'") if refused else sensible(body)

    server.reply = strict
    assert scores(served(server, thinking_tokens=100, request={"reasoning_effort": "low"})).hard_answers
    assert (
        server.bodies[-1]["max_completion_tokens"] == 108 and server.bodies[-1]["reasoning_effort"] == "low"
    )


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (refusal(400, "This model's maximum context length is 8 tokens."), "longer than.*chunk"),
        (refusal(404, "No such model"), "model's name"),
        (refusal(400, "logprobs, and nothing helps"), "model's name"),
        ((200, "<html>Welcome</html>"), "no chat completion"),
    ],
)
def test_failures_name_a_remedy(server, reply, message):
    server.reply = lambda _: reply
    with pytest.raises(jaxkt.InputError, match=message):
        served(server).decode("x", [SUM])


def test_a_redirect_is_not_followed(server):
    with MockEndpoint() as elsewhere:
        server.reply = lambda _: (307, {}, ("Location", f"{elsewhere.url}/chat/completions"))
        with pytest.raises(jaxkt.InputError, match="307"):
            served(server).summarize(students())
        elsewhere.shutdown()
    assert not elsewhere.bodies


def test_the_key_reaches_the_server_and_no_log_error_cache_or_saved_model(
    server, monkeypatch, caplog, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    fitted = jaxkt.fit(served(server, key_variable="OPENAI_API_KEY"), students())
    server.reply = lambda _: completion(f"Your key is {KEY}.")
    assert fitted.summarize(students(1))["summary"][0] == "Your key is [key]."
    fitted.save(tmp_path / "run")
    server.reply = lambda _: refusal(401, f"Incorrect key: {KEY}")
    with pytest.raises(jaxkt.InputError, match="Check the key in OPENAI_API_KEY") as caught:
        fitted.decode("x", [SUM])
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert KEY not in caplog.text + repr(fitted) + "".join(traceback.format_exception(caught.value))
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in stored and server.url.encode() not in stored


def test_a_missing_key_is_refused_before_anything_is_sent(server, monkeypatch):
    monkeypatch.setattr(Endpoint, "_is_local", False)
    assert served(server).estimate(students(), seen=20)["requests"] > 10
    with pytest.raises(jaxkt.InputError, match=r"no key.*OWN_KEY"):
        served(server, key_variable="OWN_KEY").summarize(students())
    assert not server.bodies


@pytest.mark.parametrize("is_openai", [False, True])
def test_what_is_meant_for_openai_goes_to_no_other_server(server, monkeypatch, is_openai):
    monkeypatch.setattr(Endpoint, "_is_openai", is_openai)
    secrets = {"OPENAI_API_KEY": KEY, "OPENAI_ORG_ID": "org-made-up", "OPENAI_PROJECT_ID": "proj-made-up"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    served(server).decode("Adds well.", [SUM])
    assert [value in str(server.headers[0]) for value in secrets.values()] == [is_openai] * 3


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
    ],
)
def test_openai_is_known_by_its_address_alone(url, variable):
    """No request is made."""
    assert Endpoint("any", url)._variable == variable


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}"]
)
def test_an_address_that_is_malformed_or_holds_a_key_is_refused_unquoted(url):
    with pytest.raises(jaxkt.InputError, match="endpoint must be") as caught:
        LanguageBottleneck("any", endpoint=url)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("key", [KEY, "gsk_madeUpForThisTest"])
def test_a_key_in_place_of_its_variable_is_refused_unquoted(server, key):
    with pytest.raises(jaxkt.InputError, match="not the key itself") as caught:
        served(server, key_variable=key)
    assert key not in str(caught.value)
