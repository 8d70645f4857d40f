from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import jaxkt
from jaxkt.data.building import from_arrays
from jaxkt.simulation import Arithmetic
from llm_bottleneck import Direct, LanguageBottleneck, ReplyWarning
from llm_bottleneck.calibration import fit_calibration
from tests.llm_bottleneck.helpers import Reader, log_odds_of, needs_extra, students, summary_of

pytestmark = [needs_extra, pytest.mark.filterwarnings("ignore:.*too few:jaxkt.FitWarning")]
HOLDOUT = {"seen": 20, "targets": 4}
SUM = "What is 1 + 1?"


def predicted(model, data=None, **protocol):
    data = students() if data is None else data
    return jaxkt.fit(model, students(seed=9)).predict(data, **(protocol or HOLDOUT))


def test_the_decoder_is_sent_the_summary_and_one_question_and_nothing_else():
    encoder, decoder = Reader(), Reader()
    data = students(1)
    predicted(LanguageBottleneck(encoder=encoder, decoder=decoder), data)
    texts = data.to_polars()["item_text"].to_list()
    ((shown,),) = [request.chat for request in encoder.written]
    assert [line.rpartition(" ")[0] for line in shown.split("\n")[1:21]] == [f'"{t}"' for t in texts[:20]]
    assert shown.count("What is") == 20 and not encoder.asked and not decoder.written
    for (prompt,), text in zip(decoder.asked, texts[20:], strict=True):
        assert summary_of(shown) in prompt and text in prompt and prompt.count("What is") == 1


