"""Seeds, tuning, resuming, failures, other tools' predictions and the forms of the table."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
import pytest

import jaxkt
from tests.helpers import learners

pytestmark = pytest.mark.filterwarnings("ignore::jaxkt.FitWarning")
TRAIN, TEST = learners().split()
FITS = []


@dataclass(frozen=True)
class Noisy(jaxkt.Model):
    """Knows which items are hard, but for noise that depends on the seed."""

    noise: float = 0.2
    level: float = 0.8
    fails: str = ""

    search_space: ClassVar = {"noise": (0.0, 0.1, 0.2, -1.0), "level": (0.5, 0.8)}

    def fit(self, train, valid, seed):
        FITS.append(set(train.student.tolist()))
        if self.fails == "crash" or self.noise < 0:
            raise jaxkt.FitError("It diverged.")
        if self.fails == "interrupt":
            raise KeyboardInterrupt

        class Fitted(jaxkt.FittedModel):
            model = self

            def probabilities(_, history, targets):
                hardness = np.array([int(text[1:]) for text in targets.bank.items.texts])[targets.item]
                noise = self.noise * np.random.default_rng(seed).normal(size=len(targets))
                p = (self.level - hardness / 24 + noise).clip(0.01, 0.99)
                return p * np.nan if self.fails == "nan" else p

        return Fitted()


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


def test_seeds_average_the_metrics_and_give_their_spread():
    row = jaxkt.compare([Noisy()], TRAIN, TEST, seeds=3, seed=5).row(0, named=True)
    each = [jaxkt.evaluate(jaxkt.fit(Noisy(), TRAIN, seed=seed), TEST).auc for seed in (5, 6, 7)]
    assert (row["auc"], row["auc_seed_sd"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert row["auc_lower"] < row["auc"] < row["auc_upper"]


def test_tuning_finds_better_settings_without_the_test_students():
    table = jaxkt.compare([Noisy()], TRAIN, TEST, tune=8)
    assert json.loads(table["tuned"][0]) == [{"noise": 0.0}]
    *trials, final = FITS
    assert all(trial < final for trial in trials) and final == set(TRAIN.student.tolist())
    assert table["auc"][0] == jaxkt.compare([Noisy(noise=0.0)], TRAIN, TEST)["auc"][0]


def test_tuning_leaves_a_setting_that_was_given():
    assert "noise" not in jaxkt.compare([Noisy(noise=0.3)], TRAIN, TEST, tune=4)["tuned"][0]


def test_an_interrupted_comparison_resumes_with_what_is_left(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        jaxkt.compare([Noisy(), Noisy(fails="interrupt")], TRAIN, folds=2, resume=tmp_path)
    FITS.clear()
    resumed = jaxkt.compare([Noisy(), Noisy(0.1)], TRAIN, folds=2, resume=tmp_path)
    assert len(FITS) == 2
    assert resumed.drop("fit_seconds").equals(
        jaxkt.compare([Noisy(), Noisy(0.1)], TRAIN, folds=2).drop("fit_seconds")
    )


def test_nothing_stale_or_damaged_is_resumed(tmp_path):
    def compare(train=TRAIN, **options):
        jaxkt.compare([Noisy()], train, TEST, resume=tmp_path, **options)
        return len(FITS)

    assert compare() == compare() == 1
    next(tmp_path.iterdir()).write_bytes(b"PK\x03\x04 cut short")
    assert (compare(), compare(seed=1), compare(learners(seed=1).split()[0])) == (2, 3, 4)
    assert compare(protocol="holdout", seen=5) == 5


@pytest.mark.parametrize(("fails", "cause"), [("crash", "diverged"), ("nan", "no probability")])
def test_one_failure_costs_no_other_result(fails, cause):
    with pytest.warns(jaxkt.FitWarning, match=f"bad failed.*{cause}"):
        table = jaxkt.compare({"bad": Noisy(fails=fails), "good": Noisy()}, TRAIN, TEST)
    assert table["auc"].to_list() == [None, jaxkt.compare([Noisy()], TRAIN, TEST)["auc"][0]]
    assert "bad (failed)" in jaxkt.format_comparison(table)
    with pytest.raises((jaxkt.FitError, jaxkt.InputError), match=cause):
        jaxkt.compare([Noisy(fails=fails)], TRAIN, TEST)


@pytest.fixture(scope="module")
def trace():
    return jaxkt.fit(Noisy(), TRAIN).trace(TEST)


def test_another_tools_predictions_get_the_same_statistics(trace, tmp_path):
    trace.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "shuffled.csv", separator=";")
    given = {
        "file": tmp_path / "shuffled.csv",
        "in order": trace.select(Prediction="p_correct"),
        "array": trace["p_correct"].to_numpy(),
    }
    table = jaxkt.compare([Noisy()], TRAIN, TEST, predictions=given)
    assert table["model"].to_list() == ["Noisy", *given]
    for name in ("auc", "auc_lower", "log_loss_upper", "auc_gap_upper"):
        np.testing.assert_allclose(table[name], table[name][0], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop("p_correct"), "no column of predictions"),
        (lambda table: table[1:], "no prediction for 1 of"),
        (lambda table: table[1:].drop("source_row"), "one row an answer"),
        (lambda table: table.reverse().drop("source_row"), "differs from the answer"),
        (lambda table: table.with_columns(pl.col("p_correct") * 100), "no probability"),
    ],
)
def test_predictions_that_do_not_match_are_refused_before_any_fit(trace, change, cause):
    with pytest.raises(jaxkt.InputError, match=cause):
        jaxkt.compare([Noisy()], TRAIN, TEST, predictions={"theirs": change(trace)})
    assert not FITS


def test_labels_stay_text_in_every_form():
    table = jaxkt.compare({"a|b_\\input{x}&\n%": Noisy(), "plain": Noisy(0.0)}, TRAIN, TEST)
    markdown, latex = (jaxkt.format_comparison(table, form).splitlines() for form in ("markdown", "latex"))
    assert markdown[2].startswith(rf"| a\|b\_\\input{{x}}\& % | {table['auc'][0]:.4f} |")
    assert latex[4].startswith(r"a\textbar{}b\_\textbackslash{}input\{x\}\& \% & ")
    assert json.loads(jaxkt.format_comparison(table, "json")) == table.to_dicts()
