import jax
import numpy as np
import pytest
from scipy.stats import bernoulli, norm

import jaxkt
from jaxkt.batching.packing.lanes import pack
from jaxkt.core.beliefs.gaussian import Gaussian
from jaxkt.core.inference.losses import batch_loss
from jaxkt.models.lens.forecasts import of_draws
from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid, with_parameters

pytestmark = pytest.mark.slow


def network(values, name, inputs):
    hidden = np.maximum(inputs @ values[f"{name}.hidden.kernel"] + values[f"{name}.hidden.bias"], 0)
    return hidden @ values[f"{name}.output.kernel"] + values[f"{name}.output.bias"]


def forecast(values, name, belief, control, missed, rates):
    mean, variance = belief
    inputs = np.r_[2 * np.tanh(mean / 2), variance - 1, control, 2 * np.tanh(missed / 4), 0]
    target, gate, spread = np.split(network(values, name, inputs), 3)
    kept = sigmoid(gate + np.linspace(*rates, len(gate)))
    mean = kept * mean + (1 - kept) * target
    variance = kept**2 * variance + (1 - kept**2) * sigmoid(spread + 1) + 1e-6
    kept = np.exp(-missed * values[f"{name}_fading"][0])
    return kept * mean, 1 + kept**2 * (variance - 1)


def product(belief, factor_mean, factor_variance):
    variance = 1 / (1 / belief[1] + 1 / factor_variance)
    return variance * (belief[0] / belief[1] + factor_mean / factor_variance), variance


def divergence(posterior, prior):
    spread = (posterior[1] + (posterior[0] - prior[0]) ** 2) / prior[1]
    return (np.log(prior[1] / posterior[1]) + spread - 1).sum() / 2


def reference(fitted, data):
    """For each answer: the logit's moments and limits, the shared belief before and after, the skills' KL."""
    values, model = raw_parameters(fitted), fitted.filter
    shared_size, own_size = model.form.latent_size, model.form.skill_size
    for answers in answers_of(fitted, data):
        shared, rows, seen_at, previous = (np.zeros(shared_size), np.ones(shared_size)), {}, {}, 0
        for item, skills, correct, step in answers:
            if step != previous and model.dynamic:
                shared = forecast(values, "forecast", shared, [], 0, (1, 6))
            for skill in skills:
                gap = step - seen_at.get(skill, step)
                rows.setdefault(skill, (np.zeros(own_size), np.ones(own_size)))
                if gap and model.dynamic:
                    control = values["skill_vector"][skills].mean(axis=0)
                    rows[skill] = forecast(values, "recall", rows[skill], control, np.sqrt(gap - 1), (2, 4))
            hard = (
                values["mean_difficulty"]
                + values["skill_offset"][skills].mean()
                + values["item_offset"][item]
            )
            embedding = np.r_[values["skill_vector"][skills].mean(axis=0), values["item_vector"][item], hard]
            loadings = embedding @ values["loadings"]
            loadings += np.r_[[shared_size**-0.5] * shared_size, [0.7 * own_size**-0.5] * own_size]
            mean = np.r_[shared[0], sum(rows[skill][0] for skill in skills) / len(skills)]
            variance = np.r_[shared[1], sum(rows[skill][1] for skill in skills) / len(skills) ** 2]
            shift, log_precision = np.split(network(values, "encoder", np.r_[embedding, 2 * correct - 1]), 2)
            factor_variance = 1 / (sigmoid(hard) * sigmoid(-hard) * np.exp(log_precision.clip(-8, 4)))
            factor_mean = (loadings * (correct - sigmoid(-hard)) + 0.3 * shift) * factor_variance
            before, shared = shared, product(shared, factor_mean[:shared_size], factor_variance[:shared_size])
            skills_divergence = 0
            for skill in skills:
                updated = product(rows[skill], factor_mean[shared_size:], factor_variance[shared_size:])
                skills_divergence += divergence(updated, rows[skill])
                rows[skill], seen_at[skill] = updated, step
            previous = step
            limits = sigmoid(np.r_[embedding, 1] @ values["limits"] - 5) / 2
            yield (loadings @ mean - hard, loadings**2 @ variance, *limits), before, shared, skills_divergence


@pytest.fixture(scope="module")
def dynamic():
    return fit("lens", learners())


@pytest.fixture(scope="module")
def static():
    return fit("static-lens", learners())


