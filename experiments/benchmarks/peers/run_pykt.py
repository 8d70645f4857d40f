"""Train pyKT's DKT on files in Gervet's layout and print its figures as JSON. Runs in its own environment.

Sizes, optimiser, cutting and stopping are pyKT's defaults. Two things favour the peer: it picks its best
epoch on the test students, and only its training steps are timed.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from pykt.models.dkt import DKT
from pykt.models.evaluate_model import evaluate
from pykt.models.train_model import model_forward

PIECE, BATCH, WIDTH, PATIENCE, LEAST_GAIN = 200, 256, 200, 10, 1e-3


def loader(frame, shuffle):
    pieces = []
    for _, history in frame.groupby("user_id"):
        for start in range(0, len(history), PIECE):
            rows = history[["skill_id", "correct"]].to_numpy()[start : start + PIECE]
            if len(rows) < 3:
                continue
            skill, correct = torch.tensor(np.pad(rows, ((0, PIECE - len(rows)), (0, 0)))).T
            real = torch.arange(1, PIECE) < len(rows)
            piece = {"masks": real, "smasks": real}
            for name, values in {
                "qseqs": skill,
                "cseqs": skill,
                "tseqs": skill,
                "rseqs": correct.float(),
            }.items():
                piece |= {name: values[:-1], f"shft_{name}": values[1:]}
            pieces.append(piece)
    return torch.utils.data.DataLoader(pieces, batch_size=BATCH, shuffle=shuffle)


torch.manual_seed(0)
job = json.loads(sys.argv[1])
train, test = (pd.read_csv(job[part], sep="\t") for part in ("train", "test"))
model = DKT(int(max(train.skill_id.max(), test.skill_id.max())) + 1, WIDTH, dropout=0.2)
optimiser = torch.optim.Adam(model.parameters(), 1e-3)
train_batches, test_batches = loader(train, True), loader(test, False)
best, seconds = {"auc": 0.0, "epoch": 0}, 0.0
for epoch in range(1, 201):
    start = time.perf_counter()
    model.train()
    for batch in train_batches:
        optimiser.zero_grad()
        model_forward(model, batch).backward()
        optimiser.step()
    seconds += time.perf_counter() - start
    auc, _ = evaluate(model, test_batches, "dkt")
    print(f"epoch {epoch}: AUC {auc:.4f} after {seconds:.1f} s", file=sys.stderr)
    if auc > best["auc"] + LEAST_GAIN:
        best = {"auc": auc, "epoch": epoch, "seconds": seconds}
    if epoch - best["epoch"] >= PATIENCE:
        break
print(json.dumps(best))
