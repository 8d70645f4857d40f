"""Train pyKT's DKT, or time a model's epoch, and print the figures as JSON. Runs in its own environment.

Sizes, optimiser, cutting and stopping are pyKT's defaults. Two things favour the peer: it picks its best
epoch on the test students, and only its training steps are timed.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from pykt.models.akt import AKT
from pykt.models.dkt import DKT
from pykt.models.evaluate_model import evaluate
from pykt.models.saint import SAINT
from pykt.models.sakt import SAKT
from pykt.models.train_model import model_forward

PIECE, BATCH, WIDTH, PATIENCE, LEAST_GAIN = 200, 256, 200, 10, 1e-3


def loader(frame, shuffle, batch=BATCH):
    pieces = []
    for _, history in frame.groupby("user_id"):
        for start in range(0, len(history), PIECE):
            rows = history[["item_id", "skill_id", "correct"]].to_numpy()[start : start + PIECE]
            if len(rows) < 3:
                continue
            item, skill, correct = torch.tensor(np.pad(rows, ((0, PIECE - len(rows)), (0, 0)))).T
            real = torch.arange(1, PIECE) < len(rows)
            piece = {"masks": real, "smasks": real}
            for name, values in {
                "qseqs": item,
                "cseqs": skill,
                "tseqs": skill,
                "rseqs": correct.float(),
            }.items():
                piece |= {name: values[:-1], f"shft_{name}": values[1:]}
            pieces.append(piece)
    return torch.utils.data.DataLoader(pieces, batch_size=batch, shuffle=shuffle)


def epoch_seconds(name):
    """From a batch to warm up, and then as many as take eight seconds."""
    skills, items, width = int(train.skill_id.max()) + 1, int(train.item_id.max()) + 1, job["width"]
    heads, blocks = job.get("heads"), job.get("blocks")
    model = {
        "dkt": lambda: DKT(skills, width, dropout=0.2),
        "sakt": lambda: SAKT(skills, PIECE, width, heads, 0.2, blocks),
        "saint": lambda: SAINT(items, skills, PIECE, width, heads, 0.2, blocks),
        "akt": lambda: AKT(
            skills, items, width, blocks, 0.2, width, final_fc_dim=width, num_attn_heads=heads
        ),
    }[name]()
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    batches, pieces = loader(train, True, BATCH if name == "dkt" else 64), 0
    learn(model, optimiser, [next(iter(batches))])
    start = time.perf_counter()
    for batch in batches:
        learn(model, optimiser, [batch])
        pieces += len(batch["masks"])
        if time.perf_counter() - start > 8:
            break
    return {"seconds": (time.perf_counter() - start) * len(batches.dataset) / pieces}


def learn(model, optimiser, batches):
    model.train()
    for batch in batches:
        optimiser.zero_grad()
        model_forward(model, batch).backward()
        optimiser.step()


def best_dkt():
    test = pd.read_csv(job["test"], sep="\t")
    model = DKT(int(max(train.skill_id.max(), test.skill_id.max())) + 1, WIDTH, dropout=0.2)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    train_batches, test_batches = loader(train, True), loader(test, False)
    best, seconds = {"auc": 0.0, "epoch": 0}, 0.0
    for epoch in range(1, 201):
        start = time.perf_counter()
        learn(model, optimiser, train_batches)
        seconds += time.perf_counter() - start
        auc, _ = evaluate(model, test_batches, "dkt")
        print(f"epoch {epoch}: AUC {auc:.4f} after {seconds:.1f} s", file=sys.stderr)
        if auc > best["auc"] + LEAST_GAIN:
            best = {"auc": auc, "epoch": epoch, "seconds": seconds}
        if epoch - best["epoch"] >= PATIENCE:
            break
    return best


torch.manual_seed(0)
job = json.loads(sys.argv[1])
train = pd.read_csv(job["train"], sep="\t")
print(json.dumps(epoch_seconds(job["epoch_of"]) if "epoch_of" in job else best_dkt()))
