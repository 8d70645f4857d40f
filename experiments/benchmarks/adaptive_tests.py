"""A simulated cohort's adaptive tests, beside catsim's.

    python experiments/benchmarks/adaptive_tests.py [--students N]

Both know the true 2PL bank of 500 items, and give 30 to each student. catsim tests one student after another,
so it is timed on a few and scaled.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import peer, print_header, print_row, timed

import jaxkt
from jaxkt.simulation import IRTStudents

ITEMS, LENGTH = 500, 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=10_000)
    parser.add_argument("--peer-students", type=int, default=300)
    options = parser.parse_args()
    bank = IRTStudents(students=1, items=ITEMS).simulate(11).parameters
    ability = np.random.default_rng(11).normal(size=options.students)
    truth = 1 / (1 + np.exp(-bank["discrimination"] * (ability[:, None] - bank["difficulty"])))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(cohort := Path(folder, "cohort.npz"), ability=ability, **bank)
        theirs = peer("catsim", cohort=cohort, students=options.peer_students, length=LENGTH)

    def error(estimates):
        return f"{np.sqrt(np.mean((np.array(estimates) - ability[: len(estimates)]) ** 2)):.3f}"

    scaled = theirs["seconds"] * options.students / options.peer_students
    print_header("", "first call (s)", "later (s)", "speed-up", "RMSE of ability", "on catsim's students")
    print_row("catsim, Fisher information", f"{scaled:.0f}", "", "", "", error(theirs["abilities"]))
    model = jaxkt.from_parameters("irt", bank)
    for criterion in ("fisher", "information"):
        rules = {"among": bank["item"], "length": LENGTH, "criterion": criterion}
        tests, (first, later) = timed(lambda rules=rules: model.simulate_tests(truth, **rules), 2)
        found = tests.drop_nulls("stopped")["ability"]
        speed_up = f"{scaled / first:.0f}x, {scaled / later:.0f}x"
        print_row(
            f"jaxkt, {criterion}",
            f"{first:.1f}",
            f"{later:.1f}",
            speed_up,
            error(found),
            error(found[: options.peer_students]),
        )


if __name__ == "__main__":
    main()
