"""Live BKT updates beside pyBKT's `Roster`, and how their cost follows the history and the cohort.

    python experiments/benchmarks/live.py

The two tools take turns, so that they share the machine's ups and downs. Each figure is the median within a
turn, and then over the turns. Students have text ids, and items integer ones.
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from harness import peer, print_header, print_row, timed

import jaxkt
from jaxkt.simulation import BKTStudents

TURNS = 7
BATCH = 10_000
SKILLS = 50
ITEMS_A_SKILL = 100
RUN = 100  # single updates that are timed together
RNG = np.random.default_rng(0)


def single(student, count=2000):
    """The median seconds an update, and the student after all of them."""
    seconds = []
    for _ in range(count // RUN):
        items = RNG.integers(SKILLS * ITEMS_A_SKILL, size=RUN).tolist()
        outcomes = (RNG.random(RUN) < 0.6).tolist()
        start = time.perf_counter()
        for item, correct in zip(items, outcomes, strict=True):
            student = student.update(item, correct)
        assert student.answers  # JAX may still be working, so the clock stops only once the state is read.
        seconds.append((time.perf_counter() - start) / RUN)
    return np.median(seconds), student


def batch(cohort, count=15):
    """The median seconds an answer."""
    seconds = []
    for _ in range(count):
        students = [f"s{number}" for number in RNG.integers(len(cohort), size=BATCH)]
        answers = students, RNG.integers(SKILLS * ITEMS_A_SKILL, size=BATCH), RNG.random(BATCH) < 0.6
        seconds += timed(lambda: cohort.update(*answers))[1]  # noqa: B023
    return np.median(seconds) / BATCH


def cohort_of(model, students):
    cohort = model.cohort()
    cohort.update([f"s{number}" for number in range(students)], 0, True)
    return cohort


def main():
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    data = BKTStudents(300, SKILLS, 4, ITEMS_A_SKILL).simulate().data
    bkt = jaxkt.fit("bkt", data)
    _, old = single(bkt.start(), 100_000)
    cohorts = {size: cohort_of(bkt, size) for size in (10_000, 1_000_000)}
    work = {"`student.update`, in the first 2,000 answers": lambda: single(bkt.start())[0]}
    work["after 100,000 answers"] = lambda: single(old)[0]
    for size, cohort in cohorts.items():
        work[f"`cohort.update`, among {size:,} students"] = lambda cohort=cohort: batch(cohort)
    with tempfile.TemporaryDirectory() as folder:
        frame = data.to_polars().rename({"student": "user_id", "skill": "skill_id"})
        frame.write_csv(path := Path(folder, "answers.tsv"), separator="\t")
        work = {
            "pyBKT's `Roster.update_state`": lambda: peer("pybkt", train=path, roster=2000)["seconds"],
            **work,
        }
        seconds = np.median([[turn() for turn in work.values()] for _ in range(TURNS)], axis=0)
    print_header("BKT", "µs an answer", "Speed-up")
    for name, median in zip(work, seconds, strict=True):
        print_row(name, f"{1e6 * median:.3g}", f"{seconds[0] / median:.3g}x")
    print_header("Model", "`student.update`, µs", "`cohort.update` among 10,000, µs an answer")
    for name in ("elo", "irt", "kalman", "lens"):
        model = jaxkt.fit(
            name, data, progress=False, **{"max_epochs": 1} if name in ("kalman", "lens") else {}
        )
        print_row(
            f"`{name}`",
            f"{1e6 * single(model.start())[0]:.0f}",
            f"{1e6 * batch(cohort_of(model, 10_000)):.1f}",
        )


if __name__ == "__main__":
    main()
