"""Draws the curves in scaling.md from that page's table: `python docs/make_scaling_figure.py`."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent
COLOURS = {"bkt": "#2166ac", "kalman": "#d95f02", "lens": "#1b9e77"}

lines = (DOCS / "scaling.md").read_text().partition("### Measured")[2].splitlines()
figure = Figure(figsize=(8, 3), layout="constrained")
time, memory = figure.subplots(1, 2, sharex=True)
for model, colour in COLOURS.items():
    rows = [line.replace(",", "").split("|")[2:-1] for line in lines if line.startswith(f"| `{model}` |")]
    answers, read, fit, predict, evaluate, _, gigabytes, *_ = zip(
        *(map(float, row) for row in rows), strict=True
    )
    millions = [count / 1e6 for count in answers]
    seconds = [sum(stages) for stages in zip(read, fit, predict, evaluate, strict=True)]
    time.plot(millions, seconds, "o-", color=colour, label=model)
    memory.plot(millions, gigabytes, "o-", color=colour)
time.plot([1, 100], [15, 1500], ":", color="grey", label="linear growth")
time.set(xscale="log", yscale="log", xlabel="million answers", ylabel="seconds, from reading to scores")
memory.set(xlabel="million answers", ylabel="peak memory, GB", ylim=(0, 3))
time.legend(frameon=False)
for axis in (time.xaxis, time.yaxis):
    axis.set_major_formatter("{x:,.0f}")
for axes in (time, memory):
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "figures/scaling.png", dpi=100)
