import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from jaxkt.cli import app
from llm_bottleneck import cli
from tests.llm_bottleneck.helpers import EXTRA, completion, needs_extra, sensible


@pytest.fixture
def call(tmp_path, monkeypatch, capsys, server):
    def run(line):
        program, *_ = words = shlex.split(line.replace("URL", server.url))
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as ended:
            app.run_commands(app.app if program == "jaxkt" else cli.app)
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    run("jaxkt simulate arithmetic --students 20 --set answers=54 --out a.csv")
    return run


@needs_extra
def test_compare_shows_references_tokens_and_hard_answers(call, server):
    options = "a.csv --models lbm,direct,elo --set lbm.endpoint=URL --set direct.endpoint=URL"
    estimated = json.loads(call(f"llm-bottleneck estimate {options}")[1])
    assert not server.bodies and [row["requests"] for row in estimated] == [20, 16]
    server.reply = partial(sensible, logprobs=False)
    code, out, err = call(f"jaxkt compare {options}")
    assert code == 0 and "majority class" in out and "Bayes ceiling" in out and "minus elo" in out
    assert out.split("\n")[1].split()[:2] == ["lbm", "-"]
    assert "direct: requests 16; prompt tokens" in err and "lbm gave only hard answers" in err
    assert "unseen in training" in err
    rows = json.loads(call(f"jaxkt compare {options} --json")[1])
    assert [(row["model"], row["requests"]) for row in rows] == [("lbm", 0), ("direct", 0), ("elo", None)]


@needs_extra
def test_summaries_are_written_decoded_and_scored_again(call):
    assert call("llm-bottleneck summarize a.csv --seen 50 --set endpoint=URL --out s.csv")[:2] == (0, "")
    pl.DataFrame({"item": ["a", "b"], "text": ["What is 1 + 1?", "What is 2 * 2?"]}).write_csv("q.csv")
    assert call("llm-bottleneck decode s.csv --questions q.csv --set endpoint=URL --out p.csv")[0] == 0
    summary, written = pl.read_csv("s.csv")["summary"][3], pl.read_csv("p.csv").filter(student=3, item="b")
    out = call(f"llm-bottleneck decode --summary '{summary}' --question 'What is 2 * 2?' --set endpoint=URL")[
        1
    ]
    assert json.loads(out)["p_correct"] == pytest.approx(written["p_correct"].item())
    scored = "jaxkt compare a.csv --models lbm --set endpoint=URL --json"
    whole, again = (json.loads(call(scored + more)[1])[0] for more in ("", " --set summaries=s.csv"))
    assert whole["log_loss"] == again["log_loss"]


@needs_extra
def test_a_summary_stays_text_in_a_spreadsheet_and_comes_back_whole(call, server):
    server.reply = lambda _: completion("=1+1, they say")
    call("llm-bottleneck summarize a.csv --set endpoint=URL --out s.csv")
    assert pl.read_csv("s.csv")["summary"][0] == "'=1+1, they say"
    call("llm-bottleneck decode s.csv --question Why --set endpoint=URL")
    assert '"=1+1, they say"' in server.bodies[-1]["messages"][0]["content"]


@needs_extra
def test_decode_says_when_there_are_only_hard_answers(call, server):
    server.reply = lambda _: completion("Yes", {"Yes": 0.6, "No": 0.4})
    line = "llm-bottleneck decode --summary x --set endpoint=URL --question "
    assert "hard answers" not in call(line + "Why")[2]
    server.reply = lambda _: completion("Yes")
    assert "only hard answers" in call(line + "How")[2]


@needs_extra
def test_a_summary_of_spaces_is_blank(call, server):
    server.reply = lambda _: completion("Yes", {"Yes": 0.6, "No": 0.4})
    err = call("llm-bottleneck decode --summary ' ' --question Why --set endpoint=URL")[2]
    assert "are blank" in err and "Nothing is known" in server.bodies[-1]["messages"][0]["content"]


@needs_extra
def test_decode_shows_skills_or_says_that_it_has_none(call, server):
    server.reply = lambda _: completion("Yes", {"Yes": 0.6, "No": 0.4})
    Path("q.csv").write_text("item,skill,text\na,sets,Why\na,joins,Why\n")
    line = "llm-bottleneck decode --summary x --set endpoint=URL "
    assert "name no skills" not in call(line + "--questions q.csv --set constructs=true")[2]
    assert '"Why" (skills: "sets, joins")' in server.bodies[-1]["messages"][0]["content"]
    call(line + "--questions q.csv")
    assert "skills" not in server.bodies[-1]["messages"][0]["content"]
    assert "name no skills" in call(line + "--question Why --set constructs=true")[2]


