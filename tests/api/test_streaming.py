import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import jaxkt
from jaxkt.cli.app import app
from jaxkt.core.parts import Minibatches
from jaxkt.evaluation.metrics import RankCounts, auc
from jaxkt.fitting import fisher_scoring
from jaxkt.fitting.minibatch.feed import WindowFeed
from tests.helpers import fit, learners

pytestmark = pytest.mark.slow
FRAME = learners(time=np.arange(1800.0)).to_polars().sample(fraction=1, shuffle=True, seed=0)
FRAME = FRAME.with_columns(correct=pl.when(pl.col("time") % 50 != 7).then("correct"))
FRAME = FRAME.filter((pl.col("student") % 9 == 0) | (pl.col("time") % 30 < 26))
WHOLE, STREAM = jaxkt.read(FRAME), jaxkt.read(FRAME, stream=True, part_rows=450)


@pytest.fixture(scope="module")
def bkt():
    return fit("bkt", WHOLE)


@pytest.mark.parametrize(
    ("model", "options"),
    [("bkt", {}), ("irt", {}), ("bkt", {"guess_slip_by": "item", "standard_errors": True}), ("best-lr", {})],
)
def test_full_batch_fitters_give_the_same_answer(model, options, monkeypatch):
    monkeypatch.setattr(fisher_scoring, "SAMPLED_FROM", 0)
    monkeypatch.setattr(fisher_scoring, "LEAST_SAMPLE", 10)
    ours, theirs = (fit(model, data, **options) for data in (STREAM, WHOLE))
    assert len(STREAM.parts) > 3 and ours.summary.answers == theirs.summary.answers
    assert ours.summary.log_likelihood == pytest.approx(theirs.summary.log_likelihood, rel=1e-5)
    # L-BFGS magnifies rounding, and stops anywhere within its tolerance.
    tolerance = 2e-3 if ours.summary.method == "L-BFGS" else 2e-5
    assert_frame_equal(ours.parameters(), theirs.parameters(), abs_tol=tolerance, rel_tol=tolerance)


def test_an_epoch_of_minibatches_has_every_answer_and_no_foreign_state(bkt):
    parts = STREAM.each(
        lambda part: bkt.coding.encode(part).events._replace(item=part.source_row, step=part.student)
    )
    feed = WindowFeed(bkt.filter, Minibatches(window=8), parts, STREAM.part_sizes, seed=0)
    count = sum(-(-size // feed.batch_answers) for size in STREAM.part_sizes)
    windows = [window for window, _ in zip(feed.minibatches(), range(count), strict=False)]
    row, student, first = (
        np.vstack([getattr(own, name) for own in windows]) for name in ("item", "step", "first")
    )
    assert set(row.ravel()) == set(WHOLE.source_row)
    assert first[1:][student[1:] != student[:-1]].all()
    assert np.array_equal(next(feed.minibatches(count - 3)).item, windows[-3].item)


@pytest.mark.parametrize(
    "rule", [{}, {"protocol": "next-step"}, {"protocol": "holdout", "seen": 26, "targets": 4}]
)
def test_predictions_and_scores_are_the_same(bkt, rule):
    np.testing.assert_allclose(bkt.predict(STREAM, **rule), bkt.predict(WHOLE, **rule), atol=1e-6)
    ours, theirs = (jaxkt.evaluate(bkt, data, **rule) for data in (STREAM, WHOLE))
    assert abs(ours.auc - theirs.auc) <= ours.pop("auc_error") + 1e-12 < 1e-3
    for end in ("auc_lower", "auc_upper"):
        assert ours.pop(end) == pytest.approx(theirs.pop(end), abs=0.02)
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_the_stated_error_of_the_auc_holds_and_ignores_true_ties():
    rng = np.random.default_rng(0)
    p = 0.6 + 1e-4 * rng.random(5000)
    correct = rng.random(5000) < (p - 0.6) * 1e4
    for predictions, is_exact in ((p, False), (p.round(4), True)):
        ranks = RankCounts()
        for rows in np.array_split(np.arange(5000), 3):
            ranks.add(correct[rows], predictions[rows])
        wrong, right = ranks.counts
        binned = right @ (wrong.cumsum() - wrong / 2) / (right.sum() * wrong.sum())
        assert abs(binned - auc(correct, predictions)) <= ranks.error + 1e-12
        assert (ranks.error == 0) == is_exact and ranks.error < 0.05


@pytest.mark.parametrize("method", ["trace", "uncertainty", "mastery", "trajectories"])
def test_tables_are_the_same(bkt, method):
    ours, theirs = (getattr(bkt, method)(data) for data in (STREAM, WHOLE))
    assert_frame_equal(ours.collect(), theirs, abs_tol=1e-6)
    asked = pl.col("student") > 30
    assert_frame_equal(
        ours.head(900).filter(asked).select("skill").collect(), theirs.head(900).filter(asked)[["skill"]]
    )


def test_a_history_may_be_streamed_too(bkt):
    earlier, later = (FRAME.filter(side) for side in (pl.col("time") % 30 < 20, pl.col("time") % 30 >= 20))
    expected, streamed = bkt.predict(later, earlier), {"stream": True, "part_rows": 200}
    for data, history in ((streamed, {}), ({}, streamed), (streamed, streamed)):
        ours = bkt.predict(jaxkt.read(later, **data), jaxkt.read(earlier, **history))
        np.testing.assert_allclose(ours, expected, atol=1e-6)
    assert abs(expected - bkt.predict(later)).max() > 0.1


def test_a_comparison_streams_its_training_students():
    ours, theirs = (jaxkt.compare(["bkt"], data, folds=2, progress=False) for data in (STREAM, WHOLE))
    assert_frame_equal(ours.drop("fit_seconds"), theirs.drop("fit_seconds"), abs_tol=1e-4)


def test_the_commands_stream(tmp_path, monkeypatch):
    def run(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    monkeypatch.chdir(tmp_path)
    FRAME.write_csv("a.csv")
    streamed = "a.csv --stream --part-rows 450"
    assert "on 1 CPU device" in run(f"fit {streamed} --model bkt --out run").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "run"]
    for command in ("predict", "mastery"):
        run(f"{command} run {streamed} --out ours.csv")
        run(f"{command} run a.csv --out theirs.csv")
        assert_frame_equal(pl.read_csv("ours.csv"), pl.read_csv("theirs.csv"), abs_tol=1e-6)
    scored = run(f"evaluate run {streamed} --json")
    assert json.loads(scored.stdout)["auc_error"] < 1e-3 and "may be off by" in scored.stderr
    assert json.loads(run(f"inspect {streamed} --json").stdout)["responses"] == len(WHOLE)
