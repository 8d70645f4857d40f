from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

import jaxkt
from jaxkt.data.vocabulary import Categories, Vocabulary
from jaxkt.errors import InputError
from tests.helpers import fit, sigmoid


def cohort(seed, students=200, items=20, lead=0.0, bias=0.0, answered=1.0):
    """Group b, the last two fifths, is abler by `lead`, and finds item 0 harder by `bias`."""
    rng, focal = np.random.default_rng(seed), np.arange(students) >= 0.6 * students
    logits = (rng.normal(size=students) + lead * focal)[:, None] * np.exp(
        rng.normal(0, 0.2, items)
    ) + rng.normal(size=items)
    logits[:, 0] -= bias * focal
    student, item = np.nonzero(rng.random(logits.shape) < answered)
    p = sigmoid(logits[student, item])
    data = jaxkt.from_arrays(student=student, item=item, correct=rng.random(len(p)) < p)
    return grouped(data, focal.astype(int)), p


def grouped(data, codes, names="abc"):
    return replace(data, groups={"side": Categories(np.array(codes), Vocabulary.of(names))})


@given(st.integers(0, 1000))
def test_the_gaps_and_metrics_match_scikit_learn(seed):
    data, p = cohort(seed, students=30, lead=0.5)
    p, focal = p.round(2).clip(0.01, 0.99) + 0.005, data.student >= 18
    row = jaxkt.fairness(p, data, "side", permutations=19).row(1, named=True)
    rates = np.linspace(0, 1, 100_001)
    a, b = (np.interp(rates, *roc_curve(data.correct[own], p[own])[:2]) for own in (focal, ~focal))
    assert row["abroca"] == pytest.approx(np.abs(a - b).mean(), abs=2e-4)
    a, b = (np.histogram(p[own], 100, (0, 1))[0] / own.sum() for own in (focal, ~focal))
    assert row["madd"] == pytest.approx(np.abs(a - b).sum())
    assert row["auc"] == pytest.approx(roc_auc_score(data.correct[focal], p[focal]))
    curve, (share, mean) = jaxkt.calibration(p, data), calibration_curve(data.correct, p, n_bins=10)
    assert pytest.approx(np.array([share, mean])) == curve.select("share_right", "mean_p").to_numpy().T
    assert ((curve["lower"] <= curve["share_right"]) & (curve["lower"] < curve["upper"])).all()


@pytest.mark.slow
def test_the_permutation_null_holds_its_level_and_finds_a_real_gap():
    tables = [
        jaxkt.fairness(*cohort(seed, students=40)[::-1], "side", permutations=39) for seed in range(100)
    ]
    for name in ("abroca_p_value", "madd_p_value"):
        p_values = np.array([table[name][1] for table in tables])
        assert (p_values <= 0.05).mean() <= 0.1 and 0.42 < p_values.mean() < 0.6
    data, p = cohort(0)
    worse = np.where(data.student >= 120, np.random.default_rng(0).random(len(p)), p)
    assert jaxkt.fairness(worse, data, "side", permutations=99)["abroca_p_value"][1] == 0.01


@pytest.mark.parametrize(("lead", "items", "answered"), [(0, 20, 1), (0.5, 20, 1), (0.5, 100, 0.4)])
def test_about_one_item_in_twenty_is_flagged_by_chance(lead, items, answered):
    flags = [
        jaxkt.dif(cohort(seed, 800, items, lead, 0, answered)[0], "side")["flagged"]
        for seed in range(2000 // items)
    ]
    assert 0.035 < pl.concat(flags).mean() < 0.07


def test_a_biased_item_is_found_with_its_direction():
    data, _ = cohort(1, 2000, lead=0.5, bias=1.0)
    for match in (None, dict(enumerate(data.correct.reshape(2000, -1).sum(axis=1).tolist()))):
        found = jaxkt.dif(data, "SIDE", match=match).filter(pl.col("size") != "A")
        assert found.select("item", "group", "size").rows() == [(0, "b", "C")]
        assert found["delta"][0] == pytest.approx(-2.35, abs=2.5 * found["delta_se"][0])


def test_groups_that_cannot_be_judged_get_no_figures():
    data, p = cohort(0, students=20)
    table = jaxkt.fairness(p, grouped(data, [0] * 10 + [1] * 6 + [2] + [-1] * 3), "side", permutations=19)
    assert table["auc"].is_null().to_list() == [False, False, True] and table["madd"][2] is None
    assert "only 1 student" in table["note"][2] and table["unknown_students"][0] == 3
    with pytest.raises(InputError, match="'b': only 1 student"):
        jaxkt.dif(grouped(data, [0] * 19 + [1]), "side")
    with pytest.raises(InputError, match="every answer is right"):
        jaxkt.fairness(p, replace(data, correct=np.where(data.student >= 12, 1, data.correct)), "side")
    with pytest.raises(InputError, match="1 known group"):
        jaxkt.fairness(p, data, "side", unknown="b")
    with pytest.raises(InputError, match="no student group 'age'"):
        jaxkt.calibration(p, data, "age")


def test_item49_is_flagged_by_gender_as_published(real_data):
    table = jaxkt.dif(real_data / "msatb/msatb.csv", "gender", reference=0)
    (row,) = table.filter(pl.col("q_value") < 0.05).to_dicts()
    assert (row["item"], row["size"], row["odds_ratio"]) == ("Item49", "B", pytest.approx(0.543, abs=1e-3))


@pytest.mark.slow
def test_eedi_leaves_out_unspecified_genders_with_a_count(real_data):
    parts = [jaxkt.read(file) for file in sorted(real_data.glob("eedi2020/*.gz"))]
    model = fit("irt", parts[0])
    tables = [jaxkt.fairness(model, part, "Gender", permutations=19) for part in parts]
    assert sum(table["unknown_students"][0] for table in tables) == 498
    assert sum(table["students"].sum() for table in tables) == 356 + 371 + 5
