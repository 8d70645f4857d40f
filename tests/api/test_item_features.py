import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import BayesianRidge

import jaxkt
from tests.helpers import fit, learners, raw_parameters

pytestmark = pytest.mark.slow
CONTENT = np.random.default_rng(0).normal(size=(80, 3))
TABLE = pl.DataFrame({"item": np.arange(80), **dict(zip("abc", CONTENT.T, strict=True))})


def students(items, seed):
    """Difficulty is the first feature."""
    rng = np.random.default_rng(seed)
    student, item = np.arange(4000) // 20, rng.choice(items, 4000)
    logit = rng.normal(size=200)[student] - 1.5 * CONTENT[item, 0]
    return jaxkt.from_arrays(student=student, item=item, correct=rng.logistic(size=4000) < logit)


@pytest.fixture(scope="module")
def fitted():
    return fit("lens", jaxkt.read(students(np.arange(60), 0), item_features=TABLE[:70]))


def test_unseen_items_are_predicted_from_their_features(fitted, tmp_path):
    bare = students(np.arange(70, 80), 1)
    described = jaxkt.read(bare, item_features=TABLE.select("c", "item", "a", "b").reverse())
    scores = jaxkt.evaluate(fitted, described)
    assert scores.auc > jaxkt.evaluate(fitted, bare).auc + 0.08
    assert scores["unseen_item_answers"] == 4000
    fitted.save(tmp_path)
    loaded = jaxkt.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(described), fitted.predict(described))
    live = loaded.start().update(60, True).predict(65)
    batch = loaded.predict(jaxkt.from_arrays(student=[0, 0], item=[60, 65], correct=[1, 0]))
    assert live == pytest.approx(batch[1], abs=1e-5)
    assert np.corrcoef(loaded.start().predict(range(60, 70)), CONTENT[60:70, 0])[0, 1] < -0.9
    with pytest.raises(jaxkt.InputError, match="differ from those given before"):
        fitted.predict(jaxkt.read(bare, item_features=TABLE.drop("c")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,size\nq0,1\nq1,\n", "row 3.*missing"),
        ("item,size\nq0,1\nq0,2\n", "other features"),
        ("item,size\nq0,big\n", "as a number"),
        ("item,size\nq0,1\n,2\n", "id is missing"),
        ("item,size\nz,1\n", "No item"),
        ("item\nq0\n", "named column"),
    ],
)
def test_a_bad_table_is_named(text, message, tmp_path):
    (tmp_path / "features.csv").write_text(text)
    with pytest.raises(jaxkt.InputError, match=message):
        jaxkt.read(learners(), item_features=tmp_path / "features.csv")


def test_a_table_saved_another_way_is_the_same(tmp_path):
    (tmp_path / "features.csv").write_text("Features\n\nITEM;Size\nq0;1,5\n\nq1;2\nq0;1,5\n")
    features = jaxkt.read(learners(), item_features=tmp_path / "features.csv").bank.item_features
    assert (features.items.texts, features.names, features.values.tolist()) == (
        ["q0", "q1"],
        ("size",),
        [[1.5], [2]],
    )


def test_the_features_share_is_a_bayesian_regression_of_the_sums(fitted):
    values, features = raw_parameters(fitted), fitted.coding.lookup.features[:60].astype(float)
    sums = values["item_offset"][:60] + features @ values["feature_offset"]
    peer = BayesianRidge(lambda_1=0, lambda_2=0, alpha_1=0, alpha_2=0).fit(features, sums)
    np.testing.assert_allclose(values["feature_offset"], peer.coef_, atol=0.01)
