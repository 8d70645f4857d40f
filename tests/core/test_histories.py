"""The core's functions of whole histories, against enumeration in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import jaxkt
from jaxkt import core, testing
from jaxkt.beliefs import Gaussian, JointGaussian
from tests.helpers import fit, learners, table

VALUES = {"prior": 0.3, "learn": 0.2, "forget": 0.05, "guess": 0.25, "slip": 0.1}
TRACER = jaxkt.BKT(forgets=True)
# Three students, whose rows are interleaved. Student c has only a blank.
STUDENTS, SKILLS = "abacabaaba", "AABABBABAA"
CORRECT = np.array([1, 0, 0, np.nan, 1, 1, np.nan, 1, 1, 0])


def enumerated(outcomes):
    """The likelihood of one skill's outcomes, and the chance of mastery after each given all of them."""
    likelihood, mastered = 0.0, np.zeros(len(outcomes) + 1)
    for path in itertools.product([0, 1], repeat=len(outcomes) + 1):
        weight = VALUES["prior"] if path[0] else 1 - VALUES["prior"]
        for now, later, correct in zip(path, path[1:], outcomes, strict=False):
            right = 1 - VALUES["slip"] if now else VALUES["guess"]
            gain = 1 - VALUES["forget"] if now else VALUES["learn"]
            weight *= (right if correct else 1 - right) * (gain if later else 1 - gain)
        likelihood += weight
        mastered += weight * np.array(path)
    return likelihood, mastered / likelihood


def rows_of(student, skill, correct):
    pairs = zip(STUDENTS, SKILLS, strict=True)
    return [row for row, pair in enumerate(pairs) if pair == (student, skill) and not np.isnan(correct[row])]


@pytest.fixture(scope="module")
def batch():
    rows = [(student, skill.lower(), skill, 1) for student, skill in zip(STUDENTS, SKILLS, strict=True)]
    with jax.enable_x64():
        return core.encode(TRACER, table(rows))


FILTER, LOG_LIKELIHOOD, SMOOTH = map(jax.jit, (core.filter, core.log_likelihood, core.smooth))


@given(st.lists(st.sampled_from([0.0, 1.0, np.nan]), min_size=10, max_size=10))
def test_likelihoods_states_and_smoothing_equal_enumeration(batch, outcomes):
    correct = np.array(outcomes)
    with jax.enable_x64():
        answered = batch.replace(correct=correct)
        found = LOG_LIKELIHOOD(TRACER, VALUES, answered)
        last = np.asarray(jax.nn.sigmoid(FILTER(TRACER, VALUES, answered).states.skills.state))
        smoothed = np.asarray(jax.nn.sigmoid(SMOOTH(TRACER, VALUES, answered).skills.state[:, 0]))
    expected = np.zeros(3)
    for (place, student), (slot, skill) in itertools.product(enumerate("abc"), enumerate(batch.skill_ids)):
        rows = rows_of(student, skill, correct)
        likelihood, mastered = enumerated(correct[rows])
        expected[place] += np.log(likelihood)
        assert last[place, slot] == pytest.approx(mastered[-1], abs=1e-12)
        np.testing.assert_allclose(smoothed[rows], mastered[1:], atol=1e-10)
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_sampled_histories_have_the_models_own_distribution(batch):
    with jax.enable_x64():
        asked = batch.replace(correct=CORRECT)
        keys = jax.random.split(jax.random.key(0), 20_000)
        drawn = np.asarray(
            jax.jit(jax.vmap(lambda key: core.sample(TRACER, VALUES, asked, key).correct))(keys)
        )
    assert (np.isnan(drawn) == np.isnan(CORRECT)).all()
    rows = rows_of("a", "B", CORRECT)
    for outcomes in itertools.product([0, 1], repeat=len(rows)):
        share = (drawn[:, rows] == outcomes).all(axis=1).mean()
        assert share == pytest.approx(enumerated(outcomes)[0], abs=0.012)


@pytest.mark.slow
def test_histories_of_any_lengths_are_filtered_as_each_is_alone():
    """They span many windows of the scan, and share lanes."""
    lengths = [150, 1, 70, 33, 2, 64, 5] + [3] * 200
    columns = testing.case.simulated_columns(lengths, (), seed=4)
    model = fit("elo", testing.table_of(columns))
    data = testing.table_of(columns)
    filtered = FILTER(model.filter, model.params, core.encode(model, data))
    np.testing.assert_allclose(jax.nn.sigmoid(filtered.logits), model.predict(data), atol=1e-5)
    names = core.student_ids(data)
    assert filtered.states.shared.count.tolist() == [(columns["student"] == name).sum() for name in names]
    for name in ("student-0", "student-2", "student-9"):
        alone = testing.table_of({key: column[columns["student"] == name] for key, column in columns.items()})
        expected = model.start(alone).state
        found = jax.tree.map(lambda leaf, name=name: leaf[names.index(name)], filtered.states)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.slow
def test_new_blanks_change_which_item_came_before():
    columns = testing.training_columns(())
    model = fit(jaxkt.BKT(learn_by="item_pair", shrink=False), testing.table_of(columns))
    blank = np.arange(len(columns["item"])) % 5 < 2
    batch = core.encode(model, testing.table_of(columns))
    logits = core.logits(
        model.filter, model.params, batch.replace(correct=jnp.where(blank, jnp.nan, batch.correct))
    )
    expected = model.predict(testing.table_of(columns | {"correct": np.where(blank, -1, columns["correct"])}))
    np.testing.assert_allclose(jax.nn.sigmoid(logits), expected, atol=1e-5)


