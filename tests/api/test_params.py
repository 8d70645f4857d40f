from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt import core
from jaxkt.core.params.constraints import Interval, Positive, SumBelow
from tests.helpers import fit, learners, sigmoid, table

DATA = learners(skills=("A", "B", "C"))
BANK = {"item": ["a", "b"], "discrimination": [1.0, 2.0], "difficulty": [0.0, 1.0]}


@dataclass(frozen=True)
class Coins(jaxkt.Filter):
    """Right with the item's chance, bent by a shared guess and slip. It keeps no state."""

    def init_params(self, key, bank):
        errors = jaxkt.Param((0.2, 0.1), SumBelow(), prior_sd=0.3, labels=("guess", "slip"))
        return {
            "chance": jaxkt.Param(0.5, Interval(), prior_sd=1.0, axis="item", nested=True, nested_sd=1.0),
            "more": {"sharpness": jaxkt.Param(1.0, Positive(), fixed=True)},
            **errors.entries("errors"),
        }

    def prior(self, params, student):
        return jnp.zeros(())

    def predict(self, params, state, query):
        p = params["guess"] + (1 - params["guess"] - params["slip"]) * params["chance"]
        return params["more"]["sharpness"] * jnp.log(p / (1 - p))

    def update(self, params, state, query, correct):
        return state


@pytest.fixture(scope="module")
def coins():
    return jaxkt.from_parameters(
        Coins(),
        {
            "parameter": ["chance", "chance", "chance", "guess", "slip"],
            "item": ["x", "y", "z", None, None],
            "skill": ["A", "A", "B", None, None],
            "value": [0.2, 0.4, 0.9, 0.2, 0.1],
        },
    )


@pytest.fixture(scope="module")
def irt():
    return fit("irt", DATA)


def test_params_are_the_declared_pytree_and_a_copy(coins):
    params = coins.params
    assert params.keys() == {"chance", "guess", "slip", "more"} and coins.filter == Coins()
    assert all(isinstance(leaf, jax.Array) and leaf.dtype == np.float32 for leaf in jax.tree.leaves(params))
    np.testing.assert_allclose(params["chance"][:5], [0.2, 0.4, 0.9, 0.3, 0.9], atol=1e-6)
    params["more"]["sharpness"] = 3.0
    assert coins.params["more"]["sharpness"] == 1
    with jax.enable_x64():
        assert coins.params["guess"].dtype == np.float64


def test_param_ids_mark_the_rows_that_are_no_ids(coins):
    assert coins.param_ids("chance").rows() == [
        (0, None, "x", "seen"),
        (1, None, "y", "seen"),
        (2, None, "z", "seen"),
        (3, "A", None, "shrinkage target"),
        (4, "B", None, "shrinkage target"),
        (5, None, None, "unseen"),
    ]
    with pytest.raises(jaxkt.InputError, match=r"'more.sharpness' is shared.*: chance\."):
        coins.param_ids("more.sharpness")
    with pytest.raises(jaxkt.InputError, match="no parameter 'luck'"):
        coins.param_ids("luck")


def test_every_row_is_used_as_given_and_the_old_model_stays(coins):
    chance = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    given = coins.params | {"chance": chance, "guess": 0.0, "slip": jnp.asarray(0.5)}
    asked = table([(0, *ids, 1) for ids in zip("xyzpqr", "AABABC", strict=True)])
    with pytest.warns(jaxkt.DataWarning):
        before = coins.predict(asked)
        changed = coins.with_params(given)
        expected = chance / 2
        chance[:] = 0.9
        np.testing.assert_allclose(changed.predict(asked), expected, atol=1e-6)
        np.testing.assert_array_equal(coins.predict(asked), before)
    assert changed.params["chance"].dtype == np.float32


def test_one_value_holds_for_all_rows(coins):
    assert coins.with_params(coins.params | {"chance": 0.25}).params["chance"].tolist() == [0.25] * 6


def test_the_core_gives_the_changed_models_predictions(coins):
    params = coins.params | {"chance": np.linspace(0.1, 0.9, 6), "guess": 0.3}
    asked = table([(0, *ids, 1) for ids in zip("xyzpqr", "AABABC", strict=True)])
    with pytest.warns(jaxkt.DataWarning):
        expected = coins.with_params(params).predict(asked)
        logits = core.filter(coins.filter, params, core.encode(coins, asked)).logits
    np.testing.assert_allclose(sigmoid(logits), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"more": {}}, "'more.sharpness' is missing"),
        ({"chanse": 0.5}, "no parameter 'chanse'"),
        ({"chance": np.full(3, 0.5)}, r"'chance' must have the shape \(6,\), .*not \(3,\)"),
        ({"chance": [0.5, np.nan, 0.5, 0.5, 0.5, 0.5]}, r"'chance' at \[1\] is nan"),
        ({"chance": [0.5, 0.5, 0.5, 0.5, 0.5, 1.0001]}, r"'chance' at \[5\] is 1.0001, outside"),
        ({"more": {"sharpness": 0.0}}, "'more.sharpness' is 0, outside its range: it must satisfy 0 <"),
        ({"more": {"sharpness": 1e300}}, "'more.sharpness' is inf"),
        ({"slip": 0.85}, "'slip' is 0.85.*guess and slip must.*sum < 1"),
        ({"slip": "0.1"}, "'slip' must be an array of real numbers"),
        ({"slip": None}, "'slip' must be an array of real numbers"),
    ],
)
def test_bad_values_are_refused_by_name(coins, change, message):
    with pytest.raises(jaxkt.InputError, match=message):
        coins.with_params(coins.params | change)


