"""Simulation-based calibration (Talts et al. 2018) of the BKT and IRT posteriors.

    python experiments/uncertainty/ranks.py --out DIR [--replicates 200] [--methods nuts laplace]

Parameters come from the prior, and answers from them, in plain NumPy. If the posterior is right, the rank of
each true value among its draws is uniform. No replicate is left out, whatever its diagnostics.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit, logit
from scipy.stats import binom, chisquare

import jaxkt

KEPT, BINS = 49, 10
SETTINGS = {
    "nuts": {"chains": 2, "warmup": 75, "draws": 150},
    "laplace": {"draws": 3 * KEPT},
    "svi": {"draws": KEPT},
}
BKT_PRIORS = {"prior": (0.4, 0.8), "learn": (0.15, 0.7), "guess": (0.2, 0.5), "slip": (0.1, 0.5)}
IRT_PRIORS = {"intercept": (0, 1), "discrimination": (1, 0.3)}


def bkt(rng, students=60, answers=8):
    true = {name: expit(rng.normal(logit(median), sd)) for name, (median, sd) in BKT_PRIORS.items()}
    # The slip's prior is on its share of what the guess leaves.
    true["slip"] = (1 - true["guess"]) * expit(rng.normal(logit(0.1 / 0.8), BKT_PRIORS["slip"][1]))
    chances = np.append(true["prior"], np.full(answers - 1, true["learn"]))
    mastered = np.logical_or.accumulate(rng.random((students, answers)) < chances, axis=1)
    return true, np.where(mastered, 1 - true["slip"], true["guess"]), BKT_PRIORS


def irt(rng, students=150, items=8):
    intercept, discrimination = rng.normal(0, 1, items), np.exp(rng.normal(0, 0.3, items))
    true = {"intercept": intercept[0], "discrimination": discrimination[0]}
    return true, expit(rng.normal(size=(students, 1)) * discrimination + intercept), IRT_PRIORS


def replicate(simulator, method, seed):
    """The ranks by parameter, and whether the diagnostics refused the draws."""
    rng = np.random.default_rng([seed, 9])
    true, chances, priors = simulator(rng)
    student, item = np.indices(chances.shape).reshape(2, -1)
    data = jaxkt.from_arrays(
        student=student, item=item, skill=0 * item, correct=rng.random(chances.size) < chances.ravel()
    )
    try:
        settings = {"priors": priors, "seed": seed, "progress": False, **SETTINGS[method]}
        posterior, refused = jaxkt.posterior(simulator.__name__, data, method, **settings), False
    except jaxkt.FitError as error:
        posterior, refused = error.posterior, True
    draws, ranks = posterior.to_arviz().posterior, {}
    for name, value in true.items():
        own = draws[name].to_numpy()[:, :, 0].ravel()
        ranks[name] = int((own[np.arange(KEPT) * len(own) // KEPT] < value).sum())
    return ranks, refused


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--methods", nargs="+", choices=SETTINGS, default=["nuts", "laplace"])
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    figure = Figure(figsize=(10, 0.4 + 1.7 * len(options.methods)), layout="constrained")
    panels = iter(figure.subplots(len(options.methods), 6, sharey=True).ravel())
    for method in options.methods:
        for simulator in bkt, irt:
            ranks, refused = zip(
                *(replicate(simulator, method, seed) for seed in range(options.replicates)), strict=True
            )
            for name in ranks[0]:
                counts = np.bincount([one[name] * BINS // (KEPT + 1) for one in ranks], minlength=BINS)
                p_value, axes = chisquare(counts).pvalue, next(panels)
                print(
                    f"{method}, {name}: {counts}, p = {p_value:.2f}; {sum(refused)} refused",
                    flush=True,
                )
                axes.axhspan(*binom.interval(0.99, options.replicates, 1 / BINS), color="#e2e4e9")
                axes.bar(range(BINS), counts, color="#2166ac")
                axes.set(xticks=[], xlabel=f"p = {p_value:.2f}")
                axes.set_title(f"{method}\n{simulator.__name__} {name}", fontsize="medium")
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "ranks.png", dpi=110)


if __name__ == "__main__":
    main()
