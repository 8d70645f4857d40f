import numpy as np
import pytest

import jaxkt
from tests.helpers import fit, learners

pytestmark = pytest.mark.filterwarnings("ignore::jaxkt.FitWarning")


def test_compare_gives_each_model_what_evaluate_would():
    train, test = learners().split()
    rows = jaxkt.compare(["elo", jaxkt.BKT(), jaxkt.BKT(forgets=True)], train, test).to_dicts()
    assert [row["model"] for row in rows] == ["elo", "bkt", "bkt (2)"]
    alone = jaxkt.evaluate(fit("bkt", train), test)
    assert {name: rows[1][name] for name in alone} == alone


def test_folds_score_every_answer_once_by_a_model_that_never_met_the_student():
    data = learners()
    (row,) = jaxkt.compare(["bkt"], data, folds=3).to_dicts()
    losses = [jaxkt.evaluate(fit("bkt", train), test).log_loss * len(test) for train, test in data.folds(3)]
    assert row["log_loss"] == pytest.approx(sum(losses) / len(data))
    assert (row["answers"], row["students_also_in_train"]) == (len(data), 0)


def test_students_on_both_sides_are_reported():
    assert (
        jaxkt.compare(["bkt"], learners(), learners(students=65, seed=1))["students_also_in_train"][0] == 60
    )


@pytest.mark.parametrize("model", ["elo", "bkt", "irt", "lens"])
@pytest.mark.slow
def test_coin_flips_on_multi_skill_items_cannot_be_predicted(model):
    data = learners(students=120, skills=("A~~B", "B~~C", "A~~B~~C"))
    frame = data.to_polars().with_columns(correct=np.random.default_rng(7).integers(2, size=len(data)))
    frame = frame.with_row_index("attempt_id").with_columns(frame["skill"].str.split("~~")).explode("skill")
    result = jaxkt.compare([model], frame).row(0, named=True)
    assert result["answers"] == len(data) // 5
    assert abs(result["auc"] - 0.5) < 0.06


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxkt.fit("lenz", learners()), "Did you mean 'lens'"),
        (lambda: jaxkt.fit("bkt", learners(), forget=True), "Did you mean 'forgets'"),
        (lambda: jaxkt.fit("bkt", learners(), forgets="perhaps"), "true or false"),
        (lambda: jaxkt.fit("lens", learners(), width=0), "at least 1"),
        (lambda: jaxkt.fit("lens", learners(), width=2.5), "whole number"),
        (lambda: jaxkt.fit("lens", learners(), controls="hints"), "column 'hints'"),
        (lambda: jaxkt.fit("elo", learners().without_outcomes()), "no answer with an outcome"),
        (lambda: jaxkt.fit("elo", learners(), seed=-1), "seed"),
        (lambda: jaxkt.evaluate(jaxkt.Elo(), learners()), "not fitted"),
        (lambda: jaxkt.compare(["elo"], learners(), learners(), folds=3), "not both"),
        (lambda: jaxkt.compare(["elo"], learners(), protocol="last"), "no protocol"),
        (lambda: jaxkt.compare(["elo"], learners(), seen=3), "holdout"),
    ],
)
def test_bad_requests_name_their_cause(call, message):
    with pytest.raises(jaxkt.InputError, match=message):
        call()


@pytest.mark.slow
def test_real_students_are_predicted_in_the_known_order(real_data):
    # On validation students: the published test students are kept for the benchmark.
    table = jaxkt.compare(
        ["bkt", "irt", "elo"], real_data / "assist2009_gervet" / "preprocessed_data_train.csv.gz"
    )
    assert table["auc"].is_sorted() and table["auc"][0] > 0.67 and table["auc"][1] > 0.75
    assert table["auc"].max() < 0.86 and table["ece"].max() < 0.03 and table["converged"].all()
