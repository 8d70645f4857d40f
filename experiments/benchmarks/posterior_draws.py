"""BKT's predictions under 1,000 posterior draws for 10,000 students of 100 answers, beside a loop over pyBKT.

    python experiments/benchmarks/posterior_draws.py

pyBKT is timed on a few of the same draws and scaled, and its predictions are checked against ours.
"""

import resource
import tempfile
from pathlib import Path

import numpy as np
from harness import peer, print_header, print_row, timed

import jaxkt
from jaxkt.simulation import BKTStudents

DRAWS, PEER_DRAWS = 1000, 3
PYBKT_NAMES = {"prior": "prior", "learn": "learns", "guess": "guesses", "slip": "slips"}


def main():
    data = BKTStudents(students=10_000).simulate(12).data
    model = jaxkt.fit("bkt", data)
    posterior, (drawing,) = timed(lambda: jaxkt.posterior(model, data, draws=DRAWS))
    seconds = {
        name: timed(lambda name=name: getattr(posterior, name)(data))[1][0]
        for name in ("predict", "trace", "mastery")
    }
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    tables = [posterior.at(index).parameters(by="skill").to_dicts() for index in range(PEER_DRAWS)]
    draws = [
        {f"s{row['skill']}e": {theirs: row[ours] for ours, theirs in PYBKT_NAMES.items()} for row in rows}
        for rows in tables
    ]
    with tempfile.TemporaryDirectory() as folder:
        frame = data.to_polars().rename({"student": "user_id", "skill": "skill_id"})
        frame.write_csv(path := Path(folder, "answers.tsv"), separator="\t")
        theirs = peer("pybkt", train=path, draws=draws)
    gap = np.abs(posterior.at(PEER_DRAWS - 1).predict(data)[:1000] - theirs["first"]).max()
    scaled = DRAWS * min(theirs["seconds"])
    print_header("", "seconds", "speed-up")
    print_row("pyBKT, predicting draw by draw", f"{scaled:.0f}", "")
    print_row("posterior", f"{drawing:.1f}", "")
    for name, own in seconds.items():
        print_row(name, f"{own:.1f}", "" if name == "mastery" else f"{scaled / own:.0f}x")
    print(f"\nPeak memory {gigabytes:.2f} GB. Under one draw, the predictions differ by at most {gap:.1e}.")


if __name__ == "__main__":
    main()
