"""What an answer costs as skills multiply, histories grow uneven, and a live student's history grows.

python experiments/benchmarks/scaling.py [skills ragged live]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import ours, print_header, print_row, timed

import jaxkt

MODELS = ("elo", "bkt", "irt", "lens", "kalman")
BY_EPOCHS = ("lens", "kalman")
ITEMS = 10_000


def students(lengths, skills):
    rng = np.random.default_rng(0)
    student = np.repeat(np.arange(len(lengths)), lengths)
    # Runs of ten answers stay within a skill, as in a tutor.
    skill = np.repeat(rng.integers(skills, size=len(student) // 10 + 1), 10)[: len(student)]
    item = skill + skills * rng.integers(ITEMS // skills, size=len(student))
    logit = rng.normal(size=len(lengths))[student] - rng.normal(size=ITEMS)[item]
    correct = rng.logistic(size=len(student)) < logit
    return jaxkt.from_arrays(student=student, item=item, skill=skill, correct=correct)


def runs(tables):
    """For each model, its figures on each table."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch) / f"{index}.parquet" for index in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.write(path)
        for model in MODELS:
            settings = {"max_epochs": 2} if model in BY_EPOCHS else {}
            yield model, [ours(model=model, train=path, settings=settings, repeats=1) for path in paths]


def by_skills():
    print_header(
        "Model", "Predict, 50 skills", "5,000 skills", "A pass of the fit, 50 skills", "5,000 skills"
    )
    tables = [students([100] * 3000, skills) for skills in (50, 5000)]
    for model, both in runs(tables):
        seconds = [run["predict"]["later"] for run in both] + [
            run["fit"]["later"] / run["passes"] for run in both
        ]
        print_row(f"`{model}`", *(f"{1e6 * each / len(tables[0]):.2f} µs" for each in seconds))


def ragged():
    print_header("Model", "25,000 students with 10 answers", "20,000 with 10, and one with 50,000")
    for model, both in runs([students([10] * 25_000, 50), students([10] * 20_000 + [50_000], 50)]):
        print_row(f"`{model}`", *(f"{run['fit']['first']:.1f} s, {run['megabytes']:.0f} MB" for run in both))


def live():
    print_header("Model", "An update at first", "After 10,000 answers", "The same with 5,000 skills")
    tables = [students([100] * 500, skills) for skills in (50, 5000)]
    for model in MODELS:
        settings = {"max_epochs": 1} if model in BY_EPOCHS else {}
        few, many = (jaxkt.fit(model, table, progress=False, **settings) for table in tables)
        seconds = [*update_seconds(few, tables[0]), update_seconds(many, tables[1])[1]]
        print_row(f"`{model}`", *(f"{1e6 * each:.0f} µs" for each in seconds))


def update_seconds(fitted, table):
    answers, student = iter(table.to_polars().select("item", "correct").rows()), fitted.start()

    def update():
        nonlocal student
        student = student.update(*next(answers))
        return student.answers  # waits for the result

    _, seconds = timed(update, 10_500)
    return np.median(seconds[:500]), np.median(seconds[-500:])


PARTS = {"skills": by_skills, "ragged": ragged, "live": live}

if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    for word in sys.argv[1:] or PARTS:
        PARTS[word]()
