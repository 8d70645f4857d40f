"""What the figures of the LENS paper share: its models, fitted once and kept, and their comparison."""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

from matplotlib.figure import Figure

import jaxkt
from jaxkt.simulation import CDM

LENS, PAPER_LENS, EXACT = "LENS, our default", "LENS, paper preset", "Exact filter"
COLOURS = {LENS: "#0072b2", PAPER_LENS: "#8fd3f4", "DKT": "#e69f00", "SAINT": "#d55e00"}
COLOURS |= {"Elo": "#009e73", "BKT": "#cc79a7", EXACT: "#333333"}


def models(quick):
    brief = {"max_epochs": 2} if quick else {}
    small = {"width": 8, **brief} if quick else {}
    return {
        LENS: jaxkt.LENS(**brief),
        PAPER_LENS: jaxkt.LENS(preset="paper", **brief),
        "DKT": jaxkt.DKT(**small),
        # With one block, SAINT cannot look up the outcomes of earlier answers by their skill.
        "SAINT": jaxkt.SAINT(**small),
        "Elo": jaxkt.Elo(),
        "BKT": jaxkt.BKT(forgets=True, guess_slip_by="item"),
    }


def options_of(description, arguments):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="for figures, tables and fitted models")
    parser.add_argument("--quick", action="store_true", help="a small run, whose figures mean nothing")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    return options


def cdm(quick):
    return (CDM(students=40, steps=12, items=48) if quick else CDM()).simulate(seed=0)


def fitted_models(name, train, options):
    """A model that an earlier run left in the folder is not fitted again."""
    fitted = {}
    for label, model in models(options.quick).items():
        folder = options.out / "models" / (name + "-quick" * options.quick) / label.replace(",", "")
        if not folder.exists():
            start = time.perf_counter()
            jaxkt.fit(model, train, progress=False).save(folder)
            print(f"Fitted {label} in {time.perf_counter() - start:.0f} s.", file=sys.stderr)
        fitted[label] = jaxkt.load(folder)
    return fitted


def report_comparison(name, title, fitted, test, options):
    """Prints the table, and writes it and its figure."""
    predictions = {label: model.predict(test) for label, model in fitted.items()}
    table = jaxkt.compare([], test, test, predictions=predictions)
    print(title, jaxkt.format_comparison(table), sep="\n")
    (options.out / f"{name}.json").write_text(json.dumps(table.to_dicts(), indent=1))
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for row in table.sort("auc").iter_rows(named=True):
        label, colour = row["model"], COLOURS[row["model"]]
        axes.plot([row["auc_lower"], row["auc_upper"]], [label, label], color=colour, linewidth=2)
        axes.plot(row["auc"], label, "o", color=colour)
        axes.annotate(
            f"{row['auc']:.4f}", (row["auc"], label), (0, 5), textcoords="offset points", ha="center"
        )
    axes.set(
        xlabel="AUC of the next answer on test students, with its 95% interval", title=title, ymargin=0.12
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.out / f"{name}.png", dpi=110)
    return table
