"""Simulated students, with the true states behind their answers."""

from jaxkt.simulation import arithmetic
from jaxkt.simulation.arithmetic import Arithmetic
from jaxkt.simulation.bkt import BKTStudents
from jaxkt.simulation.cdm import CDM
from jaxkt.simulation.growth import GrowthStudents
from jaxkt.simulation.irt import IRTStudents
from jaxkt.simulation.result import Simulation

SIMULATORS = {
    "cdm": CDM,
    "arithmetic": Arithmetic,
    "bkt": BKTStudents,
    "irt": IRTStudents,
    "growth": GrowthStudents,
}

__all__ = [
    "CDM",
    "SIMULATORS",
    "Arithmetic",
    "BKTStudents",
    "GrowthStudents",
    "IRTStudents",
    "Simulation",
    "arithmetic",
]