def test_a_table_or_a_tracer_is_refused_with_the_way_to_go(coins):
    with pytest.raises(jaxkt.InputError, match="pytree, not a DataFrame"):
        coins.with_params(coins.parameters())
    with pytest.raises(jaxkt.InputError, match=r"jaxkt\.core"):
        jax.eval_shape(coins.with_params, coins.params)


@pytest.mark.slow
def test_a_changed_model_is_saved_and_refuses_the_old_ones_students(irt, tmp_path):
    irt.start().update("q1", correct=True).save(tmp_path / "ada.json")
    same = irt.with_params(jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), irt.params))
    assert same.parameters().equals(irt.parameters()) and same.summary == irt.summary
    same.restore(tmp_path / "ada.json")

    changed = irt.with_params(irt.params | {"intercept": irt.params["intercept"] + 1})
    with pytest.raises(jaxkt.InputError, match="another model"):
        changed.restore(tmp_path / "ada.json")
    assert changed.start().predict("q1") > irt.start().predict("q1") + 0.05
    changed.save(tmp_path / "changed")
    np.testing.assert_array_equal(jaxkt.load(tmp_path / "changed").predict(DATA), changed.predict(DATA))


@pytest.mark.slow
def test_only_changed_values_lose_their_errors(irt):
    (row,) = irt.param_ids("intercept").filter(item="q3")["row"]
    changed = irt.with_params(irt.params | {"intercept": irt.params["intercept"].at[row].set(2.0)})
    before, after = irt.parameters("item"), changed.parameters("item")
    assert after.filter(pl.col("item") != "q3").equals(before.filter(pl.col("item") != "q3"))
    (item,) = after.filter(item="q3").to_dicts()
    assert item["intercept"] == 2 and item["difficulty"] == pytest.approx(-2 / item["discrimination"])
    assert item["intercept_se"] is None and item["difficulty_se"] is None and item["discrimination_se"] > 0
    assert irt.summary.log_likelihood < 0 and changed.summary.log_likelihood is None
    assert "with_params" in changed.summary.notes[-1] and "with_params" not in "".join(irt.summary.notes)


@pytest.mark.slow
def test_a_mended_item_is_no_longer_called_miskeyed():
    flipped = pl.when(item="q2").then(1 - pl.col("correct")).otherwise("correct")
    model = fit("irt", learners(students=600).to_polars().with_columns(correct=flipped))
    assert list(model.summary.miskeyed) == ["q2"]

    def with_slope_of(item):
        (row,) = model.param_ids("discrimination").filter(item=item)["row"]
        return model.with_params(
            model.params | {"discrimination": model.params["discrimination"].at[row].set(1)}
        )

    assert list(with_slope_of("q5").summary.miskeyed) == ["q2"]
    mended = with_slope_of("q2")
    assert not mended.summary.miskeyed and "miskeyed" not in "".join(mended.summary.notes)


def test_derived_values_follow_the_new_ones():
    model = jaxkt.from_parameters("irt", BANK)
    hard = jaxkt.from_parameters("irt", BANK | {"difficulty": [7.0, 8.0]})
    changed = model.with_params(model.params | {"intercept": hard.params["intercept"]})
    assert hard.params["_grid_reach"][1] > model.params["_grid_reach"][1]
    np.testing.assert_array_equal(changed.params["_grid_reach"], hard.params["_grid_reach"])


@pytest.mark.slow
def test_a_posteriors_draws_come_as_the_declared_pytree():
    posterior = jaxkt.posterior(fit(Coins(), DATA), DATA, draws=6, progress=False)
    draws, rows = posterior.param_draws, len(posterior.param_ids("chance"))
    assert draws["chance"].shape == (6, rows) and draws["more"]["sharpness"].tolist() == [1] * 6
    assert posterior.draws.keys() == {"chance", "guess", "slip"}
    np.testing.assert_array_equal(posterior.draws["slip"], draws["slip"])
    assert posterior.params["chance"].shape == (rows, 6) and posterior.params["more"]["sharpness"].shape == ()

    (row,) = posterior.param_ids("chance").filter(item=DATA.to_polars()["item"][0])["row"]

    def first_logit(params):
        return posterior.point.filter.predict(params | {"chance": params["chance"][row]}, None, None)

    expected = sigmoid(jax.vmap(first_logit)(draws))
    np.testing.assert_allclose(posterior.predict_draws(DATA)[:, 0], expected, atol=1e-6)
    with pytest.raises(jaxkt.InputError, match=r"point\.with_params"):
        posterior.with_params(posterior.params)
