"""How many items an adaptive test needs, on simulated 2PL students and a bank of 500 items.

    python experiments/uncertainty/adaptive.py --out DIR [--models irt kalman lens]

Each model is fitted on 3,000 other students with 100 random items each. The error is the RMSE of its
P(correct) from the true one, over the whole bank and all students. Homework is ten random items.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import jaxkt
from jaxkt.simulation import IRTStudents

ITEMS, TRAINING, TESTED, LENGTH, HOMEWORK = 500, 3000, 500, 40, 10
FIXED_LENGTHS = (2, 5, 10, 15, 20, 30, 40)


def some_answers(data, first, stop, each, rng):
    """Of the students from `first` up to `stop`, `each` random items in a random order."""
    items = rng.random((stop - first, ITEMS)).argsort(axis=1)[:, :each]
    return data.take((np.arange(first, stop)[:, None] * ITEMS + items).ravel())


def curves(model, truth, homework, by_discrimination):
    def errors(history=None, **rules):
        students = range(TRAINING, TRAINING + TESTED)
        tests = model.simulate_tests(
            truth, history, students=students, among=range(ITEMS), length=LENGTH, together=True, **rules
        )
        return dict(tests.group_by("answers").agg((pl.col("rmse") ** 2).mean().sqrt()).sort("answers").rows())

    return {
        "random items": errors(top=ITEMS, criterion="success"),
        "the most discriminating": {
            n: errors(exclude=by_discrimination[n:], criterion="success")[n] for n in FIXED_LENGTHS
        },
        "adaptive": errors(),
        "adaptive, after homework": errors(homework),
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=["irt", "kalman", "lens"])
    options = parser.parse_args(arguments)
    simulation, rng = (
        IRTStudents(students=TRAINING + TESTED, items=ITEMS).simulate(21),
        np.random.default_rng(21),
    )
    train = some_answers(simulation.data, 0, TRAINING, 100, rng)
    homework = some_answers(simulation.data, TRAINING, TRAINING + TESTED, HOMEWORK, rng)
    truth = simulation.p_correct.reshape(-1, ITEMS)[TRAINING:]
    slopes = (
        jaxkt.fit("irt", train)
        .parameters(by="item")
        .sort("discrimination", descending=True)["item"]
        .to_list()
    )
    figure = Figure(figsize=(1 + 3 * len(options.models), 3.4), layout="constrained")
    panels = figure.subplots(1, len(options.models), sharey=True, squeeze=False)[0]
    for name, axes in zip(options.models, panels, strict=True):
        found = curves(jaxkt.fit(name, train), truth, homework, slopes)
        goal = found["random items"][LENGTH]
        for label, curve in found.items():
            needed = next((n for n, error in curve.items() if error <= goal), None)
            print(
                f"{name}, {label}: {curve[15]:.4f} at 15, {curve[LENGTH]:.4f} at 40; {needed} to {goal:.4f}",
                flush=True,
            )
            axes.plot(list(curve), list(curve.values()), label=label)
        axes.axhline(goal, color="grey", linestyle=":")
        axes.set(title=name, xlabel="items", ylim=(0, 0.2))
    panels[0].set_ylabel("RMSE of P(correct) over the bank")
    panels[0].legend(frameon=False, fontsize="small")
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "adaptive.png", dpi=110)


if __name__ == "__main__":
    main()
