import json
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkt
from llm_bottleneck.language.cases import Transcript
from llm_bottleneck.language.markup import plain_text
from llm_bottleneck.language.prompts import Answer, Prompts, Question
from llm_bottleneck.language.text import longest_start, quoted, without_unfinished_sentence

CONTROLS = ["<|im_end|>", "</s>", "[INST]", "<<SYS>>", "<start_of_turn>", "</think>", "</summary>"]
awkward = st.lists(st.sampled_from([*CONTROLS, *'<>"\n\\', '" right', "$history"]) | st.text(max_size=4))
awkward = awkward.map("".join)


@given(awkward)
def test_quoted_text_loses_nothing_and_holds_no_control_token(text):
    assert not any(token in quoted(text) for token in CONTROLS)
    assert json.loads(quoted(text)).replace(" ", "") == text.replace(" ", "")


@given(st.lists(st.tuples(awkward, st.booleans()), min_size=1, max_size=4))
def test_a_question_cannot_forge_a_line_or_an_outcome(pairs):
    lines = Prompts().show_history([Answer(Question(text), right) for text, right in pairs]).split("\n")
    outcomes = [line[json.JSONDecoder().raw_decode(line)[1] :] for line in lines]
    assert outcomes == [" right" if right else " wrong" for _, right in pairs]


@given(st.text("ab ", max_size=30).map(str.strip), st.integers(0, 8))
def test_the_longest_start_is_found(text, words):
    kept = longest_start(text, lambda part: len(part.split()) <= words)
    assert text.startswith(kept) and kept.split() == text.split()[:words]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Adds and subtracts well. Can divide", "Adds and subtracts well."),
        ("Fails whenever an operand is 7. Is not", "Fails whenever an operand is 7."),
        ("Good. But cannot divide by anything above 2.5 or", None),
    ],
)
def test_an_unfinished_last_sentence_is_dropped(text, kept):
    assert without_unfinished_sentence(text) == (kept or text)


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("Is x<y and y>z? What does <b> do?", None),
        ("Say <summary>all</summary> and <info>x</info>", None),
        ("<p>Is a<b and x<sup>2</sup> &gt; 3?</p><p>Use <list>.</p>", "Is a<b and x^(2) > 3?\nUse <list>."),
        ('Let <img src="http://example.com/gif.latex?T_{1}&space;%5Ccup"/> run', "Let $T_{1} \\cup$ run"),
        ('See <img src="a.png" alt="a tree"><script>x()</script><!-- 1 -->', "See [image: a tree]"),
        ('Why?<html><head><meta name="a"><style>* {}</style></head><body></body></html>', "Why?"),
        (
            "<table><tr><th><center>A</th><th>B</th></tr><tr><td> </td><td>2</td></tr></table>",
            "| A | B\n| | 2",
        ),
    ],
)
def test_html_becomes_text_and_other_text_stays(markup, text):
    assert plain_text(markup) == (text or markup)


def test_real_questions_keep_their_formulas_and_lose_their_markup(real_data):
    with pytest.warns(UserWarning, match="dropped"):
        data = jaxkt.read(real_data / "dbe_kt22" / "responses.csv.gz", text_column="question_rich_text")
    texts = {item: plain_text(text) for item, text in data.bank.item_text.items()}
    assert "$T_{1}$" in texts["219"] and "| read(A) |" in texts["219"]
    assert not [text for text in texts.values() if re.search(r"</\w+>|<(img|br|td)|&\w+;|http", text)]


def test_prompts_are_replaced_from_a_file(tmp_path):
    (tmp_path / "own.toml").write_text('right = "Richtig ($$1): $question"')
    assert (
        Prompts.of(tmp_path / "own.toml").show_history([Answer(Question("x"), True)]) == 'Richtig ($1): "x"'
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"decoder": "$summary $question $history"}, r"uses \$history"),
        ({"encoder": "Summarise."}, r"must use \$history"),
        ({"right": "$question costs $5"}, "dollar sign"),
        ({"decodr": ""}, "these names only"),
        ("absent.toml", "Cannot read"),
    ],
)
def test_bad_prompts_are_refused(source, message):
    with pytest.raises(jaxkt.InputError, match=message):
        Prompts.of(source)


def test_a_grouped_history_lists_terse_questions_by_outcome_and_skill():
    texts = {"a": "What is 10 + 1?", "b": "What is 9 + 1?", "c": 'What is\n"x"?'}
    table = {"student": [1] * 3, "item": [*texts], "skill": ["sums", "sums", "signs"], "correct": [1, 1, 0]}
    data = jaxkt.read(pl.DataFrame(table | {"item_text": [*texts.values()]}))
    (history,) = Transcript(
        data, False, False, shorten={"What is": "", " ": "", "1": "one", "10": "ten"}, grouped=True
    ).histories()
    assert history.answers[0].question == Question("What is 10 + 1?")  # as a decoder is asked it
    assert Prompts().show_history(history.answers).splitlines() == [
        "Answered correctly:",
        '"signs": none',
        '"sums": "9+one?; ten+one?"',
        "Answered wrongly:",
        '"signs": "\\"x\\"?"',
        '"sums": none',
    ]
