"""BKT beside pyBKT's C++ core, and the 2PL beside `mirt` and `theta-irt`: seconds and unpenalised fit.

JAXKT_DATA=... python experiments/benchmarks/calibration.py [plain forgetting items million 2pl]
"""

import sys
import tempfile
from pathlib import Path

import polars as pl
from harness import gervet, ours, peer, print_header, print_row

from jaxkt.simulation import BKTStudents, IRTStudents

UNPENALISED = {"shrink": False}


def report(name, work, theirs, figures, quality):
    cells = []
    for call in ("first", "later"):
        slow, quick = theirs[work][call], figures[work][call]
        cells.append(f"{slow:.2f} s, {quick:.3f} s: {slow / quick:.1f}x")
    print_row(name, *cells, f"{theirs[quality]:.5f}, {figures[quality]:.5f}")


def bkt(name, train, their_settings, settings, works=("fit",)):
    theirs = peer("pybkt", train=train, settings=their_settings)
    figures = ours(model="bkt", train=train, settings=UNPENALISED | settings)
    for work in works:
        report(f"BKT {work}, {name}", work, theirs, figures, "train_log_loss")


def two_million(folder):
    for students, skills, length in (10_000, 20, 10), (2000, 50, 20):
        answers = BKTStudents(students, skills, length).simulate(seed=11).data.to_polars()
        answers = answers.select("correct", user_id="student", item_id="item", skill_id="skill")
        answers.write_csv(folder / "bkt.csv", separator="\t")
        name = f"{students:,} students x {skills} skills x {length}"
        bkt(name, folder / "bkt.csv", {}, {}, ("fit", "predict"))


def two_parameter(folder):
    correct = IRTStudents(students=20_000, items=100).simulate(seed=11).data.correct
    pl.DataFrame(correct.reshape(-1, 100), [f"item{n}" for n in range(100)]).write_csv(folder / "irt.csv")
    figures = ours(model="irt", train=folder / "irt.csv", settings=UNPENALISED)
    for name, package in ("mirt", "mirt"), ("theta", "theta-irt"):
        theirs = peer(name, train=folder / "irt.csv")
        report(
            f"2PL with standard errors, 20,000 x 100, `{package}`", "fit", theirs, figures, "log_likelihood"
        )


def assist(name, their_settings, settings):
    return lambda _: bkt(name, gervet("assist2009", "train"), their_settings, settings)


ROWS = {
    "plain": assist("ASSIST2009", {}, {}),
    "forgetting": assist("ASSIST2009, forgetting", {"forgets": True}, {"forgets": True}),
    "items": assist("ASSIST2009, guess and slip by item", {"multigs": "item_id"}, {"guess_slip_by": "item"}),
    "million": two_million,
    "2pl": two_parameter,
}

if __name__ == "__main__":
    print_header("Work", "First call: peer, ours", "Later calls: peer, ours", "Training fit: peer, ours")
    with tempfile.TemporaryDirectory() as scratch:
        for word in sys.argv[1:] or ROWS:
            ROWS[word](Path(scratch))
