"""An epoch on ASSIST2009 beside pyKT, at pyKT's sizes. Each is worked out from a few updates.

JAXKT_DATA=... python experiments/benchmarks/epochs.py [dkt sakt saint akt]
"""

import sys
import time
from types import SimpleNamespace

import numpy as np
from harness import gervet, peer, print_header, print_row

import jaxkt
from jaxkt.fitting.minibatch import train as minibatch

ATTENTIVE = {"width": 256, "heads": 8, "window": 200}
SIZES = {
    "dkt": {"width": 200},
    "sakt": ATTENTIVE | {"blocks": 1},
    "saint": ATTENTIVE | {"blocks": 4},
    "akt": ATTENTIVE | {"blocks": 4},
}
WARM_UP, LEAST_SECONDS = 2, 8


def our_epoch(name, train):
    """Watches an ordinary fit, and ends it once enough updates have been timed."""
    step = minibatch.train_step
    watch = SimpleNamespace(stamps=[], answers=0)

    def watched(model, optimizer, constants, trainer, events):
        result = step(model, optimizer, constants, trainer, events)
        result.mean_loss.block_until_ready()
        watch.stamps.append(time.perf_counter())
        if len(watch.stamps) > WARM_UP:
            watch.answers += np.count_nonzero(events.correct >= 0)
            if watch.stamps[-1] - watch.stamps[WARM_UP - 1] > LEAST_SECONDS:
                raise StopIteration
        return result

    minibatch.train_step = watched
    try:
        jaxkt.fit(name, train, train.take(train.student < 1), progress=False, dropout=0.2, **SIZES[name])
    except StopIteration:
        pass
    finally:
        minibatch.train_step = step
    return (watch.stamps[-1] - watch.stamps[WARM_UP - 1]) * len(train) / watch.answers


print_header("Model", "pyKT", "jaxkt", "Speed-up")
path = gervet("assist2009", "train")
for name in sys.argv[1:] or SIZES:
    theirs = peer("pykt", train=path, epoch_of=name, **SIZES[name])["seconds"]
    ours = our_epoch(name, jaxkt.read(path))
    print_row(f"`{name}`", f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}x")
