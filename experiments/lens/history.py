"""Figure 4: every model predicts one answer from only the latest N before it.

    python experiments/lens/history.py --out DIR [--quick]

The target is the first answer of a CDM test student's last step. The figure shows the student whose error
is the median under our LENS, and means over many. It uses the models of `cdm.py`, and fits any it lacks.
"""

import numpy as np
import paper
import polars as pl
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

import jaxkt
from jaxkt.core.driver.emit import probability
from jaxkt.live.questions import coded_question
from jaxkt.live.student import LiveStudent

SHOWN = (1, 5, 10, 20, 40, 60, 100)
LENSES = (paper.LENS, paper.PAPER_LENS)


def latest(test, targets, lengths):
    """One pretended student for each target and length, and the rows of their targets."""
    pieces = [np.arange(target - length, target + 1) for target in targets for length in lengths]
    sizes, rows = list(map(len, pieces)), np.concatenate(pieces)
    data = jaxkt.from_arrays(
        student=np.repeat(np.arange(len(pieces)), sizes),
        item=test.bank.items.ids[test.item[rows]],
        skill=test.bank.combinations.ids[test.combination[rows]],
        correct=test.correct[rows],
        step=test.step[rows],
    )
    return data, np.cumsum(sizes) - 1


def decoded_draws(model, moment):
    noise = np.random.default_rng(0).standard_normal((2000, model.sizes[1]), np.float32)
    belief = model.latent_belief(moment.before, moment.query)
    return probability(model.decode(moment.params, belief, moment.query, noise))


def posterior_of(fitted, test, target, length):
    """Draws of the target's P(correct)."""
    data, _ = latest(test, [target], [length])
    student = LiveStudent.after(fitted.live_model, data.take(np.arange(length)))
    question = coded_question(student.coding, test.bank.items.ids[test.item[target]].item())
    return student.ask(decoded_draws, question.row[None], question.combination[None], student.context())[0]


def draw(path, lengths, predicted, widths, truth, student, posteriors):
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplot_mosaic([["one", "density", "error"], ["one", "density", "width"]])
    for label, p in predicted.items():
        style = {"color": paper.COLOURS[label], "label": label}
        axes["one"].plot(p[student], lengths, **style)
        axes["error"].plot(lengths, np.sqrt(((p - truth[:, None]) ** 2).mean(axis=0)), **style)
    grid = np.linspace(0, 1, 300)
    for label in LENSES:
        axes["width"].plot(lengths, widths[label].mean(axis=0), color=paper.COLOURS[label])
        for place, draws in enumerate(posteriors[label].values()):
            density = gaussian_kde(draws)(grid)
            top = place + 0.9 * density / density.max()
            axes["density"].fill_between(grid, place, top, color=paper.COLOURS[label], alpha=0.6, linewidth=0)
    shown = list(posteriors[paper.LENS])
    axes["density"].set(
        yticks=range(len(shown)), yticklabels=shown, title="The same student: LENS posteriors"
    )
    axes["one"].set(title="One simulated student: predictions", ylabel="Latest answers seen")
    for name in ("one", "density"):
        axes[name].axvline(truth[student], color="grey", linestyle="--", label="True probability")
        axes[name].set(xlim=(0, 1), xlabel="P(correct) on the target")
    axes["error"].set(title=f"Over {len(truth)} students", ylabel="RMSE from the true probability")
    axes["width"].set(xlabel="Latest answers seen", ylabel="Mean width of the 90% interval")
    figure.legend(
        *axes["one"].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False
    )
    figure.savefig(path, dpi=100)


def main(arguments=None):
    options = paper.options_of(__doc__, arguments)
    simulation = paper.cdm(options.quick)
    train, test = simulation.data.split(0.2, seed=0)
    fitted = paper.fitted_models("cdm", train, options)
    lengths = np.arange(1, 11 if options.quick else 101)
    targets = (test.starts + test.lengths - jaxkt.simulation.CDM().answers_a_step)[:200]
    truth = simulation.p_correct[test.source_row[targets]]
    data, asked = latest(test, targets, lengths)
    predicted, widths = {}, {}
    for label, model in fitted.items():
        trace = model.trace(data)[asked]
        predicted[label] = trace["p_correct"].to_numpy().reshape(len(targets), -1)
        widths[label] = (trace["upper"] - trace["lower"]).to_numpy().reshape(len(targets), -1)
    student = np.argsort(np.abs(predicted[paper.LENS][:, -1] - truth))[len(truth) // 2]
    shown = [length for length in SHOWN if length in lengths]
    posteriors = {
        label: {length: posterior_of(fitted[label], test, targets[student], length) for length in shown}
        for label in LENSES
    }
    draw(options.out / "history.png", lengths, predicted, widths, truth, student, posteriors)
    table = pl.DataFrame({"answers": lengths, **{label: widths[label].mean(axis=0) for label in LENSES}})
    print("Mean width of the 90% interval", table.filter(pl.col("answers").is_in(shown)), sep="\n")
    return table


if __name__ == "__main__":
    main()
