import json
import zipfile
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt import testing
from jaxkt.api.registry import BUILT_IN, find
from jaxkt.api.storage.model_folder import MODEL
from jaxkt.documents import VERSION
from jaxkt.models.neural.base import Neural
from tests import make_saved
from tests.llm_bottleneck.helpers import needs_extra


@dataclass(frozen=True)
class Streak(jaxkt.Filter):
    """A user's own filter, which reads everything that a query offers."""

    controls = ("hints",)
    classes = ("room",)
    uses_time = True

    def init_params(self, key, bank):
        return {"bias": jaxkt.Param(0.0, prior_sd=1.0, axis="room"), "weights": jnp.full(5, 0.1)}

    def prior(self, params, student):
        return 0.0

    def forecast(self, params, state, query):
        return state * jnp.exp(-query.elapsed / 1e5)

    def predict(self, params, state, query):
        repeat = query.previous_item == query.item
        features = jnp.array([1.0, state, query.controls[0], repeat, 1 / (1 + query.position)])
        return params["bias"] + params["weights"] @ features

    def update(self, params, state, query, correct):
        return 0.8 * state + correct - 0.5


VARIANTS = {
    "bkt-by-class": jaxkt.BKT(forgets=True, guess_slip_by="item", learn_by="item_pair", prior_by="room"),
    "bkt-conjunctive": jaxkt.BKT(conjunctive=True, decays=True, guess_slip_by="item", learn_by="item_pair"),
    "mirt-by-skill": jaxkt.MIRT(by_skill=True, kind="4pl", drift=True),
    "gdina-dynamic": jaxkt.DINA("gdina", dynamic=True, prerequisites={"carry": ["add"]}),
    "irt-drift": jaxkt.IRT("1pl", drift=True),
    "lens-paperlike": jaxkt.LENS(
        "paper",
        decoder_width=8,
        forecast_from="draws",
        controls=("hints",),
        source="room",
        curriculum=4,
        max_epochs=5,
    ),
    "own": Streak(),
    "combined": jaxkt.mixture(
        jaxkt.with_forgetting(jaxkt.BKT(), unit="days"), jaxkt.with_forgetting(Streak())
    ),
    "own-per-skill": jaxkt.per_skill(Streak()),
}


def small(name):
    """Networks train briefly, and attention gets windows shorter than the histories."""
    kind, limits = find(name), {"max_epochs": 2, "width": 8, "window": 8, "blocks": 1}
    return kind(
        **{key: limit for key, limit in limits.items() if issubclass(kind, Neural) and hasattr(kind, key)}
    )


MODELS = {name: small(name) for name in BUILT_IN} | VARIANTS


QUICK = ("bkt", "own")


@pytest.fixture(
    scope="module",
    params=[name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MODELS],
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def case(name):
    return testing.Case.of(MODELS[name])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder for each version of the format."""
    folders = [tmp_path_factory.mktemp("saved") for _ in range(VERSION)]
    for version, folder in enumerate(folders, 1):
        with zipfile.ZipFile(make_saved.FOLDER / f"version-{version}.zip") as archive:
            archive.extractall(folder)
    return folders


def change_of_units(folder):
    """What the sum of the listed values gains, for a Kalman tracer that listed some over their scales."""
    _, arrays = MODEL.read(folder / "model")
    if "params/_trained_items" not in arrays:
        return 0
    situations = np.array([1, 1, 1, 0.5, 1, 0.3])
    shared = {"gain": 0.5, "early_gain": 0.5, "situation": situations}
    by_skill = {"skill_gain": 0.15, "transfer": 0.3, "skill_situation": situations}
    listed = {name: arrays[f"params/{name}"] for name in shared}
    listed |= {name: arrays[f"params/{name}"][:-1] for name in by_skill}
    return sum((listed[name] * (scale - 1)).sum() for name, scale in (shared | by_skill).items())


def assert_opens(folder, columns, definition=None):
    expected = json.loads((folder / "expected.json").read_text())
    found = make_saved.observed(*make_saved.opened(folder, definition), columns)
    expected["parameters"] += change_of_units(folder)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-4, rtol=1e-4, err_msg=key)


def test_what_earlier_releases_saved_opens(name, case, saved):
    """Beside the contract, whose compiled code it shares."""
    is_own = name in ("own", "combined", "own-per-skill")
    for folder in saved:
        assert_opens(folder / name, case.columns, MODELS[name] if is_own else None)


def test_posteriors_of_earlier_releases_open(saved):
    columns = testing.Case.of("bkt").columns
    for folder in saved:
        assert_opens(folder / "posterior", columns)


@needs_extra
def test_language_models_of_earlier_releases_open(saved):
    for folder in saved:
        bottleneck, direct = (jaxkt.load(folder / name / "model") for name in ("lbm", "direct"))
        assert bottleneck.model.budget == 9 and direct.model.constructs
        assert 0 < bottleneck.base_rate == direct.base_rate < 1


def test_a_model_that_knows_combinations_by_their_numbers_predicts_as_it_did(saved):
    folder = saved[0] / "numbered-combinations"
    model, expected = jaxkt.load(folder / "model"), json.loads((folder / "expected.json").read_text())
    np.testing.assert_allclose(model.predict(folder / "answers.csv"), expected["predictions"], atol=1e-5)
    for cohort in model.restore(folder / "cohort"), model.cohort(folder / "answers.csv"):
        np.testing.assert_allclose(cohort.predict([3] * 12, list(range(12))), expected["cohort"], atol=1e-5)


SLOW_CHECKS = (
    testing.stacked_gradients_equal_a_loop,
    testing.lowers_for_accelerators,
    testing.long_histories_stay_right,
    testing.gradients_by_answers_are_right,
)


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, marks=pytest.mark.slow) if check in SLOW_CHECKS else check
        for check in testing.CHECKS
    ],
)
def test_contract(case, check):
    check(case)


class Cheat(jaxkt.Model):
    def __init__(self, guess):
        self.guess = guess

    def fit(self, train, valid, seed):
        class Fitted(jaxkt.FittedModel):
            model = self

            def probabilities(self, history, targets):
                return self.model.guess(targets)

        return Fitted()


def test_the_suite_catches_a_model_that_reads_its_own_answer():
    with pytest.raises(AssertionError, match="looks ahead"):
        testing.no_look_ahead(testing.Case.of(Cheat(lambda data: 0.4 + 0.2 * data.correct)))


def test_the_suite_catches_a_model_that_depends_on_its_batch():
    with pytest.raises(AssertionError, match="alone"):
        testing.batch_mates_change_nothing(
            testing.Case.of(Cheat(lambda data: np.full(len(data), 1 / (2 + len(data)))))
        )


def test_the_suite_catches_a_model_that_trusts_codes():
    with pytest.raises(AssertionError, match="another file"):
        testing.new_ids_are_mapped_rightly(testing.Case.of(Cheat(lambda data: 1 / (2 + data.item))))


def test_the_suite_catches_a_probability_that_sticks_in_float32():
    @dataclass(frozen=True)
    class Sticky(jaxkt.Filter):
        def init_params(self, key, bank):
            return {}

        def prior(self, params, student):
            return 0.5

        def predict(self, params, state, query):
            return 4 * state - 2

        def update(self, params, state, query, correct):
            ratio = jnp.where(correct > 0, 1.01, 0.98)
            return state * ratio / (state * ratio + 1 - state)

    with pytest.raises(AssertionError, match="float32"):
        testing.long_histories_stay_right(testing.Case.of(Sticky()))