def in_steps(size=3):
    return learners(students=3, answers=30, seed=1, step=np.arange(90) // size)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_matches_a_product_of_gaussians_in_float64(kind, request):
    fitted, test = request.getfixturevalue(kind), in_steps()
    mean, variance, guess, slip = np.array([row[0] for row in reference(fitted, test)]).T
    trace = fitted.trace(test)
    trace = {name: (trace[name].to_numpy() - guess) / (1 - guess - slip) for name in ("p_correct", "upper")}
    np.testing.assert_allclose(
        trace["p_correct"], sigmoid(mean / np.sqrt(1 + np.pi * variance / 8)), atol=2e-5
    )
    np.testing.assert_allclose(trace["upper"], sigmoid(norm.ppf(0.95, mean, np.sqrt(variance))), atol=2e-5)
    draws = norm.ppf((np.arange(2000) + 0.5) / 2000)
    integrated = sigmoid(mean[:, None] + np.sqrt(variance)[:, None] * draws).mean(axis=1)
    np.testing.assert_allclose(trace["p_correct"], integrated, atol=0.01)


def total_loss(fitted, data, **settings):
    events, coding = fitted.coding.encode(data)
    loss = jax.jit(batch_loss, static_argnums=0)
    model = jaxkt.LENS(**settings)
    return sum(
        float(loss(model, fitted.flat_params, coding.lookup, batch.events)[0].sum()) for batch in pack(events)
    )


def test_predictive_loss_is_log_loss_plus_each_answers_divergence(dynamic):
    test = in_steps()
    p = dynamic.predict(test)
    divergences = sum(
        divergence(after, before) + skills for _, before, after, skills in reference(dynamic, test)
    )
    expected = -np.log(np.where(test.correct, p, 1 - p)).sum() + 0.5 * divergences
    assert total_loss(dynamic, test, beta=0.5) == pytest.approx(expected, rel=1e-4)


def test_elbo_takes_one_divergence_from_each_steps_prior_to_its_posterior(dynamic):
    test = in_steps()
    rows = list(reference(dynamic, test))
    expected = sum(divergence(rows[row + 2][2], rows[row][1]) for row in range(0, len(rows), 3))
    expected += sum(row[3] for row in rows)
    with_it, without = (total_loss(dynamic, test, objective="elbo", beta=beta) for beta in (1.0, 0.0))
    assert with_it - without == pytest.approx(expected, rel=1e-3)


def test_static_lens_is_the_one_step_case(dynamic, static):
    shared = {
        name: value for name, value in raw_parameters(dynamic).items() if name in raw_parameters(static)
    }
    twin = with_parameters(static, **shared)
    np.testing.assert_allclose(twin.predict(in_steps(1)), dynamic.predict(in_steps(30)), atol=1e-5)
    assert np.abs(twin.predict(in_steps(1)) - dynamic.predict(in_steps(1))).max() > 0.01


def test_order_within_a_step_does_not_matter_and_evidence_narrows_the_belief(dynamic):
    answers = [("q0", True), ("q4", False), ("q8", True), ("q2", True), ("q0", False)]
    ends = []
    for order in (answers, answers[::-1]):
        student = dynamic.start()
        for item, correct in order:
            student = student.update(item, correct, step="test")
        ends.append(student.predict(["q0", "q1", "q3"], step="test"))
    np.testing.assert_allclose(*ends, atol=1e-5)
    assert (np.asarray(student.carry.shared.variance) < 1).all()


def test_the_forecast_learns_what_a_control_does():
    rng = np.random.default_rng(0)
    data = learners(students=300)
    taught = rng.integers(2, size=len(data)).astype(float)
    correct = rng.logistic(size=len(data)) < 3 * taught - 1.5
    data = jaxkt.from_arrays(
        student=data.student, item=data.item, correct=correct, columns={"taught": taught}
    )
    train, test = data.split()
    assert jaxkt.evaluate(fit(jaxkt.LENS(controls="taught"), train), test).auc > 0.75


def test_the_papers_form_learns_to_predict_without_skills():
    train, test = learners(students=300, step=np.arange(9000) // 5).split()
    fitted = fit(jaxkt.LENS(preset="paper"), train)
    assert jaxkt.evaluate(fitted, test).auc > 0.72
    assert "skill" not in fitted.flat_params.layout.tables


def test_a_forecast_of_draws_carries_a_belief_through_a_linear_network_exactly():
    belief, slope = Gaussian(np.array([0.01, -0.02]), np.array([1e-4, 4e-4])), 0.7

    def linear(inputs):
        return jax.numpy.concatenate([slope * inputs[:2], np.zeros(2), np.full(2, -15.0)])

    moved, kept = of_draws(linear, belief, np.zeros(0), (1, 1)), sigmoid(1)
    factor = kept + (1 - kept) * slope
    np.testing.assert_allclose(moved.mean, factor * belief.mean, rtol=1e-3)
    np.testing.assert_allclose(moved.variance, factor**2 * belief.variance + 1e-6, rtol=5e-3)


def test_an_unreliable_source_gets_a_low_weight_and_a_weight_of_zero_leaves_no_trace():
    rng, data = np.random.default_rng(0), learners(students=400)
    copied = rng.random(len(data)) < 0.5
    data = jaxkt.from_arrays(
        student=data.student,
        item=data.item,
        correct=np.where(copied, rng.permutation(data.correct), data.correct),
        columns={"kind": np.where(copied, "homework", "test")},
    )
    fitted = fit(jaxkt.StaticLENS(source="kind", reliability={"test": 1}), data)
    weights = dict(fitted.parameters("kind").select("kind", "reliability").rows())
    assert weights["test"] == 1 and weights["homework"] < 0.4
    student = with_parameters(fitted, reliability=np.array([0, 1, 0.5])).start()
    order = fitted.coding.axes["kind"].texts
    assert student.update(0, True, kind=order[0]).predict(1) == pytest.approx(student.predict(1))
    assert student.update(0, True, kind=order[1]).predict(1) > student.predict(1) + 0.01


def test_uncertainty_splits_the_entropy_as_the_posterior_does(dynamic):
    test = in_steps()
    mean, variance, guess, slip = np.array([row[0] for row in reference(dynamic, test)]).T[..., None]
    p = guess + (1 - guess - slip) * sigmoid(
        mean + np.sqrt(variance) * norm.ppf((np.arange(4000) + 0.5) / 4000)
    )
    aleatoric, split = bernoulli.entropy(p).mean(axis=1), dynamic.uncertainty(test)
    np.testing.assert_allclose(split["aleatoric"], aleatoric, atol=2e-3)
    np.testing.assert_allclose(split["epistemic"], bernoulli.entropy(p.mean(axis=1)) - aleatoric, atol=2e-3)
    assert split["epistemic"][0] > split["epistemic"][29]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "theirs"}, "preset must be one of"),
        ({"forecast_from": "x"}, "moments, draws"),
        ({"reliability": {"test": 1}}, "needs source="),
        ({"source": "kind", "reliability": {"test": -1}}, "at least 0"),
        ({"curriculum": 0}, "at least 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(jaxkt.InputError, match=message):
        jaxkt.LENS(**settings)
