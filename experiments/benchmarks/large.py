"""Time and peak memory on logs that are larger than memory, from reading the CSV to the scores.

    python experiments/benchmarks/large.py FOLDER [--millions 1 10 100] [--models bkt kalman] [--lens]

The logs are simulated and kept in FOLDER; 100 million answers take 3.3 GB there.
Each row of the table is a new process with no compilation cache, which streams at every size.
"""

import argparse
import json
import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from harness import figures, print_header, print_row, timed

ITEMS, SKILLS, ROUNDS = 10_000, 100, 1000
PAPER_STUDENTS, TESTS, TEST_LENGTH, TEST_ITEMS, TEST_SKILLS = 157_338, 6, 52, 10_000, 6


def write_log(path, answers):
    """A tutor's log in order of time, so with all students interleaved. Histories average 100 answers."""
    rng, students = np.random.default_rng(0), answers // 100
    activity = np.minimum(rng.lognormal(0, 1, students), 15)
    activity *= answers / ROUNDS / activity.sum()
    ability, difficulty = rng.normal(0, 0.8, students), rng.normal(0, 0.8, ITEMS)
    mastered, skill = rng.random((students, SKILLS), np.float32) < 0.3, rng.integers(SKILLS, size=students)
    with path.open("wb") as file:
        for turn in range(ROUNDS):
            who = rng.permutation(np.flatnonzero(rng.random(students) < activity))
            moves, learns = rng.random((2, len(who))) < [[0.12], [0.15]]
            skill[who[moves]] = rng.integers(SKILLS, size=moves.sum())
            item = skill[who] + SKILLS * rng.integers(ITEMS // SKILLS, size=len(who))
            logit = ability[who] + 2.5 * mastered[who, skill[who]] - difficulty[item] - 1
            mastered[who, skill[who]] |= learns
            columns = {
                "user": who,
                "item": item,
                "skill": skill[who],
                "correct": rng.logistic(size=len(who)) < logit,
            }
            pl.DataFrame(columns).with_columns(
                pl.col("correct").cast(int),
                user=pl.format("user-{}", "user"),
                time=1_700_000_000 + 3600 * turn,
            ).write_csv(file, include_header=not turn)


def write_tests(path):
    """As in the LENS paper: each student sits six tests of 52 items, and each test is one step."""
    rng = np.random.default_rng(0)
    difficulty = rng.normal(size=TEST_ITEMS)
    ability = rng.normal(-1, 0.9, (PAPER_STUDENTS, 1)) + rng.normal(0, 0.4, (PAPER_STUDENTS, TEST_SKILLS))
    with path.open("wb") as file:
        for test, place in np.ndindex(TESTS, TEST_LENGTH):
            ability += rng.normal(0.3, 0.25, (PAPER_STUDENTS, 1)) * (place == 0)
            who, item = np.arange(PAPER_STUDENTS), rng.integers(TEST_ITEMS, size=PAPER_STUDENTS)
            right = rng.logistic(size=len(who)) < ability[who, item % TEST_SKILLS] - difficulty[item]
            columns = {
                "user": who,
                "item": item,
                "skill": item % TEST_SKILLS,
                "correct": 1 * right,
                "step": test,
            }
            pl.DataFrame(columns).write_csv(file, include_header=not (test or place))


def measure(job):
    import jaxkt

    warnings.simplefilter("ignore", jaxkt.FitWarning)
    seconds = {}

    def stage(name, work):
        result, (seconds[name],) = timed(work)
        return result

    data = stage("read", lambda: jaxkt.read(job["path"], stream=True))
    model = stage("fit", lambda: jaxkt.fit(job["model"], data, **job["settings"]))
    stage("predict", lambda: model.predict(data))
    scores = stage("evaluate", lambda: jaxkt.evaluate(model, data))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps({"seconds": seconds, "passes": model.summary.passes, "gigabytes": gigabytes, **scores}))


def report(model, path, write, **settings):
    if not path.exists():
        write(scratch := path.with_suffix(".part"))
        scratch.rename(path)
    own = figures(sys.executable, __file__, {"model": model, "path": path, "settings": settings})
    seconds = (f"{own['seconds'][name]:.0f}" for name in ("read", "fit", "predict", "evaluate"))
    scores = f"{own['auc']:.4f}", f"{own['auc_error']:.0e}"
    print_row(
        f"`{model}`", f"{own['answers']:,}", *seconds, own["passes"], f"{own['gigabytes']:.1f}", *scores
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, nargs="*", default=[1, 10, 100])
    parser.add_argument("--models", nargs="*", default=["bkt", "kalman"])
    parser.add_argument("--lens", action="store_true", help="also train lens for an epoch on 49 million")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print_header(
        "Model", "Answers", "Read, s", "Fit", "Predict", "Evaluate", "Passes", "Peak GB", "AUC", "Its error"
    )
    for model in options.models:
        for millions in options.millions:
            report(
                model, options.folder / f"{millions}.csv", lambda path, n=millions: write_log(path, n * 10**6)
            )
    if options.lens:
        report("lens", options.folder / "tests.csv", write_tests, max_epochs=1)


if __name__ == "__main__":
    measure(json.loads(sys.argv[1])) if sys.argv[-1].startswith("{") else main()
