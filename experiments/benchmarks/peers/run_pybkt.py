"""Run one job with pyBKT and print its figures as JSON. Runs in its own environment."""

import importlib.util
import json
import sys
import time

import numpy as np
import pandas as pd
from pyBKT.models import Model, Roster
from sklearn.metrics import log_loss, roc_auc_score


def table(path):
    frame = pd.read_csv(path, sep="\t")
    # pyBKT reads skill names as patterns, so each is closed on both sides.
    return frame.assign(order_id=frame.index, skill_name="s" + frame.skill_id.astype(str) + "e")


def timed(work):
    """The result, and the seconds of the first call and of a later one."""
    seconds = {}
    for call in ("first", "later"):
        start = time.perf_counter()
        result = work()
        seconds[call] = time.perf_counter() - start
    return result, seconds


def fitted():
    model = Model(seed=0, num_fits=5)
    model.fit(data=train, **job.get("settings", {}))
    return model


job = json.loads(sys.argv[1])
# Only the C++ build has this module.
assert bool(importlib.util.find_spec("pyBKT.fit.E_step")) != sys.prefix.endswith("-python"), "the wrong build"
train = table(job["train"])
if "roster" in job:
    model, skills, seconds = Model(seed=0, num_fits=1), train.skill_name.unique().tolist()[:10], []
    model.fit(data=train[train.skill_name.isin(skills)])
    roster = Roster(students=list(range(100)), skills=skills, model=model)
    for turn in range(job["roster"]):
        answer = skills[turn % 10], turn % 97, int(turn % 3 > 0)
        start = time.perf_counter()
        roster.update_state(*answer)
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": np.median(seconds)}))
    sys.exit()
if "draws" in job:
    model, seconds = Model(seed=0, num_fits=1), []
    model.fit(data=train.head(20_000))
    for draw in job["draws"]:
        for skill, own in model.fit_model.items():
            own |= {
                name: value if name == "prior" else np.array([value]) for name, value in draw[skill].items()
            }
            learn, prior = own["learns"][0], own["prior"]
            own |= {"As": np.array([[[1 - learn, 0], [learn, 1]]]), "pi_0": np.array([[1 - prior], [prior]])}
        start = time.perf_counter()
        predicted = model.predict(data=train)
        seconds.append(time.perf_counter() - start)
    print(
        json.dumps({"seconds": seconds, "first": predicted.sort_index().correct_predictions[:1000].tolist()})
    )
    sys.exit()
model, fit_seconds = timed(fitted)
predicted, predict_seconds = timed(lambda: model.predict(data=train))
predicted = predicted.sort_index()
figures = {
    "fit": fit_seconds,
    "predict": predict_seconds,
    "train_log_loss": log_loss(predicted.correct, np.nan_to_num(predicted.correct_predictions, nan=0.5)),
}
if "test" in job:
    scored = model.predict(data=table(job["test"]))
    figures["auc"] = roc_auc_score(scored.correct, scored.correct_predictions)
if job.get("in_full"):
    figures["parameters"] = model.params().reset_index().to_numpy().tolist()
    figures["predictions"] = predicted.correct_predictions.round(8).tolist()
print(json.dumps(figures))
