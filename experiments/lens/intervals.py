"""Whether the intervals of `lens` and `kalman` mean what they say, on simulated students.

    python experiments/lens/intervals.py --out DIR [--quick]

The table gives how often the 90% interval holds the true P(correct). The figure shows the interval's width
as answers come in, and then after a break.
"""

from dataclasses import replace

import numpy as np
import paper
import polars as pl
from matplotlib.figure import Figure

import jaxkt
from jaxkt.simulation import GrowthStudents, IRTStudents

DAY = 86_400


def coverage(model, simulation):
    train, test = simulation.data.split(0.2, seed=0)
    trace = jaxkt.fit(model, train, progress=False).trace(test)
    truth = simulation.p_correct[trace["source_row"]]
    return float(((trace["lower"] <= truth) & (trace["upper"] >= truth)).mean())


def with_breaks(data, rng):
    """Each student's answers on a random fifth of the steps, a day apart, in sittings of several."""
    sitting = data.student.astype(np.int64) * (data.step.max() + 1) + data.step
    kept = data.take(rng.random(sitting.max() + 1)[sitting] < 0.2)
    return replace(kept, time=kept.step * float(DAY))


def widths(fitted, test, practice, days):
    """Mean widths in log-odds, where they do not depend on how near P(correct) is to 0 or 1."""

    def width(table):
        lower, upper = (np.log(table[end] / (1 - table[end])).to_numpy() for end in ("lower", "upper"))
        return upper - lower

    narrowing = np.bincount(test.position, width(fitted.trace(test))) / np.bincount(test.position)
    seen = test.take(test.position < practice)
    last = seen.take(seen.starts + seen.lengths - 1)
    after = [
        replace(
            last,
            time=last.time + gap * DAY,
            step=last.step + 1,
            source_row=last.source_row + len(test) * 10**3,
        )
        for gap in days
    ]
    return narrowing[:practice], [width(fitted.trace(later, seen)).mean() for later in after]


def main(arguments=None):
    options = paper.options_of(__doc__, arguments)
    students, brief = (40, {"max_epochs": 2}) if options.quick else (2000, {})
    models = {"lens": jaxkt.LENS(**brief), "kalman": jaxkt.KalmanTracer(**brief)}
    simulations = {"static 2PL": IRTStudents(students), "growth curves": GrowthStudents(students)}
    rows = [
        {
            "students": name,
            **{label: coverage(model, simulator.simulate(0)) for label, model in models.items()},
        }
        for name, simulator in simulations.items()
    ]
    table = pl.DataFrame(rows)
    table.write_csv(options.out / "intervals.csv")
    print("Share of 90% intervals that hold the true P(correct)", table, sep="\n")

    timed = with_breaks(GrowthStudents(students, answers_a_step=5).simulate(0).data, np.random.default_rng(0))
    train, test = timed.split(0.2, seed=0)
    days, figure = np.geomspace(0.1, 1e5, 13), Figure(figsize=(8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for label, model in models.items():
        narrowing, widening = widths(jaxkt.fit(model, train, progress=False), test, 40, days)
        left.plot(narrowing, label=label)
        right.semilogx(days, widening)
    left.set(xlabel="Answers seen", ylabel="Width of the 90% interval, in log-odds", ylim=(0, None))
    right.set(xlabel="Days since the 40th answer")
    left.legend(frameon=False)
    figure.savefig(options.out / "intervals.png", dpi=110)
    return table


if __name__ == "__main__":
    main()