@needs_extra
@pytest.mark.parametrize(("rows", "cause"), [("", "no question"), ("a,Why\nb,\n", "item has no text")])
def test_decode_drops_no_question_in_silence(call, server, rows, cause):
    Path("q.csv").write_text("item,text\n" + rows)
    code, out, err = call("llm-bottleneck decode --summary x --questions q.csv --set endpoint=URL")
    assert (code, out, server.bodies) == (2, "", []) and cause in err


@needs_extra
def test_a_saved_bottleneck_serves_both_command_lines(call, server, monkeypatch):
    assert call("jaxkt fit a.csv --model lbm --set endpoint=URL --set calibrate=9 --out run")[0] == 0
    monkeypatch.setenv("LLM_BOTTLENECK_ENDPOINT", server.url)
    assert "Bayes ceiling" in call("jaxkt evaluate run a.csv")[1]
    line = "llm-bottleneck decode --summary 'addition (90%)' --question 'What is 1 + 1?' "
    assert json.loads(call(line + "--model run")[1]) != json.loads(call(line + "--set endpoint=URL")[1])


@needs_extra
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("summarize a.csv --out a.csv", "overwrite"),
        ("summarize a.csv --ignore item_text", "no text"),
        ("summarize a.csv --set budgt=5", "Did you mean 'budget'"),
        ("summarize a.csv --seen 0", "at least 1"),
        ("decode --summary x", "--question"),
        ("decode a.csv --question x", "needs a column"),
    ],
)
def test_bad_input_exits_2_with_the_cause(call, server, line, cause):
    code, out, err = call(f"llm-bottleneck {line} --set endpoint=URL")
    assert (code, out, server.bodies) == (2, "", []) and cause in err


@pytest.mark.parametrize("line", ["jaxkt compare a.csv --models elo,lbm", "llm-bottleneck summarize a.csv"])
def test_without_the_extra_the_error_says_how_to_get_it(call, monkeypatch, line):
    for name in EXTRA:
        monkeypatch.setitem(sys.modules, name, None)
    code, _, err = call(line)
    assert code == 2 and "llm extra" in err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "llm_bottleneck", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and loaded.isdisjoint({"jax", "polars", "torch", "transformers", "openai"})


@needs_extra
def test_the_stages_chain_and_their_result_is_scored_and_judged(call, tiny, server):
    Path("mine.py").write_text("def brief(attempt):\n    return -len(attempt.summary)\n")
    short = "--config cpu --set seen=3 --set targets=2 --set steps=1 --set keep=last --set frozen_layers=0"
    for line in (
        f"train-decoder a.csv --teacher a.states.csv --model {tiny()} --set budget=4 --out one",
        "warm-start a.csv --teacher arithmetic --model one --out two",
        "train-encoder a.csv --reward mine:brief=0.5 --model two --out three",
    ):
        code, out, err = call(f"llm-bottleneck {line} {short}")
        assert (code, out) == (0, "") and "step 1 of 1" in err
    assert "rewards/brief/mean" in Path("three/log.jsonl").read_text()
    assert not any("mine" in Path("three", name).read_text() for name in ("training.json", "model.json"))
    assert call("jaxkt compare a.csv --models lbm --set lbm.model=three --seen 3")[0] == 0
    code, _, err = call("llm-bottleneck train-encoder a.csv --model two --out four --set gruop=2")
    assert code == 2 and "Those of training are" in err

    pl.DataFrame({"student": [0], "summary": ["Adds."]}).write_csv("s.csv")
    judging = "llm-bottleneck judge s.csv --states a.states.csv"
    assert "true_distance" in call(f"{judging} --by decoder --model three --questions 2")[1]
    held = len(set(pl.read_csv("a.states.csv")["misconceptions"][0].split()) - {"none"})
    marks = {"misconceptions": [0] * held, "false_positives": [], "constructs": [1, 1, 1, 0]}
    server.reply = lambda _: completion(json.dumps(marks | {"overall": 3, "confidence": 2, "specificity": 1}))
    code, out, err = call(f"{judging} --model big --set endpoint=URL")
    assert json.loads(out)["judge"] == "big" and "Model-labelled" in err and "construct accuracy 0.750" in err


def test_help_loads_no_array_library():
    script = "import sys, llm_bottleneck.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "numpy", "polars", "torch"} & set(loaded.split())
