"""The Kalman tracer's log-loss beside the best neural baseline's, with a paired interval.

    JAXKT_DATA=... python experiments/kalman.py [--data NAME ...]

The two large sets keep their published split. The small ones are pooled, and cut into five folds.
The rivals are those that lead each column of the leaderboard, but for SAINT in the folds, which is too slow.
Finished fits are kept.
"""

import argparse
import os
import warnings
from pathlib import Path

import polars as pl
from leaderboard import DATA, KEPT

import jaxkt
from jaxkt.reporting.tables import laid_out

RIVALS = {
    "ASSIST2009": ["qikt", "akt", "saint", "simplekt"],
    "Statics2011": ["simplekt", "akt"],
    "ASSIST2015": ["gkt", "dkt", "qikt"],
    "Algebra2005": ["qikt"],
    "DBE-KT22": ["kancd", "qikt"],
}
POOLED = ("Statics2011", "Algebra2005", "DBE-KT22")


def compared(name, models, keep):
    train, test = DATA[name](Path(os.environ["JAXKT_DATA"]))
    if name not in POOLED:
        return jaxkt.compare(models, train, test, resume=keep, progress=False)
    everyone = jaxkt.read(pl.concat([train.to_polars(), test.to_polars()]))
    assert (len(everyone), everyone.n_students) == (
        len(train) + len(test),
        train.n_students + test.n_students,
    )
    return jaxkt.compare(models, everyone, folds=5, resume=keep, progress=False)


def row(name, keep):
    rival = compared(name, RIVALS[name], keep).sort("log_loss")["model"][0]
    own, other = compared(name, ["kalman", rival], keep).to_dicts()
    # Gaps are from the better of the two.
    lower = own["log_loss_gap_lower"] - other["log_loss_gap_upper"]
    upper = own["log_loss_gap_upper"] - other["log_loss_gap_lower"]
    gap = f"{own['log_loss'] - other['log_loss']:+.4f} ({lower:+.4f} to {upper:+.4f})"
    return [name, f"{own['log_loss']:.4f}", f"{other['log_loss']:.4f}, `{rival}`", gap]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--keep", default=KEPT, help="for finished fits")
    options = parser.parse_args()
    warnings.simplefilter("ignore", jaxkt.DataWarning)
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    header = ["Log-loss", "`kalman`", "Best neural baseline", "Difference, with its 95% interval"]
    print(laid_out([header, *(row(name, options.keep) for name in options.data)], "markdown"))
