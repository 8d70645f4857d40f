"""IRT on tests that are not as the textbook assumes."""

import numpy as np
import polars as pl
import pytest

import jaxkt
from tests.helpers import CASES, fit, sigmoid

SLOPES, DIFFICULTIES = np.linspace(1, 2, 20), np.linspace(-2, 2, 20)
ITEMS = [f"Q{number:02}" for number in range(20)]


def sitting(logits, seed=0):
    right = np.random.default_rng(seed).logistic(size=logits.shape) < logits
    return pl.DataFrame(right.astype(int), ITEMS[: logits.shape[1]], orient="row")


def exam(students=500, seed=0):
    return sitting(SLOPES * (np.random.default_rng(seed + 1).normal(size=(students, 1)) - DIFFICULTIES), seed)


def test_a_miskeyed_item_is_named_with_its_free_slope():
    with pytest.warns(jaxkt.FitWarning, match=r"miskeyed.*Q5|Q5.*miskeyed"):
        model = jaxkt.fit("irt", CASES / "miskeyed.csv", progress=False)
    assert model.summary.miskeyed == {"Q5": pytest.approx(-1.45, abs=0.05)}
    assert model.parameters(by="item").drop_nulls("flag").filter(pl.col("flag") != "")["item"].to_list() == [
        "Q5"
    ]


@pytest.mark.parametrize("kind", ["1pl", "2pl", "3pl"])
@pytest.mark.parametrize("flipped", [[], ["Q03", "Q16"]])
def test_only_miskeyed_items_are_named(kind, flipped):
    answers = exam().with_columns((1 - pl.col(name)).alias(name) for name in flipped)
    assert list(fit("irt", answers, kind=kind).summary.miskeyed) == flipped


def test_abilities_follow_a_bank_far_from_zero(tmp_path):
    jaxkt.from_parameters("irt", CASES / "high_scale_bank.csv").save(tmp_path)
    found = jaxkt.load(tmp_path).abilities(CASES / "high_scale.csv").select("ability", "sd")
    np.testing.assert_allclose(found, [[6.64, 0.30], [8.94, 0.38]], atol=0.01)


@pytest.mark.parametrize(("mean", "sd"), [(7, 1), (-7, 1), (500, 100)])
def test_anchors_may_set_any_scale(mean, sd):
    truth = pl.DataFrame(
        {"item": ITEMS, "discrimination": SLOPES / sd, "difficulty": mean + sd * DIFFICULTIES}
    )
    model = fit("irt", answers := exam(1000), anchors=truth[2::5])
    assert (model.parameters(by="item")["difficulty"] - truth["difficulty"]).abs().mean() < 0.15 * sd
    assert model.abilities(answers)["ability"].mean() == pytest.approx(mean, abs=0.1 * sd)


@pytest.mark.parametrize(("common", "anchored", "said"), [(0, [], True), (2, [], False), (0, [0, 19], False)])
def test_booklets_that_nothing_links_are_pointed_out(common, anchored, said):
    booklets = exam().select(ITEMS[: 10 + common]), exam(seed=5).select(ITEMS[10:])
    anchors = {"item": [ITEMS[row] for row in anchored], "difficulty": DIFFICULTIES[anchored]}
    model = fit("irt", pl.concat(booklets, how="diagonal"), **({"anchors": anchors} if anchored else {}))
    assert any("not linked" in note for note in model.summary.notes) == said


def test_abilities_on_two_factors_are_the_exact_posteriors_in_any_order_of_columns():
    rng = np.random.default_rng(0)
    slopes = np.abs(rng.normal(1.2, 0.5, (2, 20))) * np.where(np.arange(20) < 10, [[1], [0.2]], [[0.2], [1]])
    answers = sitting(rng.normal(size=(400, 2)) @ slopes + rng.normal(size=20))
    model, backwards = fit(jaxkt.MIRT(), answers), answers.select(ITEMS[::-1])
    found = model.abilities(answers)["ability"].to_numpy()
    np.testing.assert_allclose(model.abilities(backwards)["ability"], found, atol=1e-4)
    np.testing.assert_allclose(fit(jaxkt.MIRT(), backwards).abilities(backwards)["ability"], found, atol=1e-4)

    items, right = model.parameters(by="item"), answers.to_numpy()
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 61)] * 2), axis=-1).reshape(-1, 2)
    p = sigmoid(
        grid @ items["discrimination_1", "discrimination_2"].to_numpy().T + items["intercept"].to_numpy()
    )
    weights = np.exp(right @ np.log(p).T + (1 - right) @ np.log1p(-p).T - 0.5 * (grid**2).sum(axis=1))
    np.testing.assert_allclose(
        found, (weights @ grid / weights.sum(axis=1, keepdims=True)).ravel(), atol=0.01
    )
