"""The main filters and DKT on test students, beside pyBKT and pyKT's DKT.

    JAXKT_DATA=... python experiments/benchmarks/tracing.py

This scores the test files. To choose settings, use `jaxkt compare TRAIN --folds 5` instead.
"""

from harness import gervet, ours, peer, print_header, print_row

print_header("Data", "Model", "AUC", "Log-loss", "Calibration error", "Training log-loss", "First fit")
for name in ("assist2009", "statics2011"):
    files = {part: gervet(name, part) for part in ("train", "test")}
    for model in ("kalman", "lens", "elo", "irt", "bkt", *["dkt"] * (name == "assist2009")):
        own = ours(model=model, repeats=0, **files)
        scores = (f"{own[key]:.4f}" for key in ("auc", "log_loss", "ece", "train_log_loss"))
        print_row(name, f"`{model}`", *scores, f"{own['fit']['first']:.2f} s")
    theirs = peer("pybkt", **files)
    fit = f"{theirs['train_log_loss']:.4f}", f"{theirs['fit']['first']:.2f} s"
    print_row(name, "pyBKT", f"{theirs['auc']:.4f}", "", "", *fit)
    if name == "assist2009":
        theirs = peer("pykt", **files)
        print_row(name, "pyKT's DKT", f"{theirs['auc']:.4f}", "", "", "", f"{theirs['seconds']:.1f} s")
