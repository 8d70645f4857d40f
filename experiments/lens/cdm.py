"""Figure 3, left: five models on the CDM simulation, with the exact filter as the ceiling.

python experiments/lens/cdm.py --out DIR [--quick]
"""

import paper

import jaxkt
from jaxkt.simulation import CDM


def main(arguments=None):
    options = paper.options_of(__doc__, arguments)
    simulation = paper.cdm(options.quick)
    train, test = simulation.data.split(0.2, seed=0)
    fitted = paper.fitted_models("cdm", train, options)
    fitted[paper.EXACT] = jaxkt.from_parameters(CDM().model(), simulation.parameters)
    title = f"Simulated CDM students: {len(simulation.data):,} answers"
    return paper.report_comparison("cdm", title, fitted, test, options)


if __name__ == "__main__":
    main()
