"""Fits with each kind of fitter, on whatever devices this process has, and saves what came of it.

python -m tests.devices_run OUT [COORDINATOR PROCESS]
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxkt
from jaxkt.api.factory import build
from tests.fitting.test_checkpoints import DATA, Stochastic, interrupted
from tests.helpers import fit, learners

STREAM = jaxkt.read(DATA.to_polars(), stream=True, part_rows=600)


def results(folder):
    """The fits by minibatches and by L-BFGS are interrupted and resumed."""
    checkpoint = jaxkt.Checkpoints(folder / "progress", every=0)
    with interrupted(pytest.MonkeyPatch(), 2):
        fit(Stochastic(), DATA, checkpoint=checkpoint)
    with interrupted(pytest.MonkeyPatch(), 4):
        fit("elo", STREAM, standard_errors=True, checkpoint=jaxkt.Checkpoints(folder / "passes", every=0))
    models = {
        "bkt": fit("bkt", STREAM),
        "elo": fit("elo", STREAM, standard_errors=True, checkpoint=folder / "passes"),
        "minibatches": fit(build(Stochastic()), DATA, checkpoint=checkpoint.folder),
    }
    models["bkt"].save(folder / "run")
    found = {name: model.predict(DATA) for name, model in models.items()}
    return found | {
        "errors": models["elo"].parameters()["se"].to_numpy(),
        "mastery": jaxkt.load(folder / "run").mastery(DATA)["mean"].to_numpy(),
        "device": models["elo"].summary.device,
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    if len(sys.argv) > 2:
        jax.distributed.initialize(sys.argv[2], 2, int(sys.argv[3]), coordinator_bind_address=sys.argv[2])
        with pytest.raises(jaxkt.InputError, match="all of the data"):
            fit("bkt", learners(seed=jax.process_index()))
    np.savez(out / f"{jax.process_index()}.npz", **results(out))
