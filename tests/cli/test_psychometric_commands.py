import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt.cli.app import app, run_commands
from jaxkt.simulation import IRTStudents

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxkt.FitWarning")]

HEADER = "item,discrimination,difficulty\n"
Q_MATRIX = "item,A,B\n0,1,0\n1,0,1\n2,1,1\n3,1,0\n4,0,1\n"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("psychometrics")
    IRTStudents(students=600, items=5).simulate(seed=0).write(folder / "exam.csv")
    jaxkt.fit("irt", folder / "exam.csv").save(folder / "irt")
    (folder / "q.csv").write_text(Q_MATRIX)
    return folder


@pytest.fixture
def call(monkeypatch, capsys, workspace):
    """Run a command that should end with `status`, and give all that it printed."""
    monkeypatch.chdir(workspace)

    def invoke(line, status=0):
        monkeypatch.setattr(sys, "argv", ["jaxkt", *line.split()])
        with pytest.raises(SystemExit) as stop:
            run_commands(app)
        printed = "".join(capsys.readouterr())
        assert stop.value.code == status, printed
        return printed

    return invoke


@pytest.mark.parametrize("kind", ["bkt", "irt"])
def test_a_simulation_comes_with_the_parameters_of_its_true_model(call, kind):
    call(f"simulate {kind} --students 40 --out simulated.csv")
    call(f"from-parameters simulated.parameters.csv --model {kind} --out true")
    assert jaxkt.evaluate(jaxkt.load("true"), "simulated.csv").auc > 0.7


def test_abilities_follow_the_true_ones(call):
    assert "reliability of ability: 0." in call("abilities irt exam.csv --out out.csv")
    both = pl.read_csv("out.csv").join(pl.read_csv("exam.states.csv"), "student")
    assert both.select(pl.corr("ability", "ability_right")).item() > 0.6


def test_the_information_of_a_test_is_that_of_its_items(call):
    call("information irt --out whole.csv")
    call("information irt --by-item --out parts.csv")
    summed = pl.read_csv("parts.csv").group_by("ability").agg(pl.sum("information")).sort("ability")
    np.testing.assert_allclose(summed["information"], pl.read_csv("whole.csv")["information"])


def test_item_fit_accepts_a_true_model_whose_patterns_are_sorted(call):
    matrix = pl.read_csv("exam.csv").pivot("item", index="student", values="correct").drop("student")
    patterns = matrix.rename(lambda item: f"Q{item}").group_by(pl.all()).len("freq").sort(pl.all())
    patterns.write_csv("patterns.csv")
    call("fit patterns.csv --model irt --out patterned")
    call("item-fit patterned patterns.csv --out out.csv")
    assert pl.read_csv("out.csv")["p_value"].min() > 0.001


@pytest.mark.parametrize("command", ["abilities", "item-fit", "mastery"])
def test_answers_to_unknown_items_are_counted(call, command):
    pl.read_csv("exam.csv").with_columns(pl.col("item").replace(4, 9)).write_csv("other.csv")
    assert "600 answer(s) are to items unseen" in call(f"{command} irt other.csv --out out.csv")


@pytest.mark.parametrize(
    ("model", "reading", "form"),
    [
        ("irt", "--ignore skill", ""),
        ("irt", "--q-matrix q.csv", "--by item"),
        ("mirt", "--ignore skill", ""),
        ("dina", "--q-matrix q.csv", ""),
    ],
)
def test_a_table_of_parameters_gives_the_model_back(call, model, reading, form):
    call(f"fit exam.csv {reading} --model {model} --out fitted")
    call(f"parameters fitted {form} --out table.csv")
    call(f"from-parameters table.csv --model {model} --out copy")
    for name in ("fitted", "copy"):
        call(f"predict {name} exam.csv {reading} --out {name}.csv")
    fitted, copy = (pl.read_csv(f"{name}.csv")["p_correct"] for name in ("fitted", "copy"))
    np.testing.assert_allclose(copy, fitted, atol=1e-4)
    assert jaxkt.load("copy").coding.bank.skills.texts == jaxkt.load("fitted").coding.bank.skills.texts


def test_anchors_keep_their_values_and_have_no_errors(call):
    Path("anchors.csv").write_text(HEADER + "0,1.25,\N{MINUS SIGN}0.5\n", encoding="utf-8")
    call("fit exam.csv --model irt --anchors anchors.csv --standard-errors --out linked")
    items = jaxkt.load("linked").parameters(by="item")
    assert items.select("discrimination", "difficulty").row(0) == pytest.approx((1.25, -0.5))
    assert items["difficulty_se"].is_null().to_list() == [True, False, False, False, False]


def test_a_fit_from_an_earlier_model_keeps_items_without_new_answers(call):
    pl.read_csv("exam.csv").filter(pl.col("item") > 0).write_csv("later.csv")
    call("fit later.csv --model irt --start irt --out continued")
    before, after = (
        jaxkt.load(name).parameters(by="item").filter(item="0").select("discrimination", "difficulty").row(0)
        for name in ("irt", "continued")
    )
    assert after == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (HEADER + "a,1.3,0\nb,,1\n", "item 'b' a difficulty but no discrimination"),
        (HEADER + "a,1.3,0\n,1.5,1\n", "row 3, column 'item': this is empty"),
        (HEADER + "a,1.3,0\nb,1,1\nTotal,2.3,1\n", "row 4, column 'item': this row sums up"),
        ("item,difficulty,difficulty\na,1,2\n", "2 columns called 'difficulty'"),
        ("item,discrimination,difficulty,intercept\na,1,2,0\n", "disagrees with its intercept"),
        ("discrimination,difficulty\n1,0\n2,1\n", "a column called 'item'"),
        ("code,difficulty\na,1\n", "call it 'item'"),
    ],
)
def test_a_faulty_bank_is_refused_by_its_cause(call, table, cause):
    Path("bank.csv").write_text(table)
    assert cause in call("from-parameters bank.csv --model irt --out never", status=2)
    assert not Path("never").exists()


def test_a_q_matrix_that_misses_items_is_flagged_or_refused(call):
    Path("short.csv").write_text(Q_MATRIX.removesuffix("4,0,1\n"))
    printed = call("inspect exam.csv --ignore skill --q-matrix short.csv")
    assert "no skill to 1 answered item(s), such as '4'" in printed
    Path("foreign.csv").write_text("item,A,B\nx,1,0\ny,0,1\n")
    assert "same ids" in call("fit exam.csv --model dina --q-matrix foreign.csv --out never", status=2)
