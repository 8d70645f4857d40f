"""Fit a 2PL by `theta-irt` and print its figures as JSON. Runs in its own environment.

Its standard errors are a call of their own, which is left out of the times.
"""

import json
import sys
import time

import jax
import numpy as np
import theta

answers = np.loadtxt(json.loads(sys.argv[1])["train"], int, delimiter=",", skiprows=1)
jax.devices()
seconds = []
for _ in range(4):
    start = time.perf_counter()
    result = theta.fit(answers, "2PL")
    seconds.append(time.perf_counter() - start)
later = float(np.median(seconds[1:]))
print(json.dumps({"fit": {"first": seconds[0], "later": later}, "log_likelihood": float(result.loglik)}))
