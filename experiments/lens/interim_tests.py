"""Figure 3, right: five models on a SIMULATED stand-in for the paper's private data.

    python experiments/lens/interim_tests.py --out DIR [--quick]

Each student sits six adaptive tests of 52 items, and each test is one step. These are not MAP Growth data.
"""

import paper

from jaxkt.simulation import GrowthStudents


def main(arguments=None):
    options = paper.options_of(__doc__, arguments)
    sizes = {"students": 40, "answers_a_step": 10, "items": 48} if options.quick else {}
    sizes = {"students": 5000, "answers_a_step": 52, "items": 1000} | sizes
    data = GrowthStudents(steps=6, skills=6, correlation=0.8, adaptive=True, **sizes).simulate(seed=0).data
    train, test = data.split(0.2, seed=0)
    title = f"Simulated adaptive tests, not real data: {len(data):,} answers"
    fitted = paper.fitted_models("interim_tests", train, options)
    return paper.report_comparison("interim_tests", title, fitted, test, options)


if __name__ == "__main__":
    main()
