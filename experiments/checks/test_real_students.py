"""The strongest filters on whole public data sets."""

import pytest

import jaxkt


@pytest.mark.parametrize(("name", "best"), [("assist2009_gervet", "kalman"), ("statics2011_gervet", "lens")])
def test_real_students_are_predicted_in_the_known_order(real_data, name, best):
    # On validation students: the published test students are kept for the benchmark.
    table = jaxkt.compare(["bkt", "irt", "elo", best], real_data / name / "preprocessed_data_train.csv.gz")
    assert table["auc"].is_sorted() and table["auc"][0] > 0.67 and table["auc"][1] > 0.75
    assert table["auc"].max() < 0.86 and table["ece"].max() < 0.03 and table["converged"].all()