@pytest.mark.parametrize(
    "protocol", [{"protocol": "next"}, {"protocol": "next-step"}, {"seen": 6, "targets": 6}]
)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Direct, {}),
        (LanguageBottleneck, {"chunk": 4, "candidates": 2}),
        (LanguageBottleneck, {"belief": "bkt"}),
    ],
)
def test_no_prediction_sees_its_own_or_a_later_answer(kind, settings, protocol):
    data = students(3, 12)
    data = replace(data, step=(data.position // 3).astype(np.int32))
    model = jaxkt.fit(kind(Reader(), cache="off", **settings), students(40))
    before = model.predict(data, **protocol)
    for first in (3, 6):
        flipped = replace(data, correct=np.where(data.position >= first, 1 - data.correct, data.correct))
        safe = {"next": first + 1, "next-step": first + 3, None: 12 * (first == 6)}[protocol.get("protocol")]
        after, early = model.predict(flipped, **protocol), data.position < safe
        np.testing.assert_array_equal(after[early], before[early])
        assert early.all() or not np.array_equal(after, before, equal_nan=True)


def test_one_comparison_scores_filters_bottlenecks_and_the_oracle_on_the_same_targets():
    simulation = Arithmetic(students=150, answers=24).simulate()
    models = {
        "bkt": "bkt",
        "lbm": LanguageBottleneck(Reader()),
        "direct": Direct(Reader()),
        "belief": LanguageBottleneck(Reader(), belief="bkt"),
        "oracle": LanguageBottleneck(Reader(), summaries=simulation.true_states()),
    }
    table = jaxkt.compare(models, simulation.data, **HOLDOUT)
    assert table["answers"].to_list() == [120] * 5 and table["requests"][0] is None
    assert (table["accuracy"] > table["majority_rate"] + 0.15).all()
    assert (table["accuracy"] < table["ceiling_accuracy"]).all() and table["summaries"][1] == 30


def test_an_edited_summary_moves_only_what_it_concerns(tmp_path):
    data, bottleneck = students(), LanguageBottleneck(Reader())
    summaries = bottleneck.summarize(data, seen=20)
    edited = summaries.with_columns(summaries["summary"].str.replace(r"addition \(\d+", "addition (3"))
    edited.write_csv(tmp_path / "edited.csv")
    before, after = predicted(bottleneck), predicted(replace(bottleneck, summaries=tmp_path / "edited.csv"))
    addition = (data.to_polars()["skill"] == "addition").to_numpy()
    np.testing.assert_array_equal(after[~addition], before[~addition])
    assert np.nanmax(after[addition]) == pytest.approx(expit(-47 / 20))


def test_summaries_that_have_seen_the_targets_are_refused():
    summaries = LanguageBottleneck(Reader()).summarize(students())
    with pytest.raises(jaxkt.InputError, match=r"written from 24 answers.*--seen 20"):
        predicted(LanguageBottleneck(Reader(), summaries=summaries))


def test_steering_reaches_the_half_that_it_is_meant_for():
    model = Reader()
    steering = {
        "instruction": "Name misconceptions.",
        "examples": '["Neat, quick.", "Slow."]',
        "constructs": True,
    }
    notes = {"history_notes": {0: "Skips breakfast."}, "summary_notes": {"1": "Counts on fingers."}}
    predicted(LanguageBottleneck(model, **steering, **notes), students(2))
    first, second = (request.chat[0] for request in model.written)
    assert all(
        words in first for words in ("Name misconceptions.", '"Neat, quick."', '"Slow."', '"addition"')
    )
    assert "breakfast" in first and "breakfast" not in second and "fingers" not in first + second
    assert ["fingers" in chat[0] for chat in model.asked] == [False] * 4 + [True] * 4
    assert not any("breakfast" in chat[0] or "misconceptions" in chat[0] for chat in model.asked)
    predicted(Direct(direct := Reader(), history_notes=notes["history_notes"]), students(2))
    assert ["breakfast" in chat[0] for chat in direct.asked] == [True] * 4 + [False] * 4


def test_reasoning_precedes_each_reply_and_stays_out_of_the_summary():
    model = Reader(lambda request: "Let me think." if len(request.chat) == 1 else "Adds well.")
    predicted(LanguageBottleneck(model, cot=True, budget=9), students(1))
    assert [(len(request.chat), request.tokens) for request in model.written[:2]] == [(1, 1024), (3, 9)]
    for prompt, thought, rule in model.asked:
        assert "Adds well." in prompt and "Let me" not in prompt
        assert (thought, rule) == ("Let me think.", "Yes or No?")


def test_the_iterative_encoder_reads_each_answer_once_and_can_carry_on_later():
    model = Reader(lambda request: f"Draft {len(model.written)}.")
    data, bottleneck = students(1), LanguageBottleneck(model, chunk=10)
    assert bottleneck.summarize(data).rows() == [(0, "Draft 2.", 24)]
    prompts = [request.chat[0] for request in model.written]
    assert [prompt.count("What is") for prompt in prompts] == [10, 10, 4]
    assert "Draft" not in prompts[0] and "Draft 0." in prompts[1] and "Draft 1." in prompts[2]
    earlier = bottleneck.summarize(data, seen=20)
    assert bottleneck.summarize(data.take(data.position >= 20), earlier=earlier).rows() == [
        (0, "Draft 2.", 24)
    ]


@pytest.mark.parametrize(("absent", "present"), [(7, 0), ("007", "0"), ("ada", "0")])
def test_a_student_with_no_new_answers_keeps_their_summary(absent, present):
    bottleneck = LanguageBottleneck(Reader(lambda _: "New."))
    revised = bottleneck.summarize(students(1), earlier={absent: "Kept.", 0: "Old."})
    assert revised.rows() == [(present, "New.", 24), (absent, "Kept.", None)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no text in its column 'summary'"),
        ("0,\n1,\n", "no text in its column 'summary'"),
        ("0,Adds.\n,Divides.\n", "row 3.*about no student"),
        ("0,Adds.\n0,Divides.\n", "row 3.*earlier row"),
    ],
)
def test_a_table_of_summaries_that_would_lose_text_is_refused(tmp_path, rows, message):
    (tmp_path / "s.csv").write_text(f"student,summary\n{rows}")
    with pytest.raises(jaxkt.InputError, match=message):
        predicted(LanguageBottleneck(Reader(), summaries=tmp_path / "s.csv"), students(1))


def test_a_blank_summary_is_counted():
    with pytest.warns(ReplyWarning, match="1 of the summaries given are blank"):
        predicted(LanguageBottleneck(model := Reader(), summaries={0: "Adds.", 1: ""}), students(2))
    assert ["Nothing is known" in chat[0] for chat in model.asked] == [False] * 4 + [True] * 4
    with pytest.warns(ReplyWarning, match="1 of the summaries given are blank"):
        LanguageBottleneck(Reader()).decode("", [SUM])


def test_best_of_n_keeps_for_each_student_the_summary_that_explains_their_answers():
    data = from_arrays(student=[0, 0, 1, 1], item=[0] * 4, correct=[1, 1, 0, 0], item_text={0: SUM})
    model = Reader(lambda request: f"addition ({[50, 90, 10][request.seed]}%).")
    summaries = LanguageBottleneck(model, candidates=3).summarize(data)["summary"]
    assert summaries.to_list() == ["addition (90%).", "addition (10%)."]
    assert [request.temperature > 0 for request in model.written] == [False] * 2 + [True] * 4


@pytest.mark.parametrize("name", ["bkt", "elo"])
def test_a_filters_belief_is_worded_within_the_budget(name):
    data, model = students(3), Reader()
    fitted = jaxkt.fit(name, students(40))
    summaries = LanguageBottleneck(model, belief=fitted).summarize(data)["summary"]
    for row in fitted.mastery(data).to_dicts():
        assert f"{row['skill']} ({row['mean']:.0%}" in summaries[row["student"]]
    for short in LanguageBottleneck(model, belief=fitted, budget=40).summarize(data)["summary"]:
        assert 20 < model.count_tokens(short) <= 40 and short.endswith(").")
    assert not model.written


def test_calibration_on_training_students_repairs_a_decoder_that_always_says_no():
    train, test = students(200).split()
    gloomy = Reader(answer=lambda prompt: 3 * log_odds_of(prompt) - 20)
    raw, calibrated = (
        jaxkt.evaluate(jaxkt.fit(LanguageBottleneck(gloomy, calibrate=count), train), test, **HOLDOUT)
        for count in (0, 100)
    )
    assert raw.accuracy < 0.6 < 0.72 < calibrated.accuracy and calibrated.auc == pytest.approx(raw.auc)
    assert calibrated.calibration_requests + calibrated.calibration_cached_requests == 100 + 100 * 4


@given(st.floats(-2, 2), st.floats(-3, 3), st.integers(0, 9))
def test_calibration_recovers_a_known_distortion(slope, intercept, seed):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(1, 2, 20_000)
    correct = rng.random(len(log_odds)) < expit(slope * log_odds + intercept)
    assert fit_calibration(log_odds, correct) == pytest.approx((slope, intercept), abs=0.2)


def test_a_reply_with_no_summary_or_no_answer_is_counted_and_never_a_half():
    model = Reader(
        lambda request: summary_of(request.chat[0]) if model.written else "",
        lambda prompt: None if "Nothing is known" in prompt else log_odds_of(prompt),
    )
    fitted = jaxkt.fit(LanguageBottleneck(model), students())
    with pytest.warns(ReplyWarning) as caught:
        p = fitted.predict(students(), **HOLDOUT)
    assert (p[20:24] == students().correct.mean()).all() and len(caught) == 2
    assert (fitted.usage["empty_summaries"], fitted.usage["unreadable_answers"]) == (1, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: jaxkt.fit(Direct(Reader()), from_arrays(student=[0], item=[5], correct=[1])),
            "no text.*'5'",
        ),
        (lambda: predicted(LanguageBottleneck(Reader(lambda _: ""))), "no summary"),
        (lambda: predicted(Direct(Reader(answer=lambda _: None))), "neither Yes nor No"),
        (lambda: predicted(LanguageBottleneck(Reader(), summaries={0: "x"})), "none for student '1'"),
        (lambda: predicted(LanguageBottleneck(Reader(), history_notes={"ada": "x"})), "same ids"),
        (lambda: predicted(LanguageBottleneck(Reader(), belief=Direct(Reader()))), "table of mastery"),
        (lambda: LanguageBottleneck(Reader(), belief="bkt").summarize(students()), "not fitted"),
        (lambda: LanguageBottleneck(Reader(), belief="bkt", chunk=5), "chunk would do nothing"),
        (lambda: LanguageBottleneck(Reader(), budget=0), "at least 1"),
        (lambda: LanguageBottleneck(Reader()).decode("x", [7]), "A question is its text"),
        (lambda: LanguageBottleneck(Reader()).decode(students(), [SUM]), "A summary is one text"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(jaxkt.InputError, match=message):
        call()
