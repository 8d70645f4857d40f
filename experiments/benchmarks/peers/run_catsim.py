"""Run a cohort's adaptive tests with catsim and print the figures as JSON. Runs in its own environment."""

import json
import sys
import time

import numpy as np
from catsim.estimation import NumericalSearchEstimator
from catsim.initialization import FixedPointInitializer
from catsim.selection import MaxInfoSelector
from catsim.simulation import Simulator
from catsim.stopping import TestLengthStopper

job = json.loads(sys.argv[1])
cohort = np.load(job["cohort"])
slope, difficulty = cohort["discrimination"], cohort["difficulty"]
items = np.column_stack([slope, difficulty, 0 * slope, 1 + 0 * slope])
simulator = Simulator(items, cohort["ability"][: job["students"]])
start = time.perf_counter()
simulator.simulate(
    FixedPointInitializer(0),
    MaxInfoSelector(),
    NumericalSearchEstimator(),
    TestLengthStopper(max_items=job["length"]),
)
print(
    json.dumps(
        {"seconds": time.perf_counter() - start, "abilities": list(map(float, simulator.latest_estimations))}
    )
)
