"""Every model, with default settings, on five public data sets. Prints the tables of docs/leaderboard.md.

    JAXKT_DATA=... python experiments/leaderboard.py [--data NAME ...] [--models NAME ...]

Finished fits are kept, so an interrupted run goes on where it stopped. This scores test students: to choose
settings, use `jaxkt compare TRAIN --folds 5` or `--tune` instead.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import jaxkt
from jaxkt.reporting.tables import laid_out

# The slowest first, so that the cores finish together.
MODELS = ["gkt", "akt", "saint", "simplekt", "qikt", "dkvmn", "deep-irt", "sakt", "dkt", "kancd", "ncdm"]
MODELS += ["kalman", "lens", "static-lens", "mirt", "das3h", "best-lr", "pfa", "afm", "elo", "irt", "bkt"]
KEPT = str(Path(__file__).parent / ".results")


def both(pattern):
    return lambda folder: [jaxkt.read(folder / pattern.format(part)) for part in ("train", "test")]


DATA = {
    "ASSIST2009": both("assist2009_gervet/preprocessed_data_{}.csv.gz"),
    "Statics2011": both("statics2011_gervet/preprocessed_data_{}.csv.gz"),
    "ASSIST2015": both("assist2015_akt/assist2015_{}1.csv.gz"),
    "Algebra2005": lambda folder: jaxkt.read(
        folder / "algebra2005_gervet/preprocessed_data_test.csv.gz"
    ).split(0.2, seed=0),
    "DBE-KT22": lambda folder: jaxkt.read(folder / "dbe_kt22/responses.csv.gz").published_split(),
}


def compared(name, models, folder):
    """The rows of the models that the data allow."""
    train, test = DATA[name](Path(os.environ["JAXKT_DATA"]))
    models = [model for model in models if model != "das3h" or train.time is not None]
    return jaxkt.compare(models, train, test, resume=folder, progress=False).to_dicts() if models else []


def fit_apart(options):
    """Each fit in a process of its own, on one core, which also shows its peak memory."""
    cores = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(job):
        core = cores.get()
        command = [sys.executable, __file__, "--data", job[0], "--models", job[1], "--keep", options.keep]
        subprocess.run([*command, "--core", str(core)], stdout=sys.stderr, check=False)
        cores.put(core)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(run, [(name, model) for name in options.data for model in options.models]))


def auc_cell(row):
    """A dagger marks the lowest log-loss, and whatever is not clearly behind it."""
    return f"{row['auc']:.4f}" + (" †" if row["log_loss_gap_lower"] <= 0 else "")


def print_tables(options):
    results = {
        name: {row["model"]: row for row in compared(name, options.models, options.keep) if not row["error"]}
        for name in options.data
    }
    first = results[options.data[0]]
    order = sorted(options.models, key=lambda model: -first.get(model, {"auc": 0})["auc"])
    cells = {
        "AUC": auc_cell if len(options.models) > 1 else lambda row: f"{row['auc']:.4f}",
        "Log-loss": lambda row: f"{row['log_loss']:.4f}",
        "Seconds": lambda row: f"{row['fit_seconds']:.0f}" + ("" if row["converged"] else " (cut off)"),
    }
    for title, cell in cells.items():
        rows = [
            [model, *(cell(of[model]) if model in of else "-" for of in results.values())] for model in order
        ]
        print(laid_out([[title, *results], *rows], "markdown"), end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--keep", default=KEPT, help="for finished fits")
    parser.add_argument("--core", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "JAXKT_DATA" not in os.environ:
        sys.exit("Set JAXKT_DATA to the folder that holds the data sets; docs/leaderboard.md lists them.")
    warnings.simplefilter("ignore", jaxkt.DataWarning)
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    if options.core is None:
        if hasattr(os, "sched_setaffinity"):
            fit_apart(options)
        print_tables(options)
        return
    os.sched_setaffinity(0, {options.core})
    for row in compared(options.data[0], options.models, options.keep):
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        figures = {key: row[key] for key in ("model", "auc", "fit_seconds", "converged")}
        print(json.dumps({"data": options.data[0], **figures, "megabytes": megabytes}))


if __name__ == "__main__":
    main()
