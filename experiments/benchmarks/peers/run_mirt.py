"""Fit a 2PL with standard errors by `mirt` and print its figures as JSON. Runs in its own environment."""

import json
import sys
import time

import mirt
import numpy as np

answers = np.loadtxt(json.loads(sys.argv[1])["train"], int, delimiter=",", skiprows=1)
seconds = []
for _ in range(4):
    start = time.perf_counter()
    result = mirt.fit_mirt(answers, "2PL")
    seconds.append(time.perf_counter() - start)
assert result.standard_errors
later = float(np.median(seconds[1:]))
print(json.dumps({"fit": {"first": seconds[0], "later": later}, "log_likelihood": result.log_likelihood}))
