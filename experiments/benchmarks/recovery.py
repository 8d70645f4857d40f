"""How near fits come to simulated students' true parameters, and how often 95% intervals cover them.

python experiments/benchmarks/recovery.py
"""

import polars as pl
from harness import print_header, print_row

import jaxkt
from jaxkt.simulation import BKTStudents, IRTStudents

CASES = {
    "BKT": (BKTStudents(students=1000, skills=100), jaxkt.BKT()),
    "BKT, forgetting": (BKTStudents(students=1000, skills=100, forgets=True), jaxkt.BKT(forgets=True)),
    "2PL": (IRTStudents(items=100), jaxkt.IRT()),
    "2PL, unpenalised": (IRTStudents(items=100), jaxkt.IRT(shrink=False)),
}


def beside_truth(simulator, model, seed):
    simulation = simulator.simulate(seed)
    key = "item" if "item" in simulation.parameters else "skill"
    true = pl.DataFrame(simulation.parameters).unpivot(
        index=key, variable_name="parameter", value_name="true"
    )
    return jaxkt.fit(model, simulation.data).parameters().join(true, [key, "parameter"])


print_header("Model", "Parameters", "Mean absolute error", "Covered")
for name, case in CASES.items():
    both = pl.concat(beside_truth(*case, seed) for seed in range(100, 105))
    covered = both["true"].is_between(both["lower"], both["upper"]).mean()
    print_row(name, f"{len(both):,}", f"{(both['value'] - both['true']).abs().mean():.3f}", f"{covered:.1%}")