class Noisy(jaxkt.Filter):
    def init_params(self, key, bank):
        return {"start": jax.random.normal(key), "ease": jaxkt.Param(1.0, axis="item", jitter=0.5)}

    def prior(self, params, student):
        return Gaussian(params["start"], 1.0)

    def predict(self, params, state, query):
        return jax.random.normal(query.key)

    def update(self, params, state, query, correct):
        return state


def test_a_key_gives_each_student_random_numbers_of_their_own():
    tracer, data = Noisy(), learners(students=4, answers=3)
    batch = core.encode(tracer, data)
    params = core.init(tracer, batch, jax.random.key(0))
    without, with_key = (core.logits(tracer, params, batch, key) for key in (None, jax.random.key(1)))
    assert len(set(without.tolist())) == 3 and len(set(with_key.tolist())) == 12


def test_init_follows_the_key_under_vmap():
    tracer = Noisy()
    batch = core.encode(tracer, learners(students=4))
    keys = jax.random.split(jax.random.PRNGKey(0), 2000)
    params = jax.jit(jax.vmap(lambda key: core.init(tracer, batch, key)))(keys)
    assert params["start"].std() == pytest.approx(1, abs=0.05)
    assert params["ease"].shape == (2000, len(batch.item_ids) + 1) == (2000, len(batch.param_ids("ease")))
    assert (params["ease"].mean(), params["ease"].std()) == pytest.approx((1, 0.5), abs=0.02)


def test_init_holds_a_filters_anchors(batch):
    params = core.init(jaxkt.BKT(fixed={"learn": {"B": 0.4}}), batch, jax.random.key(0))
    np.testing.assert_allclose(params["learn"][:2], [0.1, 0.4], atol=1e-6)


@pytest.mark.slow
def test_a_posterior_is_a_filter_in_the_core_too():
    data = learners()
    drawn = jaxkt.posterior(fit("bkt", data), data, draws=6, progress=False)
    batch = core.encode(drawn, data)
    filtered = FILTER(drawn.filter, drawn.params, batch)
    np.testing.assert_allclose(jax.nn.sigmoid(filtered.logits), drawn.predict(data), atol=1e-5)
    by_draw = jax.vmap(core.logits, (None, 0, None))(drawn.point.filter, drawn.param_draws, batch)
    np.testing.assert_allclose(jax.nn.sigmoid(by_draw), drawn.predict_draws(data), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda b: core.logits(TRACER, VALUES | {"learn": np.ones(7)}, b),
            r"'learn' must have.*\(3,\).*\(7,\)",
        ),
        (lambda b: core.logits(TRACER, VALUES | {"lean": 0.1}, b), "no parameter 'lean'"),
        (lambda b: core.logits(TRACER, {"learn": 0.1}, b), "'forget' is missing"),
        (lambda b: core.logits(TRACER, VALUES, learners()), "core.encode"),
        (lambda b: core.logits("bkt", VALUES, b), "takes filters"),
        (lambda b: core.init(jaxkt.Elo(), b, jax.random.key(0)), "Encode the data for this filter"),
        (lambda b: core.encode("sakt", learners()), "no filter"),
        (lambda b: b.replace(correct=-np.ones(10)), "between 0 and 1"),
        (lambda b: core.init(TRACER, b, 0), "jax.random.key"),
        (lambda b: b.replace(correct=np.ones(3)), r"shape \(10,\)"),
    ],
)
def test_misuse_is_named(batch, call, message):
    with pytest.raises(jaxkt.InputError, match=message):
        call(batch)


def test_a_pytree_without_a_fit_leads_to_a_model():
    data, tracer = learners(), jaxkt.BKT(guess_slip_by="item")
    batch = core.encode(tracer, data)
    params = core.init(tracer, batch, jax.random.key(0))
    params["guess"] = np.linspace(0.1, 0.4, len(params["guess"]))
    model = jaxkt.from_parameters(tracer, params, data=data)
    expected = jax.nn.sigmoid(core.logits(tracer, params, batch))
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-6)


class Summed(jaxkt.Filter):
    """Three abilities, of which answers tell only the sum. So smoothing meets equal eigenvalues."""

    def init_params(self, key, bank):
        return {
            "sd": jaxkt.Param(1.0, prior_sd=2.0),
            "ease": jaxkt.Param(0.0, axis="item", nested=True, prior_sd=0.5),
        }

    def prior(self, params, student):
        return JointGaussian(jnp.zeros(3), params["sd"] ** 2 * jnp.eye(3))

    def predict(self, params, state, query):
        return state.along(jnp.ones(3)).plus(params["ease"]).logit()

    def update(self, params, state, query, correct):
        return state.given(state.along(jnp.ones(3)).plus(params["ease"]).evidence(correct), jnp.ones(3))


def test_the_log_prior_of_scalar_and_nested_parameters_is_their_normal_density():
    tracer = Summed()
    batch = core.encode(tracer, table([("s", "q1", "A", 1), ("s", "q2", "A", 0)]))
    found = core.log_prior(tracer, {"sd": 2.0, "ease": np.array([0.5, 0.1, 0.3, -0.2])}, batch)
    expected = norm.logpdf(2, 1, 2) + norm.logpdf([0.5, 0.1, 0.3, -0.2], [0.3, 0.3, 0, 0], 0.5).sum()
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_smoothed_covariance_has_the_gradient_of_a_finite_difference():
    tracer = Summed()
    with jax.enable_x64():
        batch = core.encode(tracer, learners(students=3, answers=4))

        @jax.jit
        @jax.value_and_grad
        def total(sd):
            return (core.smooth(tracer, {"sd": sd, "ease": 0.2}, batch).covariance ** 2).sum()

        difference = float(total(0.70001)[0] - total(0.69999)[0]) / 2e-5
        assert float(total(0.7)[1]) == pytest.approx(difference, rel=1e-5)
