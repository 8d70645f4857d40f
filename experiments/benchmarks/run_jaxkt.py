"""Run one job with jaxkt and print its figures as JSON. A first call includes compilation, and no imports."""

import importlib
import json
import resource
import sys
import warnings

import jax
import numpy as np
from harness import timed

import jaxkt
from jaxkt.api.factory import build


def first_and_later(work):
    result, seconds = timed(work, 1 + job.get("repeats", 5))
    return result, {"first": seconds[0], "later": float(np.median(seconds[1:] or np.nan))}


warnings.simplefilter("ignore", jaxkt.FitWarning)
job = json.loads(sys.argv[1])
model, train = build(job["model"], job.get("settings")), jaxkt.read(job["train"])
for module in ("api.fit", "fitting.em.fit", "fitting.lbfgs.fit", "fitting.minibatch.fit"):
    importlib.import_module(f"jaxkt.{module}")
importlib.import_module("numpyro.distributions")
jax.devices()

fitted, fit_seconds = first_and_later(lambda: jaxkt.fit(model, train, progress=False))
p, predict_seconds = first_and_later(lambda: fitted.predict(train))
figures = {
    "fit": fit_seconds,
    "predict": predict_seconds,
    "passes": fitted.summary.passes,
    "log_likelihood": fitted.summary.log_likelihood,
    "train_log_loss": -np.log(np.where(train.correct[train.source_order], p, 1 - p)).mean(),
    "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
}
if "test" in job:
    figures |= jaxkt.evaluate(fitted, job["test"])
print(json.dumps(figures))
