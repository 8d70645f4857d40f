"""A vector whose entries are leaves of their own, as BKT's guess and slip are."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt.core.params.layout import Layout
from tests.helpers import fit, learners, raw_parameters

PAIR = jaxkt.Param([0.25, 0.5], labels=("zebra", "ant"), axis="skill")


def test_entries_are_leaves_by_their_labels_and_one_parameter_by_its_name():
    layout = Layout.of({"inner": {"cat": 1.0, "owl": 2.0, **PAIR.entries("mole")}})
    assert layout.names == ("inner.cat", "inner.mole", "inner.owl")
    values = (np.array(1.0), np.arange(6.0).reshape(3, 2), np.array(2.0))
    params = layout.unflatten(values)
    assert params["inner"]["zebra"].tolist() == [0, 2, 4] and params["inner"]["ant"].tolist() == [1, 3, 5]
    jax.tree.map(np.testing.assert_array_equal, layout.flatten(params), values)


def test_entries_may_not_take_another_parameters_name():
    with pytest.raises(jaxkt.InputError, match="'mole' names a parameter and the entries"):
        Layout.of({"mole": 1.0, **PAIR.entries("mole")})


def test_bkt_declares_guess_and_slip_and_lists_them_where_it_always_did():
    fitted = fit(jaxkt.BKT(forgets=True), learners())
    params, table = fitted.flat_params.tree(), fitted.parameters("skill")
    assert params.keys() == {"prior", "learn", "forget", "guess", "slip"}
    for name, values in params.items():
        np.testing.assert_allclose(values[:-1], table[name])
    listed = fitted.parameters()["parameter"].unique(maintain_order=True).to_list()
    assert listed == ["guess", "slip", "forget", "learn", "prior"]
    assert "errors" in raw_parameters(fitted)


@dataclass(frozen=True)
class Streak(jaxkt.Filter):
    """The same equations on a vector, or on its entries."""

    apart: bool

    def init_params(self, key, bank):
        weights = jaxkt.Param([0.1, 0.3], prior_sd=1.0, labels=("intercept", "carry"), axis="item")
        return weights.entries("weights") if self.apart else {"weights": weights}

    def prior(self, params, student):
        return jnp.zeros(())

    def predict(self, params, state, query):
        intercept, carry = (params["intercept"], params["carry"]) if self.apart else params["weights"]
        return intercept + carry * state

    def update(self, params, state, query, correct):
        return 0.5 * state + correct - 0.5


@pytest.mark.parametrize(
    "combined", [jaxkt.per_skill, lambda model: jaxkt.mixture(model, jaxkt.with_forgetting(model))]
)
@pytest.mark.slow
def test_entries_fit_and_draw_as_their_vector_does(combined):
    data = learners()
    whole, apart = (fit(combined(Streak(apart)), data) for apart in (False, True))
    assert whole.parameters()["parameter"].equals(apart.parameters()["parameter"])
    np.testing.assert_allclose(apart.predict(data), whole.predict(data), atol=1e-4)
    draws = [jaxkt.posterior(model, data, draws=8, progress=False) for model in (whole, apart)]
    np.testing.assert_allclose(draws[1].predict_draws(data), draws[0].predict_draws(data), atol=1e-3)


@pytest.mark.slow
def test_each_draw_of_conjunctive_bkt_has_its_own_guess_and_slip():
    data = learners()
    drawn = jaxkt.posterior(jaxkt.BKT(conjunctive=True), data, draws=4, progress=False)
    np.testing.assert_allclose(drawn.predict_draws(data)[2], drawn.at(2).predict(data), atol=1e-5)
