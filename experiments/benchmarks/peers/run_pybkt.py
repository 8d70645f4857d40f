"""Fit pyBKT to a file in Gervet's layout and print its figures as JSON. Runs in its own environment."""

import json
import sys
import time

import pandas as pd
from pyBKT.fit import E_step  # noqa: F401  (only the C++ build has this module)
from pyBKT.models import Model
from sklearn.metrics import log_loss, roc_auc_score


def table(path):
    frame = pd.read_csv(path, sep="\t")
    # pyBKT reads skill names as patterns, so each is closed on both sides.
    skill = "s" + frame.skill_id.astype(str) + "e"
    return frame[["user_id", "correct"]].assign(order_id=frame.index, skill_name=skill)


train, test, forgets = table(sys.argv[1]), table(sys.argv[2]), sys.argv[3] == "forgets"
model = Model(seed=0, num_fits=5)
start = time.perf_counter()
model.fit(data=train, forgets=forgets)
seconds = time.perf_counter() - start
fitted, predicted = model.predict(data=train), model.predict(data=test)
figures = {
    "seconds": seconds,
    "train_log_loss": log_loss(fitted.correct, fitted.correct_predictions),
    "auc": roc_auc_score(predicted.correct, predicted.correct_predictions),
}
print(json.dumps(figures))
